"""How labelled rows fare at each point where a cascade may stop."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ..configuration.configuration_v3fusion import Policy, TaskConfig
from ..evaluation.metrics import RIGHT
from ..modeling.modeling_v3fusion import V3FusionModel
from ..modeling.novelty import classes_are_protected
from ..pipelines.cascade import UNVERIFIABLE, fuse
from ..processing.questions import Question, Row
from ..records.record_set import RecordSet
from .error_bound import Confidences
from .out_of_fold import OutOfFold
from .stopping import consulted

type BySize = dict[int, NDArray]  # (rows,) by the number of members consulted


@dataclass
class Outcomes:
    """
    Attributes:
        confidence, scores: The top candidate's value, and its score.
        in_distribution, verification_confidence: As in `Fusion`.
        picks, label_value: For multiple choice, the top option's position and the right option's probability.
        uncertainty: `(rows,)` of the whole team.
    """

    questions: list[Question]
    groups: NDArray
    confidence: BySize = field(default_factory=dict)
    scores: BySize = field(default_factory=dict)
    in_distribution: BySize = field(default_factory=dict)
    verification_confidence: BySize = field(default_factory=dict)
    picks: BySize = field(default_factory=dict)
    label_value: BySize = field(default_factory=dict)
    uncertainty: NDArray = field(default_factory=lambda: np.zeros(0))

    @classmethod
    def out_of_fold(
        cls, model: V3FusionModel, task: TaskConfig, predictions: OutOfFold, development: RecordSet
    ) -> Outcomes:
        """What the heads' priors and the novelty tests take away is read off the final model, which saw these rows."""
        records = development.take(predictions.rows)
        ceilings = cls.of_model(model, task, records).verification_confidence if records.kind == "choice" else {}
        outcomes = cls(records.questions, records.groups)
        for size, values in predictions.values.items():
            confidence = values.amax(1).double().numpy()
            outcomes.confidence[size] = confidence
            outcomes.verification_confidence[size] = np.minimum(confidence, ceilings.get(size, 1.0))
            outcomes.scores[size] = predictions.scores(size)
            outcomes.in_distribution[size] = np.ones(len(records), dtype=bool)
        return outcomes

    @classmethod
    def of_model(cls, model: V3FusionModel, task: TaskConfig, records: RecordSet) -> Outcomes:
        """Through the code that answers users."""
        team = records.take(names=task.team)
        outcomes = cls(records.questions, records.groups)
        sizes = {size for policy in task.policies for size, stop in enumerate(policy.stops, 1) if stop is not None}
        for size in sorted({*sizes, len(task.team)}):
            fusion = fuse(model, records.kind, task, team.questions, team.outputs[:size])
            ranking = fusion.ranking
            outcomes.confidence[size] = ranking.confidence.double().numpy()
            outcomes.scores[size] = team.score_ranking(ranking)
            outcomes.in_distribution[size] = fusion.in_distribution.numpy()
            outcomes.verification_confidence[size] = fusion.verification_confidence.double().numpy()
            outcomes.uncertainty = ranking.uncertainty.double().numpy()
            if records.kind == "open" and task.best_member:  # users get that member's words where the head has none
                fallback = team.member_scores[:, task.team.index(task.best_member)]
                outcomes.scores[size] = np.where(ranking.supported, outcomes.scores[size], fallback)
            if records.kind == "choice":
                outcomes.picks[size] = ranking.values.argmax(1).numpy()
                outcomes.label_value[size] = (ranking.values * team.option_scores).amax(1).double().numpy()
        return outcomes

    @property
    def rows(self) -> list[Row]:
        return [question.row for question in self.questions]

    def bar_unprotected(self, protected: Mapping[str, bool]) -> None:
        """As `fuse` does once the task has this `protected`."""
        is_protected = np.array([classes_are_protected(question, protected) for question in self.questions])
        for confidence in self.verification_confidence.values():
            confidence[~is_protected] = UNVERIFIABLE

    def consulted(self, policy: Policy) -> NDArray:
        return consulted(self.confidence, policy.stops, self.in_distribution)

    def under(self, policy: Policy, by_size: BySize) -> NDArray:
        """Each row's entry at the point where `policy` stops."""
        sizes = self.consulted(policy)
        entries = by_size[len(policy.stops) + 1]
        for size, own in by_size.items():
            entries = np.where(sizes == size, own, entries)
        return entries

    def confidences(self, policy: Policy) -> Confidences:
        wrong = self.under(policy, self.scores) < RIGHT
        confidence = self.under(policy, self.verification_confidence)
        return Confidences(confidence.clip(0), wrong, self.groups, eligible=confidence != UNVERIFIABLE)

    def verified(self, task: TaskConfig, policy: Policy) -> NDArray:
        if task.rule == "uncertainty":
            return self.under(policy, self.in_distribution) & (self.uncertainty <= task.uncertainty_threshold)
        threshold = np.inf if policy.threshold is None else policy.threshold
        return self.under(policy, self.verification_confidence) >= threshold
