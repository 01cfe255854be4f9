"""Gives each policy its calibrated score, its error-bound threshold and its conformal answer sets."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

from ..configuration.configuration_v3fusion import Policy, TaskConfig
from ..data.splits import count_groups, one_per_group
from ..evaluation.classes import Classes
from ..modeling.novelty import option_set_key
from ..pipelines.results import CONFIDENCE_MARGIN
from .class_bound import ENOUGH, class_floor, expected_floor, seen_floor, too_rare
from .error_bound import Confidences, fewest_groups, groups_needed, verified_threshold
from .outcomes import Outcomes

COVERAGES = (0.8, 0.9, 0.95, 0.99)


def platt(confidence: NDArray, is_wrong: NDArray) -> list[float]:
    """Slope and intercept on the logit of the confidence. Platt's smoothed targets keep a clean sweep below 1."""
    logits = logit(confidence.clip(CONFIDENCE_MARGIN, 1 - CONFIDENCE_MARGIN))
    wrong = is_wrong.sum()
    targets = np.where(is_wrong, 1 / (wrong + 2), 1 - 1 / (len(logits) - wrong + 2))
    model = LogisticRegression().fit(
        np.tile(logits, 2)[:, None],
        np.repeat([1, 0], len(logits)),
        sample_weight=np.concatenate([targets, 1 - targets]),
    )
    slope = float(model.coef_[0, 0])
    if slope <= 0:  # confidence tells nothing
        return [0.0, float(logit(targets.mean()))]
    return [slope, float(model.intercept_[0])]


def conformal_floors(label_values: NDArray) -> dict[str, float]:
    """Split conformal prediction: a new label's probability is below its floor with chance at most 1 - coverage."""
    ordered = np.sort(label_values)
    ranks = {coverage: math.floor((1 - coverage) * (len(ordered) + 1) + 1e-9) for coverage in COVERAGES}
    return {str(coverage): float(ordered[rank - 1]) if rank else 0.0 for coverage, rank in ranks.items()}


def classes_of(tuning: Outcomes, test: Outcomes) -> Classes:
    return Classes.of(tuning.rows + test.rows, np.concatenate([tuning.groups, test.groups]))


def calibrate(task: TaskConfig, tuning: Outcomes, test: Outcomes, classes: Classes, seed: int) -> str | None:
    """Set every policy's calibration in place. Returns why nothing is verified by default, if so.

    `tuning` sets the score and plans the tests. The bound and the answer sets rest on `test` alone.
    """
    tuning_labels = classes.labels(tuning.rows)
    test_labels = classes.labels(test.rows)
    # A class that no test can protect bars its own question from being verified, and leaves the others be.
    rare = too_rare(test.groups, test_labels, list(classes.names.values())) if task.max_error is not None else {}
    names = [name for name in classes.names.values() if name not in rare]
    task.protected = _protected(task.protected, classes, rare)
    if task.protected:
        tuning.bar_unprotected(task.protected)
        test.bar_unprotected(task.protected)
    for policy in task.policies:
        tuned = tuning.confidences(policy)
        tested = test.confidences(policy)
        policy.calibration = platt(tuning.under(policy, tuning.confidence), tuned.wrong)
        if test.label_value:
            policy.answer_sets = _answer_sets(test, policy, seed)
        if task.max_error is not None:
            seen = seen_floor([(tuned, tuning_labels), (tested, test_labels)], names, seed)
            floor = max(seen, class_floor(tested, test_labels, names, seed))
            lowest_start = expected_floor(tuned, tuning_labels, names, count_groups(test.groups), seed)
            policy.threshold = verified_threshold(tuned, tested, task.max_error, seed, floor, lowest_start)
    if task.max_error is None or task.policy().threshold is not None:
        return None
    tuned = tuning.confidences(task.policy())
    tested = test.confidences(task.policy())
    if rare and tested.eligible.mean() < 0.5:
        return _too_rare_message(rare)
    if verified_threshold(tuned, tested, task.max_error, seed) is None:
        return _too_few_groups(tuned, count_groups(test.groups), task.max_error)
    return (
        "Nothing is verified: over a fifth of some class might be verified as another. Label more rows of the rare "
        "classes, or add members that tell them apart."
    )


def _protected(earlier: dict[str, bool], classes: Classes, rare: dict[str, int]) -> dict[str, bool]:
    """What an earlier calibration found stands for the questions that these rows do not ask."""
    found: dict[str, bool] = {}
    for task, is_protected in sorted(classes.protection(rare).items()):
        key = option_set_key(task.question, task.options)
        found[key] = is_protected and found.get(key, True)
    protected = earlier | found
    return {} if all(protected.values()) else protected


def _answer_sets(test: Outcomes, policy: Policy, seed: int) -> dict[str, float]:
    # A row out of distribution gets every option.
    values = np.where(test.under(policy, test.in_distribution), test.under(policy, test.label_value), 1.0)
    return conformal_floors(values[one_per_group(test.groups, seed)])


def _too_rare_message(rare: dict[str, int]) -> str:
    counts = ", ".join(f"{name!r} has {count}" for name, count in rare.items())
    return (
        f"Nothing is verified: it takes {ENOUGH} held-out groups of a class to show that it is not verified as "
        f"another, and {counts}. Label more of them."
    )


def _too_few_groups(tuning: Confidences, have: int, max_error: float) -> str:
    needed = groups_needed(tuning, max_error)
    start = f"Nothing is verified at {max_error:.1%} error: {have:,} groups of rows were held out for the bound"
    if needed is None:
        return (
            f"{start}. It needs at least {fewest_groups(max_error)}, and answers more accurate than the most "
            "confident ones here. Add rows or stronger members, or raise --max-error."
        )
    return f"{start}, and it needs about {max(needed, 2 * have):,}. Fit on more rows, or recalibrate on new ones."
