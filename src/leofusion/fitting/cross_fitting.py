"""Trains one design of head for multiple choice on all rows and on each fold's, so that every label serves twice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray

from ..calibration.out_of_fold import FoldTeam, OutOfFold
from ..calibration.train_stop_gate import gated_views
from ..configuration.manifest import SearchLog
from ..data.splits import Fold, count_groups, split_off
from ..modeling.choice_heads import ChoiceHead
from ..records.record_set import RecordSet
from .recipe import FitSettings, FittedTeam
from .team_by_cost import CostSearch

FOLDS = 5
CURVE_SHARES = (0.25, 0.5)  # of a fold's training groups
BELIEF_ROWS = 1000  # at which the labels count as much as the pool's belief
SMALL_POOL = 3  # members, among which picking flatters too little to be worth repeating in each fold
FEWEST_ROWS = 8  # for a point of the learning curve

type Team = Sequence[int]  # positions in the records' names
type Trainer = Callable[[Team], tuple[ChoiceHead, float | None]]  # gives a head, and the threshold to rectify at


@dataclass
class CrossFit:
    """`trainer_on` gives the trainer for some rows."""

    records: RecordSet
    folds: list[Fold]
    trainer_on: Callable[[NDArray], Trainer]

    def __post_init__(self) -> None:
        self.trainers = [cache(self.trainer_on(fold.train)) for fold in self.folds]

    def values(self, team_by_fold: Sequence[Team], trainers: Sequence[Trainer] | None = None) -> torch.Tensor:
        """`(rows, options)` out of fold."""
        values = torch.zeros_like(self.records.option_scores)
        for fold, train, team in zip(self.folds, trainers or self.trainers, team_by_fold, strict=True):
            head, threshold = train(tuple(team))
            values[fold.test] = head(self.records.choice_features.take(fold.test, team)).rectify(threshold).values
        return values

    def predictions(self, team: Team) -> OutOfFold:
        by_size = {size: self.values([team[:size]] * len(self.folds)) for size in range(1, len(team) + 1)}
        return OutOfFold(np.arange(len(self.records)), by_size, self.records.option_scores)

    def fitted(self, team: Team, team_by_fold: Sequence[Team], log: SearchLog, seed: int) -> FittedTeam:
        names = self.records.names
        final = self._fold_team(np.zeros(0, int), self.trainer_on(np.arange(len(self.records))), team)
        if len(names) <= SMALL_POOL:
            team_by_fold = [team] * len(self.folds)
        by_fold = zip(self.folds, self.trainers, team_by_fold, strict=True)
        return FittedTeam(
            names=final.names,
            heads=final.heads,
            out_of_fold=self.predictions(team),
            best_member=names[max(team, key=self.records.member_scores.mean(0).__getitem__)],
            log=log,
            uncertainty_threshold=final.uncertainty_threshold,
            folds=[self._fold_team(fold.test, train, own) for fold, train, own in by_fold],
            losses=self._learning_curve(team, seed),
        )

    def _fold_team(self, rows: NDArray, train: Trainer, team: Team) -> FoldTeam:
        trained = [train(tuple(team[:size])) for size in range(1, len(team) + 1)]
        names = [self.records.names[member] for member in team]
        return FoldTeam(rows, names, [head for head, _ in trained], trained[-1][1])

    def _learning_curve(self, team: Team, seed: int) -> dict[float, float]:
        teams = [team] * len(self.folds)
        in_a_fold = 1 - 1 / len(self.folds)
        losses = {in_a_fold: float(log_losses(self.values(teams), self.records).mean())}
        for share in CURVE_SHARES:
            parts = [fold.train[split_off(self.records.groups[fold.train], share, seed)] for fold in self.folds]
            if min(map(len, parts)) >= FEWEST_ROWS:
                values = self.values(teams, [self.trainer_on(rows) for rows in parts])
                losses[share * in_a_fold] = float(log_losses(values, self.records).mean())
        return losses


def log_losses(values: torch.Tensor, records: RecordSet) -> NDArray:
    """`(rows,)`."""
    return -(values * records.option_scores).sum(1).clamp(min=1e-6).log().numpy()


def team_for_the_cost(
    records: RecordSet,
    rows: NDArray,
    values: Callable[[frozenset[int]], torch.Tensor],
    settings: FitSettings,
    limit: int,
) -> list[int]:
    """`values` are for those rows. With few of them, the whole pool's belief is a steadier guide than the labels."""
    worth = records.option_scores[rows]
    if not settings.teacher:
        belief = values(frozenset(range(len(records.names))))
        worth = belief.lerp(worth, len(rows) / (len(rows) + BELIEF_ROWS))
    gated = gated_views(records.take(rows), settings.pool, values, settings.seed)
    search = CostSearch(
        values,
        worth,
        records.costs,
        settings.goal,
        count_groups(records.groups[rows]),
        records.embedding_members,
        gated,
    )
    return search.best_team(limit)
