"""Consults a team in order, and stops for each question as soon as the head is sure."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import batched, chain
from threading import Lock

import torch

from ..configuration.configuration_v3fusion import UNFITTED_HEADS, Kind, Policy, TaskConfig
from ..modeling.heads import Ranking, TeamOutputs
from ..modeling.modeling_v3fusion import HEAD_TYPES, V3FusionModel
from ..modeling.novelty import classes_are_protected
from ..processing.candidates import answers_to_rate
from ..processing.member_outputs import MemberOutput, as_value
from ..processing.questions import Question, RowError
from .member_slots import MemberSlot

UNVERIFIABLE = -1.0  # below any threshold


@dataclass
class Fusion:
    """The head's ranking of some rows, and how far it can be trusted.

    Attributes:
        in_distribution: `(rows,)` whether the row is like the fitted ones, so that the calibration holds.
        verification_confidence: `(rows,)` what the threshold for `verified` is applied to, or `UNVERIFIABLE`.
        stop_confidence: `(rows,)` what a stop is applied to.
    """

    ranking: Ranking
    in_distribution: torch.Tensor
    verification_confidence: torch.Tensor
    stop_confidence: torch.Tensor


@dataclass
class Prediction:
    """What the cascade has found out about one question.

    Attributes:
        outputs, failed: By name, the consulted members' outputs, and the errors of those that gave none.
        fusion, row: Row `row` of `fusion` is about this question. There is none yet, or if every member failed.
    """

    question: Question
    outputs: dict[str, MemberOutput] = field(default_factory=dict)
    failed: dict[str, RowError] = field(default_factory=dict)
    fusion: Fusion | None = None
    row: int = 0

    def take(self, name: str, output: MemberOutput) -> None:
        """Records keep a member's own words, so a live output becomes a value only here."""
        self.outputs[name] = as_value(output, self.question)

    def passes(self, threshold: float | None) -> bool:
        """Whether the error bound's threshold verifies it."""
        if self.fusion is None or threshold is None:
            return False
        return self.fusion.verification_confidence[self.row].item() >= threshold


@torch.no_grad()
def fuse(
    model: V3FusionModel, kind: Kind, task: TaskConfig, questions: Sequence[Question], outputs: TeamOutputs
) -> Fusion:
    """Fuse the outputs of the team's first members."""
    ranking = model.head(kind, len(outputs)).rank(questions, outputs)
    return judge(model, kind, task, questions, outputs, ranking.rectify(task.uncertainty_threshold))


def judge(
    model: V3FusionModel,
    kind: Kind,
    task: TaskConfig,
    questions: Sequence[Question],
    outputs: TeamOutputs,
    ranking: Ranking,
) -> Fusion:
    """How far a head's ranking can be trusted. Answering and calibrating both go through here."""
    in_distribution = model.in_distribution(kind, questions, outputs) & (not task.stale)
    if task.stale:
        ranking.restrict(in_distribution)
    elif not task.general:
        ranking.restrict(in_distribution | ranking.stands_alone)
    in_distribution &= ranking.supported
    is_verifiable = in_distribution & (ranking.agrees_with_mean | ranking.stands_alone)
    if task.protected:
        is_verifiable &= torch.tensor([classes_are_protected(question, task.protected) for question in questions])
    verification_confidence = ranking.confidence_without_prior.masked_fill(~is_verifiable, UNVERIFIABLE)
    stop_confidence = model.stop_confidence(kind, questions, outputs, ranking.confidence)
    return Fusion(ranking, in_distribution, verification_confidence, stop_confidence)


