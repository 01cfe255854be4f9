"""What would help a fitted ensemble most, from its learning curve."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import nnls

from ..configuration.configuration_v3fusion import TaskConfig
from ..data.splits import count_groups, one_per_group
from ..pipelines.results import calibrated
from .error_bound import groups_needed
from .outcomes import Outcomes

WORTH_LABELLING = 0.005  # what twice the labels have to add to the score


@dataclass
class LearningCurve:
    """Loss is `floor + excess / sqrt(share of the labels)`. Errors are taken to fall as the loss does."""

    floor: float = 1.0
    excess: float = 0.0

    @classmethod
    def through(cls, losses: Mapping[float, float]) -> LearningCurve:
        """From the out-of-fold log loss at some shares of the labels. It is far steadier than accuracy."""
        if len(losses) < 2 or not any(losses.values()):
            return cls()
        terms = [[1, share**-0.5] for share in losses]
        weights, _ = nnls(terms, list(losses.values()))
        return cls(*weights)

    def errors_left(self, share: ArrayLike) -> NDArray:
        """At that share of today's labels, as a share of today's errors."""
        return (self.floor + self.excess / np.sqrt(share)) / (self.floor + self.excess)


def advise(task: TaskConfig, test: Outcomes, curve: LearningCurve, seed: int) -> str:
    policy = task.policy()
    answers = test.confidences(policy)
    rows = "rows" if task.teacher else "labels"
    if policy.threshold is None and task.max_error is not None:
        groups = count_groups(test.groups)
        sample = answers.take(one_per_group(answers.groups, seed))
        scores = np.array([calibrated(confidence, *policy.calibration or (1, 0)) for confidence in sample.confidence])
        # A threshold follows the confidence, whatever the calibration makes of it.
        chance_wrong = np.where(sample.eligible, 1 - (scores + sample.confidence) / 2, 1)
        needed = groups_needed(chance_wrong, task.max_error, lambda sizes: curve.errors_left(sizes / groups))
        if needed is None and sample.eligible.mean() < 0.5:
            return f"More {rows} of the rare classes, or of like questions, would help most."
        if needed is None:
            return f"A stronger member would help most: more {rows} would verify nothing at this --max-error."
        more = max(needed - groups, groups / 2) * len(test.groups) / groups
        return f"About {float(f'{more:.1g}'):,.0f} more {rows}, of random pictures, would help most: to verify answers."
    gain = float(answers.wrong.mean() * (1 - curve.errors_left(2)))
    if gain >= WORTH_LABELLING:
        return f"More {rows} would help most: twice as many would add about {100 * gain:.1f} points."
    return f"Twice the {rows} would add under half a point. Another kind of member would help most."
