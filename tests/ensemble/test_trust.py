"""What may change after a fit, and what `verified` then does. `benchmarks/trust.py` runs the same on many more fits."""

from collections import defaultdict
from functools import cache

import numpy as np
import pytest

from benchmarks import trust_cases
from benchmarks.trust_cases import MEMBERS, NONE, quiz, with_none_right
from leofusion import V3FusionPipeline
from tests.support.synthetic_records import fitted, open_ensemble, open_rows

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
def test_the_bound_holds_in_simulation(scenario):
    by_case = defaultdict(list)
    for seed in range(5):
        for finding in scenario(seed):
            by_case[finding.case].append(finding)
    for case, findings in by_case.items():
        assert sum(finding.risk > finding.limit for finding in findings) <= 1, case
    assert np.mean([finding.coverage for finding in next(iter(by_case.values()))]) > 0.1


def test_members_who_are_sure_of_an_option_that_was_never_right_are_believed():
    results = vqa()([ROWS[0] | {name: [0, 0, 0, 4.0] for name in MEMBERS}, *map(with_none_right, ROWS)])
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
    best = open_ensemble().config.track("open").best_member
    assert usual["score"] is not None and (new["score"], new["verified"]) == (None, False)
    assert new["answer"].rstrip(".") == row[best].rstrip(".")


def test_images_are_guarded_by_the_first_member_that_embeds_them():
    def served_first(rows):
        return [row | {"first::embedding": None, "first::seconds": 1.0, "second::seconds": 9.0} for row in rows]

    own = V3FusionPipeline(fitted(served_first(quiz(np.random.default_rng(1), 1200)), MEMBERS), cascade=False)
    assert own.tracks["choice"].team == ["first", "second"]
    assert np.mean([result["verified"] for result in own(served_first(ROWS))]) > 0.3
    assert all(map(is_pooled_plainly, own([row | {"second::embedding": [9.0] * 6} for row in served_first(ROWS)])))


def test_options_with_one_text_are_one_option():
    members = V3FusionPipeline(members=[{"name": "mine"}])
    result = members({"question": "Which?", "choices": ["2019", "2020", "2019"], "mine": [0.3, 0.4, 0.3]})
    assert result["answer"] == "2019" and result["probabilities"] == pytest.approx([0.6, 0.4, 0])