class Cascade:
    """Members in different places work at once: on the same questions, or where it can stop, on different batches."""

    def __init__(
        self, model: V3FusionModel, kind: Kind, task: TaskConfig, policy: Policy, team: list[MemberSlot]
    ) -> None:
        self.model = model
        self.kind = kind
        self.task = task
        self.policy = policy
        self.team = team
        self.locks = {slot.place: Lock() for slot in team}

    def predict(self, questions: Sequence[Question]) -> list[Prediction]:
        if len(self.locks) == 1:
            return self._predict_batch(questions)
        for slot in self.team:  # here, as loading a model changes settings that all threads share
            slot.warm_up(questions if slot.can_run else [])
        can_stop = any(stop is not None for stop in self.policy.stops)
        size = self.team[0].runtime.batch_size * 2 if can_stop else len(questions)
        batches = list(batched(questions, size, strict=False))
        return list(chain.from_iterable(_in_threads(self._predict_batch, batches, len(self.locks))))

    def _predict_batch(self, questions: Sequence[Question]) -> list[Prediction]:
        """Each member sees, in one call, only the questions that are still open."""
        predictions = [Prediction(question) for question in questions]
        waiting = predictions
        consulted = 0
        for size, stop in enumerate([*self.policy.stops, 0.0], start=1):
            if stop is None or not waiting:
                continue
            self._consult(self.team[consulted:size], waiting)
            consulted = size
            if self.model.head(self.kind, size).needs_cross_likelihoods:
                self._exchange_likelihoods(self.team[:size], _without_failure(waiting))
            self._settle(_without_failure(waiting), size, stop)
            waiting = [prediction for prediction in waiting if prediction.fusion is None]
        for prediction in waiting:
            _pool_the_rest(prediction)
        return predictions

    def _consult(self, slots: Sequence[MemberSlot], predictions: Sequence[Prediction]) -> None:
        questions = [prediction.question for prediction in predictions]
        by_slot = self._each_slot(lambda slot: slot.consult(questions), slots)
        for slot, outputs in zip(slots, by_slot, strict=True):
            for prediction, output in zip(predictions, outputs, strict=True):
                if isinstance(output, RowError):
                    prediction.failed[slot.name] = output
                else:
                    prediction.take(slot.name, output)

    def _exchange_likelihoods(self, slots: Sequence[MemberSlot], predictions: Sequence[Prediction]) -> None:
        questions = [prediction.question for prediction in predictions]

        def rate(slot: MemberSlot) -> list[dict[str, float] | RowError]:
            return slot.cross_likelihoods(questions, [_unrated(prediction, slot.name) for prediction in predictions])

        for slot, results in zip(slots, self._each_slot(rate, slots), strict=True):
            for prediction, likelihoods in zip(predictions, results, strict=True):
                if isinstance(likelihoods, RowError):
                    prediction.failed[slot.name] = likelihoods
                    del prediction.outputs[slot.name]
                else:
                    output = prediction.outputs[slot.name]
                    output.cross_likelihoods.update(likelihoods)
                    prediction.take(slot.name, output)

    def _settle(self, predictions: Sequence[Prediction], size: int, stop: float) -> None:
        """Give its fusion to each prediction that the first `size` members are enough for."""
        if not predictions:
            return
        questions = [prediction.question for prediction in predictions]
        outputs = [[prediction.outputs[name] for prediction in predictions] for name in self.task.team[:size]]
        fusion = fuse(self.model, self.kind, self.task, questions, outputs)
        # What the stops were fitted on says nothing of other rows, so those get the whole team.
        is_sure = (fusion.stop_confidence >= stop) & fusion.in_distribution
        for row, (prediction, sure) in enumerate(zip(predictions, is_sure.tolist(), strict=True)):
            if sure or size == len(self.team):
                prediction.fusion = fusion
                prediction.row = row

    def _each_slot[T](self, work: Callable[[MemberSlot], T], slots: Sequence[MemberSlot]) -> list[T]:
        def in_turn(slot: MemberSlot) -> T:
            with self.locks[slot.place]:
                return work(slot)

        return _in_threads(in_turn, slots, len(slots) if len(self.locks) > 1 else 1)


def _in_threads[S, T](work: Callable[[S], T], items: Sequence[S], threads: int) -> list[T]:
    if min(threads, len(items)) == 1:
        return [work(item) for item in items]
    with ThreadPoolExecutor(threads) as executor:
        return list(executor.map(work, items))


def _without_failure(predictions: Sequence[Prediction]) -> list[Prediction]:
    return [prediction for prediction in predictions if not prediction.failed]


def _unrated(prediction: Prediction, name: str) -> list[str]:
    own = prediction.outputs[name]
    wanted = answers_to_rate(own.words, [output.words for output in prediction.outputs.values()])
    return [text for text in wanted if text not in own.cross_likelihoods]


def _pool_the_rest(prediction: Prediction) -> None:
    """The fitted heads need every member that they were fitted with, so after a failure the others are pooled."""
    if prediction.outputs:
        _pool(prediction, list(prediction.outputs.values()))


def _pool(prediction: Prediction, outputs: Sequence[MemberOutput]) -> None:
    head = HEAD_TYPES[UNFITTED_HEADS[prediction.question.kind]]()
    ranking = head.rank([prediction.question], [[output] for output in outputs])
    prediction.fusion = Fusion(ranking, torch.tensor([False]), torch.tensor([UNVERIFIABLE]), ranking.confidence)
    prediction.row = 0


def hand_over(slot: MemberSlot, predictions: Sequence[Prediction]) -> None:
    """This member's answer takes the place of any other, unless it fails."""
    outputs = slot.consult([prediction.question for prediction in predictions])
    for prediction, output in zip(predictions, outputs, strict=True):
        if isinstance(output, RowError):
            prediction.failed[slot.name] = output
        else:
            prediction.take(slot.name, output)
            _pool(prediction, [prediction.outputs[slot.name]])
