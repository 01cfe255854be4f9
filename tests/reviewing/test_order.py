"""The order in which rows are asked."""

import random
from collections import Counter

import pytest

from leofusion.reviewing.order import next_rows, promoted, random_order


def result(answer, margin):
    return {"answer": answer, "probabilities": [0.0, 0.5 - margin / 2, 0.5 + margin / 2]}


def random_results(ids, seed):
    generator = random.Random(seed)
    return {row_id: result(generator.choice("abc"), generator.random()) for row_id in ids}


@pytest.mark.parametrize("seed", range(5))
def test_the_random_sample_is_a_prefix_of_one_permutation_whatever_the_ensembles_say(seed):
    ids = [f"{seed}-{number}" for number in range(120)]
    order = random_order(ids)
    assert order == random_order(reversed(ids)) != sorted(ids)
    labelled = {}
    for round_number in range(4):
        rows = next_rows(ids, random_results(ids, round_number), labelled, 34)
        assert not dict(rows).keys() & labelled.keys() and len(dict(rows)) == len(rows)
        assert Counter(sampling for _, sampling in rows)["chosen"] == len(rows) // 2
        labelled |= dict(rows)
        labelled |= promoted(ids, labelled)
        sample = {row_id for row_id, sampling in labelled.items() if sampling == "random"}
        assert sample == set(order[: len(sample)])
    assert sample == set(ids)


def test_one_at_a_time_is_the_same_as_all_at_once():
    ids = range(60)
    results = random_results(ids, 0)
    labelled = {}
    for _ in range(30):
        labelled.update(next_rows(ids, results, labelled, 1))
    assert list(labelled.items()) == next_rows(ids, results, {}, 30)


def test_without_results_every_row_is_random():
    assert next_rows(range(9), {}, {}, 20) == [(row_id, "random") for row_id in random_order(range(9))]


def test_the_least_sure_rows_are_chosen_and_unsure_classes_take_turns():
    answers = ["a"] * 10 + ["b"] * 10 + ["easy"] * 80
    results = {number: result(answer, number / 1000 + (answer == "easy") / 2) for number, answer in enumerate(answers)}
    results |= {number: result("a", 0.3) for number in range(20, 40)}
    assert [row_id for row_id, _ in next_rows(range(100), results, {}, 4, random_share=0)] == [0, 10, 1, 11]


def test_open_questions_are_chosen_by_score():
    results = {row_id: {"answer": "x", "score": score} for row_id, score in enumerate([0.9, 0.2, None, 0.5])}
    assert [row_id for row_id, _ in next_rows(range(4), results, {}, 4, random_share=0)] == [2, 1, 3, 0]
