"""The default recipe for open questions: the light head on a greedy or focal team, or else the best member."""

from functools import cache, partial
from typing import Any

import numpy as np
import torch

from ..evaluation.intervals import clearly_loses
from ..modeling.answer_ranker import may_answer
from ..modeling.consensus import ConsensusHead
from ..modeling.heads import Head
from .calibration import platt
from .fitness import LONG_ANSWER_METRICS, TeamScores
from .pool import RIGHT, Pool
from .pruning import prune
from .ranker_training import Candidates, masked_logits, train_ranker
from .recipes import Fitted, Settings, Trial
from .splits import folds

TEAM_LIMIT = 8
SHORTLIST = 12  # a larger pool is first cut to the members whose responses hold a right answer most often
WORTH_IT = 0.002  # the credit that one more member has to add


def any_subset(rows: int, members: int) -> torch.Tensor:
    """Everyone for half the rows, and a random subset of a random size for the rest."""
    sizes = torch.randint(1, 2 * members + 1, (rows, 1))
    return (torch.rand(rows, members).argsort(1) < sizes).float()


def any_prefix(rows: int, members: int) -> torch.Tensor:
    return (torch.arange(members) < torch.randint(1, 2 * members + 1, (rows, 1))).float()


class OpenRecipe:
    """One ranker a fold learns to do without any member, so trying a team costs a forward pass, not a fit."""

    def __init__(self, pool: Pool, settings: Settings) -> None:
        self.all_names, self.settings, candidates = pool.names, settings, Candidates.of(pool)
        holds = [
            candidates.padded(candidates.credit * said).amax(1).mean()
            for said in candidates.evidence.by_member[..., 0].T
        ]
        kept = sorted(torch.stack(holds).argsort(descending=True, stable=True)[:SHORTLIST].tolist())
        self.pool = pool.take(names=[pool.names[member] for member in kept])
        self.candidates = candidates.take(np.arange(len(pool)), kept)
        self.credit = self.candidates.padded(self.candidates.credit)
        self.head_settings: dict[str, Any] = {
            "long_answers": pool.metric in LONG_ANSWER_METRICS,
            "ratings": any(opinion.ratings for member in self.pool.opinions for opinion in member),
        }
        self.folds = []
        for train, rest in folds(pool.groups, settings.seed):
            head = train_ranker(
                self.candidates.take(train),
                lambda rows: any_subset(rows, len(kept)),
                settings.seed,
                **self.head_settings,
            )
            others = self.candidates.take(rest)
            self.folds.append((head, rest, others, head.features(others.evidence)))
        self.values = cache(self._values)

    def _values(self, team: frozenset[int], is_whole_team: bool = True) -> torch.Tensor:
        """`(rows, candidates)` out of fold."""
        asked = torch.tensor([[float(member in team) for member in range(len(self.pool.names))]])
        values = torch.zeros_like(self.credit)
        for head, rows, others, features in self.folds:
            kept, logits = masked_logits(head, *features, others.evidence.rows, asked)
            flat = torch.zeros(len(others.credit)).index_put((kept,), logits.sigmoid())
            padded = others.padded(flat * may_answer(others.evidence, sorted(team), is_whole_team))
            values[rows, : padded.shape[1]] = padded
        return values

    def earned(self, team: list[int]) -> np.ndarray:
        return self._earned_by(self.values(frozenset(team)))

    def _earned_by(self, values: torch.Tensor) -> np.ndarray:
        return self.credit.gather(1, values.argmax(1, keepdim=True))[:, 0].double().numpy()

    def worth(self, team: list[int]) -> float:
        """The credit earned, averaged with the head's own estimate of it, which is less noisy."""
        return float(self.earned(team).mean() + self.values(frozenset(team)).amax(1).mean()) / 2

    def _calibrated(self, team: list[int], is_whole_team: bool) -> torch.Tensor:
        """Values that mean the same whichever members were heard, as a cascade needs them to."""
        values = self.values(frozenset(team), is_whole_team)
        wrong = self._earned_by(values) < RIGHT
        confidence = values.amax(1).double().numpy()
        slope, intercept = platt(confidence, wrong)
        return (max(slope, 0.05) * values.logit() + intercept).sigmoid()  # a flat slope would lose the ranking

    def _greedy(self, among: list[int], limit: int) -> list[int]:
        team: list[int] = []
        while len(team) < min(limit, len(among)):
            team.append(max((member for member in among if member not in team), key=lambda m: self.worth([*team, m])))
        return team

    def fit(self) -> Fitted:
        names, everyone = self.pool.names, list(range(len(self.pool.names)))
        limit = min(self.settings.max_members or TEAM_LIMIT, len(names))
        alone = np.stack([self.earned([member]) for member in everyone], axis=1)
        order = self._greedy(everyone, limit)
        teams = {f"greedy {size}": order[:size] for size in range(1, limit + 1)}
        if limit > 1:
            focal, _ = prune(TeamScores(self.pool, alone), self.settings.fitness or "focal", limit)
            teams["focal"] = self._greedy(list(map(names.index, focal)), limit)
        top = max(map(self.worth, teams.values()))
        label, team = min(
            ((k, t) for k, t in teams.items() if self.worth(t) >= top - WORTH_IT), key=lambda kt: len(kt[1])
        )
        raw, extracted = int(self.pool.member_credit.mean(0).argmax()), int(alone.mean(0).argmax())
        if clearly_loses(self.earned(team), alone[:, extracted], self.pool.groups):
            label, team = "best", [extracted]
        account: dict[str, Any] = {
            "search": "greedy and focal teams, compared by grouped cross-validation",
            "candidates": [{"team": k, "head": "ranker", "accuracy": self.earned(t).mean()} for k, t in teams.items()]
            + [{"member": names[extracted], "head": "ranker", "accuracy": alone[:, extracted].mean()}]
            + [{"member": names[raw], "head": "none", "accuracy": self.pool.member_credit[:, raw].mean()}],
        }
        # The head also tells right answers from wrong, so it stays unless the bare member is clearly more accurate.
        if clearly_loses(self.earned(team), self.pool.member_credit[:, raw], self.pool.groups):
            return self._bare(raw, account)
        best = max(team, key=alone.mean(0).__getitem__)
        chosen = [names[member] for member in team]
        settings = self.head_settings | {"best": team.index(best)} | ({} if len(team) > 1 else {"ratings": False})

        values = {size: self._calibrated(team[:size], size == len(team)) for size in range(1, len(team) + 1)}

        def train(candidates: Candidates, pool: Pool) -> list[Head]:
            draw, confidences = partial(any_prefix, members=len(team)), [own.amax(1) for own in values.values()]
            head = train_ranker(candidates, draw, self.settings.seed, confidences, **settings)
            head.keep_requests(pool.questions)
            return [head]

        def refit(pool: Pool) -> list[Head]:
            return train(Candidates.of(pool.take(names=chosen)), pool)

        heads = train(self.candidates.take(np.arange(len(self.pool)), team), self.pool)
        account |= {"chosen": {"team": label, "size": len(team), "head": "ranker"}, "dropped": self._dropped(team)}
        trial = Trial(np.arange(len(self.pool)), values, self.credit)
        return Fitted(chosen, heads, trial, names[best], account, refit=refit)

    def _bare(self, member: int, account: dict[str, Any]) -> Fitted:
        credit, name = torch.from_numpy(self.pool.member_credit[:, [member]]), self.pool.names[member]
        account |= {"chosen": {"team": "best", "size": 1, "head": "none"}, "dropped": self._dropped([member])}
        trial = Trial(np.arange(len(self.pool)), {1: torch.ones_like(credit)}, credit)
        return Fitted([name], [ConsensusHead(kind="consensus")], trial, name, account)

    def _dropped(self, team: list[int]) -> dict[str, str]:
        reasons = dict.fromkeys(self.all_names, "its responses hold a right answer too seldom")
        for member, name in enumerate(self.pool.names):
            gain = 100 * (self.earned([*team, member]).mean() - self.earned(team).mean())
            reasons[name] = f"adding it changes the cross-validated score by {gain:+.1f} points"
        return {name: reason for name, reason in reasons.items() if name not in [self.pool.names[m] for m in team]}
