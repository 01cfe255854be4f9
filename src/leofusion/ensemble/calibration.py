"""Gives each policy its calibrated score, its error-bound threshold and its conformal answer sets."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

from ..configuration.configuration_v3fusion import Policy, Track
from ..modeling.choice_evidence import embeddings_of
from ..modeling.novelty import Novelty
from ..pipelines.cascade import is_familiar, judge
from ..pipelines.results import CONFIDENCE_MARGIN
from .choice_training import principal_axes
from .error_bound import Answers, fewest_groups, groups_needed, verified_threshold
from .pool import RIGHT, Pool
from .recipes import Trial
from .splits import one_per_group, split_off
from .stopping import consulted

COVERAGES = (0.8, 0.9, 0.95, 0.99)
NOVELTY_AXES, NOVELTY_QUANTILE, NOVELTY_MARGIN = 24, 0.99, 1.05


@dataclass
class Outcomes:
    """How some rows fare after each number of members that has a head. Arrays are `(rows,)`."""

    confidence: dict[int, NDArray]
    credit: dict[int, NDArray]
    label_value: dict[int, NDArray]  # multiple choice: the right option's probability
    groups: NDArray
    eligible: NDArray
    uncertainty: NDArray = field(default_factory=lambda: np.zeros(0))  # of the whole team

    @classmethod
    def of_trial(cls, trial: Trial, groups: NDArray) -> Outcomes:
        confidence = {size: values.amax(1).double().numpy() for size, values in trial.values.items()}
        credit = {size: trial.earned(size) for size in trial.values}
        return cls(confidence, credit, {}, groups[trial.rows], np.ones(len(trial.rows), dtype=bool))

    @classmethod
    def of_model(cls, model: Any, track: Track, pool: Pool) -> Outcomes:
        """Through the code that answers users."""
        team, outcomes = pool.take(names=track.team), cls({}, {}, {}, pool.groups, np.ones(0))
        stopped_at = {
            size for policy in track.policies for size, stop in enumerate(policy.stops, 1) if stop is not None
        }
        for size in sorted({*stopped_at, len(track.team)}):
            ranking = judge(model, pool.kind, track, team.questions, team.opinions[:size])
            outcomes.confidence[size], outcomes.credit[size] = (
                ranking.values.amax(1).double().numpy(),
                team.credit(ranking),
            )
            outcomes.eligible = (ranking.supported & is_familiar(model, pool.kind, team.opinions[0])).numpy()
            outcomes.uncertainty = ranking.uncertainty.double().numpy()
            if pool.kind == "choice":
                outcomes.label_value[size] = (ranking.values * team.option_credit).amax(1).double().numpy()
        return outcomes

    def under(self, policy: Policy, by_size: dict[int, NDArray]) -> NDArray:
        """Each row's entry at the point where `policy` stops."""
        sizes = consulted(self.confidence, policy.stops, self.eligible)
        return np.select([sizes == size for size in by_size], list(by_size.values()))

    def answers(self, policy: Policy) -> Answers:
        wrong = self.under(policy, self.credit) < RIGHT
        return Answers(self.under(policy, self.confidence), wrong, self.groups, self.eligible)


def platt(answers: Answers) -> list[float]:
    """Slope and intercept on the logit of the confidence. Platt's smoothed targets keep a clean sweep below 1."""
    logits = logit(answers.confidence.clip(CONFIDENCE_MARGIN, 1 - CONFIDENCE_MARGIN))
    wrong = answers.wrong.sum()
    targets = np.where(answers.wrong, 1 / (wrong + 2), 1 - 1 / (len(logits) - wrong + 2))
    model = LogisticRegression().fit(
        np.tile(logits, 2)[:, None],
        np.repeat([1, 0], len(logits)),
        sample_weight=np.concatenate([targets, 1 - targets]),
    )
    if model.coef_[0, 0] <= 0:  # confidence tells nothing
        return [0.0, float(logit(targets.mean()))]
    return [float(model.coef_[0, 0]), float(model.intercept_[0])]


def conformal_floors(label_values: NDArray) -> dict[str, float]:
    """Split conformal prediction: a new label's probability is below its floor with chance at most 1 - coverage."""
    ordered = np.sort(label_values)
    ranks = {coverage: math.floor((1 - coverage) * (len(ordered) + 1) + 1e-9) for coverage in COVERAGES}
    return {str(coverage): float(ordered[rank - 1]) if rank else 0.0 for coverage, rank in ranks.items()}


def calibrate(track: Track, tuning: Outcomes, test: Outcomes, seed: int) -> str | None:
    """Set every policy's calibration in place. Returns why nothing is verified by default, if so."""
    for policy in track.policies:
        policy.calibration = platt(tuning.answers(policy))
        if test.label_value:
            values = np.where(test.eligible, test.under(policy, test.label_value), 1.0)  # the others get every option
            policy.answer_sets = conformal_floors(values[one_per_group(test.groups, seed)])
        if track.max_error is not None:
            policy.threshold = verified_threshold(tuning.answers(policy), test.answers(policy), track.max_error, seed)
    if track.max_error is None or track.policy().threshold is not None:
        return None
    have, needed = len(np.unique(test.groups)), groups_needed(tuning.answers(track.policy()), track.max_error)
    start = f"Nothing is verified at {track.max_error:.1%} error: {have:,} groups of rows were held out for the bound"
    if needed is None:
        return (
            f"{start}. It needs at least {fewest_groups(track.max_error)}, and answers more accurate than the most "
            "confident ones here. Add rows or stronger members, or raise --max-error."
        )
    return f"{start}, and it needs about {max(needed, 2 * have):,}. Fit on more rows, or recalibrate on new ones."


def fit_novelty(pool: Pool, member: str, seed: int) -> Novelty | None:
    """The limits come from images that the Gaussian was not fitted on, as new ones will be."""
    if (embeddings := embeddings_of(pool.opinions[pool.names.index(member)])) is None:
        return None
    usable = np.flatnonzero(embeddings.isfinite().all(1))
    rows = usable[one_per_group(pool.groups[usable], seed)]
    if len(rows) < 4:
        return None
    aside = split_off(pool.groups[rows], 0.4, seed)
    mean, axes, spread = principal_axes(embeddings[rows[~aside]], min(NOVELTY_AXES, max(1, len(rows) // 8)))
    tensors = {"mean": mean, "axes": axes / spread}
    distances = Novelty(tensors).distances(embeddings[rows[aside]])
    rounding = torch.tensor([0.0, 1e-4 * float(embeddings[rows].norm(dim=1).mean())])
    return Novelty(tensors | {"limits": distances.quantile(NOVELTY_QUANTILE, dim=0) * NOVELTY_MARGIN + rounding})
