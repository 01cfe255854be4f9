"""Fits a cascade's stops: after which member, and at what confidence, the rest are not worth asking."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..configuration.configuration_v3fusion import Policy
from .out_of_fold import OutOfFold

# Expected accuracy given up against the whole team. The default is too little to measure on 10,000 rows.
DEFAULT_REGRET = 0.002
REGRETS = (np.inf, 0.02, 0.01, 0.005, DEFAULT_REGRET, 0.0005)
PRICES = np.geomspace(1, 1e-5, 120)  # of one member's call, in accuracy
COST_MARGIN = 1.28  # standard errors, so that new rows keep a limit on cost nine times in ten
AMPLE_ROWS = 250  # with fewer, the heads understate what stopping costs
MIN_ROWS = 100  # with fewer, the heads' own estimates of what stopping costs cannot be trusted


class EarlyAnswers(NamedTuple):
    """By row, after some of the team. Regret is how much less this answer is worth than the whole team's."""

    confidence: NDArray
    regret: NDArray
    surest_first: NDArray

    @classmethod
    def of(cls, confidence: torch.Tensor, regret: torch.Tensor) -> EarlyAnswers:
        return cls(confidence.numpy(), regret.numpy(), np.argsort(-confidence.numpy(), kind="stable"))


class TradeOff(NamedTuple):
    cost: float
    regret: float
    stops: list[float | None]
    cost_spread: float = 0.0  # the standard deviation over rows


class CostLimit(NamedTuple):
    """On the mean cost of new rows. The rows that are out of distribution get the whole team."""

    max_cost: float
    groups: int
    unfamiliar_share: float

    def allows(self, point: TradeOff, whole_team: float) -> bool:
        familiar = point.cost + COST_MARGIN * point.cost_spread / self.groups**0.5
        return min(familiar + self.unfamiliar_share * (whole_team - familiar), whole_team) <= self.max_cost * (1 + 1e-9)


def fit_policies(predictions: OutOfFold, costs: NDArray, limit: CostLimit | None = None) -> tuple[list[Policy], int]:
    """Policies from the cheapest to the whole team, and the position of the default."""
    frontier = _frontier(predictions, costs)
    whole_team = frontier[-1]
    default = _default(frontier, len(predictions.rows)) if len(predictions.rows) >= MIN_ROWS else whole_team
    if limit is not None and default is not whole_team:
        default = _cheapest(frontier, REGRETS[-1])
    if limit is not None and not limit.allows(default, whole_team.cost):
        affordable = [point for point in frontier if limit.allows(point, whole_team.cost)]
        if not affordable:
            raise ValueError(f"No team was found that keeps a max_cost of {limit.max_cost:g}; raise it a little.")
        default = _using_up(limit, min(affordable, key=lambda point: point.regret), predictions, costs)
    points = [*(_cheapest(frontier, regret) for regret in REGRETS), default, whole_team]
    by_stops = {tuple(point.stops): point for point in sorted(points, key=lambda point: point.cost)}
    by_stops[tuple(whole_team.stops)] = by_stops.pop(tuple(whole_team.stops))
    policies = [Policy(point.stops, round(float(point.cost / costs.mean()), 3)) for point in by_stops.values()]
    return policies, list(by_stops).index(tuple(default.stops))


def _using_up(limit: CostLimit, point: TradeOff, predictions: OutOfFold, costs: NDArray) -> TradeOff:
    """The frontier can jump far past a limit. So the first stop is raised for as long as the limit allows."""
    size = next((size for size, stop in enumerate(point.stops, 1) if stop is not None), None)
    if size is None:
        return point
    confidence = {size: predictions.stop_confidence(size).numpy() for size in predictions.values}
    familiar = dict.fromkeys(confidence, np.ones(len(predictions.rows), bool))
    stopped = confidence[size][confidence[size] >= point.stops[size - 1]]
    for stop in np.quantile(stopped, np.linspace(0, 1, 50), method="lower").tolist():
        stops = [*point.stops[: size - 1], stop, *point.stops[size:]]
        paid = costs.cumsum()[consulted(confidence, stops, familiar) - 1]
        raised = TradeOff(float(paid.mean()), point.regret, stops, float(paid.std()))
        if not limit.allows(raised, costs.sum()):
            break
        point = raised
    return point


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


def _default(frontier: Sequence[TradeOff], rows: int) -> TradeOff:
    return _cheapest(frontier, DEFAULT_REGRET if rows >= AMPLE_ROWS else REGRETS[-1])


def _cheapest(frontier: Sequence[TradeOff], max_regret: float) -> TradeOff:
    return next(point for point in frontier if point.regret <= max_regret)


def _frontier(predictions: OutOfFold, costs: NDArray) -> list[TradeOff]:
    """The best stops at each price, cheapest first, and then the whole team.

    Regret is how much likelier the whole team finds its own answer. It needs no label, and so is far less noisy than
    accuracy.
    """
    team_size = len(costs)
    whole = predictions.values[team_size]
    early = {}
    for size in set(predictions.values) - {team_size}:
        picks = predictions.values[size].argmax(1, keepdim=True)
        early[size] = EarlyAnswers.of(predictions.stop_confidence(size), whole.amax(1) - whole.gather(1, picks)[:, 0])
    spent = np.cumsum(costs)
    points = [best_stops(early, spent, price / costs.mean(), len(whole)) for price in PRICES]
    return [*sorted(points, key=lambda point: point.cost), TradeOff(float(spent[-1]), 0.0, [None] * (team_size - 1))]


def best_stops(early: Mapping[int, EarlyAnswers], spent: NDArray, price: float, rows: int) -> TradeOff:
    """Going backwards, each stop minimises regret plus the price of the calls, given the stops after it."""
    stops: list[float | None] = [None] * (len(spent) - 1)
    regrets = np.zeros(rows)
    sizes = np.full(rows, len(spent))
    for size in sorted(early, reverse=True):
        confidence, regret, order = early[size]
        saving_by_row = regrets - regret + price * (spent[sizes - 1] - spent[size - 1])
        saving = np.cumsum(saving_by_row[order])
        saving[:-1][np.diff(confidence[order]) == 0] = -np.inf  # a stop cannot part equal confidences
        if saving.max() > 0:
            stop = float(confidence[order[saving.argmax()]])
            stops[size - 1] = stop
            regrets = np.where(confidence >= stop, regret, regrets)
            sizes = np.where(confidence >= stop, size, sizes)
    paid = spent[sizes - 1]
    return TradeOff(float(paid.mean()), float(regrets.mean()), stops, float(paid.std()))
