"""What would help a fitted ensemble most, from its learning curve."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from ..configuration.configuration_v3fusion import TaskConfig
from ..data.splits import count_groups
from .error_bound import Confidences, groups_needed
from .outcomes import Outcomes

REACH = 5  # times the labels, beyond which the curve is a guess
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

    def errors_left(self, share: NDArray | float) -> NDArray:
        """At that share of today's labels, as a share of today's errors."""
        return (self.floor + self.excess / np.sqrt(np.asarray(share))) / (self.floor + self.excess)


def advise(task: TaskConfig, test: Outcomes, curve: LearningCurve, labelled: int) -> str:
    """`labelled` counts all rows, of which `test` may be a part."""
    answers = test.confidences(task.policy())
    rows = "rows" if task.teacher else "labels"
    groups = count_groups(test.groups)
    if task.max_error is not None and task.policy().threshold is None:
        needed = groups_needed(_chance_wrong(answers), task.max_error, lambda sizes: curve.errors_left(sizes / groups))
        if needed is None and answers.eligible.mean() < 0.5:
            return f"More {rows} of the rare classes would help most."
        if needed is None:
            return f"A stronger member would help most: more {rows} would verify little at this --max-error."
        in_all = _rounded_up(np.clip(needed / groups, 1.5, REACH) * labelled)
        how_many = "at least" if needed > REACH * groups else "about"
        return f"More {rows} would help most: {how_many} {in_all:,} in all, to verify answers."
    gain = float(answers.wrong.mean() * (1 - curve.errors_left(2)))
    if gain >= WORTH_LABELLING:
        return f"More {rows} would help most: twice as many would add about {100 * gain:.1f} points."
    return f"Twice the {rows} would add under half a point. Another kind of member would help most."


def _chance_wrong(answers: Confidences) -> NDArray:
    """Surest first: halfway between the head's own chance, which is steady, and what happened, which is unbiased."""
    chances = np.where(answers.eligible, (1 - answers.confidence + answers.wrong) / 2, 1)
    return chances[np.argsort(-answers.confidence, kind="stable")]


def _rounded_up(count: float) -> int:
    scale = 10 ** int(np.log10(count))
    return int(next(step * scale for step in (1.5, 2, 3, 5, 7, 10) if step * scale >= count))
