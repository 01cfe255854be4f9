"""Keeps a rare class from being verified as a common one, which a bound on all errors together would allow."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..data.splits import count_groups, one_per_group
from .error_bound import Confidences, fewest_groups, passes

MAX_MISSED = 0.2
ENOUGH = fewest_groups(MAX_MISSED)  # groups, for a test to pass at all
OWN_TEST = 30  # groups of a class; with fewer, one miss in any of many classes would decide for all


def class_floor(test: Confidences, labels: NDArray, classes: Sequence[str], seed: int) -> float:
    """The lowest threshold that verifies at most `MAX_MISSED` of any class as another, with 90% confidence.

    Classes with too few groups share one test, and `seen_floor` watches each of them.
    """
    missed = _missed_by_class(test, labels, classes, seed)
    small = [own for own in missed.values() if len(own) < OWN_TEST]
    tested = [own for own in missed.values() if len(own) >= OWN_TEST]
    if small:
        tested.append(np.concatenate(small))
    floors = [_above(own, _allowed_misses(len(own))) for own in tested]
    return max(floors, default=0.0)


def seen_floor(parts: Sequence[tuple[Confidences, NDArray]], classes: Sequence[str], seed: int) -> float:
    """The lowest threshold at which no class is seen, in all these labelled rows together, to lose over a fifth.

    One row is allowed to any class: among many small ones, some are bound to lose that.
    """
    by_part = [_missed_by_class(answers, labels, classes, seed) for answers, labels in parts]
    missed = [np.concatenate([part[name] for part in by_part]) for name in classes]
    return max((_above(own, max(1, int(MAX_MISSED * len(own)))) for own in missed), default=0.0)


def too_rare(groups: NDArray, labels: NDArray, classes: Sequence[str]) -> dict[str, int]:
    """The classes that have too few groups for a test even together, with their groups."""
    counts = {name: count_groups(groups[labels == name]) for name in classes}
    small = {name: count for name, count in counts.items() if count < OWN_TEST}
    return small if sum(small.values()) < ENOUGH else {}


def _allowed_misses(groups: int) -> int:
    """The most misses with which so many groups pass the test; -1 if they are too few to pass at all."""
    return int(passes(np.arange(groups), groups, MAX_MISSED).sum()) - 1


def _missed_by_class(answers: Confidences, labels: NDArray, classes: Sequence[str], seed: int) -> dict[str, NDArray]:
    """For one row of each of a class's groups: the confidence of a wrong answer that could be verified, or -1."""
    missed = np.where(answers.wrong & answers.eligible, answers.confidence, -1.0)
    rows = {name: np.flatnonzero(labels == name) for name in classes}
    return {name: missed[own[one_per_group(answers.groups[own], seed)]] for name, own in rows.items()}


def _above(missed: NDArray, allowed: int) -> float:
    """The lowest threshold that lets at most `allowed` of these through."""
    if allowed < 0:
        return np.inf
    if allowed >= len(missed):
        return 0.0
    highest_refused = np.sort(missed)[-1 - allowed]
    return float(np.nextafter(highest_refused, np.inf))
