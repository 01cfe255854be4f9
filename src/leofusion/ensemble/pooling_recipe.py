"""The recipe for an ensemble that will be asked anything: a weight for each member, and nothing about the task."""

import numpy as np
import torch

from ..modeling.consensus import LikelihoodHead
from ..modeling.heads import Head
from .choice_training import Examples, fit_symmetric
from .pool import Pool
from .recipes import DEFAULT_TEAM_LIMIT, Fitted, Settings, Trial
from .splits import folds

FOLDS = 5


def pooling_recipe(pool: Pool, settings: Settings) -> Fitted:
    """Log-linear pooling of the most accurate members for multiple choice; the best one's reply to open questions."""
    size = (settings.max_members or DEFAULT_TEAM_LIMIT) if pool.kind == "choice" else 1
    ranked = np.argsort(-pool.member_credit.mean(0), kind="stable")
    team = [pool.names[member] for member in ranked[:size]]
    account = {
        "search": "the most accurate members",
        "chosen": {"size": len(team), "head": "pool" if pool.kind == "choice" else "likelihood"},
        "dropped": {name: "others are more accurate" for name in pool.names if name not in team},
    }
    pool = pool.take(names=team)
    if pool.kind == "open":
        head = LikelihoodHead(kind="likelihood")
        values = head.rank(pool.questions, pool.opinions).values
        trial = Trial(np.arange(len(pool)), {1: values}, torch.from_numpy(pool.member_credit))
        return Fitted(team, [head], trial, team[0], account)

    def fit_heads(rows: Pool) -> list[Head]:
        return [_pool_of(_examples(rows.take(names=team[:size]))) for size in range(1, len(team) + 1)]

    values_by_size = {
        size: _out_of_fold(pool.take(names=team[:size]), settings.seed) for size in range(1, len(team) + 1)
    }
    trial = Trial(np.arange(len(pool)), values_by_size, pool.option_credit)
    return Fitted(team, fit_heads(pool), trial, team[0], account, refit=fit_heads)


def _examples(pool: Pool) -> Examples:
    return Examples(pool.evidence, pool.labels, pool.groups)


def _pool_of(examples: Examples) -> Head:
    return fit_symmetric(examples, "pool", debias=False)


def _out_of_fold(pool: Pool, seed: int) -> torch.Tensor:
    examples = _examples(pool)
    values = torch.zeros_like(pool.option_credit)
    for train, rest in folds(pool.groups, seed, FOLDS):
        values[rest] = _pool_of(examples.take(train))(examples.take(rest).evidence).values
    return values
