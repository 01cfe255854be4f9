"""Fits a cascade's stops: after which member, and at what confidence, the rest are not worth asking."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ..configuration.configuration_v3fusion import Policy
from .recipes import Trial

# Expected accuracy given up against the whole team. The default is too little to measure on 10,000 rows.
DEFAULT_REGRET = 0.002
REGRETS = (np.inf, 0.02, 0.01, 0.005, DEFAULT_REGRET, 0.0005)
PRICES = np.geomspace(1, 1e-5, 120)  # of one member's call, in accuracy
MIN_ROWS = 100  # with fewer, the heads' own estimates of what stopping costs cannot be trusted


def consulted(
    confidence: Mapping[int, NDArray], stops: Sequence[float | None], familiar: Mapping[int, NDArray]
) -> NDArray:
    """`(rows,)` how many members each row hears, from the head's confidence after each. Only `familiar` rows stop."""
    counts = np.full(len(confidence[len(stops) + 1]), len(stops) + 1)
    for size, stop in reversed(list(enumerate(stops, start=1))):
        if stop is not None:
            counts[(confidence[size] >= stop) & familiar[size]] = size
    return counts


def _frontier(trial: Trial, costs: NDArray) -> list[tuple[float, float, list[float | None]]]:
    """Mean cost, regret and stops at each price, cheapest first.

    A row's regret is how much likelier the whole team finds its own answer than the early one. It needs no label,
    so it is far less noisy than a difference of accuracies. Going backwards, each stop minimises regret plus the
    price of the calls, given the stops after it.
    """
    size, spent = len(costs), np.cumsum(costs) / costs.mean()
    whole = trial.values[size]
    stages = {}
    for heard in sorted(set(trial.values) - {size}, reverse=True):
        confidence, picks = trial.values[heard].max(1)
        regret = (whole.amax(1) - whole.gather(1, picks[:, None])[:, 0]).numpy()
        stages[heard] = confidence.numpy(), regret, np.argsort(-confidence.numpy(), kind="stable")
    frontier = []
    for price in PRICES:
        stops: list[float | None] = [None] * (size - 1)
        regrets, paid = np.zeros(len(whole)), np.full(len(whole), spent[-1])
        for heard, (confidences, early, order) in stages.items():
            saving = np.cumsum((regrets - early + price * (paid - spent[heard - 1]))[order])
            saving[:-1][np.diff(confidences[order]) == 0] = -np.inf  # a stop cannot part equal confidences
            if saving.max() > 0:
                stop = stops[heard - 1] = float(confidences[order[saving.argmax()]])
                regrets = np.where(confidences >= stop, early, regrets)
                paid = np.where(confidences >= stop, spent[heard - 1], paid)
        frontier.append((float(paid.mean()), float(regrets.mean()), stops))
    return sorted([*frontier, (float(size), 0.0, [None] * (size - 1))], key=lambda point: point[0])


def cascade_cost(trial: Trial, costs: NDArray) -> float:
    return next(cost for cost, regret, _ in _frontier(trial, costs) if regret <= DEFAULT_REGRET)


def fit_policies(trial: Trial, costs: NDArray) -> tuple[list[Policy], int]:
    """Policies from the cheapest to the whole team, and the position of the default."""
    frontier, size = _frontier(trial, costs), len(costs)
    whole = Policy([None] * (size - 1), float(size))
    by_regret = {
        limit: next(Policy(stops, round(cost, 3)) for cost, regret, stops in frontier if regret <= limit)
        for limit in REGRETS
    }
    policies = list({tuple(policy.stops): policy for policy in [*by_regret.values(), whole]}.values())
    default = by_regret[DEFAULT_REGRET] if len(trial.rows) >= MIN_ROWS else whole
    return policies, [policy.stops for policy in policies].index(default.stops)
