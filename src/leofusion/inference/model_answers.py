"""A model's answers to some rows, with what each of its members would have scored alone."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np

from ..configuration.configuration_v3fusion import Kind
from ..data import read_questions
from ..evaluation.scoring import Answer
from ..pipelines.pipeline_v3fusion import NOBODY_ANSWERS, V3FusionPipeline, windows
from ..pipelines.results import Result
from ..processing.member_outputs import recorded_output
from ..processing.questions import Question, Row, each_or_error
from ..records.baselines import rival_scores
from ..records.member_journals import keep_begun_defaults
from ..records.record_set import RecordSet
from ..records.runs import Run, progress
from .processes import Processes
from .recording import record_slots
from .scored_rows import ScoredRows


@dataclass(slots=True)
class ModelAnswer:
    """
    Attributes:
        consulted: The members that the cascade asked.
        member_scores, baseline_scores: This row's score for each rival, by name.
        seconds, costs: By member. Empty unless all were timed; and unless any has a cost.
    """

    answer: Answer
    verified: bool
    consulted: list[str]
    member_scores: dict[str, float]
    baseline_scores: dict[str, float]
    seconds: dict[str, float]
    costs: dict[str, float]


def answer_rows(
    vqa: V3FusionPipeline, kind: Kind, rows: ScoredRows, metric: str, folder: Path, run: Run
) -> dict[int, ModelAnswer]:
    """By row number, for the rows that did not fail.

    Every member answers every row, for the comparison. Replaying that gives what the cascade would have done.
    """
    team = _members_for(vqa, kind, rows)
    if not team:
        raise ValueError(NOBODY_ANSWERS)
    live = [name for name in team if vqa.slots[name].can_run]
    needs_recording = bool(live) and any(
        recorded_output(Question("", row=row), name) is None for row in rows for name in live
    )
    recorded = _record(vqa, kind, team, rows, folder, run) if needs_recording else rows
    numbers = [number for number in rows.labels if number not in run.failures]
    upcoming = iter(numbers)
    questions = (V3FusionPipeline.preprocess({**row, "images": []}) for row in recorded)
    answers = {}
    with progress("score", len(numbers)) as bar:
        for window in windows(questions, is_replayed=lambda _: True, live_rows=1):
            results = each_or_error(lambda asked: _replay(vqa, kind, team, asked, metric), window)
            for result, number in zip(results, upcoming, strict=False):
                if isinstance(result, ValueError):
                    run.fail(number, rows.labels[number]["id"], result)
                else:
                    answers[number] = result
            bar.update(len(window))
    return answers


def _members_for(vqa: V3FusionPipeline, kind: Kind, rows: ScoredRows) -> list[str]:
    if vqa.model.config.namer is None:
        return vqa.tasks[kind].members
    questions = (question for question in map(vqa.preprocess, rows) if isinstance(question, Question))
    names = dict.fromkeys(name for question in questions for name in vqa.members_for(question))
    return list(names) or vqa.tasks[kind].members


def _record(
    vqa: V3FusionPipeline, kind: Kind, team: list[str], rows: ScoredRows, folder: Path, run: Run
) -> Iterable[Row]:
    """The rows with the team's outputs, without those that fail in `run`."""
    slots = {name: vqa.slots[name] for name in team}
    ratings = any(vqa.model.head(kind, size).needs_cross_likelihoods for size in range(1, len(team) + 1))
    if not vqa.model.config.tasks:
        keep_begun_defaults(slots, folder)
    failures = record_slots(slots, rows, folder, ratings, Processes(join=False)).failures
    numbers = list(rows.labels)
    run.failures |= {numbers[position]: reason for position, reason in failures.items()}
    for slot in slots.values():
        slot.column_form = "logits"
    # The folder may hold more rows, and other labels, from an earlier run.
    stored = zip(rows.labels.values(), read_questions(folder), strict=False)
    return (row | label for position, (label, row) in enumerate(stored) if position not in failures)


def _replay(
    vqa: V3FusionPipeline, kind: Kind, team: list[str], questions: list[Question], metric: str
) -> list[ModelAnswer]:
    # First, because a cascade that stops early would never notice a later member's unreadable cell.
    outputs = [_raising(vqa.slots[name].consult(questions)) for name in team]
    records = RecordSet(kind, questions, team, outputs, np.arange(len(questions)), metric)
    rivals = rival_scores(records)
    seconds = dict(zip(team, records.seconds, strict=True)) if records.seconds else {}
    priced = team if records.recorded_costs else []
    return [
        ModelAnswer(
            answer=Answer.of(result),
            verified=result["verified"],
            consulted=list(result["members"]),
            member_scores={name: scores[row] for name, scores in rivals.members.items()},
            baseline_scores={name: scores[row] for name, scores in rivals.baselines.items()},
            seconds=seconds,
            costs={name: own[row].cost or 0.0 for name, own in zip(priced, outputs, strict=False)},
        )
        for row, result in enumerate(cast("list[Result]", _raising(vqa.answer_rows(records.rows))))
    ]


def _raising[T](results: Iterable[T | ValueError]) -> list[T]:
    """The comparison needs the whole batch, so `each_or_error` has to find the row at fault."""
    values = []
    for result in results:
        if isinstance(result, ValueError):
            raise result
        values.append(result)
    return values
