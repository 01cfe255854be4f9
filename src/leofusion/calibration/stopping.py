"""Fits a cascade's stops: after which member, and at what confidence, the rest are not worth asking."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..configuration.configuration_v3fusion import Policy
from .out_of_fold import OutOfFold

# Expected accuracy given up against the whole team. The default is too little to measure on 10,000 rows.
DEFAULT_REGRET = 0.002
REGRETS = (np.inf, 0.02, 0.01, 0.005, DEFAULT_REGRET, 0.0005)
PRICES = np.geomspace(1, 1e-5, 120)  # of one member's call, in accuracy
MIN_ROWS = 100  # with fewer, the heads' own estimates of what stopping costs cannot be trusted


class EarlyAnswers(NamedTuple):
    """By row, after some of the team. Regret is how much likelier the whole team finds its own answer than this."""

    confidence: NDArray
    regret: NDArray
    surest_first: NDArray


class TradeOff(NamedTuple):
    cost: float
    regret: float
    stops: list[float | None]


def fit_policies(predictions: OutOfFold, costs: NDArray) -> tuple[list[Policy], int]:
    """Policies from the cheapest to the whole team, and the position of the default."""
    frontier = _frontier(predictions, costs)
    whole_team = Policy([None] * (len(costs) - 1), float(len(costs)))
    by_regret = {}
    for limit in REGRETS:
        cheapest = _cheapest(frontier, limit)
        by_regret[limit] = Policy(cheapest.stops, round(cheapest.cost, 3))
    by_stops = {tuple(policy.stops): policy for policy in [*by_regret.values(), whole_team]}
    default = by_regret[DEFAULT_REGRET] if len(predictions.rows) >= MIN_ROWS else whole_team
    return list(by_stops.values()), list(by_stops).index(tuple(default.stops))


def cascade_cost(predictions: OutOfFold, costs: NDArray) -> float:
    """The default policy's."""
    return _cheapest(_frontier(predictions, costs), DEFAULT_REGRET).cost


def consulted(
    confidence: Mapping[int, NDArray], stops: Sequence[float | None], in_distribution: Mapping[int, NDArray]
) -> NDArray:
    """`(rows,)` how many members each row gets, from the head's confidence after each. Others than these never stop."""
    team_size = len(stops) + 1
    counts = np.full(len(confidence[team_size]), team_size)
    for size, stop in reversed(list(enumerate(stops, start=1))):
        if stop is not None:
            counts[(confidence[size] >= stop) & in_distribution[size]] = size
    return counts


def _cheapest(frontier: Sequence[TradeOff], max_regret: float) -> TradeOff:
    return next(point for point in frontier if point.regret <= max_regret)


def _frontier(predictions: OutOfFold, costs: NDArray) -> list[TradeOff]:
    """The best stops at each price, cheapest first. Regret needs no label, so it is far less noisy than accuracy."""
    team_size = len(costs)
    whole = predictions.values[team_size]
    early = {}
    for size in sorted(set(predictions.values) - {team_size}, reverse=True):
        confidence, picks = predictions.values[size].max(1)
        regret = whole.amax(1) - whole.gather(1, picks[:, None])[:, 0]
        early[size] = EarlyAnswers(confidence.numpy(), regret.numpy(), np.argsort(-confidence.numpy(), kind="stable"))
    spent = np.cumsum(costs) / costs.mean()
    points = [_best_stops(early, spent, price, len(whole)) for price in PRICES]
    points.append(TradeOff(float(team_size), 0.0, [None] * (team_size - 1)))
    return sorted(points, key=lambda point: point.cost)


def _best_stops(early: Mapping[int, EarlyAnswers], spent: NDArray, price: float, rows: int) -> TradeOff:
    """Going backwards, each stop minimises regret plus the price of the calls, given the stops after it."""
    stops: list[float | None] = [None] * (len(spent) - 1)
    regrets = np.zeros(rows)
    paid = np.full(rows, spent[-1])
    for size, (confidence, regret, order) in early.items():
        saving_by_row = regrets - regret + price * (paid - spent[size - 1])
        saving = np.cumsum(saving_by_row[order])
        saving[:-1][np.diff(confidence[order]) == 0] = -np.inf  # a stop cannot part equal confidences
        if saving.max() > 0:
            stop = float(confidence[order[saving.argmax()]])
            stops[size - 1] = stop
            regrets = np.where(confidence >= stop, regret, regrets)
            paid = np.where(confidence >= stop, spent[size - 1], paid)
    return TradeOff(float(paid.mean()), float(regrets.mean()), stops)
