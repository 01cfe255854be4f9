import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from leofusion.evaluation.intervals import paired_gain, share, standard_error

TRIALS = 600  # A true 95% shows as 92.5% or more in all but one run of three hundred.


def bounds(interval):
    return interval["low"], interval["high"]


@pytest.mark.parametrize(("right", "rows"), [(1, 1), (2, 2), (1, 3), (0, 30), (12, 30), (3, 1000)])
def test_independent_rows_get_wilson_s_interval(right, rows):
    wilson = stats.binomtest(right, rows).proportion_ci(method="wilson")
    assert bounds(share(np.arange(rows) < right, np.arange(rows))) == pytest.approx(tuple(wilson), abs=1e-9)


def test_independent_pairs_get_the_paired_t_interval():
    first, second = np.random.default_rng(0).random((2, 500)) < [[0.7], [0.6]]
    paired = stats.ttest_rel(first.astype(float), second.astype(float)).confidence_interval()
    assert bounds(paired_gain(first, second, np.arange(500))) == pytest.approx(tuple(paired), abs=5e-4)


def test_with_equal_groups_the_error_is_that_of_their_means():
    values = np.random.default_rng(0).random((30, 4))
    assert standard_error(values.ravel(), np.repeat(np.arange(30), 4)) == pytest.approx((stats.sem(values.mean(1)), 30))


def test_copies_of_a_row_add_no_evidence():
    values = np.random.default_rng(0).random(50) < 0.7
    groups = np.arange(50)
    assert share(np.tile(values, 4), np.tile(groups, 4)) == pytest.approx(share(values, groups))


# The last case is the weakness that the docs state: a few groups hold all the errors, and a sample may miss them.
@pytest.mark.parametrize(("count", "accuracy", "least"), [(12, 0.7, 0.925), (60, 0.7, 0.925), (60, 0.95, 0.88)])
def test_intervals_cover_the_truth_where_groups_of_any_size_err_together(count, accuracy, least):
    random = np.random.default_rng(count)
    covered = []
    for _ in range(TRIALS):
        groups = np.repeat(np.arange(count), random.geometric(0.2, count))
        ours, rival = (
            random.random(len(groups)) < random.beta(2 * mean, 2 * (1 - mean), count)[groups]
            for mean in (accuracy, accuracy - 0.1)
        )
        intervals = share(ours, groups), paired_gain(ours, rival, groups), share(ours, np.arange(len(groups)))
        truths = accuracy, 0.1, accuracy
        covered.append([i["low"] <= truth <= i["high"] for i, truth in zip(intervals, truths, strict=True)])
    score, gain, ungrouped = np.mean(covered, axis=0)
    assert least <= score < 0.99 and 0.925 <= gain < 0.99 and ungrouped < 0.85


@given(st.lists(st.tuples(st.floats(0, 1), st.sampled_from([0, 1]), st.integers(0, 4)), min_size=1, max_size=20))
def test_an_interval_holds_its_value_and_is_never_a_point(rows):
    values, rival, groups = map(np.array, zip(*rows, strict=True))
    for interval, floor in ((share(values, groups), 0), (paired_gain(values, rival, groups), -1)):
        assert floor <= interval["low"] <= interval["value"] <= interval["high"] <= 1
        assert interval["low"] < interval["high"]
