"""The threshold behind `verified`: a fixed sequence of exact binomial tests, on one row of each group."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.optimize import isotonic_regression

from ..data.splits import one_per_group
from ..evaluation.intervals import standard_error

CONFIDENCE = 0.9
STEPS = 40  # thresholds are this many quantiles of the tuning rows' confidence
REHEARSALS = 400


@dataclass
class Confidences:
    """By row: the head's confidence, whether it was wrong, its group, and whether it may be verified at all."""

    confidence: NDArray
    wrong: NDArray
    groups: NDArray
    eligible: NDArray

    def take(self, rows: NDArray) -> Confidences:
        return Confidences(self.confidence[rows], self.wrong[rows], self.groups[rows], self.eligible[rows])

    def verified(self, thresholds: NDArray) -> NDArray:
        """`(thresholds, rows)`."""
        return (self.confidence >= thresholds[:, None]) & self.eligible


def passes(errors: NDArray, verified: NDArray | int, max_error: float) -> NDArray:
    """Whether so few errors rule out a true rate above `max_error`."""
    return stats.binom.cdf(errors, verified, max_error) <= 1 - CONFIDENCE


def fewest_groups(max_error: float) -> int:
    """How many groups must be verified without one error before any bound holds."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(1 - max_error))


def _thresholds(tuning: Confidences) -> NDArray:
    return np.append(np.unique(np.quantile(tuning.confidence, np.arange(1, STEPS) / STEPS, method="lower"))[::-1], 0.0)


def _rates(tuning: Confidences, thresholds: NDArray) -> tuple[NDArray, NDArray]:
    """Per threshold, the chance that a random row of a random group is verified, and is verified but wrong."""
    _, group, sizes = np.unique(tuning.groups, return_inverse=True, return_counts=True)
    weights, verified = 1 / (sizes[group] * len(sizes)), tuning.verified(thresholds)
    return verified @ weights, verified @ (weights * tuning.wrong)


def plan(tuning: Confidences, groups: int, max_error: float, seed: int, lowest_start: float = 0.0) -> NDArray:
    """The thresholds to test, strictest first, fixed before the test rows are seen.

    Testing ends at the first failure, and the strictest thresholds fail for want of rows. So the sequence starts
    where it verifies most in rehearsals, each on error rates that the tuning rows leave plausible.
    """
    thresholds, random = _thresholds(tuning), np.random.default_rng(seed)
    share, wrong = _rates(tuning, thresholds)
    steps, known = np.diff(share, prepend=0).clip(0), len(np.unique(tuning.groups))
    # Errors only grow as confidence falls, whatever a few rows happen to show.
    seen = np.diff(wrong, prepend=0) / steps.clip(1e-12)
    rates = isotonic_regression(seen, weights=steps + 1e-12).x.clip(0, 1) * 0.98 + 0.01
    plausible = random.beta(known * steps * rates + 1e-9, known * steps * (1 - rates) + 1e-9, (REHEARSALS, len(steps)))
    verified = random.multinomial(groups, [*steps * (1 - 1e-9), 0], REHEARSALS)[:, :-1]
    passed = passes(random.binomial(verified, plausible).cumsum(1), verified.cumsum(1), max_error)
    expected = [(passed[:, start:].cumprod(1) * share[start:]).max(1).mean() for start in range(len(share))]
    starts = max(1, int((thresholds >= lowest_start).sum()))
    return thresholds[int(np.argmax(expected[:starts])) :]


def verified_threshold(
    tuning: Confidences, test: Confidences, max_error: float, seed: int, floor: float = 0.0, lowest_start: float = 0.0
) -> float | None:
    """The lowest confidence at which at most `max_error` of answers are wrong, with 90% confidence; or `None`.

    The exact test weighs groups equally. Where large groups err more, the rate over rows is higher than that, so
    a threshold must also pass a (large-sample) test of that rate. A further test can only make the bound safer.
    So can a `floor`. The tests begin no lower than `lowest_start`, which must not depend on the test rows.
    """
    sample, found = test.take(one_per_group(test.groups, seed)), None
    for threshold in plan(tuning, len(sample.groups), max_error, seed, lowest_start):
        picked, rows = (answers.verified(np.array([threshold]))[0] for answers in (sample, test))
        if threshold < floor or not passes(sample.wrong[picked].sum(), picked.sum(), max_error):
            break
        error, _ = standard_error(test.wrong[rows], test.groups[rows])
        if test.wrong[rows].mean() + stats.norm.ppf(CONFIDENCE) * error > max_error:
            break
        found = float(threshold)
    return found


def groups_needed(tuning: Confidences, max_error: float) -> int | None:
    """About how many test groups the tuning rows' rates would pass on; `None` if no threshold is accurate enough."""
    share, wrong = _rates(tuning, _thresholds(tuning))
    sizes = np.unique(np.geomspace(fewest_groups(max_error), 200_000, 150).astype(int))[:, None]
    enough = passes(np.ceil(sizes * wrong - 1e-9), np.floor(sizes * share + 1e-9), max_error).any(1)
    return int(sizes[enough.argmax(), 0]) if enough.any() else None
