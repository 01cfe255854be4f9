"""The tables that `fit` is given, with their labels joined and one question for those that state none."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from ..data import QuestionTable, Source, read_questions
from ..data.corrections import with_labels
from ..data.image_marks import image_marks
from ..data.label_files import read_label_file
from ..processing.fields import Fields, checked_fields
from ..processing.questions import Row, cells
from ..records.member_columns import has_members
from ..records.runs import rows_to_ask

ANY_QUESTION = "What is this?"


def read_tables(
    data: Source | Sequence[Source],
    labels: str | Path | None = None,
    question: str | None = None,
    choices: Sequence[str] | None = None,
    **reading: Any,
) -> list[QuestionTable]:
    """A list of paths is several tables, and any other list is the rows of one. `reading` is for `read_questions`."""
    are_paths = isinstance(data, list | tuple) and all(isinstance(source, str | os.PathLike) for source in data)
    sources = cast("list[Source]", data if are_paths else [data])
    tables = [read_questions(source, question=question, choices=choices, **reading) for source in sources]
    if choices is None and not any(table.fields for table in tables):
        tables = _sharing_classes(tables, question or ANY_QUESTION, labels)
    return tables if labels is None else with_labels(tables, labels)


def fields_of(rows: Iterable[Row]) -> Fields | None:
    """Those that recorded rows ask for, if all of them ask for one."""
    fields = {}
    for row in rows:
        name = row.get("field")
        if not name:
            return None
        kind = {"choices": row["choices"]} if row["choices"] else {"type": row["answer_type"]}
        fields[name] = {"question": row["question"], **kind}
    return checked_fields(fields)


def _sharing_classes(tables: list[QuestionTable], question: str, labels: str | Path | None) -> list[QuestionTable]:
    """Folders that ask one question are one task, with all their classes. `review`'s labels say what was asked."""
    unasked = [
        table for table in tables if "question" not in table.columns and table.states_images and not has_members(table)
    ]
    classes = list(dict.fromkeys(name for table in unasked for name in table.choices or ()))
    if unasked and labels is not None:
        reviewed = read_label_file(Path(labels).expanduser()).labels
        stated = {label.question for label in reviewed} - {""}
        question = stated.pop() if len(stated) == 1 and question == ANY_QUESTION else question
        classes = list(dict.fromkeys([*(name for label in reviewed for name in label.choices), *classes]))
    return [table.with_defaults(question, classes) if table in unasked else table for table in tables]


def without_images(row: Row, download: bool = False) -> Row:
    """With the marks that stand for them."""
    cells(row).update(image_marks(row, download))
    row["images"] = []
    return row


@dataclass
class JoinedRows:
    """Some rows of several tables, as one. `numbers` holds those that are kept of each."""

    tables: Sequence[QuestionTable]
    numbers: Sequence[set[int]]

    @property
    def extra_columns(self) -> list[str]:
        return list(dict.fromkeys(name for table in self.tables for name in table.extra_columns))

    @property
    def states_images(self) -> bool:
        return True

    def __len__(self) -> int:
        return sum(map(len, self.numbers))

    def __iter__(self) -> Iterator[Row]:
        for position, (table, kept) in enumerate(zip(self.tables, self.numbers, strict=True), start=1):
            for number, row in enumerate(rows_to_ask(table)):
                if number in kept:
                    row["id"] = f"{position}:{row['id']}" if len(self.tables) > 1 else row["id"]
                    yield row


class MarkedRows(list[Row]):
    """Rows in memory, without their images. `seconds_a_row` is what decoding those took."""

    states_images = False
    seconds_a_row = 0.0

    @property
    def extra_columns(self) -> list[str]:
        return []
