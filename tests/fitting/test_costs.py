import re

import numpy as np
import pytest
from transformers import pipeline

from leofusion import V3FusionPipeline, fit, recalibrate
from leofusion.calibration.advice import LearningCurve
from leofusion.calibration.error_bound import Confidences, handover_threshold
from tests.support.synthetic_records import accuracy, choice_rows, fitted, open_rows

SKILLS = {"small": 1.8, "middle": 2.0, "overpriced": 0.0, "large": 3.0}
COSTS = {"small": 1, "middle": 3, "overpriced": 25, "large": 30}


def priced(count, seed=0):
    return [
        row | {f"{name}::cost": cost for name, cost in COSTS.items()} for row in choice_rows(count, seed, skills=SKILLS)
    ]


def taught(count, seed=0):
    """Without labels. Students see what the teacher thinks, through noise."""
    rows = [row | {"large": (9 * np.eye(4)[row["answer_index"]]).tolist()} for row in priced(count, seed)]
    return [{key: cell for key, cell in row.items() if key != "answer_index"} for row in rows]


def test_a_limit_on_cost_holds_on_new_rows_and_beats_every_member_within_it():
    model, rows = fitted(priced(600), max_cost=4), priced(2000, seed=1)
    results = V3FusionPipeline(model)(rows)
    assert [result["cost"] for result in results] == [sum(map(COSTS.get, result["members"])) for result in results]
    assert np.mean([result["cost"] for result in results]) <= 4
    assert "overpriced" not in model.config.task("choice").team
    assert accuracy(model, rows) > np.mean([np.argmax(row["middle"]) == row["answer_index"] for row in rows]) + 0.07


def test_a_limit_on_cost_holds_for_open_questions():
    costs = {"terse::cost": 1, "third::cost": 1, "wordy::cost": 20}
    model = fitted([row | costs for row in open_rows(150)], ["terse", "wordy", "third"], max_cost=2)
    assert "wordy" not in model.config.task("open").team


def test_students_agree_with_their_teacher_for_less_and_nothing_says_right(tmp_path):
    folder = fit(taught(500), tmp_path / "out", teacher="large")
    rows = taught(1500, seed=1)
    for path in (folder, recalibrate(folder, taught(500, seed=2), tmp_path / "again")):
        results = pipeline("v3fusion-vqa", model=str(path))(rows)
        agrees = np.array(
            [own["answer_index"] == np.argmax(row["large"]) for own, row in zip(results, rows, strict=True)]
        )
        asked = np.array(["large" in result["members"] for result in results])
        assert agrees.mean() >= 0.95 and agrees[asked].all() and 0 < asked.mean() < 0.3
        assert {result["agrees_with"] for result in results} == {"large"}
    card = (folder / "README.md").read_text()
    assert "agreement with that teacher" in card and not re.search(r"\b(right|wrong|accuracy)\b", card)


def test_the_bound_on_handing_over_holds_at_a_known_risk():
    random, risks = np.random.default_rng(0), []
    for seed in range(100):
        confidence = random.random(400)
        answers = Confidences(confidence, random.random(400) > confidence, np.arange(400), np.ones(400, bool))
        risks.append((1 - handover_threshold(answers, 0.05, seed)) ** 2 / 2)
    assert np.mean(np.array(risks) > 0.05) <= 0.15 and np.mean(risks) > 0.03


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_cost": 0.5}, "the cheapest member, 'small', takes 1"),
        ({"teacher": "huge"}, "The teacher 'huge' is not in the pool"),
        ({"teacher": "large", "members": ["large"]}, "the only member"),
        ({"teacher": "large", "recipe": "paper"}, "need the default recipe"),
    ],
)
def test_what_cannot_be_met_is_refused_and_nothing_is_written(tmp_path, settings, message):
    with pytest.raises(ValueError, match=message):
        fit(priced(30), tmp_path / "out", **settings)
    assert not list(tmp_path.iterdir())


def test_chosen_rows_teach_but_the_bound_and_the_figures_rest_on_the_random_ones():
    rows = choice_rows(300)
    spoilt = [row | {"answer_index": 3 - row["answer_index"], "sampling": "chosen"} for row in choice_rows(20, seed=1)]
    manifest = fitted(rows + spoilt).config.manifest["choice"]
    assert (manifest["development_rows"], manifest["held_out"]["rows"]) == (320, 300)
    only_chosen = fitted([row | {"sampling": "chosen"} for row in rows])
    assert "needs random ones" in only_chosen.config.manifest["choice"]["held_out"]["unverified"]
    assert not any(result["verified"] for result in V3FusionPipeline(only_chosen)(rows))


def test_the_learning_curve_finds_a_known_law():
    curve = LearningCurve.through({share: 0.2 + 0.1 / share**0.5 for share in (0.2, 0.4, 0.8)})
    assert curve.errors_left(4) == pytest.approx(0.25 / 0.3)


@pytest.mark.parametrize("embeds", [False, True])
def test_a_limit_between_two_members_is_kept_and_used(embeds):
    def rows(count, seed):
        made = choice_rows(count, seed, skills={"cheap": 1.0, "dear": 3.0}, embeddings=embeds)
        return [row | {"cheap::cost": 1, "dear::cost": 10, "cheap::embedding": None} for row in made]

    cost = np.mean([result["cost"] for result in V3FusionPipeline(fitted(rows(300, 0), max_cost=5))(rows(600, 1))])
    assert (1 if embeds else 3.8) <= cost <= 5.2
