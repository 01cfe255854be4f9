"""The threshold behind `verified`: a fixed sequence of exact binomial tests, on one row of each group."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.optimize import isotonic_regression

from ..data.splits import count_groups, one_per_group
from ..evaluation.intervals import standard_error

CONFIDENCE = 0.9
STEPS = 40  # thresholds, at most
SIMULATIONS = 400
SOME = 0.5  # what verifying anything at all is worth, as a share of the rows


@dataclass
class Confidences:
    """By row: the head's confidence, whether it was wrong, its group, and whether it may be verified at all."""

    confidence: NDArray
    wrong: NDArray
    groups: NDArray
    eligible: NDArray

    def take(self, rows: NDArray) -> Confidences:
        return Confidences(self.confidence[rows], self.wrong[rows], self.groups[rows], self.eligible[rows])

    def as_expected(self) -> Confidences:
        """With the head's own chance of being wrong in place of what happened. It uses no label."""
        return replace(self, wrong=1 - self.confidence)

    def verified(self, thresholds: NDArray) -> NDArray:
        """`(thresholds, rows)`."""
        return (self.confidence >= thresholds[:, None]) & self.eligible


def passes(errors: NDArray, verified: NDArray | int, max_error: float) -> NDArray:
    """Whether so few errors rule out a true rate above `max_error`."""
    return stats.binom.cdf(errors, verified, max_error) <= 1 - CONFIDENCE


def fewest_groups(max_error: float) -> int:
    """How many groups must be verified without one error before any bound holds."""
    return math.ceil(math.log(1 - CONFIDENCE) / math.log(1 - max_error))


def _thresholds(test: Confidences, max_error: float) -> NDArray:
    """Strictest first: those that verify just enough groups to allow no error, one error, and so on; then 0.

    One between them would allow no more errors on more groups, and could only end the sequence early.
    """
    _, groups = np.unique(test.groups[test.eligible], return_inverse=True)
    highest = np.zeros(count_groups(groups))
    np.maximum.at(highest, groups, test.confidence[test.eligible])
    counts = np.arange(1, len(highest) + 1)
    allowed = stats.binom.ppf(1 - CONFIDENCE, counts, max_error) - 1
    enough = counts[np.diff(allowed, prepend=-1) > 0]
    enough = enough[:: max(1, math.ceil(len(enough) / STEPS))]
    return np.unique([0.0, *np.sort(highest)[-enough]])[::-1]


def _rates(answers: Confidences, thresholds: NDArray) -> tuple[NDArray, NDArray]:
    """Per threshold, the chance that a group has a verified row, and that a random one of those is wrong too."""
    _, groups = np.unique(answers.groups, return_inverse=True)
    shares = []
    wrong = []
    for verified in answers.verified(thresholds):
        counts = np.bincount(groups, verified)
        shares.append((counts > 0).mean())
        wrong.append((np.bincount(groups, verified * answers.wrong) / counts.clip(1)).mean())
    return np.array(shares), np.array(wrong)


