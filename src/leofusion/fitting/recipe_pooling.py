"""The recipe for an ensemble that will be asked anything: a weight for each member, and nothing about the task."""

import numpy as np
import torch

from ..calibration.out_of_fold import OutOfFold
from ..configuration.manifest import SearchLog
from ..data.splits import folds
from ..modeling.consensus import LikelihoodHead
from ..modeling.heads import Head
from ..records.record_set import RecordSet
from .recipe import DEFAULT_TEAM_LIMIT, FitSettings, FittedTeam
from .train_choice_heads import Examples, fit_symmetric

FOLDS = 5


def pooling_recipe(records: RecordSet, settings: FitSettings) -> FittedTeam:
    """Log-linear pooling of the most accurate members for multiple choice; the best one's reply to open questions."""
    is_choice = records.kind == "choice"
    limit = (settings.max_members or DEFAULT_TEAM_LIMIT) if is_choice else 1
    ranked = np.argsort(-records.member_scores.mean(0), kind="stable")
    team = [records.names[member] for member in ranked[:limit]]
    log = SearchLog(
        search="the most accurate members",
        chosen={"size": len(team), "head": "pool" if is_choice else "likelihood"},
        dropped={name: "others are more accurate" for name in records.names if name not in team},
    )
    records = records.take(names=team)
    every_row = np.arange(len(records))
    if not is_choice:
        head = LikelihoodHead()
        values = head.rank(records.questions, records.outputs).values
        predictions = OutOfFold(every_row, {1: values}, torch.from_numpy(records.member_scores))
        return FittedTeam(team, [head], predictions, team[0], log)

    prefixes = [team[:size] for size in range(1, len(team) + 1)]

    def fit_heads(rows: RecordSet) -> list[Head]:
        return [fit_symmetric(Examples.of(rows.take(names=prefix)), "pool") for prefix in prefixes]

    by_size = {len(prefix): _out_of_fold(records.take(names=prefix), settings.seed) for prefix in prefixes}
    predictions = OutOfFold(every_row, by_size, records.option_scores)
    return FittedTeam(team, fit_heads(records), predictions, team[0], log, refit=fit_heads)


def _out_of_fold(records: RecordSet, seed: int) -> torch.Tensor:
    examples = Examples.of(records)
    values = torch.zeros_like(records.option_scores)
    for train, test in folds(records.groups, seed, FOLDS):
        head = fit_symmetric(examples.take(train), "pool")
        values[test] = head(examples.take(test).features).values
    return values
