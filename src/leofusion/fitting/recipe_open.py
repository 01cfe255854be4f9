"""The default recipe for open questions: the light head on a greedy or focal team, or else the best member."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from ..calibration.out_of_fold import OutOfFold, top_scores
from ..calibration.thresholds import platt
from ..calibration.train_stop_gate import gated_views
from ..configuration.manifest import Candidate, SearchLog
from ..data.splits import Fold, count_groups, folds
from ..evaluation.intervals import clearly_loses
from ..evaluation.metrics import LONG_ANSWER_METRICS, RIGHT
from ..modeling.answer_features import MemberFeature
from ..modeling.answer_ranker import AnswerRanker, RankerInputs, may_answer
from ..modeling.consensus import ConsensusHead
from ..modeling.heads import Head
from ..records.record_set import RecordSet
from ..selection.fitness import TeamFitness
from ..selection.pruning import prune
from .candidate_counts import Candidates
from .recipe import FitSettings, FittedTeam
from .recipe_paper import fuse_team
from .team_by_cost import CostSearch
from .train_ranker import any_prefix, any_subset, masked_logits, train_ranker

TEAM_LIMIT = 8
SHORTLIST = 12  # a larger pool is first cut to the members whose responses hold a right answer most often
WORTH_IT = 0.002  # the score that one more member has to add
LED_WORTH_IT = 0.01  # it makes an ensemble hundreds of megabytes, and each answer slower


def open_recipe(records: RecordSet, settings: FitSettings) -> FittedTeam:
    """The light head; or LED for the same team, if it was asked for and wins."""
    light = OpenSearch(records, settings).fit()
    if not settings.led:
        return light
    size = len(light.names)
    led = fuse_team(records.take(names=light.names), settings, led=True, rectify=False)
    training = led.log["led"]
    training["score"] = float(led.out_of_fold.scores(size).mean())
    training["light_head_score"] = float(light.out_of_fold.scores(size)[led.out_of_fold.rows].mean())
    light.log["led"] = training
    led.log = light.log | {"chosen": led.log["chosen"]}
    return led if training["score"] > training["light_head_score"] + LED_WORTH_IT else light


class FoldRanker(NamedTuple):
    """A ranker, with the rows that it did not see."""

    head: AnswerRanker
    rows: np.ndarray
    candidates: Candidates
    inputs: RankerInputs


class OpenSearch:
    """One ranker a fold learns to do without any member, so trying a team costs a forward pass, not a fit.

    Members are positions in `self.records.names`, which is the shortlist.
    """

    def __init__(self, records: RecordSet, settings: FitSettings) -> None:
        self.all_names = records.names
        self.settings = settings
        self.every_row = np.arange(len(records))
        candidates = Candidates.of(records)
        shortlist = _shortlist(candidates)
        if settings.max_cost is not None:
            shortlist = sorted({*shortlist, int(records.costs.argmin())})
        self.records = records.take(names=[records.names[member] for member in shortlist])
        self.candidates = candidates.take(self.every_row, shortlist)
        self.candidate_scores = self.candidates.padded(self.candidates.scores)
        self.long_answers = records.metric in LONG_ANSWER_METRICS
        self.ratings = any(output.cross_likelihoods for member in self.records.outputs for output in member)
        self.rankers = [self._fold_ranker(fold) for fold in folds(records.groups, settings.seed)]
        self.values = cache(self._values)

    def fit(self) -> FittedTeam:
        names = self.records.names
        groups = self.records.groups
        member_scores = self.records.member_scores
        alone = np.stack([self.scores([member]) for member in range(len(names))], axis=1)
        teams = self._teams(alone)
        top = max(map(self.worth, teams.values()))
        near_top = [label for label, team in teams.items() if self.worth(team) >= top - WORTH_IT]
        label = min(near_top, key=lambda label: len(teams[label]))
        team = teams[label]
        by_cost = self.settings.goal.depends_on(self.records.costs)
        if by_cost:
            label = "cost"
            team = teams[label] = self._by_cost()
        best_with_head = int(alone.mean(0).argmax())
        best_without = int(member_scores.mean(0).argmax())
        if not by_cost and clearly_loses(self.scores(team), alone[:, best_with_head], groups):
            label = "best"
            team = [best_with_head]
        tried: list[Candidate] = [
            *({"team": name, "head": "ranker", "accuracy": self.scores(own).mean()} for name, own in teams.items()),
            {"member": names[best_with_head], "head": "ranker", "accuracy": alone[:, best_with_head].mean()},
            {"member": names[best_without], "head": "none", "accuracy": member_scores[:, best_without].mean()},
        ]
        log = SearchLog(search="greedy and focal teams, compared by grouped cross-validation", candidates=tried)
        # The head also tells right answers from wrong, so it stays unless the bare member is clearly more accurate.
        is_limited = self.settings.max_cost is not None or self.settings.teacher
        if not is_limited and clearly_loses(self.scores(team), member_scores[:, best_without], groups):
            return self._bare_member(best_without, log)
        log["chosen"] = {"team": label, "size": len(team), "head": "ranker"}
        return self._ranked_team(team, best=max(team, key=alone.mean(0).__getitem__), log=log)

    def scores(self, team: list[int]) -> np.ndarray:
        """`(rows,)` out of fold."""
        return top_scores(self.values(frozenset(team)), self.candidate_scores)

    def worth(self, team: list[int]) -> float:
        """The mean score, averaged with the head's own estimate of it, which is less noisy."""
        return float(self.scores(team).mean() + self.values(frozenset(team)).amax(1).mean()) / 2

    def _fold_ranker(self, fold: Fold) -> FoldRanker:
        train = self.candidates.take(fold.train)
        head = train_ranker(train, any_subset, self.settings.seed, ratings=self.ratings, long_answers=self.long_answers)
        test = self.candidates.take(fold.test)
        return FoldRanker(head, fold.test, test, head.inputs(test.features))

    def _values(self, team: frozenset[int], is_whole_team: bool = True) -> torch.Tensor:
        """`(rows, candidates)` out of fold."""
        asked = torch.tensor([[float(member in team) for member in range(len(self.records.names))]])
        values = torch.zeros_like(self.candidate_scores)
        for head, rows, candidates, inputs in self.rankers:
            kept, logits = masked_logits(head, inputs, candidates.features.rows, asked)
            flat = torch.zeros(len(candidates.scores)).index_put((kept,), logits.sigmoid())
            padded = candidates.padded(flat * may_answer(candidates.features, sorted(team), is_whole_team))
            values[rows, : padded.shape[1]] = padded
        return values

    def _calibrated(self, team: list[int], is_whole_team: bool) -> torch.Tensor:
        """Values that mean the same whichever members were consulted, as a cascade needs them to."""
        values = self.values(frozenset(team), is_whole_team)
        wrong = top_scores(values, self.candidate_scores) < RIGHT
        slope, intercept = platt(values.amax(1).double().numpy(), wrong)
        return (max(slope, 0.05) * values.logit() + intercept).sigmoid()  # a flat slope would lose the ranking

    def _teams(self, alone: np.ndarray) -> dict[str, list[int]]:
        """By label. `alone` is `(rows, members)` each member's scores under the head."""
        names = self.records.names
        limit = min(self.settings.max_members or TEAM_LIMIT, len(names))
        order = self._greedy(list(range(len(names))), limit)
        teams = {f"greedy {size}": order[:size] for size in range(1, limit + 1)}
        if limit > 1:
            focal, _ = prune(TeamFitness(self.records, alone), self.settings.fitness or "focal", limit)
            teams["focal"] = self._greedy([names.index(name) for name in focal], limit)
        return teams

    def _by_cost(self) -> list[int]:
        groups = count_groups(self.records.groups)
        gated = gated_views(self.records, self.settings.pool, self.values, self.settings.seed)
        search = CostSearch(
            self.values,
            self.candidate_scores,
            self.records.costs,
            self.settings.goal,
            groups,
            self.records.embedding_members,
            gated,
        )
        return search.best_team(self.settings.max_members or TEAM_LIMIT)

    def _greedy(self, among: list[int], limit: int) -> list[int]:
        team: list[int] = []
        while len(team) < min(limit, len(among)):
            others = [member for member in among if member not in team]
            team.append(max(others, key=lambda member: self.worth([*team, member])))
        return team

    def _ranked_team(self, team: list[int], best: int, log: SearchLog) -> FittedTeam:
        names = [self.records.names[member] for member in team]
        values = {size: self._calibrated(team[:size], size == len(team)) for size in range(1, len(team) + 1)}

        def train(candidates: Candidates, records: RecordSet) -> list[Head]:
            head = train_ranker(
                candidates,
                any_prefix,
                self.settings.seed,
                ratings=self.ratings and len(team) > 1,
                long_answers=self.long_answers,
                best=team.index(best),
                as_sure_as=[own.amax(1) for own in values.values()],
            )
            head.keep_requests(records.questions)
            return [head]

        def refit(records: RecordSet) -> list[Head]:
            return train(Candidates.of(records.take(names=names)), records)

        heads = train(self.candidates.take(self.every_row, team), self.records)
        log["dropped"] = self._dropped(team)
        predictions = OutOfFold(self.every_row, values, self.candidate_scores)
        return FittedTeam(names, heads, predictions, self.records.names[best], log, refit=refit)

    def _bare_member(self, member: int, log: SearchLog) -> FittedTeam:
        name = self.records.names[member]
        scores = torch.from_numpy(self.records.member_scores[:, [member]])
        log["chosen"] = {"team": "best", "size": 1, "head": "none"}
        log["dropped"] = self._dropped([member])
        predictions = OutOfFold(self.every_row, {1: torch.ones_like(scores)}, scores)
        return FittedTeam([name], [ConsensusHead()], predictions, name, log)

    def _dropped(self, team: list[int]) -> dict[str, str]:
        reasons = dict.fromkeys(self.all_names, "its responses hold a right answer too seldom")
        for member, name in enumerate(self.records.names):
            if member in team:
                del reasons[name]
                continue
            gain = 100 * (self.scores([*team, member]).mean() - self.scores(team).mean())
            reasons[name] = f"adding it changes the cross-validated score by {gain:+.1f} points"
        return reasons


def _shortlist(candidates: Candidates) -> list[int]:
    said_by_member = candidates.features.by_member[..., MemberFeature.SAID].T
    best_said = [candidates.padded(candidates.scores * said).amax(1).mean() for said in said_by_member]
    ranked = torch.stack(best_said).argsort(descending=True, stable=True)
    return sorted(ranked[:SHORTLIST].tolist())
