"""The threshold behind `verified`: a fixed sequence of exact binomial tests, on one row of each group."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.optimize import isotonic_regression

from ..data.splits import count_groups, one_per_group
from ..evaluation.intervals import standard_error

CONFIDENCE = 0.9
STEPS = 40  # thresholds are this many quantiles of the tuning rows' confidence
SIMULATIONS = 400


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
    """Strictest first, down to 0."""
    quantiles = np.quantile(tuning.confidence, np.arange(1, STEPS) / STEPS, method="lower")
    return np.append(np.unique(quantiles)[::-1], 0.0)


def _rates(tuning: Confidences, thresholds: NDArray) -> tuple[NDArray, NDArray]:
    """Per threshold, the chance that a random row of a random group is verified, and is verified but wrong."""
    _, group, sizes = np.unique(tuning.groups, return_inverse=True, return_counts=True)
    weights = 1 / (sizes[group] * len(sizes))
    verified = tuning.verified(thresholds)
    return verified @ weights, verified @ (weights * tuning.wrong)


def plan(tuning: Confidences, groups: int, max_error: float, seed: int, lowest_start: float = 0.0) -> NDArray:
    """The thresholds to test, strictest first, fixed before the test rows are seen.

    Testing ends at the first failure, and the strictest thresholds fail for want of rows. So the sequence starts
    where it verifies most in simulations, each on error rates that the tuning rows leave plausible.
    """
    thresholds = _thresholds(tuning)
    share, wrong = _rates(tuning, thresholds)
    errors, verified = _simulate(share, wrong, count_groups(tuning.groups), groups, seed)
    passed = passes(errors, verified, max_error)
    expected_shares = []
    for start in range(len(thresholds)):
        reached = passed[:, start:].cumprod(1)
        expected_shares.append((reached * share[start:]).max(1).mean())
    allowed_starts = max(1, int((thresholds >= lowest_start).sum()))
    best_start = int(np.argmax(expected_shares[:allowed_starts]))
    return thresholds[best_start:]


def _simulate(
    share: NDArray, wrong: NDArray, tuning_groups: int, test_groups: int, seed: int
) -> tuple[NDArray, NDArray]:
    """From `_rates`, the errors and the verified rows of simulated test sets, each `(SIMULATIONS, thresholds)`."""
    random = np.random.default_rng(seed)
    bin_shares = np.diff(share, prepend=0).clip(0)  # a bin lies between one threshold and the next
    seen_rates = np.diff(wrong, prepend=0) / bin_shares.clip(1e-12)
    # Errors only grow as confidence falls, whatever a few rows happen to show.
    rising_rates = isotonic_regression(seen_rates, weights=bin_shares + 1e-12).x
    rates = rising_rates.clip(0, 1) * 0.98 + 0.01
    bin_groups = tuning_groups * bin_shares
    shape = (SIMULATIONS, len(bin_shares))
    plausible_rates = random.beta(bin_groups * rates + 1e-9, bin_groups * (1 - rates) + 1e-9, shape)
    # The last outcome takes the rows that no threshold verifies.
    verified = random.multinomial(test_groups, [*bin_shares * (1 - 1e-9), 0], SIMULATIONS)[:, :-1]
    errors = random.binomial(verified, plausible_rates)
    return errors.cumsum(1), verified.cumsum(1)


def verified_threshold(
    tuning: Confidences, test: Confidences, max_error: float, seed: int, floor: float = 0.0, lowest_start: float = 0.0
) -> float | None:
    """The lowest confidence at which at most `max_error` of answers are wrong, with 90% confidence; or `None`.

    The exact test weighs groups equally. Where large groups err more, the rate over rows is higher than that, so
    a threshold must also pass a (large-sample) test of that rate. A further test can only make the bound safer.
    So can a `floor`. The tests begin no lower than `lowest_start`, which must not depend on the test rows.
    """
    sample = test.take(one_per_group(test.groups, seed))
    thresholds = plan(tuning, len(sample.groups), max_error, seed, lowest_start)
    found = None
    for threshold, picked, rows in zip(thresholds, sample.verified(thresholds), test.verified(thresholds), strict=True):
        if threshold < floor or not passes(sample.wrong[picked].sum(), picked.sum(), max_error):
            break
        if _upper_bound(test.wrong[rows], test.groups[rows]) > max_error:
            break
        found = float(threshold)
    return found


def _upper_bound(wrong: NDArray, groups: NDArray) -> float:
    """On the error rate over rows, by the normal approximation."""
    error, _ = standard_error(wrong, groups)
    return wrong.mean() + stats.norm.ppf(CONFIDENCE) * error


def groups_needed(tuning: Confidences, max_error: float) -> int | None:
    """About how many test groups the tuning rows' rates would pass on; `None` if no threshold is accurate enough."""
    share, wrong = _rates(tuning, _thresholds(tuning))
    sizes = np.unique(np.geomspace(fewest_groups(max_error), 200_000, 150).astype(int))[:, None]
    errors = np.ceil(sizes * wrong - 1e-9)
    verified = np.floor(sizes * share + 1e-9)
    enough = passes(errors, verified, max_error).any(1)
    return int(sizes[enough.argmax(), 0]) if enough.any() else None
