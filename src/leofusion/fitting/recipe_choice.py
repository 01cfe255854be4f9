"""The default recipe for multiple choice: team, head and rectification, chosen by grouped cross-validation."""

from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch

from ..calibration.adaptive_threshold import adaptive_threshold
from ..calibration.out_of_fold import top_scores
from ..configuration.manifest import SearchLog
from ..data.splits import folds
from ..evaluation.intervals import clearly_loses
from ..modeling.choice_heads import ChoiceHead
from ..modeling.heads import mutual_information
from ..records.record_set import RecordSet
from ..selection.fitness import TeamFitness
from ..selection.pruning import prune
from .cross_fitting import FOLDS, CrossFit, Team, Trainer, log_losses, team_for_the_cost
from .recipe import DEFAULT_TEAM_LIMIT, FitSettings, FittedTeam
from .train_choice_heads import CHOICE_HEADS, Examples, LogitFit, conditional_logit, fit_symmetric

FOCAL_SHORTLIST = 10  # focal diversity favours weak members, so its teams come from the most accurate
SHORTLIST = 12  # members still in the running after the greedy search's first two rounds
WORTH_IT = 0.001  # the log loss that a richer head has to save
AS_GOOD = 0.004  # the log loss that a smaller team may lose


@dataclass(frozen=True)
class Design:
    """One thing to try: how the team is picked, its largest size, one of `CHOICE_HEADS`, and two refinements."""

    team: str = "greedy"
    size: int = 1
    head: str = "pool"
    debias: bool = False
    rectify: bool = False


class Validation(NamedTuple):
    """Each `(rows,)`."""

    log_losses: np.ndarray
    scores: np.ndarray


class Teams(NamedTuple):
    by_method: dict[str, list[int]]  # "greedy", "focal" and "best"; or "cost" alone
    savings: dict[int, float]  # the log loss that each member would have saved the greedy team


class ChoiceSearch:
    """Members are positions in `records.names`.

    It starts from a large team with nearly equal weights, and leaves that only for what the rows show to be better.
    With few labels, most differences are noise.
    """

    def __init__(self, records: RecordSet, settings: FitSettings) -> None:
        self.records = records
        self.settings = settings
        self.examples = Examples.of(records)
        self.limit = min(settings.max_members or DEFAULT_TEAM_LIMIT, len(records.names))
        self.by_cost = settings.goal.depends_on(records.costs)
        self.folds = folds(records.groups, settings.seed, FOLDS)
        # Each fold picks its own teams, so that the picking is validated too.
        self.teams_by_fold = [self._teams(fold.train) for fold in self.folds]
        self.validated: dict[Design, Validation] = {}
        self.cross_fit = cache(self._cross_fit)

    def fit(self) -> FittedTeam:
        design = self.choose()
        teams = self._teams(np.arange(len(self.records)))
        team = teams.by_method[design.team][: design.size]
        cross_fit = self.cross_fit(design.head, design.debias, design.rectify)
        return cross_fit.fitted(team, self._fold_teams(design), self._log(design, team, teams), self.settings.seed)

    def choose(self) -> Design:
        """One choice at a time: trying every combination costs ten times as much, and overfits the folds."""
        chosen = Design("cost" if self.by_cost else "greedy", self.limit)
        for head in CHOICE_HEADS:
            if head != "mlp" or chosen.head != "pool":  # it is slow, and adds to a stack
                chosen = self._if_better(replace(chosen, head=head), chosen)
        chosen = self._if_better(replace(chosen, debias=True), chosen)
        if self.by_cost:
            return chosen
        if self.limit > 1:
            chosen = self._if_better(replace(chosen, team="focal"), chosen)
        smaller = (replace(chosen, size=size) for size in range(1, self.limit))
        chosen = next((design for design in smaller if self._saves(design, chosen, -AS_GOOD)), chosen)
        chosen = self._if_better(replace(chosen, rectify=chosen.size > 1), chosen)
        alone = replace(chosen, team="best", size=1, rectify=False)
        # Accuracy is the noisier measure, so it overrules log loss only by a clear margin.
        is_more_accurate = clearly_loses(
            self._validate(chosen).scores, self._validate(alone).scores, self.records.groups
        )
        return alone if is_more_accurate and self._saves(alone, chosen, -10 * AS_GOOD) else chosen

    def _if_better(self, design: Design, otherwise: Design) -> Design:
        return design if self._saves(design, otherwise, WORTH_IT) else otherwise

    def _saves(self, design: Design, other: Design, log_loss: float) -> bool:
        """Whether it saves that much, and a standard error besides."""
        others = self._validate(other).log_losses
        return clearly_loses(self._validate(design).log_losses + log_loss, others, self.records.groups)

    def _validate(self, design: Design) -> Validation:
        if design not in self.validated:
            values = self.cross_fit(design.head, design.debias, design.rectify).values(self._fold_teams(design))
            scores = top_scores(values, self.records.option_scores)
            self.validated[design] = Validation(log_losses(values, self.records), scores)
        return self.validated[design]

    def _fold_teams(self, design: Design) -> list[list[int]]:
        return [teams.by_method[design.team][: design.size] for teams in self.teams_by_fold]

    def _cross_fit(self, head: str, debias: bool, rectify: bool) -> CrossFit:
        def train(rows: np.ndarray, team: Team) -> tuple[ChoiceHead, float | None]:
            examples = self.examples.take(rows, list(team))
            return CHOICE_HEADS[head](examples, debias=debias), self._threshold(examples) if rectify else None

        def trainer_on(rows: np.ndarray) -> Trainer:
            return partial(train, rows)

        return CrossFit(self.records, self.folds, trainer_on)

    def _threshold(self, examples: Examples) -> float | None:
        if len(examples.features.embeddings) == 1:
            return None
        return adaptive_threshold(mutual_information(examples.features.probs).numpy(), seed=self.settings.seed)

    def _teams(self, rows: np.ndarray) -> Teams:
        examples = self.examples.take(rows)
        if self.by_cost:

            def pooled(members: frozenset[int]) -> torch.Tensor:
                own = examples.take(members=sorted(members))
                return fit_symmetric(own, "pool")(own.features).values

            return Teams({"cost": team_for_the_cost(self.records, rows, pooled, self.settings, self.limit)}, {})
        ranked = np.argsort(-self.records.member_scores[rows].mean(0), kind="stable").tolist()
        order, savings = greedy_order(examples, self.limit, ranked[0])
        by_method = {"greedy": order, "best": ranked[:1]}
        if self.limit > 1:
            shortlist = self.records.take(rows, [self.records.names[member] for member in ranked[:FOCAL_SHORTLIST]])
            names, _ = prune(TeamFitness(shortlist), self.settings.fitness or "appendix", self.limit)
            by_method["focal"] = [member for member in ranked if self.records.names[member] in names]
        return Teams(by_method, savings)

    def _log(self, design: Design, team: list[int], teams: Teams) -> SearchLog:
        method = "cascades by accuracy and cost" if self.by_cost else "greedy and focal teams"
        return SearchLog(
            search=f"{method}, compared by grouped cross-validation",
            chosen=asdict(replace(design, size=len(team))),
            candidates=[
                asdict(tried) | {"log_loss": float(losses.mean()), "accuracy": float(scores.mean())}
                for tried, (losses, scores) in self.validated.items()
            ],
            dropped={
                name: _why_dropped(member, teams)
                for member, name in enumerate(self.records.names)
                if member not in team
            },
        )


