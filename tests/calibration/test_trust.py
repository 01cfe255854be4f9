"""What may change after a fit, and what `verified` then does. `benchmarks/trust.py` runs the same on many more fits."""

from collections import defaultdict
from functools import cache
from string import ascii_lowercase

import numpy as np
import pytest

from benchmarks import trust_cases
from benchmarks.trust_cases import MEMBERS, NONE, quiz, with_none_right
from leofusion import V3FusionPipeline
from leofusion.calibration.outcomes import Outcomes
from leofusion.inference.asking import load_pipeline
from leofusion.modeling.text_hashes import text_key
from tests.support.synthetic_records import fitted, open_ensemble, open_rows, record_set_of

OUT_OF_DISTRIBUTION = ("A new question, on which members guess", "Weaker members are bound", "New options")
RANDOM = np.random.default_rng(0)
ROWS = quiz(RANDOM, 300)


@cache
def vqa():
    return V3FusionPipeline(fitted(quiz(np.random.default_rng(1), 1200), MEMBERS))


def is_pooled_plainly(result):
    mean = np.mean([member["probabilities"] for member in result["members"].values()], axis=0)
    is_whole_team = len(result["members"]) == len(MEMBERS)
    return is_whole_team and result["score"] is None and result["probabilities"] == pytest.approx(mean, abs=1e-4)


@pytest.mark.parametrize("scenario", trust_cases.SCENARIOS)
def test_the_bound_holds_in_simulation(scenario, monkeypatch):
    monkeypatch.setattr(trust_cases, "NEW_ROWS", 600)
    by_case = defaultdict(list)
    for seed in range(4):
        for finding in scenario(seed):
            by_case[finding.case].append(finding)
    for case, findings in by_case.items():
        assert sum(finding.risk > finding.limit for finding in findings) <= 1, case
        assert (np.mean([finding.coverage for finding in findings]) > 0.1) == (case not in OUT_OF_DISTRIBUTION), case


def test_members_who_are_sure_of_an_option_that_was_never_right_are_believed():
    results = vqa()([ROWS[0] | {name: [0, 0, 0, 4.0] for name in MEMBERS}, *with_none_right(ROWS, every=2)])
    assert results[0]["answer"] == NONE
    overruled = [r for r in results if r["answer"] not in {member["answer"] for member in r["members"].values()}]
    assert overruled and not any(result["verified"] for result in overruled)


@pytest.mark.parametrize(
    "change",
    [
        {"question": "Which part is missing?"},
        {"question": "Which part this is?"},
        {"choices": ["rusty", "clean", "bent", NONE]},
        {"first::embedding": [9.0] * 6, "second::embedding": [9.0] * 6},
    ],
)
def test_an_unfamiliar_row_is_pooled_plainly_and_not_verified(change):
    assert np.mean([result["verified"] for result in vqa()(ROWS)]) > 0.3
    for result in vqa()([row | change for row in ROWS], answer_set=0.9):
        assert is_pooled_plainly(result) and not result["verified"] and len(result["answer_set"]) == 4


def test_case_punctuation_and_the_order_of_options_make_no_row_unfamiliar():
    backwards = [
        row | {name: row[name][::-1] for name in (*MEMBERS, "choices")} | {"question": "which PART is this"}
        for row in ROWS
    ]
    for plain, turned in zip(vqa()(ROWS), vqa()(backwards), strict=True):
        assert (turned["answer"], turned["verified"]) == (plain["answer"], plain["verified"])


def test_a_new_kind_of_open_question_gets_the_best_member_s_words():
    (row,) = open_rows(1, seed=1)
    usual, new = V3FusionPipeline(open_ensemble())([row, row | {"question": "Who signed the form?"}])
    best = open_ensemble().config.task("open").best_member
    assert usual["score"] is not None and (new["score"], new["verified"]) == (None, False)
    assert new["answer"].rstrip(".") == row[best].rstrip(".")


def test_images_are_guarded_by_the_first_member_that_embeds_them():
    def served_first(rows):
        noise = np.random.default_rng(0).normal(size=(len(rows), 4))  # so that the better one goes first
        noisy = [row | {"second": (row["second"] + own).tolist()} for row, own in zip(rows, noise, strict=True)]
        return [row | {"first::embedding": None} for row in noisy]

    own = V3FusionPipeline(fitted(served_first(quiz(np.random.default_rng(1), 1200)), MEMBERS))
    assert own.tasks["choice"].team == ["first", "second"]
    assert np.mean([result["verified"] for result in own(served_first(ROWS))]) > 0.3
    assert all(map(is_pooled_plainly, own([row | {"second::embedding": [9.0] * 6} for row in served_first(ROWS)])))


def test_options_with_one_text_are_one_option():
    members = V3FusionPipeline(members=[{"name": "mine"}])
    result = members({"question": "Which?", "choices": ["2019", "2020", "2019"], "mine": [0.3, 0.4, 0.3]})
    assert result["answer"] == "2019" and result["probabilities"] == pytest.approx([0.6, 0.4, 0])


def test_words_that_only_one_group_has_are_not_kept():
    rows = quiz(np.random.default_rng(2), 40)
    rows[:20] = [
        row | {"question": f"Did {name}son sign?"} for row, name in zip(rows, ascii_lowercase[:20], strict=False)
    ]
    keys = set(fitted(rows, MEMBERS).wording["choice"].term_keys.tolist())
    assert text_key("sign") in keys and not keys & {text_key(f"{name}son") for name in ascii_lowercase}


def test_the_figures_of_a_fit_count_the_answers_that_users_get():
    rows = [row | {"question": "Who signed the form?"} for row in open_rows(100, seed=1)]
    model, pool = open_ensemble(), record_set_of(rows, ["terse", "wordy", "third"])
    task = model.config.task("open")
    outcomes = Outcomes.of_model(model, task, pool)
    scored = pool.score_answers([result["answer"] for result in V3FusionPipeline(model)(rows)])
    assert outcomes.under(task.policy(), outcomes.scores).tolist() == scored.tolist()


@pytest.mark.parametrize("odds", [([0.6, 0.3, 0.1], [0.96, 0.02, 0.02]), ([0.1, 0.7, 0.2], [0.8, 0.1, 0.1])])
def test_the_default_ensemble_follows_its_members_on_a_user_s_question_in_any_order(odds):
    default, years = load_pipeline(), ["2019", "2020", "2021"]
    row = {"question": "In which year were the most bicycles sold?", "choices": years}
    row |= dict(zip(default.tasks["choice"].team, odds, strict=True))
    result = default(row)
    assert result["answer"] in {member["answer"] for member in result["members"].values()}
    assert (result["score"], result["verified"]) == (None, False)
    turned = default({key: cell if key == "question" else cell[::-1] for key, cell in row.items()})
    assert turned["probabilities"][::-1] == pytest.approx(result["probabilities"])
