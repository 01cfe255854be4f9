import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from leofusion import V3FusionPipeline
from leofusion.fitting.train_choice_heads import CHOICE_HEADS, Examples, conditional_logit, position_bias
from tests.support.synthetic_records import SKILLS, accuracy, choice_ensemble, choice_rows, fitted, record_set_of

NEW_ROWS = choice_rows(3000, seed=1, embeddings=True)


def examples_of(rows):
    pool = record_set_of(rows)
    return Examples(pool.choice_features, pool.labels, pool.groups)


def accuracy_of_sum(rows, names):
    return np.mean([np.sum([row[name] for name in names], axis=0).argmax() == row["answer_index"] for row in rows])


def test_newton_s_method_finds_scikit_learn_s_weights():
    examples = examples_of(choice_rows(300, options=2, skills={"a": 1.0, "b": 0.5}))
    features = examples.features.log_probs.transpose(1, 2)
    weights, _ = conditional_logit(features, examples, torch.ones(2))
    stock = LogisticRegression(fit_intercept=False, tol=1e-8).fit(features[:, 1] - features[:, 0], examples.labels)
    assert weights.tolist() == pytest.approx(stock.coef_[0], abs=0.02)


def test_the_ensemble_is_as_good_as_the_best_possible_fusion():
    model = choice_ensemble()
    assert model.config.task("choice").team == ["ace", "bee", "cat"]
    assert "dud" in model.config.manifest["choice"]["dropped"]
    ideal = accuracy_of_sum(NEW_ROWS, ["ace", "bee", "cat"])
    assert accuracy(model, NEW_ROWS) > ideal - 0.01 > accuracy_of_sum(NEW_ROWS, ["ace"]) + 0.05


def test_scores_are_calibrated_and_verified_answers_keep_the_bound():
    skills = {"a": 1.6, "b": 1.4, "c": 1.0}
    rows = choice_rows(4000, seed=1, skills=skills)
    results = V3FusionPipeline(fitted(choice_rows(2000, skills=skills)))(rows, answer_set=0.95)
    right = np.array([result["answer_index"] == row["answer_index"] for result, row in zip(results, rows, strict=True)])
    scores, verified = (np.array([result[key] for result in results]) for key in ("score", "verified"))
    for part in np.array_split(scores.argsort(), 4):
        assert right[part].mean() == pytest.approx(scores[part].mean(), abs=0.04)
    assert 0.3 < verified.mean() < 0.9
    assert 1 - right[verified].mean() <= 0.058 < 1 - right.mean()  # two standard errors of these rows above the bound
    sets = [result["answer_set"] for result in results]
    assert np.mean([row["choices"][row["answer_index"]] in s for row, s in zip(rows, sets, strict=True)]) > 0.93
    assert np.mean(list(map(len, sets))) < 2


def test_a_pool_with_one_useful_member_becomes_that_member():
    model = fitted(choice_rows(600, skills={"ace": 2.0, "dud": 0.0, "nil": 0.0}))
    assert [member["name"] for member in model.config.members] == ["ace"]


def test_positions_that_were_never_right_are_not_held_against_new_questions():
    model = fitted(choice_rows(900, options=6, right_among=4))
    rows = choice_rows(2000, seed=1, options=10)
    for late in (False, True):
        part = [row for row in rows if (row["answer_index"] >= 4) == late]
        assert accuracy(model, part) > accuracy_of_sum(part, ["ace", "bee", "cat"]) - 0.02


@pytest.fixture(scope="module")
def heads():
    examples = examples_of(choice_rows(200, embeddings=True))
    return [fit(examples, debias=False) for fit in CHOICE_HEADS.values()]


@given(st.integers(2, 12).flatmap(lambda options: st.permutations(range(options))))
def test_every_head_follows_the_options_into_any_order(heads, order):
    rows = choice_rows(3, seed=2, options=len(order), embeddings=True)
    moved = [row | {key: [row[key][i] for i in order] for key in ("choices", *SKILLS)} for row in rows]
    before, after = record_set_of(rows).choice_features, record_set_of(moved).choice_features
    for head in heads:
        torch.testing.assert_close(head(after).values, head(before).values[:, order])


def test_a_member_s_liking_for_a_position_is_found_and_removed():
    def biased(rows):
        return [row | {"ace": np.add(row["ace"], [4, 0, 0, 0]).tolist()} for row in rows]

    rows = choice_rows(1200, skills={"ace": 1.5, "bee": 1.0})
    assert position_bias(examples_of(biased(rows))).flatten().tolist() == pytest.approx(
        [3, -1, -1, -1, 0, 0, 0, 0], abs=0.3
    )
    new = choice_rows(2000, seed=1, skills={"ace": 1.5, "bee": 1.0})
    assert accuracy(fitted(biased(rows)), biased(new), cascade=False) > accuracy_of_sum(new, ["ace", "bee"]) - 0.015


def test_weights_follow_the_question():
    def specialists(count, seed):
        maps = [row | {"question": f"Which country {row['id']}?"} for row in choice_rows(count, seed, skills=SPLIT)]
        sums = [row | {"question": f"How many {row['id']}?"} for row in choice_rows(count, seed + 10, skills=SPLIT)]
        return maps + [row | {"a": row["b"], "b": row["a"]} for row in sums]

    model = fitted(specialists(700, 0))
    assert model.config.manifest["choice"]["chosen"]["head"] == "gated"
    new = specialists(700, 1)
    assert accuracy(model, new, cascade=False) > accuracy_of_sum(new, ["a", "b"]) + 0.04


SPLIT = {"a": 1.0, "b": 0.0}
