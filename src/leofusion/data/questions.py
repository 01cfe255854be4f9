"""`read_questions`: survey a source once, then stream its rows as often as needed."""

import copy
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from ..processing.answer_values import checked_type, conventions_of, type_in
from ..processing.fields import Fields
from ..processing.questions import Row
from .cells import as_numbers, is_blank
from .classes import checked_choices, settle_classes
from .columns import fold, resolve_columns
from .field_tables import (
    FieldRows,
    FieldsArgument,
    check_typed_label,
    document_mapping,
    field_asked,
    field_columns,
    read_fields,
)
from .image_columns import with_image_column, with_inline_images
from .images import holds_pixels
from .labels import READINGS, LabelSurvey
from .layouts import flatten_layout, messages_as_conversations
from .raw_table import RawTable, Record
from .rows import RowBuilder
from .sources import open_source

type Source = str | os.PathLike[str] | Iterable[object]  # a path, a Hub data set, or rows

# With a small `limit` the survey still looks this far, so that a trial run reads labels as the full run will.
_MIN_SURVEY_ROWS = 2_000
_SAMPLED_ROWS = 200
_FIELDS_OR_QUESTION = "Give fields, or one question with its choices or its type, but not both."


@dataclass(frozen=True)
class _Reading:
    """The caller's arguments to `read_questions`."""

    mapping: Mapping[str, str]
    limit: int | None
    question: str
    choices: list[str] | None
    answer_type: str | None
    locale: str | None
    fields: Fields | None
    keeps_documents: bool = False

    @property
    def has_one_question(self) -> bool:
        return bool(self.question or self.choices or self.answer_type)


