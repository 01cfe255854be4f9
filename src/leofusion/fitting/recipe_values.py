"""The default recipe for fields and other typed questions that recur."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from ..calibration.out_of_fold import FoldTeam, OutOfFold
from ..calibration.train_stop_gate import gated_views
from ..configuration.manifest import SearchLog
from ..data.splits import count_groups, folds
from ..evaluation.metrics import RIGHT
from ..modeling.heads import Head
from ..modeling.value_head import ValueHead, field_keys_of, value_inputs
from ..records.record_set import RecordSet
from .cross_fitting import FOLDS
from .recipe import DEFAULT_TEAM_LIMIT, FitSettings, FittedTeam
from .team_by_cost import CostSearch

ROWS_A_FIELD = 8  # on average


def has_fields(records: RecordSet) -> bool:
    are_typed = all(question.answer_type for question in records.questions)
    return are_typed and len(field_keys_of(records.questions).unique()) * ROWS_A_FIELD <= len(records)


def fit_value_head(records: RecordSet) -> ValueHead:
    field_keys = field_keys_of(records.questions).unique()
    inputs = value_inputs(records.questions, records.outputs, field_keys).flatten(0, 1).numpy()
    is_right = records.member_scores.ravel() >= RIGHT
    # One blank candidate of either kind, so that a team that is never wrong has a fit too.
    blanks = np.zeros((2, inputs.shape[1]))
    model = LogisticRegression(max_iter=300).fit(np.concatenate([inputs, blanks]), [*is_right, True, False])
    return ValueHead(field_keys, torch.tensor(model.coef_[0]).float(), torch.tensor(model.intercept_).float())


def value_recipe(records: RecordSet, settings: FitSettings) -> FittedTeam:
    splits = folds(records.groups, settings.seed, FOLDS)

    @cache
    def fold_heads(team: tuple[str, ...]) -> list[Head]:
        return [fit_value_head(records.take(fold.train, team)) for fold in splits]

    def values(team: Sequence[str]) -> torch.Tensor:
        """`(rows, pool)` out of fold: that of each member's response, at the first member of the pool that gave it."""
        by_candidate = torch.zeros(len(records), len(team))
        for fold, head in zip(splits, fold_heads(tuple(team)), strict=True):
            test = records.take(fold.test, team)
            by_candidate[fold.test] = head.rank(test.questions, test.outputs).values
        places = records.votes.argmax(2)[:, list(map(records.names.index, team))]
        return torch.zeros(len(records), len(records.names)).scatter_reduce(1, places, by_candidate, "amax")

    def values_of(members: frozenset[int]) -> torch.Tensor:
        return values([records.names[member] for member in sorted(members)])

    gated = gated_views(records, settings.pool, values_of, settings.seed)
    groups = count_groups(records.groups)
    search = CostSearch(
        values_of, records.vote_scores, records.costs, settings.goal, groups, records.embedding_members, gated
    )
    members = search.best_team(settings.max_members or DEFAULT_TEAM_LIMIT)
    team = [records.names[member] for member in members]
    prefixes = [tuple(team[:size]) for size in range(1, len(team) + 1)]
    by_fold = zip(splits, *map(fold_heads, prefixes), strict=True)
    return FittedTeam(
        names=team,
        heads=[fit_value_head(records.take(names=prefix)) for prefix in prefixes],
        out_of_fold=OutOfFold(
            np.arange(len(records)), {len(own): values(own) for own in prefixes}, records.vote_scores
        ),
        best_member=records.names[max(members, key=records.member_scores.mean(0).__getitem__)],
        log=SearchLog(
            search="cascades by accuracy and cost, under grouped cross-validation",
            chosen={"team": "cost", "size": len(team), "head": "value"},
            dropped={name: "it adds too little for its cost" for name in records.names if name not in team},
        ),
        folds=[FoldTeam(fold.test, team, heads, None) for fold, *heads in by_fold],
    )
