"""95% intervals that count groups, since rows that share an image or a question do not err independently."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from ..configuration.manifest import Interval

NORMAL_QUANTILE = float(stats.norm.ppf(0.975))


def standard_error(values: ArrayLike, groups: ArrayLike) -> tuple[float, int]:
    """The cluster-robust standard error of the mean, and the number of groups."""
    scores = np.asarray(values, dtype=float)
    _, group_numbers = np.unique(groups, return_inverse=True)
    totals = np.bincount(group_numbers, scores - scores.mean())
    count = len(totals)
    variance_of_sum = (totals**2).sum() * count / max(1, count - 1)
    return float(np.sqrt(variance_of_sum) / len(scores)), count


def clearly_loses(values: ArrayLike, rival: ArrayLike, groups: ArrayLike) -> bool:
    """Whether `values` fall short of `rival`, row for row, by more than one standard error."""
    gain = np.asarray(values, dtype=float) - np.asarray(rival, dtype=float)
    error, _ = standard_error(gain, groups)
    return bool(gain.mean() < -error)


@lru_cache(maxsize=1024)
def _quantile(groups: float) -> float:
    """Student's, because the error is itself estimated from the groups."""
    return float(stats.t.ppf(0.975, groups - 1))


def _effective_groups(groups: ArrayLike) -> float:
    """How many groups of one size these are worth (Kish): a few large ones leave little to estimate an error from."""
    sizes = np.unique(groups, return_counts=True)[1].astype(float)
    return float(sizes.sum() ** 2 / (sizes**2).sum())


def share(values: ArrayLike, groups: ArrayLike) -> Interval:
    """The mean of scores in [0, 1], with Wilson's interval at the number of independent rows that they are worth."""
    scores = np.asarray(values, dtype=float)
    count = _effective_groups(groups)
    mean = float(scores.mean())
    error, _ = standard_error(scores, groups)
    # Groups that happen to score alike must not pass for more evidence than as many independent rows.
    variance = max(error**2, scores.var() / len(scores))
    effective_rows = mean * (1 - mean) / variance if variance > 1e-18 and count > 1 else count
    # The groups themselves are independent, which takes no estimate: the rows are never worth less than they are.
    z2 = min(_quantile(max(count, 2)) ** 2 / effective_rows, NORMAL_QUANTILE**2 / count)
    half = np.sqrt(z2 * mean * (1 - mean) + z2**2 / 4)
    low = float((mean + z2 / 2 - half) / (1 + z2))
    high = float((mean + z2 / 2 + half) / (1 + z2))
    return {"value": mean, "low": min(mean, max(0.0, low)), "high": max(mean, min(1.0, high))}


def paired_gain(values: ArrayLike, rival: ArrayLike, groups: ArrayLike) -> Interval:
    """The mean of `values` less `rival`, row for row, with Student's interval."""
    differences = np.asarray(values, dtype=float) - np.asarray(rival, dtype=float)
    count = _effective_groups(groups)
    mean = float(differences.mean())
    error, _ = standard_error(differences, groups)
    # As if one more row had gone each way: two models that never differed on these rows may differ on others.
    smoothed_error = float(np.sqrt(error**2 + 2 / len(differences) ** 2))
    half = _quantile(max(count, 2)) * smoothed_error if count > 1 else 2.0
    return {"value": mean, "low": max(-1.0, mean - half), "high": min(1.0, mean + half)}