class QuestionTable:
    """Questions, or records, as plain dicts. Each iteration reads the source again, so no image stays in memory.

    Attributes:
        columns: Our name to the source's, for the columns that were found.
        extra_columns: The other columns, in order and as the source spells them.
        metadata: A Parquet file's schema metadata.
        question: The question of all rows, if one was given.
        choices: The options of all rows, if they were given, or are the names of class folders or of a `ClassLabel`.
        fields: Those that were given.
    """

    def __init__(self, raw: RawTable, reading: _Reading, name: str) -> None:
        if not raw.names:
            faults = [fault for record in islice(raw.scan(()), 1) for fault in record.values()]
            raise ValueError(faults[0] if faults else "there are no rows")
        mapping = {**reading.mapping, "question": ""} if reading.question else reading.mapping
        self._field_rows = None
        if reading.fields:
            label_columns = None
            if not _asks_for_fields(raw, mapping, reading.fields):
                label_columns = field_columns(reading.fields, raw.names)
                mapping = document_mapping(reading.fields, mapping)
            self._field_rows = FieldRows(reading.fields, label_columns, reading.keeps_documents)
        columns = resolve_columns(raw.names, mapping, list(raw.classes))
        if self._field_rows and self._field_rows.columns:
            labels = self._field_rows.columns.values()
            columns = replace(columns, extra=[name for name in columns.extra if name not in labels])
        if _letters_are_members(raw, RowBuilder(columns, raw.folder, raw.text_only)):
            columns = resolve_columns(raw.names, {**mapping, "choices": ""}, list(raw.classes))
        columns, choices = settle_classes(raw, columns, reading.choices, is_open=mapping.get("choices") == "")
        self._raw = raw
        self._reading = reading
        self._name = name
        self._builder = RowBuilder(columns, raw.folder, raw.text_only, reading.question, choices)
        self._builder.is_typed = bool(reading.fields or reading.answer_type)
        self.fields: Fields | None = reading.fields
        self.columns: dict[str, str] = dict(columns.named)
        self.extra_columns: list[str] = list(columns.extra)
        self.metadata: dict[str, str] = raw.metadata
        self.question: str | None = reading.question or None
        self.choices: list[str] | None = choices
        self._surveyed = None if reading.limit is None else max(reading.limit, _MIN_SURVEY_ROWS)
        count = self._survey(self._surveyed)
        if not count:
            raise ValueError("there are no rows")
        self._length = count if reading.limit is None else min(count, reading.limit)

    @property
    def has_question(self) -> bool:
        """Whether the source or the caller gave the rows a question."""
        return bool(self.question or self.fields) or "question" in self.columns

    def with_defaults(
        self, question: str | None, choices: Sequence[str] | None, labelled: bool = True
    ) -> QuestionTable:
        """The same rows with this question if they have none, and then with these options unless they were given some.

        The options take the place of the names of class folders. Rows that ask another question stay as they are.
        Unless the rows have to be `labelled`, their classes need not be among the options.
        """
        if not question or (self.has_question and self.question != question):
            return self
        reading = replace(self._reading, question=question)
        has_choices = "choices" in self.columns or self._builder.columns.options
        if reading.choices is None and not has_choices and reading.mapping.get("choices") != "":
            reading = replace(reading, choices=list(choices or ()))
            if not labelled:
                reading = replace(reading, mapping={**reading.mapping, "answer": ""})
        with faults_named(self._name):
            return QuestionTable(self._raw, reading, self._name)

    def with_fields(self, fields: Fields, keeps_documents: bool = False) -> QuestionTable:
        """As if `read_questions` had been given them. With `keeps_documents`, a document stays one row."""
        if self._reading.has_one_question:
            raise ValueError(_FIELDS_OR_QUESTION)
        with faults_named(self._name):
            reading = replace(self._reading, fields=fields, keeps_documents=keeps_documents)
            return QuestionTable(self._raw, reading, self._name)

    def with_locale(self, locale: str | None) -> QuestionTable:
        """The same rows, with this locale for the typed ones that have none."""
        conventions_of(locale)
        table = copy.copy(self)
        table._reading = replace(self._reading, locale=self._reading.locale or locale)
        return table

    def suits(self, fields: Fields) -> bool:
        """Whether its rows ask for these fields, or ask nothing of their own."""
        if self._reading.has_one_question:
            return False
        with faults_named(self._name):
            is_a_field = self.columns.get("question") in field_columns(fields, self._raw.names).values()
            return not self.has_question or is_a_field or _asks_for_fields(self._raw, self._reading.mapping, fields)

    def _survey(self, limit: int | None) -> int:
        """Count the rows, and settle what has to be the same for all of them."""
        builder = self._builder
        labels = LabelSurvey()
        count = 0
        wanted = [name for ours, name in self.columns.items() if ours == "choices" or ours.startswith("answer")]
        for record in islice(self._raw.scan(wanted + builder.columns.options), limit):
            count += 1
            stated_type = record.get(self.columns.get("answer_type", ""))
            builder.has_own_types |= not is_blank(stated_type) and type_in(stated_type) is None
            with suppress(ValueError):  # The row itself reports it.
                choices = builder.choices(record)
                if choices:
                    label, stated_reading = builder.label(record, choices)
                    if label and not stated_reading:
                        labels.add(label, choices)
                elif builder.text_only:
                    self._note_prose(record)
        builder.reading = labels.decide(self.columns.get("answer") or self.columns.get("answers", ""))
        return count

    def _note_prose(self, record: Record) -> None:
        """A column that holds any text but a list of numbers stays text on all open questions."""
        prose = self._builder.prose
        for name in self.extra_columns:
            if name not in prose and record.get(name) and as_numbers(record[name]) is None:
                prose.add(name)

    @cached_property
    def states_images(self) -> bool:
        """Whether any row gives an image, or an empty list to say that it has none."""
        names = self._builder.columns.image_columns
        if not names:
            return False
        with faults_named(self._name):
            records = islice(self._raw.scan(names), self._surveyed)
            cells = (record.get(name) for record in records for name in names)
            return any(isinstance(cell, (list, tuple)) or not is_blank(cell) for cell in cells)

    def own_cells(self, without: Collection[str]) -> Iterator[Record]:
        """Each row as the source has it, but for those columns, its `id`, and pictures themselves."""
        names = [name for name in self._plain_columns if name not in without]
        with faults_named(self._name):
            for record in islice(self._raw.scan(names), self._length):
                yield {name: None if holds_pixels(record.get(name)) else record.get(name) for name in names}

    @cached_property
    def _plain_columns(self) -> list[str]:
        names = [name for name in self._raw.names if not (fold(name) == "id" and name == self.columns.get("id"))]
        if self._raw.is_folder:  # The id says both.
            names = [name for name in names if name not in ("image", "label")]
        with faults_named(self._name):
            records = islice(self._raw.scan(names), _SAMPLED_ROWS)
            pictures = {name for record in records for name in names if holds_pixels(record.get(name))}
        return [name for name in names if name not in pictures]

    def __len__(self) -> int:
        return self._length * (self._field_rows.rows_a_record if self._field_rows else 1)

    def __iter__(self) -> Iterator[Row]:
        with faults_named(self._name):
            for number, record in enumerate(islice(self._raw.scan(self._raw.names), self._length)):
                row = self._builder.build(record, number)
                yield from map(self._typed, self._field_rows.of(row, record) if self._field_rows else [row])

    def _typed(self, row: Row) -> Row:
        if self._reading.answer_type:
            row["answer_type"] = self._reading.answer_type
        if self._reading.locale and not row.get("locale") and (self.fields or type_in(row.get("answer_type"))):
            row["locale"] = self._reading.locale
        check_typed_label(row)
        return row

    def __repr__(self) -> str:
        return f"QuestionTable({self._name}, {len(self)} rows)"


