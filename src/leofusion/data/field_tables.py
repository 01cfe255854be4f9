"""Fields in files: the file that names them, and the columns that hold their values."""

import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from ..processing.answer_values import ABSENT, canonical_text, says_absent, type_in
from ..processing.fields import Fields, FieldsSource, checked_fields, field_row, field_rows
from ..processing.questions import Row, right_option
from .cells import Cell, value_text
from .columns import ALIASES, find_column, fold
from .labels import by_text
from .raw_table import Record
from .row_lookup import id_text
from .rows import EMPTY_QUESTION

type FieldsArgument = FieldsSource | str | os.PathLike[str]  # or a YAML or JSON file of them

MAX_FILE_BYTES = 2**20
UNLABELLED = "?"
_NOT_IN_A_DOCUMENT = ("question", "choices", "answer", "answers", "answer_type", "field")


def read_fields(fields: FieldsArgument) -> Fields:
    """As `checked_fields`, and also from a YAML or JSON file."""
    if not isinstance(fields, str | os.PathLike):
        return checked_fields(fields)
    try:
        with Path(fields).expanduser().open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
        return checked_fields(_parsed(content))
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise ValueError(f"{fields}: {getattr(error, 'strerror', None) or ' '.join(str(error).split())}") from error


def _parsed(content: bytes) -> FieldsSource:
    """YAML's own types would make a boolean of a field called `no`, and of the option `yes`."""
    try:
        return json.loads(content)
    except ValueError:
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(content)):  # a few can spell gigabytes
            raise ValueError("YAML aliases are not read; write the value out") from None
        return yaml.load(content, yaml.BaseLoader)


def field_id(row_id: str, name: str) -> str:
    return f"{row_id}/{name}"


def field_columns(names: Collection[str], columns: Sequence[str]) -> dict[str, str]:
    """The column of each field that has one."""
    return {name: column for name in names if (column := find_column(name, columns))}


def field_labels(record: Record, columns: Mapping[str, str]) -> dict[str, str]:
    """An empty cell says that the document lacks the field, unless all of them are empty. "?" says nothing."""
    texts = {name: value_text(record.get(column)) for name, column in columns.items()}
    if set(texts.values()) <= {"", UNLABELLED}:
        return {}
    return {name: text or ABSENT for name, text in texts.items() if text != UNLABELLED}


def check_typed_label(row: Row) -> None:
    """A label that cannot be read would pass for an absent value."""
    answer_type = type_in(row.get("answer_type"))
    if answer_type is None or row["choices"] or row["problem"]:
        return
    try:
        for label in row["answers"]:
            if canonical_text(label, answer_type, row.get("locale")) == ABSENT and not says_absent(label, answer_type):
                raise ValueError(f"the answer {label[:60]!r} is no {answer_type}")
    except ValueError as error:
        row["problem"] = str(error)


def document_mapping(names: Collection[str], mapping: Mapping[str, str]) -> dict[str, str]:
    """For a table with a row a document: it asks no question, and a field's column is not read as anything else."""
    folded = set(map(fold, names))
    taken = [ours for ours, others in ALIASES.items() if folded & set(map(fold, (ours, *others)))]
    unread = [ours for ours in (*_NOT_IN_A_DOCUMENT, *taken) if ours not in ("id", "image", "images")]
    return {**dict.fromkeys(unread, ""), **mapping}


def field_asked(fields: Fields, cells: Sequence[Cell]) -> str | None:
    """The field that one of these cells names, or whose question it is."""
    for cell in filter(lambda cell: isinstance(cell, str), cells):
        for name, field in fields.items():
            if cell.strip() in (name, field["question"]):
                return name
    return None


@dataclass(frozen=True)
class FieldRows:
    """Makes a table's rows ask for fields.

    Attributes:
        columns: Where a row is a document, the fields' columns of labels. `None` where it is one field's question.
        keeps_documents: Whether a document stays one row, with `fields`, for the pipeline to answer as one.
    """

    fields: Fields
    columns: dict[str, str] | None
    keeps_documents: bool

    @property
    def rows_a_record(self) -> int:
        return 1 if self.columns is None or self.keeps_documents else len(self.fields)

    def of(self, row: Row, record: Record) -> Iterator[Row]:
        if self.columns is None:
            yield self._as_one_field(row)
        elif self.keeps_documents:
            yield {**row, "fields": self.fields}
        else:
            yield from self._of_document(row, record, self.columns)

    def _as_one_field(self, row: Row) -> Row:
        name = field_asked(self.fields, [row.get("field"), row["category"], row["question"]])
        if name is None:
            return row
        label = right_option(row) or next(iter(row["answers"]), None)
        asked = field_row(row, name, self.fields[name])
        if asked["choices"] or row["choices"]:
            _set_label(asked, label)
        if asked["problem"] == EMPTY_QUESTION:
            asked["problem"] = None
        return asked

    def _of_document(self, row: Row, record: Record, columns: Mapping[str, str]) -> Iterator[Row]:
        labels = {}
        try:
            labels = field_labels(record, columns)
        except ValueError as error:
            row["problem"] = row["problem"] or f"a field's label: {error}"
        for name, asked in zip(self.fields, field_rows(row, self.fields), strict=True):
            asked["id"] = field_id(id_text(row), name)
            _set_label(asked, labels.get(name))
            yield asked


def _set_label(row: Row, label: str | None) -> None:
    """One of the options is always picked, so among them an absent value is no label."""
    choices = row["choices"]
    row["answers"] = [label] if label and not choices else []
    row["answer_index"] = by_text(label, choices) if label and choices else None
    if choices and label and label != ABSENT and row["answer_index"] is None:
        row["problem"] = row["problem"] or f"the answer {label[:60]!r} is none of the choices"
