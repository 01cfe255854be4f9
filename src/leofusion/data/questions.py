"""`read_questions`: survey a source once, then stream its rows as often as needed."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import islice
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from ..processing.questions import Row
from .cells import as_numbers, is_blank
from .columns import resolve_columns
from .labels import READINGS, LabelSurvey
from .layouts import flatten_layout
from .raw_table import RawTable
from .rows import RowBuilder
from .sources import open_source

type Source = str | os.PathLike[str] | Iterable[object]  # a path, a Hub data set, or rows

# With a small `limit` the survey still looks this far, so that a trial run reads labels as the full run will.
_MIN_SURVEY_ROWS = 2_000


class QuestionTable:
    """Questions, or records, as plain dicts. Each iteration reads the source again, so no image stays in memory.

    Attributes:
        columns: Our name to the source's, for the columns that were found.
        extra_columns: The other columns, in order and as the source spells them.
        metadata: A Parquet file's schema metadata.
    """

    def __init__(self, raw: RawTable, mapping: Mapping[str, str], limit: int | None, name: str) -> None:
        if not raw.names:
            faults = [fault for record in islice(raw.scan(()), 1) for fault in record.values()]
            raise ValueError(faults[0] if faults else "there are no rows")
        columns = resolve_columns(raw.names, mapping)
        if _letters_are_members(raw, RowBuilder(columns, raw.folder, raw.text_only)):
            columns = resolve_columns(raw.names, {**mapping, "choices": ""})
        self._raw, self._name = raw, name
        self._builder = RowBuilder(columns, raw.folder, raw.text_only)
        self.columns: dict[str, str] = dict(columns.named)
        self.extra_columns: list[str] = list(columns.extra)
        self.metadata: dict[str, str] = raw.metadata
        self._surveyed = None if limit is None else max(limit, _MIN_SURVEY_ROWS)
        count = self._survey(self._surveyed)
        if not count:
            raise ValueError("there are no rows")
        self._length = count if limit is None else min(count, limit)

    def _survey(self, limit: int | None) -> int:
        """Count the rows, and settle what has to be the same for all of them."""
        builder, labels, count = self._builder, LabelSurvey(), 0
        wanted = [name for ours, name in self.columns.items() if ours == "choices" or ours.startswith("answer")]
        for record in islice(self._raw.scan(wanted + builder.columns.options), limit):
            count += 1
            with suppress(ValueError):  # The row itself reports it.
                if choices := builder.choices(record):
                    label, stated_reading = builder.label(record, choices)
                    if label and not stated_reading:
                        labels.add(label, choices)
                elif builder.text_only:
                    cells = ((name, record.get(name)) for name in self.extra_columns if name not in builder.prose)
                    builder.prose.update([name for name, text in cells if text and as_numbers(text) is None])
        builder.reading = labels.decide(self.columns.get("answer") or self.columns.get("answers", ""))
        return count

    @cached_property
    def states_images(self) -> bool:
        """Whether any row gives an image, or an empty list to say that it has none."""
        names = self._builder.columns.image_columns
        with faults_named(self._name):
            records = islice(self._raw.scan(names), self._surveyed) if names else ()
            cells = (record.get(name) for record in records for name in names)
            return any(isinstance(cell, (list, tuple)) or not is_blank(cell) for cell in cells)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Row]:
        with faults_named(self._name):
            for number, record in enumerate(islice(self._raw.scan(self._raw.names), self._length)):
                yield self._builder.build(record, number)

    def __repr__(self) -> str:
        return f"QuestionTable({self._name}, {self._length} rows)"


def _letters_are_members(raw: RawTable, builder: RowBuilder) -> bool:
    """Columns a, b, c are options unless many rows show outputs: scores, repeats, or nothing that fits the label."""
    if builder.columns.options[:1] != ["a"]:
        return False
    unlike = []
    for record in islice(raw.scan(raw.names), 200):
        try:
            choices = builder.choices(record)
            label, _ = builder.label(record, choices)
        except ValueError:
            unlike.append(True)
            continue
        if offered := [choice for choice in choices if choice]:
            fits = not label or any(read(label, choices) is not None for read in READINGS.values())
            unlike.append(not fits or len(set(offered)) < len(offered) or as_numbers(offered[0]) is not None)
    return sum(unlike) > len(unlike) / 3


def read_questions(
    source: Source, *, columns: Mapping[str, str] | None = None, limit: int | None = None
) -> QuestionTable:
    """Read questions or records.

    Args:
        source: A Parquet, JSON, JSON Lines, CSV, TSV or xlsx file; a folder with one such file; a Hub data set as
            `owner/name`, `owner/name:split` or `owner/name:config:split`; a `datasets.Dataset`; or a list of dicts.
        columns: Our name to the source's, such as `{"question": "Frage"}`. "" says that no column holds it.
        limit: Keep only the first rows.

    Raises:
        ValueError: The source as a whole is unreadable or ambiguous. A single bad row comes with its `problem` set.
    """
    if limit is not None and limit < 0:
        raise ValueError(f"limit must be 0 or more, not {limit}")
    name = os.fspath(source) if isinstance(source, (str, os.PathLike)) else "the data"
    mapping = dict(columns or {})
    with faults_named(name):
        return QuestionTable(flatten_layout(open_source(source, mapping.values())), mapping, limit, name)


@contextmanager
def faults_named(name: str) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise ValueError(f"{name}: the file mixes text encodings; save it as UTF-8") from error
    except (ValueError, OSError, RecursionError, ParseError, BadZipFile) as error:
        raise ValueError(f"{name}: {' '.join(str(error).split())}") from error