def _asks_for_fields(raw: RawTable, mapping: Mapping[str, str], fields: Fields) -> bool:
    """Whether a row is one field's question, and not a document."""
    named = resolve_columns(raw.names, mapping, list(raw.classes)).named
    names = [named[ours] for ours in ("field", "category", "question") if ours in named]
    names = [name for name in names if name not in field_columns(fields, raw.names).values()]
    records = islice(raw.scan(names), _SAMPLED_ROWS) if names else ()
    return any(field_asked(fields, [record.get(name) for name in names]) for record in records)


def _letters_are_members(raw: RawTable, builder: RowBuilder) -> bool:
    """Columns a, b, c are options unless many rows show outputs: scores, repeats, or nothing that fits the label."""
    if builder.columns.options[:1] != ["a"]:
        return False
    unlike = []
    for record in islice(raw.scan(raw.names), _SAMPLED_ROWS):
        try:
            choices = builder.choices(record)
            label, _ = builder.label(record, choices)
        except ValueError:
            unlike.append(True)
            continue
        offered = [choice for choice in choices if choice]
        if offered:
            fits = not label or any(read(label, choices) is not None for read in READINGS.values())
            has_repeats = len(set(offered)) < len(offered)
            unlike.append(not fits or has_repeats or as_numbers(offered[0]) is not None)
    return sum(unlike) > len(unlike) / 3


def read_questions(
    source: Source,
    *,
    columns: Mapping[str, str] | None = None,
    limit: int | None = None,
    question: str | None = None,
    choices: Sequence[str] | None = None,
    image_root: str | os.PathLike[str] | None = None,
    answer_type: str | None = None,
    fields: FieldsArgument | None = None,
    locale: str | None = None,
) -> QuestionTable:
    """Read questions or records.

    Args:
        source: A Parquet, JSON, JSON Lines, CSV, TSV or xlsx file; a folder with one such file; a folder of
            pictures, which may be sorted into class folders; a Hub data set as `owner/name`, `owner/name:split` or
            `owner/name:config:split`; a `datasets.Dataset`; or a list of dicts.
        columns: Our name to the source's, such as `{"question": "Frage"}`. "" says that no column holds it.
        limit: Keep only the first rows.
        question: The question of every row. Without it, a source that has none gives rows whose question is "".
        choices: The options of every row, in place of any that the source has or implies.
        image_root: Where relative image paths start; by default beside the file.
        answer_type: The type of every row's answer.
        fields: As the pipeline takes them, or a YAML or JSON file. Each document then gives a row a field, labelled
            from the column of the field's name. Rows that each name a field as their `category` ask that field.
        locale: How the typed rows without a `locale` of their own write dates and numbers.

    Returns:
        A table that has a length, and yields one `Row` for each question whenever it is iterated.

    Raises:
        ValueError: The source as a whole is unreadable or ambiguous. A single bad row comes with its `problem` set.

    Example:
        >>> table = read_questions([{"question": "Which colour?", "options": "red|blue", "answer": "B"}])
        >>> [(row["choices"], row["answer_index"]) for row in table]
        [(['red', 'blue'], 1)]
    """
    if limit is not None and limit < 0:
        raise ValueError(f"limit must be 0 or more, not {limit}")
    name = os.fspath(source) if isinstance(source, (str, os.PathLike)) else "the data"
    mapping = dict(columns or {})
    conventions_of(locale)
    answer_type = answer_type and checked_type(answer_type)
    asked = None if fields is None else read_fields(fields)
    if asked and (question or choices or answer_type):
        raise ValueError(_FIELDS_OR_QUESTION)
    options = None if choices is None else checked_choices(choices)
    root = None if image_root is None else Path(image_root).expanduser().absolute()
    if root and not root.is_dir():
        raise ValueError(f"The image root {image_root} is not a folder.")
    with faults_named(name):
        raw = open_source(source, mapping.values(), has_classes=mapping.get("answer") != "")
        mapping = with_image_column(raw, mapping)
        raw = flatten_layout(with_inline_images(messages_as_conversations(raw), mapping))
        reading = _Reading(mapping, limit, (question or "").strip(), options, answer_type, locale, asked)
        return QuestionTable(replace(raw, folder=root or raw.folder), reading, name)


@contextmanager
def faults_named(name: str) -> Iterator[None]:
    """Any fault of a source becomes a `ValueError` of one line that starts with its name."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise ValueError(f"{name}: the file mixes text encodings; save it as UTF-8") from error
    except (ValueError, OSError, RecursionError, ParseError, BadZipFile) as error:
        raise ValueError(f"{name}: {' '.join(str(error).split())}") from error
