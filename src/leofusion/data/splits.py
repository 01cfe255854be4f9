"""Splits that never part a group."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import PredefinedSplit

from ..configuration.configuration_v3fusion import Kind

MIN_GROUPS = 8
FOLDS = 3
CROSS_FITTED_GROUPS = 3000  # up to which no row is held out; with more, a fifth is plenty for the bound
HELD_OUT_GROUPS = 600  # enough for a tight error bound; further groups are worth more to the heads
DEVELOPMENT_GROUPS = {"choice": 270, "open": 1000}  # beyond which the bound gains more from a group than the heads


class Fold(NamedTuple):
    train: NDArray[np.int64]
    test: NDArray[np.int64]


def count_groups(groups: NDArray[np.int64]) -> int:
    return len(np.unique(groups))


def _shuffled(groups: NDArray[np.int64], seed: int) -> NDArray[np.int64]:
    """The same groups, numbered from 0 in a random order."""
    distinct, inverse = np.unique(groups, return_inverse=True)
    return np.random.default_rng(seed).permutation(len(distinct))[inverse]


def split_off(groups: NDArray[np.int64], share: float, seed: int) -> NDArray[np.bool_]:
    """Mask of the rows of a random `share` of the groups; at least one, and never all."""
    count = count_groups(groups)
    wanted = max(1, round(share * count))
    return _shuffled(groups, seed) < min(wanted, count - 1)


def held_out(groups: NDArray[np.int64], kind: Kind, seed: int) -> NDArray[np.bool_]:
    """Mask of the rows that no choice is made on: those of 40% of few groups, and of 20% of many."""
    count = count_groups(groups)
    aside = min(HELD_OUT_GROUPS, max(0.4 * count, count - DEVELOPMENT_GROUPS[kind]))
    return split_off(groups, max(0.2, aside / count), seed)


def folds(groups: NDArray[np.int64], seed: int, count: int = FOLDS) -> list[Fold]:
    """Fewer than `count` where there are fewer groups."""
    splitter = PredefinedSplit(_shuffled(groups, seed) % count)
    return [Fold(train, test) for train, test in splitter.split()]


def stratified_folds(groups: NDArray[np.int64], classes: NDArray[np.int64], seed: int, count: int) -> list[Fold]:
    """Each class's groups are dealt out in turn, so that a small class is never wholly in one fold."""
    shuffled = _shuffled(groups, seed)
    _, first_rows = np.unique(shuffled, return_index=True)
    turns = classes[first_rows].argsort(kind="stable").argsort()
    return [Fold(train, test) for train, test in PredefinedSplit(turns[shuffled] % count).split()]


def one_per_group(groups: NDArray[np.int64], seed: int) -> NDArray[np.int64]:
    """A random row of each group. These rows are independent, as exact tests need."""
    order = np.random.default_rng(seed).permutation(len(groups))
    _, first = np.unique(groups[order], return_index=True)
    return order[first]
