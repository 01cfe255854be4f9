"""Whether `fit` has to record, and which members on which rows."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from ..data import QuestionTable
from ..data.splits import MIN_GROUPS
from ..pipelines.member_binding import Members, MemberSource, check_prices, share_weights
from ..pipelines.member_slots import MemberSlot
from ..pipelines.members import Runtime
from ..processing.questions import Row
from ..records.member_columns import has_members
from ..records.reading import is_labelled
from ..records.runs import Run, progress
from .default_pool import default_pool
from .fit_data import JoinedRows, MarkedRows, without_images
from .pool_recording import record_pool
from .recipe import FitSettings

READING_SHARE = 0.2  # of the time
FEWEST_ROWS = 50

logger = logging.getLogger("leofusion")


def needs_recording(tables: Sequence[QuestionTable], members: Members | None) -> bool:
    """Whether they are questions with images, and not records."""
    columns = {name for table in tables for name in table.extra_columns}
    if members is not None and all(isinstance(member, str) and member in columns for member in members):
        return False
    are_questions = [table.states_images and (members is not None or not has_members(table)) for table in tables]
    if any(are_questions) and not all(are_questions):
        raise ValueError("Some of the data is records, and some is questions with images. Give all of one kind.")
    return any(are_questions)


@dataclass
class RecordingPlan:
    """What the caller asked for. `slots_of` makes members' slots under the caller's `runtime` and prompts."""

    members: Members | None
    teacher: MemberSource | None
    slots_of: Callable[[Members], dict[str, MemberSlot]]
    runtime: Runtime
    folder: Path
    deadline: float


def record_for_fit(
    tables: Sequence[QuestionTable], plan: RecordingPlan, settings: FitSettings, metric: str | None
) -> tuple[str | None, dict[str, str]]:
    """Returns the teacher's name, and why each member that is not in the records was dropped."""
    slots = {} if plan.members is None else plan.slots_of(plan.members)
    teacher = None if plan.teacher is None else _with_teacher(slots, plan.teacher, plan)
    check_prices(slots.values(), plan.runtime.ledger)
    rows = _usable_rows(tables, needs_labels=teacher is None)
    rows = _sample_in_time(rows, plan.deadline, settings.seed)
    marked = _marked(rows, len(rows))
    plan.runtime.ledger.rows = len(rows)
    if plan.members is None:
        slots = plan.slots_of(default_pool(marked, plan.runtime.first_device())) | slots
    share_weights(slots.values())
    logger.info("Recording %s on %s rows, into %s.", ", ".join(slots), f"{len(rows):,}", plan.folder)
    settings = replace(settings, teacher=teacher)
    return teacher, record_pool(slots, rows, marked, plan.folder, settings, metric, plan.deadline)


def _marked(rows: Iterable[Row], count: int) -> MarkedRows:
    start = time.monotonic()
    marked = MarkedRows()
    with progress("read", count) as bar:
        for row in islice(rows, count):
            marked.append(without_images(row, download=True))
            bar.update()
    marked.seconds_a_row = (time.monotonic() - start) / count
    return marked


def _sample_in_time(rows: JoinedRows, deadline: float, seed: int) -> JoinedRows:
    """No more than can be decoded in a part of the time, since each member decodes them again."""
    if deadline == math.inf:
        return rows
    seconds = _marked(rows, MIN_GROUPS).seconds_a_row * len(rows)
    share = max(READING_SHARE * (deadline - time.monotonic()) / max(seconds, 1e-9), FEWEST_ROWS / len(rows))
    random = np.random.default_rng(seed)
    return JoinedRows(rows.tables, [{n for n in sorted(own) if random.random() < share} for own in rows.numbers])


def _with_teacher(slots: dict[str, MemberSlot], teacher: MemberSource, plan: RecordingPlan) -> str:
    """Its name. A teacher joins the default pool; in a pool of the caller's it has to be already."""
    if isinstance(teacher, str) and teacher in slots:
        return teacher
    given = plan.members.values() if isinstance(plan.members, Mapping) else plan.members or ()
    for name, member in zip(slots, given, strict=True):
        if member == teacher:
            return name
    if isinstance(teacher, str) and plan.members is not None:
        raise ValueError(f"The teacher {teacher!r} is not in the pool: {', '.join(slots)}.")
    added = plan.slots_of([teacher])
    slots |= added
    return next(iter(added))


def _usable_rows(tables: Sequence[QuestionTable], needs_labels: bool) -> JoinedRows:
    run = Run(Path(), 0)
    numbers = []
    for table in tables:
        kept: dict[str | int, int] = {}
        for number, row in enumerate(table):
            if row["problem"]:
                run.fail(len(run.failures), row["id"], row["problem"])
            elif row["id"] in kept:
                raise ValueError(f"Row {row['id']}: another row has the same id.")
            elif is_labelled(row) or not needs_labels:
                kept[row["id"]] = number
        numbers.append(set(kept.values()))
    rows = JoinedRows(tables, numbers)
    if len(rows) < MIN_GROUPS:
        raise ValueError(
            f"{len(rows)} rows can be used, and a fit needs at least {MIN_GROUPS}. Sort the pictures into a folder for "
            "each class, label some with `review`, or name a --teacher."
        )
    return rows
