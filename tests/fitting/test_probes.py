from functools import cache

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge as StockRidge

from leofusion import V3FusionPipeline
from leofusion.fitting.look_alikes import with_bursts_as_groups
from leofusion.fitting.train_probes import Ridge
from tests.support.synthetic_records import accuracy, fitted, record_set_of

CLASSES = ["bolt", "nut", "washer"]
CENTRES = np.random.default_rng(0).normal(size=(3, 40))


def parts(count, seed=0, said=0.0, seen=0.6, question="Which part is this?", choices=CLASSES):
    """The member's own answers have a skill of `said`, and its features one of `seen`."""
    random, rows = np.random.default_rng(seed), []
    for number in range(count):
        label = int(random.integers(len(choices)))
        row = {"id": f"{question}{number}", "question": question, "choices": choices, "answer_index": label}
        row["eye"] = (max(said, 1) * (said * np.eye(len(choices))[label] + random.normal(size=len(choices)))).tolist()
        rows.append(row | {"eye::embedding": (seen * CENTRES[label] + random.normal(size=40)).tolist()})
    return rows


@cache
def blind_member():
    return fitted(parts(200))


@pytest.mark.parametrize("rows", [12, 60], ids=["wide", "tall"])
def test_the_closed_form_equals_scikit_learn_s_ridge_fitted_without_each_group(rows):
    generator = torch.Generator().manual_seed(0)
    embeddings, targets = torch.randn(rows, 20, generator=generator) + 3, torch.randn(rows, 2, generator=generator)
    groups = np.random.default_rng(0).integers(rows // 2, size=rows)
    ridge = Ridge(embeddings, groups)
    probe, stock = ridge.fit(targets, 0.2), StockRidge(alpha=0.2, fit_intercept=False)
    whole = stock.fit(ridge.inputs, targets).predict(ridge.inputs)
    assert (embeddings @ probe.weight.T + probe.bias).numpy() == pytest.approx(whole, abs=1e-4)
    for group in set(groups):
        own = groups == group
        without = stock.fit(ridge.inputs[~own], targets[~own]).predict(ridge.inputs[own])
        assert probe.held_out[own].numpy() == pytest.approx(without, abs=1e-4)


def test_features_answer_and_verify_where_the_member_s_own_answers_are_noise():
    rows = parts(600, seed=1)
    results = V3FusionPipeline(blind_member())(rows)
    right = np.array([result["answer_index"] == row["answer_index"] for result, row in zip(results, rows, strict=True)])
    verified = np.array([result["verified"] for result in results])
    assert right.mean() > 0.95 and verified.mean() > 0.8 and right[verified].mean() > 0.95


def test_a_few_labels_on_useless_features_do_not_hurt():
    new = parts(1500, seed=9, said=1.5, seen=0)
    alone = np.mean([np.argmax(row["eye"]) == row["answer_index"] for row in new])
    assert np.mean([accuracy(fitted(parts(30, seed, said=1.5, seen=0)), new) for seed in range(3)]) > alone - 0.015


def test_options_may_be_reordered_and_a_new_one_keeps_the_member_s_probability():
    vqa, row = V3FusionPipeline(blind_member()), parts(1, seed=2)[0]
    before = vqa(row)["probabilities"]
    turned = vqa(row | {"choices": CLASSES[::-1], "eye": row["eye"][::-1]})
    assert turned["probabilities"] == pytest.approx(before[::-1], abs=1e-5)
    extended = vqa(row | {"choices": [*CLASSES, "screw"], "eye": np.log([0.1, 0.1, 0.1, 0.7]).tolist()})
    assert extended["answer"] == "screw" and extended["probabilities"][3] == pytest.approx(0.7, abs=1e-4)
    assert not extended["verified"] and np.argmax(extended["probabilities"][:3]) == row["answer_index"]


def test_an_odd_picture_keeps_the_probe_s_answer_and_another_question_does_not():
    vqa, rows = V3FusionPipeline(blind_member()), parts(30, seed=3)
    odd = vqa([row | {"eye::embedding": np.multiply(row["eye::embedding"], 3).tolist()} for row in rows])
    assert np.mean([result["answer_index"] == row["answer_index"] for result, row in zip(odd, rows, strict=True)]) > 0.9
    assert {result["score"] for result in odd} == {None}
    other = vqa(rows, "Which part is missing here?")
    assert [result["answer_index"] for result in other] == [np.argmax(row["eye"]) for row in rows]


def test_yes_means_something_else_to_each_question():
    def both(seed):
        cracked = parts(80, seed, question="Is it cracked?", choices=["yes", "no"])
        return cracked + [
            row | {"id": f"w{row['id']}", "question": "Is it whole?", "answer_index": 1 - row["answer_index"]}
            for row in cracked
        ]

    assert accuracy(fitted(both(0)), both(1)) > 0.9


def test_bursts_do_not_flatter_the_figures():
    """Features say which burst a picture is of, and nothing of its class."""
    random = np.random.default_rng(0)
    rows = [
        row | {"id": f"{row['id']}-{copy}", "eye::embedding": random.normal(row["eye::embedding"], 0.1).tolist()}
        for row in parts(40, seen=0)
        for copy in range(4)
    ]
    assert len(set(with_bursts_as_groups(record_set_of(rows)).groups)) == 40
    figures = fitted(rows).config.manifest["choice"]["held_out"]
    assert figures["score"]["value"] < 0.6 and figures["coverage"]["value"] == 0
