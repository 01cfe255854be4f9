import numpy as np
import pytest

from leofusion.calibration.error_bound import Confidences, fewest_groups, groups_needed, verified_threshold
from leofusion.calibration.thresholds import conformal_floors


def draw(random, groups, uneven):
    """A group's rows are wrong together, with chance 1 - confidence; if `uneven`, small groups err less."""
    confidence = random.uniform(0.7, 1, groups)
    sizes = random.choice([1, 8], groups)
    wrong = random.random(groups) < (1 - confidence) * np.where(uneven & (sizes == 1), 0.3, 1)
    group = np.repeat(np.arange(groups), sizes)
    return Confidences(confidence[group], wrong[group], group, np.ones(len(group), dtype=bool))


def true_risk(threshold, uneven):
    return (1 - max(threshold, 0.7)) / 2 * ((0.3 + 8) / 9 if uneven else 1)


@pytest.mark.parametrize("uneven", [False, True])
def test_the_bound_holds_on_grouped_rows_of_known_risk(uneven):
    random = np.random.default_rng(0)
    found = [verified_threshold(draw(random, 3000, uneven), draw(random, 3000, uneven), 0.05, n) for n in range(100)]
    assert sum(threshold is None or true_risk(threshold, uneven) <= 0.05 for threshold in found) >= 85
    assert sum(threshold is not None for threshold in found) >= 60


def flawless(groups, rows_each):
    group = np.repeat(np.arange(groups), rows_each)
    return Confidences(np.full(len(group), 0.99), np.zeros(len(group), bool), group, np.ones(len(group), bool))


def test_copies_of_a_row_are_no_further_evidence():
    enough = fewest_groups(0.05)
    assert 0.95**enough <= 0.1 < 0.95 ** (enough - 1)
    assert verified_threshold(flawless(200, 1), flawless(enough - 1, 50), 0.05, 0) is None
    assert verified_threshold(flawless(200, 1), flawless(enough, 1), 0.05, 0) is not None
    assert groups_needed(np.zeros(200), 0.05, growth=np.ones_like) == enough


def test_conformal_floors_cover_as_promised():
    random = np.random.default_rng(0)
    floors = [conformal_floors(random.random(49)) for _ in range(2000)]
    # For uniform values, a floor is the very chance that a new value falls below it.
    assert np.mean([floor["0.9"] for floor in floors]) == pytest.approx(0.1, abs=0.005)
    assert {floor["0.99"] for floor in floors} == {0.0}
