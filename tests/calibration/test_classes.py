import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import confusion_matrix, recall_score

from benchmarks.trust_cases import inspections
from leofusion import V3FusionModel, V3FusionPipeline, evaluate, fit, recalibrate
from leofusion.calibration.class_bound import class_floor, seen_floor
from leofusion.calibration.error_bound import Confidences
from leofusion.evaluation.classes import Classes
from leofusion.evaluation.table import format_report
from tests.support.synthetic_records import choice_rows, fitted


def parts(count, defects, skill, seed=0):
    random = np.random.default_rng(seed)
    return inspections(random, (np.arange(count) < defects).astype(int), skill)


def test_weak_members_do_not_get_a_rare_class_verified_away():
    vqa = V3FusionPipeline(fitted(parts(3000, 90, skill=0.6)))
    results = vqa(parts(1000, 1000, skill=0.6, seed=1))
    assert np.mean([result["answer"] == "good" for result in results]) > 0.5
    assert np.mean([result["verified"] and result["answer"] == "good" for result in results]) <= 0.2


@pytest.mark.parametrize("defects", [0, 6])
def test_too_few_rows_of_a_class_verify_nothing_and_the_message_names_it(defects):
    model = fitted(parts(400, defects, skill=4))
    assert all(policy.threshold is None for policy in model.config.task("choice").policies)
    assert "'defect' has" in model.config.manifest["choice"]["held_out"]["unverified"]


@pytest.mark.parametrize("count", [11, 30, 100])
def test_the_floor_is_the_order_statistic_that_the_beta_law_asks_for(count):
    """If all of a class is missed at uniform confidence, the share above its k-th highest is Beta(k, n + 1 - k)."""
    confidence = np.random.default_rng(0).random(count)
    answers = Confidences(confidence, np.ones(count, bool), np.arange(count), np.ones(count, bool))
    rank = (confidence >= class_floor(answers, np.full(count, "rare"), ["rare"], 0)).sum() + 1
    assert stats.beta.sf(0.2, rank, count + 1 - rank) <= 0.1 < stats.beta.sf(0.2, rank + 1, count - rank)


def test_options_that_do_not_recur_or_are_never_right_are_no_classes():
    assert not Classes.of(choice_rows(100), np.arange(100)).names
    rows = [
        {"question": "Is it?", "choices": ["Good", "defect", "unsure"], "answer_index": number % 2}
        for number in range(40)
    ]
    assert list(Classes.of(rows, np.arange(40)).names.values()) == ["defect", "Good"]


def test_figures_by_class_equal_scikit_learn_s_and_reach_the_report(tmp_path):
    folder = fit(parts(1500, 300, skill=1.3), tmp_path / "ensemble")
    rows = parts(500, 100, skill=1.3, seed=1)
    report = evaluate(folder, rows)
    results = V3FusionPipeline(V3FusionModel.from_pretrained(folder))(rows)
    names = ["defect", "good"]
    classes = report["choice"]["classes"]
    right = [row["choices"][row["answer_index"]] for row in rows]
    said = [result["answer"] for result in results]
    assert [classes[name]["recall"]["value"] for name in names] == pytest.approx(
        recall_score(right, said, average=None)
    )
    matrix = [[classes[name]["answered_as"][answer] for answer in names] for name in names]
    assert matrix == confusion_matrix(right, said).tolist()
    missed = sum(result["verified"] and result["answer"] == "good" for result in results[:100])
    assert classes["defect"]["verified_misses"]["value"] == pytest.approx(missed / 100) and missed
    assert f"defect {matrix[0][0]}" in format_report(report)
    page = (folder / "report.html").read_text()
    assert "Confusion matrix" in page and "<td>defect</td>" in page


def test_a_rare_answer_to_one_question_does_not_hide_behind_the_same_answer_to_another():
    daylight = [row | {"id": f"d{row['id']}", "question": "Is it daylight?"} for row in parts(1500, 750, skill=4)]
    model = fitted(parts(1500, 45, skill=0.6) + daylight)
    results = V3FusionPipeline(model)(parts(500, 500, skill=0.6, seed=1))
    assert np.mean([result["verified"] and result["answer"] == "good" for result in results]) <= 0.2
    assert (
        "defect (is it daylight)"
        in evaluate(
            V3FusionPipeline(model), [row | {"hint": "new"} for row in parts(100, 50, skill=1) + daylight[700:800]]
        )["choice"]["classes"]
    )


def test_a_tiny_class_that_members_cannot_see_does_not_hide_among_other_small_ones():
    labels = np.array(["hidden"] * 2 + list("abcd") * 8)
    answers = Confidences(np.full(34, 0.9), labels == "hidden", np.arange(34), np.ones(34, bool))
    classes = sorted(set(labels))
    assert class_floor(answers, labels, classes, 0) < 0.9 < seen_floor([(answers, labels)], classes, 0)


def test_a_question_whose_class_is_too_rare_is_never_verified_and_leaves_the_others_be(tmp_path):
    def daylight(count, seed):
        rows = parts(count, count // 2, skill=4, seed=seed)
        return [row | {"id": f"d{row['id']}", "question": "Is it daylight?"} for row in rows]

    folder = fit(parts(300, 0, skill=4) + daylight(700, seed=0), tmp_path / "ensemble")
    vqa = V3FusionPipeline(V3FusionModel.from_pretrained(folder))
    assert all(result["score"] and not result["verified"] for result in vqa(parts(100, 0, skill=4, seed=1)))
    assert np.mean([result["verified"] for result in vqa(daylight(100, seed=1))]) > 0.8
    figures = vqa.model.config.manifest["choice"]["held_out"]
    assert 0.5 < figures["coverage"]["value"] < 0.8 and "never verified" in (folder / "README.md").read_text()


def test_the_bar_on_a_rare_class_holds_for_rewordings_and_through_recalibrating(tmp_path):
    def varied(count, seed):
        skills = {"first": 3.5, "second": 3.5}
        rows = choice_rows(count, seed, options=2, skills=skills)
        random = np.random.default_rng(seed)
        for row in rows:
            words = ["".join(random.choice(list("abcdefghij"), 8)) for _ in range(5)]
            row |= {"question": " ".join(words[:3]), "choices": words[3:]}
        return rows

    def verified(folder, **changes):
        vqa = V3FusionPipeline(V3FusionModel.from_pretrained(folder))
        return np.mean([result["verified"] for result in vqa([row | changes for row in parts(50, 0, 4, seed=1)])])

    folder = fit(parts(300, 0, skill=4) + varied(700, 0), tmp_path / "ensemble")
    assert verified(folder, choices=["fine", "broken"]) > 0.5, "the wording test alone lets other rows through"
    assert verified(folder, question="Is the part good?") == verified(folder, choices=["Good.", "Defect."]) == 0
    assert verified(recalibrate(folder, varied(600, 1), tmp_path / "without")) == 0
    labelled = [row | {"hint": "new"} for row in parts(600, 200, skill=4, seed=2)]
    assert verified(recalibrate(folder, labelled, tmp_path / "with")) > 0.5


def test_one_stray_wording_leaves_the_questions_whose_classes_are_protected_be():
    stray = parts(1, 0, skill=4)[0] | {"id": "stray", "question": "Is this part OK?"}
    vqa = V3FusionPipeline(fitted([*parts(600, 300, skill=4), stray]))
    assert np.mean([result["verified"] for result in vqa(parts(100, 50, skill=4, seed=1))]) > 0.8
