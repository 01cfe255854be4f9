"""The default recipe for multiple choice: team, head and rectification, chosen by grouped cross-validation."""

from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from ..calibration.adaptive_threshold import adaptive_threshold
from ..calibration.out_of_fold import OutOfFold, top_scores
from ..calibration.stopping import cascade_cost
from ..configuration.manifest import SearchLog
from ..data.splits import folds
from ..evaluation.intervals import clearly_loses
from ..modeling.heads import Head, mutual_information
from ..records.record_set import RecordSet
from ..selection.fitness import TeamFitness
from ..selection.pruning import prune
from .recipe import DEFAULT_TEAM_LIMIT, FitSettings, FittedTeam
from .train_choice_heads import CHOICE_HEADS, Examples, LogitFit, conditional_logit, fit_symmetric

FOCAL_SHORTLIST = 10  # focal diversity favours weak members, so its teams come from the most accurate
SHORTLIST = 12  # members still in the running after the greedy search's first two rounds
FOLDS = 5
WORTH_IT = 0.001  # the log loss that one more member, or a richer head, has to save


@dataclass(frozen=True)
class Design:
    """One thing to try: how the team is picked, its size, one of `CHOICE_HEADS`, and two refinements."""

    team: str = "greedy"
    size: int = 1
    head: str = "pool"
    debias: bool = False
    rectify: bool = False


class Validation(NamedTuple):
    log_loss: float
    scores: np.ndarray  # (rows,)


class Teams(NamedTuple):
    by_method: dict[str, list[int]]  # "greedy", "focal" and "best"
    savings: dict[int, float]  # the log loss that each member would have saved the greedy team


class ChoiceSearch:
    """Members are positions in `records.names`."""

    def __init__(self, records: RecordSet, settings: FitSettings) -> None:
        self.records = records
        self.settings = settings
        self.examples = Examples.of(records)
        self.limit = min(settings.max_members or DEFAULT_TEAM_LIMIT, len(records.names))
        self.folds = folds(records.groups, settings.seed, FOLDS)
        # Each fold picks its own teams, so that the picking is validated too.
        self.teams_by_fold = [self._teams(fold.train) for fold in self.folds]
        self.validated: dict[Design, Validation] = {}

    def fit(self) -> FittedTeam:
        design = self.choose()
        teams = self._teams(np.arange(len(self.records)))
        team, predictions = self._cheapest_order(design, teams.by_method[design.team][: design.size])
        heads: list[Head] = [
            CHOICE_HEADS[design.head](self.examples.take(members=team[:size]), debias=design.debias)
            for size in range(1, len(team) + 1)
        ]
        best = max(team, key=self.records.member_scores.mean(0).__getitem__)
        return FittedTeam(
            names=[self.records.names[member] for member in team],
            heads=heads,
            out_of_fold=predictions,
            best_member=self.records.names[best],
            log=self._log(design, team, teams),
            uncertainty_threshold=self._threshold(design, self.examples.take(members=team)),
        )

    def choose(self) -> Design:
        """One choice at a time: trying every combination costs ten times as much, and overfits the folds."""
        chosen = self._best([Design(size=min(4, self.limit), head=head) for head in CHOICE_HEADS])
        chosen = self._best([chosen, replace(chosen, debias=True)])
        by_team = [replace(chosen, size=size) for size in range(1, self.limit + 1)]
        if self.limit > 1:
            by_team.append(replace(chosen, team="focal", size=self.limit))
        chosen = self._best(by_team)
        chosen = self._best([chosen, replace(chosen, rectify=chosen.size > 1)])
        alone = self._best([Design("best"), replace(chosen, team="best", size=1, rectify=False)])
        # Accuracy is the noisier measure, so it overrules log loss only by a clear margin.
        if clearly_loses(self.validated[chosen].scores, self.validated[alone].scores, self.records.groups):
            return alone
        return self._best([alone, chosen])

    def _best(self, designs: list[Design]) -> Design:
        """The first, and so the simplest, that is nearly as good as any."""
        losses = {design: self._validate(design).log_loss for design in designs}
        return next(design for design in designs if losses[design] <= min(losses.values()) + WORTH_IT)

    def _validate(self, design: Design) -> Validation:
        if design not in self.validated:
            teams = [own.by_method[design.team][: design.size] for own in self.teams_by_fold]
            values = self._out_of_fold(design, teams)
            label_probs = (values * self.records.option_scores).sum(1)
            log_loss = -float(label_probs.clamp(min=1e-6).log().mean())
            self.validated[design] = Validation(log_loss, top_scores(values, self.records.option_scores))
        return self.validated[design]

    def _out_of_fold(self, design: Design, team_by_fold: list[list[int]]) -> torch.Tensor:
        """`(rows, options)`."""
        values = torch.zeros_like(self.records.option_scores)
        for fold, team in zip(self.folds, team_by_fold, strict=True):
            train = self.examples.take(fold.train, team)
            head = CHOICE_HEADS[design.head](train, debias=design.debias)
            ranking = head(self.examples.take(fold.test, team).features)
            values[fold.test] = ranking.rectify(self._threshold(design, train)).values
        return values

    def _threshold(self, design: Design, examples: Examples) -> float | None:
        if not design.rectify:
            return None
        return adaptive_threshold(mutual_information(examples.features.probs).numpy(), seed=self.settings.seed)

    def _teams(self, rows: np.ndarray) -> Teams:
        ranked = np.argsort(-self.records.member_scores[rows].mean(0), kind="stable").tolist()
        order, savings = greedy_order(self.examples.take(rows), self.limit, ranked[0])
        by_method = {"greedy": order, "best": ranked[:1]}
        if self.limit > 1:
            shortlist = self.records.take(rows, [self.records.names[member] for member in ranked[:FOCAL_SHORTLIST]])
            names, _ = prune(TeamFitness(shortlist), self.settings.fitness or "appendix", self.limit)
            by_method["focal"] = [self.records.names.index(name) for name in names]
        return Teams(by_method, savings)

    def _cheapest_order(self, design: Design, team: list[int]) -> tuple[list[int], OutOfFold]:
        """As it was picked, or from the cheapest member: whichever makes the cheaper cascade."""
        costs = self.records.costs
        cheapest_first = sorted(team, key=costs.__getitem__)
        tried = []
        for order in [team] if cheapest_first == team else [team, cheapest_first]:
            sizes = range(1, len(order) + 1)
            values = {size: self._out_of_fold(design, [order[:size]] * len(self.folds)) for size in sizes}
            tried.append((order, OutOfFold(np.arange(len(self.records)), values, self.records.option_scores)))
        return min(tried, key=lambda pair: cascade_cost(pair[1], costs[pair[0]]))

    def _log(self, design: Design, team: list[int], teams: Teams) -> SearchLog:
        return SearchLog(
            search="greedy and focal teams, compared by grouped cross-validation",
            chosen=asdict(design),
            candidates=[
                asdict(tried) | {"log_loss": log_loss, "accuracy": float(scores.mean())}
                for tried, (log_loss, scores) in self.validated.items()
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
    greedy = teams.by_method["greedy"]
    if member in greedy:
        return f"number {greedy.index(member) + 1} in the greedy order, but cross-validation did as well without it"
    if member not in teams.savings:
        return "another member does better alone"
    return f"it would save {teams.savings[member]:.4f} of log loss, less than each member picked in its place"
