"""Picks a team, its order and its stops together, where members differ in cost. A beam search over cascades."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..calibration.stopping import CostLimit, EarlyAnswers, TradeOff, best_stops

BEAM = 3
BISECTIONS = 9
SHORTLIST = 14
PRICE = 0.005  # the accuracy that is worth as much as one call of the best member
PRICE_WITHIN_A_LIMIT = 0.0005  # there the caller has said what may be spent
WORTH_IT = 0.001  # the accuracy, or the share of a teacher's cost, that one more member has to bring
PROVABLE = 0.7  # of an error rate: what the rows have to show for a bound on it to pass
UNFAMILIAR_SHARE = 0.03
UNEQUAL = 2  # the ratio of two costs from which they are worth a search

type Team = tuple[int, ...]


@dataclass(frozen=True)
class Goal:
    """The most accuracy within `max_cost`; or with a teacher, the least cost at which the team agrees with it."""

    max_cost: float | None = None
    teacher_cost: float | None = None
    max_error: float = 0.05

    def depends_on(self, costs: NDArray) -> bool:
        return self.max_cost is not None or costs.max() >= UNEQUAL * costs.min() or self.teacher_cost is not None


class Answers(NamedTuple):
    confidence: torch.Tensor
    worth: torch.Tensor


class CostSearch:
    """
    Args:
        values: For some members, `(rows, candidates)` as in `Ranking`.
        worth: `(rows, candidates)` what each would score.
        groups: How many the rows form.
        embedding: The members that give embeddings. No row stops before a team's first such member.
        gated: For some members, `(rows,)` what a stop after that one alone may go by in place of its confidence.
    """

    def __init__(
        self,
        values: Callable[[frozenset[int]], torch.Tensor],
        worth: torch.Tensor,
        costs: NDArray,
        goal: Goal,
        groups: int,
        embedding: Collection[int],
        gated: Mapping[int, torch.Tensor],
    ) -> None:
        self.values = values
        self.worth = worth
        self.costs = costs
        self.goal = goal
        self.limit = None if goal.max_cost is None else CostLimit(goal.max_cost, groups, UNFAMILIAR_SHARE)
        self.embedding = embedding
        self.gated = gated
        self.answers = cache(self._answers)
        self.merit = cache(self._merit)
        self.alone = np.array([float(self.answers(frozenset([member])).worth.mean()) for member in range(len(costs))])
        self.price = (PRICE if goal.max_cost is None else PRICE_WITHIN_A_LIMIT) / costs[self.alone.argmax()]

    def best_team(self, max_size: int) -> list[int]:
        members = self._shortlist()
        beam = self._best([(member,) for member in members])
        best = beam[0]
        for _ in range(1, min(max_size, len(members))):
            beam = self._best([grown for team in beam for grown in _insertions(team, members)])
            if self.merit(beam[0]) < self.merit(best) + WORTH_IT:
                break
            best = beam[0]
        return list(best)

    def _shortlist(self) -> list[int]:
        """The members that fewest others beat in both cost and accuracy."""
        beaten_by = ((self.costs <= self.costs[:, None]) & (self.alone > self.alone[:, None])).sum(1)
        return np.lexsort((self.costs, beaten_by))[:SHORTLIST].tolist()

    def _best(self, teams: Sequence[Team]) -> list[Team]:
        return sorted(dict.fromkeys(teams), key=lambda team: (-self.merit(team), self.costs[team[0]]))[:BEAM]

    def _answers(self, members: frozenset[int]) -> Answers:
        confidence, picks = self.values(members).max(1)
        return Answers(confidence, self.worth.gather(1, picks[:, None])[:, 0])

    def _merit(self, team: Team) -> float:
        steps = [self.answers(frozenset(team[:size])) for size in range(1, len(team) + 1)]
        ways = [steps]
        if team[0] in self.gated:
            ways.append([Answers(self.gated[team[0]], steps[0].worth), *steps[1:]])
        earliest = next((size for size, member in enumerate(team, 1) if member in self.embedding), 1)
        return max(self._cascade_merit(own, self.costs[list(team)], earliest) for own in ways)

    def _cascade_merit(self, steps: list[Answers], costs: NDArray, earliest: int) -> float:
        if self.goal.teacher_cost is not None:
            steps.append(Answers(torch.ones(len(self.worth)), self.worth.new_ones(len(self.worth))))
            costs = np.append(costs, self.goal.teacher_cost)
        last = steps.pop().worth
        early = {
            size: EarlyAnswers.of(own.confidence, last - own.worth)
            for size, own in enumerate(steps, 1)
            if size >= earliest
        }
        spent = costs.cumsum()

        def at(price: float) -> TradeOff:
            return best_stops(early, spent, price, len(last))

        dearest_price = 1 / costs.min()
        if self.goal.teacher_cost is not None:
            allowed = PROVABLE * self.goal.max_error
            point = _last_that(lambda own: own.regret <= allowed, at, 1e-4 / spent[-1], 2 / costs[-1])
            return -(point.cost if point else spent[-1]) / self.goal.teacher_cost
        point = at(self.price)
        limit = self.limit
        if limit is not None and not limit.allows(point, spent[-1]):
            point = _last_that(lambda own: limit.allows(own, spent[-1]), at, dearest_price, self.price)
        return -np.inf if point is None else float(last.mean()) - point.regret - self.price * point.cost


def _insertions(team: Team, members: Sequence[int]) -> Iterator[Team]:
    for member in members:
        for position in range(len(team) + 1) if member not in team else ():
            yield *team[:position], member, *team[position:]


def _last_that(
    holds: Callable[[TradeOff], bool], at: Callable[[float], TradeOff], start: float, end: float
) -> TradeOff | None:
    """As the price goes from `start` towards `end`, by bisection. `None` if it does not hold at the start."""
    found = at(start)
    if not holds(found):
        return None
    for _ in range(BISECTIONS):
        middle = (start * end) ** 0.5
        point = at(middle)
        if holds(point):
            found = point
            start = middle
        else:
            end = middle
    return found
