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
from .class_bound import ENOUGH, class_floor, seen_floor, too_rare
from .error_bound import fewest_groups, handover_threshold, verified_threshold
from .outcomes import Outcomes

COVERAGES = (0.8, 0.9, 0.95, 0.99)
# Of `max_error`, for cross-fitted rows. Lucky ones also make the final heads bolder, which their test cannot see.
CROSS_FITTED_SHARE = 0.92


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


def classes_of(*parts: Outcomes) -> Classes:
    return Classes.of([row for part in parts for row in part.rows], np.concatenate([part.groups for part in parts]))


def calibrate(task: TaskConfig, tuning: Outcomes | None, test: Outcomes, classes: Classes, seed: int) -> str | None:
    """Set every policy's calibration in place. Returns why nothing is verified by default, if so.

    The bound and the answer sets rest on `test` alone. `tuning` sets the score and plans the tests. Without it,
    `test` sets the score too, and the heads' own confidence plans the tests.
    """
    parts = [test] if tuning is None else [tuning, test]
    labels = [classes.labels(part.rows) for part in parts]
    # A class that no test can protect bars its own question from being verified, and leaves the others be.
    rare = too_rare(test.groups, labels[-1], list(classes.names.values())) if task.max_error is not None else {}
    names = [name for name in classes.names.values() if name not in rare]
    task.protected = _protected(task.protected, classes, rare)
    for part in parts if task.protected else ():
        part.bar_unprotected(task.protected)

    max_error = (task.max_error or 0) * (CROSS_FITTED_SHARE if tuning is None else 1)

    def threshold(policy: Policy, protect_classes: bool = True) -> float | None:
        answers = [part.confidences(policy) for part in parts]
        floor = 0.0
        if protect_classes:
            seen = seen_floor(list(zip(answers, labels, strict=True)), names, seed)
            floor = max(seen, class_floor(answers[-1], labels[-1], names, seed))
        if task.teacher:
            return handover_threshold(answers[-1], max_error, seed, floor)
        expected = answers[0].as_expected() if tuning is None else answers[0]
        return verified_threshold(expected, answers[-1], max_error, seed, floor)

    for policy in task.policies:
        policy.calibration = platt(parts[0].under(policy, parts[0].confidence), parts[0].confidences(policy).wrong)
        if test.label_value:
            policy.answer_sets = _answer_sets(test, policy, seed)
        if task.max_error is not None:
            policy.threshold = threshold(policy)
    if task.max_error is None or task.policy().threshold is not None:
        return None
    if rare and test.confidences(task.policy()).eligible.mean() < 0.5:
        return _too_rare_message(rare)
    if threshold(task.policy(), protect_classes=False) is None:
        return (
            f"Nothing is verified at {task.max_error:.1%} error: the bound has {count_groups(test.groups):,} groups of "
            f"rows to go on, and needs at least {fewest_groups(max_error)} sure ones without an error."
        )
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
        f"Nothing is verified: it takes {ENOUGH} groups of a class to show that it is not verified as "
        f"another, and {counts}. Label more of them."
    )