def greedy_order(examples: Examples, size: int, best: int) -> tuple[list[int], dict[int, float]]:
    """Members by the log loss that each saves a log-linear pool of those before; and what the others would save.

    The pool starts with a prior on recurring options, fitted beside the `best` member. Without it, members would be
    picked for disliking "I don't know", which the head learns anyway.
    """
    prior = fit_symmetric(examples.take(members=[best]), "stack").prior(examples.features)
    inputs = torch.cat([examples.features.log_probs, prior[:, None]], dim=1).transpose(1, 2)  # the prior is last
    running = list(range(inputs.shape[2] - 1))
    team: list[int] = []
    savings: dict[int, float] = {}
    current = LogitFit(weights=torch.zeros(1), loss=0.0)
    for _ in range(min(size, len(running))):
        start = torch.cat([current.weights, torch.zeros(1)])
        precision = torch.ones(len(start))
        fits = {m: conditional_logit(inputs[..., [-1, *team, m]], examples, precision, start) for m in running}
        # A member that helps only with a negative weight is fitting noise or cancelling a twin.
        helps = {member: bool(fit.weights[-1] > 0) for member, fit in fits.items()}
        running.sort(key=lambda member: (not helps[member], fits[member].loss))
        if team:
            savings |= {member: current.loss - fits[member].loss if helps[member] else 0.0 for member in running}
        team.append(running.pop(0))
        current = fits[team[-1]]
        if len(team) >= 2:
            running = running[: max(SHORTLIST, size)]
    return team, savings


def _why_dropped(member: int, teams: Teams) -> str:
    if "cost" in teams.by_method:
        return "it adds too little for its cost"
    greedy = teams.by_method["greedy"]
    if member in greedy:
        return f"number {greedy.index(member) + 1} in the greedy order, but cross-validation did as well without it"
    if member not in teams.savings:
        return "another member does better alone"
    return f"it would save {teams.savings[member]:.4f} of log loss, less than each member picked in its place"
