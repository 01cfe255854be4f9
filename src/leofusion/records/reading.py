"""From tables of records to a `RecordSet` for each kind of question."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ..configuration.configuration_v3fusion import KINDS, Kind, MemberConfig
from ..data.groups import group_rows
from ..evaluation.metrics import METRICS, default_metric
from ..processing.member_outputs import MemberOutput, recorded_output, replay
from ..processing.questions import Question, Row, right_option
from .record_set import RecordSet

logger = logging.getLogger("leofusion")


class RecordSets(NamedTuple):
    by_kind: dict[Kind, RecordSet]
    left_out: dict[str, int]  # how many rows, for each reason


def is_labelled(row: Row) -> bool:
    return row["answer_index"] is not None or bool(row["answers"])


def build_record_sets(
    tables: Sequence[Iterable[Row]], members: Sequence[MemberConfig], metric: str | None, needs_labels: bool = True
) -> RecordSets:
    """A member that was recorded on one kind of question alone is in that kind's set alone."""
    if metric is not None and metric not in METRICS:
        raise ValueError(f"Unknown metric {metric!r}; the metrics are {', '.join(METRICS)}.")
    left_out: Counter[str] = Counter()
    labelled = [question for table in tables for question in _usable_questions(table, left_out, needs_labels)]
    recorded = {kind: _recorded_members(labelled, kind, members) for kind in KINDS}
    questions: list[Question] = []
    outputs: list[list[MemberOutput]] = []
    for question in labelled:
        own = recorded[question.kind]
        missing = [member.name for member in own if recorded_output(question, member.name) is None]
        if missing:
            left_out[f"no output of {missing[0]}"] += 1
            continue
        with _naming(question.row):
            outputs.append([replay(question, member.name, member.recorded_as) for member in own])
        questions.append(question)
    for reason, count in left_out.items():
        logger.warning("Left out %s rows with %s.", f"{count:,}", reason)
    if not questions:
        advice = " Label some with `review`, or name a --teacher." if "no label" in left_out else ""
        raise ValueError(f"No row can be used: {dict(left_out) or 'there are none'}.{advice}")

    groups = group_rows(question.row for question in questions)
    by_kind = {}
    for kind in dict.fromkeys(question.kind for question in questions):
        positions = [position for position, question in enumerate(questions) if question.kind == kind]
        asked = [questions[position] for position in positions]
        names = [member.name for member in recorded[kind]]
        by_member = [[outputs[position][member] for position in positions] for member in range(len(names))]
        usual = default_metric(question.row for question in asked) if needs_labels else "exact_match"
        scored_by = "accuracy" if kind == "choice" else metric or usual
        by_kind[kind] = RecordSet(kind, asked, names, by_member, groups[positions], scored_by)
    return RecordSets(by_kind, dict(left_out))


def _usable_questions(table: Iterable[Row], left_out: Counter[str], needs_labels: bool) -> Iterator[Question]:
    ids = set()
    for row in table:
        if row["id"] in ids:
            raise ValueError(f"Row {row['id']}: another row has the same id.")
        ids.add(row["id"])
        texts = [text for text in row["choices"] or () if text.strip()]
        if len(texts) > 1 and len(set(texts)) == 1:
            left_out["only one option, repeated"] += 1
            continue
        with _naming(row):
            question = Question.from_row(row)
            if needs_labels and not is_labelled(row):
                left_out["no label"] += 1
                continue
            if needs_labels and question.choices and not (right_option(row) or "").strip():
                raise ValueError("its answer is an empty option.")
        yield question


def _recorded_members(questions: Sequence[Question], kind: Kind, members: Sequence[MemberConfig]) -> list[MemberConfig]:
    """Those with an output for some question of this kind; all of them if none has."""
    asked = [question for question in questions if question.kind == kind]
    recorded = [m for m in members if any(recorded_output(question, m.name) is not None for question in asked)]
    for member in members:
        if recorded and member not in recorded and not member.encoder:
            logger.warning("Member %r has no output for any %s question, and is left out of those.", member.name, kind)
    return recorded or list(members)


@contextmanager
def _naming(row: Row) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, IndexError) as error:
        raise ValueError(f"Row {row['id']}: {error}") from error
