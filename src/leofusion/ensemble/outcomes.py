"""How labelled rows fare at each point where a cascade may stop."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..configuration.configuration_v3fusion import Policy, Track
from ..pipelines.cascade import judge
from ..pipelines.results import UNVERIFIABLE
from .error_bound import Answers
from .pool import RIGHT, Pool
from .recipes import Trial
from .stopping import consulted

BySize = dict[int, NDArray]


@dataclass
class Outcomes:
    """Each dict has `(rows,)` by the number of members consulted. `familiar` and `assurance` are as in `Judgement`."""

    rows: list[Any]
    groups: NDArray
    confidence: BySize = field(default_factory=dict)
    credit: BySize = field(default_factory=dict)
    familiar: BySize = field(default_factory=dict)
    assurance: BySize = field(default_factory=dict)
    picks: BySize = field(default_factory=dict)  # multiple choice: the option's position
    label_value: BySize = field(default_factory=dict)  # and the right option's probability
    uncertainty: NDArray = field(default_factory=lambda: np.zeros(0))  # of the whole team

    @classmethod
    def of_trial(cls, model: Any, track: Track, trial: Trial, pool: Pool) -> Outcomes:
        """What the heads' priors and the guards take away is read off the final model, which has seen these rows."""
        tried = pool.take(trial.rows)
        final = cls.of_model(model, track, tried).assurance if pool.kind == "choice" else {}
        outcomes = cls([question.row for question in tried.questions], tried.groups)
        for size, values in trial.values.items():
            outcomes.confidence[size] = values.amax(1).double().numpy()
            outcomes.assurance[size] = np.minimum(outcomes.confidence[size], final.get(size, 1.0))
            outcomes.credit[size] = trial.earned(size)
            outcomes.familiar[size] = np.ones(len(tried), dtype=bool)
        return outcomes

    @classmethod
    def of_model(cls, model: Any, track: Track, pool: Pool) -> Outcomes:
        """Through the code that answers users."""
        team = pool.take(names=track.team)
        outcomes = cls([question.row for question in pool.questions], pool.groups)
        stopped_at = {
            size for policy in track.policies for size, stop in enumerate(policy.stops, 1) if stop is not None
        }
        for size in sorted({*stopped_at, len(track.team)}):
            judged = judge(model, pool.kind, track, team.questions, team.opinions[:size])
            values = judged.ranking.values
            outcomes.confidence[size] = values.amax(1).double().numpy()
            outcomes.credit[size] = team.credit(judged.ranking)
            outcomes.familiar[size] = judged.familiar.numpy()
            outcomes.assurance[size] = judged.assurance.double().numpy()
            outcomes.uncertainty = judged.ranking.uncertainty.double().numpy()
            if pool.kind == "open" and track.best_member:  # users get that member's words where the head has none
                fallback = team.member_credit[:, track.team.index(track.best_member)]
                outcomes.credit[size] = np.where(judged.ranking.supported, outcomes.credit[size], fallback)
            if pool.kind == "choice":
                outcomes.picks[size] = values.argmax(1).numpy()
                outcomes.label_value[size] = (values * team.option_credit).amax(1).double().numpy()
        return outcomes

    def consulted(self, policy: Policy) -> NDArray:
        return consulted(self.confidence, policy.stops, self.familiar)

    def under(self, policy: Policy, by_size: BySize) -> NDArray:
        """Each row's entry at the point where `policy` stops."""
        sizes = self.consulted(policy)
        entries = by_size[len(policy.stops) + 1]
        for size, own in by_size.items():
            entries = np.where(sizes == size, own, entries)
        return entries

    def answers(self, policy: Policy) -> Answers:
        wrong = self.under(policy, self.credit) < RIGHT
        assurance = self.under(policy, self.assurance)
        return Answers(assurance.clip(0), wrong, self.groups, assurance != UNVERIFIABLE)

    def verified(self, track: Track, policy: Policy) -> NDArray:
        if track.rule == "uncertainty":
            return self.under(policy, self.familiar) & (self.uncertainty <= track.uncertainty_threshold)
        return self.under(policy, self.assurance) >= (np.inf if policy.threshold is None else policy.threshold)