def plan(tuning: Confidences, test: Confidences, max_error: float, seed: int) -> NDArray:
    """The thresholds to test, strictest first. They do not depend on which test rows are wrong.

    Testing ends at the first failure, and the strictest thresholds fail for want of rows. So the sequence has
    the start and the steps that verify most in simulations, each on error rates that the tuning rows leave plausible.
    """
    thresholds = _thresholds(test, max_error)
    share, wrong = _rates(tuning, thresholds)
    errors, verified = _simulate(share, wrong, count_groups(tuning.groups), count_groups(test.groups), seed)
    counts = np.rint(_rates(test, thresholds)[0] * count_groups(test.groups))
    # A simulated set has other counts than this one, for which the thresholds were chosen.
    passed = passes(np.rint(errors * counts / verified.clip(1)), counts, max_error)

    def worth(steps: list[int]) -> float:
        return float(((share[steps] + SOME) * passed[:, steps].cumprod(1)).max(1).mean())

    # One wrong label would fail a start that allows no error, and no head expects those.
    first = int(len(counts) > 2 and counts[1] <= count_groups(test.groups) / 3)
    steps = max((list(range(start, len(thresholds))) for start in range(first, len(thresholds))), key=worth)
    for step in steps[1:-1]:
        steps = max(steps, [own for own in steps if own != step], key=worth)
    return thresholds[steps]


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
    tuning: Confidences, test: Confidences, max_error: float, seed: int, floor: float = 0.0
) -> float | None:
    """The lowest confidence at which at most `max_error` of answers are wrong, with 90% confidence; or `None`.

    The exact test takes one random verified row of each group. Where large groups err more, the rate over rows is
    higher than that, so a threshold must also pass a (large-sample) test of that rate. A threshold that is raised to
    the `floor` must pass both again.
    """
    shuffled = test.take(np.random.default_rng(seed).permutation(len(test.groups)))

    def holds(threshold: float) -> bool:
        verified = shuffled.take(shuffled.verified(np.array([threshold]))[0])
        _, picked = np.unique(verified.groups, return_index=True)
        is_exact = passes(verified.wrong[picked].sum(), len(picked), max_error)
        return bool(is_exact) and _upper_bound(verified.wrong, verified.groups) <= max_error

    passed = list(takewhile(holds, plan(tuning, test, max_error, seed).tolist()))
    if not passed or passed[-1] >= floor:
        return passed[-1] if passed else None
    stricter = [floor, *(threshold for threshold in reversed(passed) if threshold >= floor)]
    return next(filter(holds, stricter), None)


def handover_threshold(test: Confidences, max_error: float, seed: int, floor: float = 0.0) -> float | None:
    """The same bound on all answers together, where a teacher gives those below the threshold and is never wrong.

    Errors only grow as the threshold falls, so the tests begin at the top.
    """
    sample = one_per_group(test.groups, seed)

    def holds(threshold: float) -> bool:
        wrong = test.verified(np.array([threshold]))[0] & test.wrong
        return (
            bool(passes(wrong[sample].sum(), len(sample), max_error)) and _upper_bound(wrong, test.groups) <= max_error
        )

    quantiles = np.quantile(test.confidence, np.linspace(0, 1, 3 * STEPS), method="lower")
    passed = list(takewhile(holds, np.unique(quantiles.clip(floor))[::-1].tolist()))
    return passed[-1] if passed and passed[-1] <= test.confidence.max() else None


def _upper_bound(wrong: NDArray, groups: NDArray) -> float:
    """On the error rate over rows, by the normal approximation."""
    error, _ = standard_error(wrong, groups)
    return wrong.mean() + stats.norm.ppf(CONFIDENCE) * error


def groups_needed(chance_wrong: NDArray, max_error: float, growth: Callable[[NDArray], NDArray]) -> int | None:
    """About how many groups would let some threshold pass in most fits; `None` if no number would.

    Args:
        chance_wrong: `(rows,)` surest first; 1 where it cannot be verified.
        growth: For numbers of groups, the factor by which those chances would have fallen.
    """
    shares = np.arange(1, len(chance_wrong) + 1) / len(chance_wrong)
    rates = chance_wrong.cumsum() / len(chance_wrong)
    some = np.unique(np.linspace(len(shares) // 5, len(shares) - 1, STEPS).astype(int))  # a fifth, at least
    sizes = np.unique(np.geomspace(fewest_groups(max_error), 100_000, 150).astype(int))[:, None]
    expected = sizes * rates[some] * growth(sizes)
    errors = expected + np.sqrt(expected)
    verified = np.floor(sizes * shares[some] + 1e-9)
    # The binomial test, for a number of errors that need not be whole.
    enough = (stats.beta.sf(max_error, errors + 1, (verified - errors).clip(1e-9)) <= 1 - CONFIDENCE).any(1)
    return int(sizes[enough.argmax(), 0]) if enough.any() else None
