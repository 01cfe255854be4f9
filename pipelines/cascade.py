"""Consults a team in order, and stops for each question as soon as the head is sure."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from threading import Lock
from typing import Any

import torch

from ..configuration.configuration_v3fusion import UNFITTED_HEADS, Policy, Track
from ..modeling.choice_evidence import embeddings_of
from ..modeling.heads import Opinions, Ranking
from ..modeling.modeling_v3fusion import HEADS
from ..processing.candidates import answers_to_rate
from ..processing.opinions import Opinion
from ..processing.questions import Question
from .results import UNVERIFIABLE, Verdict
from .seats import Seat

Turns = Mapping[str, Lock]  # by place
Heard = Mapping[Question, dict[str, Opinion]]


@dataclass
class Judgement:
    """
    Attributes:
        familiar: `(rows,)` whether the calibration holds.
        assurance: `(rows,)` what the threshold for `verified` is applied to; `UNVERIFIABLE` where none will do.
    """

    ranking: Ranking
    familiar: torch.Tensor
    assurance: torch.Tensor


def judge(model: Any, kind: str, track: Track, questions: Sequence[Question], opinions: Opinions) -> Judgement:
    """The verdict of the first members of the team, rectified where the track says so."""
    with torch.no_grad():
        ranking = model.head(kind, len(opinions)).rank(questions, opinions).rectify(track.uncertainty_threshold)
    familiar = torch.full((len(questions),), not track.stale)
    if kind in model.wording:
        familiar &= model.wording[kind].familiar(questions)
    if kind in model.novelty:
        guard = model.novelty[kind]
        embeddings = embeddings_of(opinions[guard.member]) if guard.member < len(opinions) else None
        familiar &= guard.familiar(embeddings, len(questions))
    if track.stale or not track.general:
        ranking.restrict(familiar)
    familiar &= ranking.supported
    return Judgement(ranking, familiar, ranking.assurance.masked_fill(~(familiar & ranking.backed), UNVERIFIABLE))


def consult_team(
    model: Any, kind: str, track: Track, policy: Policy, seats: Mapping[str, Seat], questions: Sequence[Question]
) -> list[Verdict]:
    """Members in different places work at once: on the same questions, or in a cascade on different batches."""
    team = [seats[name] for name in track.team]
    turns = {seat.place: Lock() for seat in team}
    if len(turns) == 1:
        return _cascade(model, kind, track, policy, team, questions, turns)
    for seat in team:  # here, as loading a model changes settings that all threads share
        seat.warm_up(questions if seat.can_run else [])
    step = team[0].runtime.batch_size * 2 if any(stop is not None for stop in policy.stops) else len(questions)
    batches = [questions[start : start + step] for start in range(0, len(questions), step)]
    verdicts = _at_once(lambda batch: _cascade(model, kind, track, policy, team, batch, turns), batches, len(turns))
    return list(chain.from_iterable(verdicts))


def _at_once[T](work: Callable[[Any], T], items: Sequence[Any], threads: int) -> list[T]:
    if min(threads, len(items)) == 1:
        return list(map(work, items))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))


def _each_seat[T](work: Callable[[Seat], T], seats: Sequence[Seat], turns: Turns) -> list[T]:
    def in_turn(seat: Seat) -> T:
        with turns[seat.place]:
            return work(seat)

    return _at_once(in_turn, seats, len(seats) if len(turns) > 1 else 1)


def _cascade(
    model: Any, kind: str, track: Track, policy: Policy, team: list[Seat], questions: Sequence[Question], turns: Turns
) -> list[Verdict]:
    """Each member sees, in one call, only the questions that are still open."""
    heard: Heard = {question: {} for question in questions}
    verdicts: dict[Question, Verdict] = {}
    waiting, asked = list(questions), 0
    for size, stop in enumerate([*policy.stops, 0.0], start=1):
        if stop is None or not waiting:
            continue
        _hear(team[asked:size], waiting, heard, turns)
        asked = size
        if model.head(kind, size).uses_ratings:
            _exchange_ratings(team[:size], _without_failure(waiting, heard), heard, turns)
        if not (whole := _without_failure(waiting, heard)):
            continue
        opinions = [[heard[question][name] for question in whole] for name in track.team[:size]]
        judged = judge(model, kind, track, whole, opinions)
        # What the stops were fitted on says nothing of other rows, so those hear the whole team.
        sure = (judged.ranking.values.amax(1) >= stop) & judged.familiar
        familiar, assurance = judged.familiar.tolist(), judged.assurance.tolist()
        for row in range(len(whole)) if size == len(team) else sure.nonzero()[:, 0].tolist():
            question = whole[row]
            verdicts[question] = Verdict(question, heard[question], judged.ranking, row, familiar[row], assurance[row])
        waiting = [question for question in waiting if question not in verdicts]
    return [verdicts.get(question) or _pool_the_rest(question, heard[question]) for question in questions]


def _hear(seats: Sequence[Seat], questions: Sequence[Question], heard: Heard, turns: Turns) -> None:
    for seat, opinions in zip(seats, _each_seat(lambda seat: seat.consult(questions), seats, turns), strict=True):
        for question, opinion in zip(questions, opinions, strict=True):
            heard[question][seat.spec.name] = opinion


def _without_failure(questions: Sequence[Question], heard: Heard) -> list[Question]:
    return [question for question in questions if all(opinion.error is None for opinion in heard[question].values())]


def _exchange_ratings(seats: Sequence[Seat], questions: Sequence[Question], heard: Heard, turns: Turns) -> None:
    def rate(seat: Seat) -> None:
        own, unrated = [heard[question][seat.spec.name] for question in questions], []
        for question, opinion in zip(questions, own, strict=True):
            wanted = answers_to_rate(opinion.text or "", [other.text or "" for other in heard[question].values()])
            unrated.append([text for text in wanted if text not in opinion.ratings])
        for opinion, ratings in zip(own, seat.rate(questions, unrated), strict=True):
            if isinstance(ratings, Exception):
                opinion.error = ratings
            else:
                opinion.ratings.update(ratings)

    _each_seat(rate, seats, turns)


def _pool_the_rest(question: Question, opinions: Mapping[str, Opinion]) -> Verdict:
    """The fitted heads need every member that they were fitted with, so the others are pooled as if unfitted."""
    failed = {name: opinion.error for name, opinion in opinions.items() if opinion.error is not None}
    rest = {name: opinion for name, opinion in opinions.items() if name not in failed}
    head = HEADS[UNFITTED_HEADS[question.kind]]()
    ranking = head.rank([question], [[opinion] for opinion in rest.values()]) if rest else None
    return Verdict(question, rest, ranking, 0, failed=failed)
