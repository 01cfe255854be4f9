from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from leofusion import V3FusionPipeline
from leofusion.fitting.recipe import FitSettings
from leofusion.fitting.recipes import default_recipe
from leofusion.processing.candidates import read_response
from tests.support.synthetic_records import (
    Scripted,
    accuracy,
    as_live,
    fitted,
    open_ensemble,
    open_rows,
    record_set_of,
    with_live_members,
)

MEMBERS = ("terse", "wordy", "third")
NEW_ROWS = open_rows(1000, seed=1)


def test_the_head_beats_every_member_and_knows_when_it_is_right():
    results = V3FusionPipeline(open_ensemble())(NEW_ROWS)
    right = np.array([result["answer"] == row["answer"] for result, row in zip(results, NEW_ROWS, strict=True)])
    assert right.mean() > np.mean([f" {row['answer']}," in row["wordy"] for row in NEW_ROWS]) + 0.05
    scores, verified = (np.array([result[key] for result in results]) for key in ("score", "verified"))
    assert roc_auc_score(right, scores) > 0.8
    assert abs(scores.mean() - right.mean()) < 0.06  # three standard errors of the rows it was set on
    assert verified.mean() > 0.4
    assert 1 - right[verified].mean() <= 0.05


def test_a_head_that_was_trained_again_still_spends_what_its_policy_says():
    model = fitted(open_rows(300), MEMBERS, max_error=0.001)
    assert model.config.manifest["open"]["refitted_on_all_rows"]
    vqa = V3FusionPipeline(model)
    for policy in vqa.tasks["open"].policies:
        consulted = [len(result["members"]) for result in vqa(NEW_ROWS[:400], budget=policy.cost)]
        assert np.mean(consulted) == pytest.approx(policy.cost, abs=0.35)


def test_the_cascade_skips_members_that_agreement_makes_needless():
    members = {name: Scripted(name) for name in MEMBERS}
    results = with_live_members(open_ensemble(), members)([as_live(row) for row in NEW_ROWS])
    assert sum(sum(member.calls) for member in members.values()) == sum(len(r["members"]) for r in results) < 2700
    assert accuracy(open_ensemble(), NEW_ROWS) > accuracy(open_ensemble(), NEW_ROWS, cascade=False) - 0.01


@given(st.sampled_from(["McDonald's", "-0.75", "€1,200.50", "45 °C", "3.5 million", "San Jose", "9/11"]))
def test_an_unseen_answer_comes_back_as_it_was_written(answer):
    row = {"question": "What is in picture 7?", "terse": answer, "third": f"{answer}."}
    row["wordy"] = f"I would say that it is {answer}, judging by the picture."
    assert V3FusionPipeline(open_ensemble())(row)["answer"] == answer


def test_a_request_for_a_description_gets_a_whole_response_and_no_verdict():
    row = {"question": "Describe this photo."} | {name: f"A red train leaves Paris, says {name}." for name in MEMBERS}
    result = V3FusionPipeline(open_ensemble())(row)
    assert f"{result['answer']}." in [row[name] for name in MEMBERS]
    assert (result["score"], result["verified"]) == (None, False)


def test_rectification_hands_a_disputed_question_to_the_best_member():
    vqa = V3FusionPipeline(open_ensemble())
    row = {"question": "What is in picture 7?", "terse": "Oak", "third": "Oak."}
    row["wordy"] = "I would say that it is maple, judging by the picture."
    assert (vqa.tasks["open"].best_member, vqa(row, cascade=False)["answer"]) == ("wordy", "Oak")
    vqa.tasks["open"].uncertainty_threshold = 0.1
    assert vqa(row, cascade=False)["answer"] == "maple"


def test_members_ratings_of_each_other_are_used():
    def rated(rows):
        """Each member recognises the right answer when it hears it, though it seldom finds it."""
        for row in rows:
            row["third"] = row["third"].removesuffix(".")
            for own, other in (("terse", "third"), ("third", "terse")):
                row[f"{own}::log_likelihood"] = -1.0
                row[f"{own}::ratings"] = f'{{"{row[other]}": {-1.5 if row[other] == row["answer"] else -9.0}}}'
        return rows

    model = fitted(rated(open_rows(500)), ["terse", "third"])
    rows = rated(open_rows(500, seed=1))
    either = np.mean([row["answer"] in (row["terse"], row["third"]) for row in rows])
    assert accuracy(model, rows) > either - 0.02


@given(st.text("ab 12.-%$,", max_size=30))
def test_every_candidate_is_a_piece_of_the_response(response):
    assert all(mention.text in response for mention in read_response(response).mentions.values())


def test_no_candidate_parts_a_number_from_its_sign_or_decimals():
    texts = {mention.text for mention in read_response("It fell to -3.25 by then").mentions.values()}
    assert {text for text in texts if "25" in text or "3" in text} == {
        "It fell to -3.25 by then",
        "fell to -3.25",
        "-3.25",
    }


@pytest.mark.parametrize("cascade", [True, False])
@pytest.mark.parametrize("reply", ["table tennis", "red train", "not Paris", "pizza to go with a red train set"])
def test_what_every_member_said_is_not_cut(reply, cascade):
    row = {"question": "What is in picture 7?"} | dict.fromkeys(MEMBERS, reply)
    assert V3FusionPipeline(open_ensemble())(row, cascade=cascade)["answer"] == reply


def test_neither_is_what_most_said_nor_a_negation():
    row = {"question": "What is in picture 7?", "terse": "table tennis", "third": "Table tennis.", "wordy": "Golf"}
    assert V3FusionPipeline(open_ensemble())(row, cascade=False)["answer"].lower() in ("table tennis", "golf")
    row |= {"terse": "not pizza", "third": "It is not pizza.", "wordy": "I would say that it is not pizza, really."}
    assert V3FusionPipeline(open_ensemble())(row, cascade=False)["answer"] != "pizza"


def test_a_head_scores_questions_in_the_language_it_was_fitted_on_and_clips_no_other_request():
    rows = [row | {"question": f"Was zeigt Bild {row['id']}?"} for row in open_rows(200)]
    vqa = V3FusionPipeline(fitted(rows, MEMBERS))
    assert vqa(rows[0] | {"question": "Was zeigt Bild o7-1234?"})["score"] is not None
    replies = {name: f"Ein train verlässt Paris, sagt {name}." for name in MEMBERS}
    for request in ("Beschreibe das Bild.", "Was zeigt das Bild, als JSON?", "Was ist das? Antworte in Sätzen."):
        result = vqa({"question": request} | replies)
        assert result["score"] is None and f"{result['answer']}." in replies.values()


def test_led_is_not_trained_unasked_where_there_is_a_gpu(monkeypatch):
    pool, light = record_set_of(open_rows(1000), ["terse"]), object()
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("leofusion.fitting.recipe_open.OpenSearch", lambda *_: SimpleNamespace(fit=lambda: light))
    assert default_recipe(pool, FitSettings()) is light
