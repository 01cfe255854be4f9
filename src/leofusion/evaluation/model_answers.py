"""A model's answers to some rows, with what each of its members would have earned alone."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..data import read_questions
from ..ensemble.member_journals import keep_begun_defaults
from ..ensemble.pool import Pool
from ..ensemble.processes import Processes
from ..ensemble.recording import record_seats
from ..ensemble.runs import Run, progress
from ..pipelines.pipeline_v3fusion import V3FusionPipeline
from ..pipelines.recorded_outputs import recorded_output
from ..pipelines.windows import each_or_error, windows
from ..processing.questions import Question
from .comparison import rival_credit
from .scoring import Answer
from .selection import Selection


@dataclass(slots=True)
class Outcome:
    """`rivals` is each one's credit by section and name. `seconds` is by member, and `None` unless all were timed."""

    answer: Answer
    verified: bool
    consulted: int
    rivals: dict[str, dict[str, float]]
    seconds: list[float] | None


def answer_rows(
    vqa: V3FusionPipeline, kind: str, rows: Selection, metric: str, folder: Path, run: Run
) -> dict[int, Outcome]:
    """By row number, for the rows that did not fail.

    Every member answers every row, for the comparison. Replaying that gives what the cascade would have done.
    """
    team, numbers = vqa.tracks[kind].team, list(rows.labels)
    recorded: Iterable[dict[str, Any]] = rows
    live = [name for name in team if vqa.seats[name].can_run]
    if live and any(recorded_output(Question("", row=row), name) is None for row in rows for name in live):
        ratings = any(vqa.model.head(kind, size + 1).uses_ratings for size in range(len(team)))
        seats = {name: vqa.seats[name] for name in team}
        if not vqa.model.config.tracks:
            keep_begun_defaults(seats, folder)
        failures = record_seats(seats, rows, folder, ratings, Processes(join=False)).failures
        run.failures |= {numbers[position]: reason for position, reason in failures.items()}
        # The folder may hold more rows, and other labels, from an earlier run.
        stored = (row | label for label, row in zip(rows.labels.values(), read_questions(folder), strict=False))
        recorded = (row for position, row in enumerate(stored) if position not in failures)
        for seat in seats.values():
            seat.column_form = "logits"
        numbers = [number for position, number in enumerate(numbers) if position not in failures]
    outcomes, upcoming = {}, iter(numbers)
    with progress("score", len(numbers)) as bar:
        for window in windows(({**row, "images": []} for row in recorded), lambda _: True, live_rows=1):
            results = each_or_error(lambda questions: _outcomes(vqa, kind, questions, metric), window)
            for result, number in zip(results, upcoming, strict=False):
                if isinstance(result, ValueError):
                    run.fail(number, rows.labels[number]["id"], result)
                else:
                    outcomes[number] = result
            bar.update(len(window))
    return outcomes


def _outcomes(vqa: V3FusionPipeline, kind: str, questions: list[Question], metric: str) -> list[Outcome]:
    team = vqa.tracks[kind].team
    # First, because a cascade that stops early would never notice a later member's unreadable cell.
    opinions = [vqa.seats[name].consult(questions) for name in team]
    pool = Pool(kind, questions, team, opinions, np.arange(len(questions)), metric)
    rivals, seconds = rival_credit(pool), pool.costs.tolist() if pool.is_timed else None
    outcomes = []
    results = (result for window in vqa.answer_windows(question.row for question in questions) for result in window)
    for row, result in enumerate(results):
        if isinstance(result, ValueError):
            raise result
        earned = {section: {name: credit[row] for name, credit in own.items()} for section, own in rivals.items()}
        outcomes.append(Outcome(Answer.of(result), result["verified"], len(result["members"]), earned, seconds))
    return outcomes
