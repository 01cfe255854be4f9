"""Which members are not worth recording on every row, from their answers to a few."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from ..evaluation.metrics import RIGHT

ROUNDS = (12, 24, 48)  # rows
MUCH_DEARER = 3  # times the cost
# By how many times its rival's cost it has: the chance of dropping a member that is just as accurate.
CHANCES = {1: 0.01, MUCH_DEARER: 0.1, 10: 0.25}


class Trial(NamedTuple):
    scores: NDArray  # on the tried rows
    cost: float


def why_not(member: Trial, rivals: Mapping[str, Trial]) -> str | None:
    """Why it cannot matter beside a cheaper rival; `None` if it may."""
    rows = len(member.scores)
    for name, rival in rivals.items():
        if rival.cost >= member.cost:
            continue
        is_right = member.scores >= RIGHT
        rival_is_right = rival.scores >= RIGHT
        wins = int(np.sum(is_right & ~rival_is_right))
        losses = int(np.sum(rival_is_right & ~is_right))
        is_much_dearer = member.cost >= MUCH_DEARER * rival.cost
        chance = max(chance for times, chance in CHANCES.items() if member.cost >= times * rival.cost)
        loses = stats.binom.cdf(wins, wins + losses, 0.5) <= chance
        if loses or (is_much_dearer and rows >= ROUNDS[-1] and wins <= losses):
            return (
                f"on {rows} rows it had {is_right.sum()} right, and {name} {rival_is_right.sum()} at "
                f"{rival.cost / member.cost:.0%} of its cost, so it was recorded no further"
            )
    return None
