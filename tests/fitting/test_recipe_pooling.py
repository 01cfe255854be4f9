import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from leofusion import V3FusionPipeline
from tests.support.synthetic_records import choice_rows, fitted, open_rows


def test_it_is_a_weighted_sum_of_log_probabilities_whatever_the_options_say():
    model = fitted(choice_rows(300), recipe="pooling", max_members=2)
    team, (weights,) = model.config.task("choice").team, model.head("choice", 2).parameters()
    assert sorted(team) == ["ace", "bee"]
    for row in choice_rows(20, seed=1):
        log_probs = np.stack([log_softmax(row[name]) for name in team]).clip(-14)
        result = V3FusionPipeline(model)(row, cascade=False)
        assert result["probabilities"] == pytest.approx(softmax(weights.numpy() @ log_probs), abs=1e-5)


def test_an_open_answer_is_the_best_member_s_and_its_score_follows_its_likelihood():
    rows = [row | {"terse::log_likelihood": -0.2 if row["terse"] == row["answer"] else -2} for row in open_rows(200)]
    vqa = V3FusionPipeline(fitted(rows, ["terse", "wordy"], recipe="pooling"))
    row = {"question": "What is in picture 7-1?", "terse": "table tennis."}
    sure, unsure, unknown = (vqa(row | {"terse::log_likelihood": value}) for value in (-0.2, -2, None))
    assert sure["answer"] == unknown["answer"] == "table tennis"
    assert sure["score"] > 0.8 > 0.3 > unsure["score"] and unknown["score"] is None


def test_a_member_that_was_recorded_on_one_kind_of_question_leaves_the_other_kind_s_rows_in():
    model = fitted(choice_rows(60) + open_rows(60), ["ace", "bee", "terse"], recipe="pooling")
    assert sorted(model.config.task("choice").team) == ["ace", "bee"]
    assert model.config.task("open").team == ["terse"] and model.config.fitted_rows == 120


def test_a_member_that_proves_useless_still_breaks_the_tie():
    rows = choice_rows(60, skills={"contrary": -1.0})
    results = V3FusionPipeline(fitted(rows, recipe="pooling"))(rows)
    assert [result["answer_index"] for result in results] == [np.argmax(row["contrary"]) for row in rows]
