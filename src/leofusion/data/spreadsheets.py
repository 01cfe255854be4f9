"""CSV, TSV and xlsx: a grid of text with a header somewhere near the top."""

import csv
import datetime
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from .columns import KNOWN_NAMES, fold
from .raw_table import FAULT, RawTable, Record
from .text_files import MAX_RECORD_CHARACTERS, encoding_of, open_text

if TYPE_CHECKING:
    from openpyxl import Workbook
    from openpyxl.cell import ReadOnlyCell

MAX_ROWS_ABOVE_HEADER = 50

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NEGATIVE_NUMBER = re.compile(r"-\d+(?:[.,]\d+)*(?:e[+-]?\d+)?")

type Grid = Callable[[], Iterator[list[str]]]  # each call starts a new pass over the rows


class _Header(NamedTuple):
    position: int
    names: list[str]
    known: int  # how many of the names we know

    @property
    def fit(self) -> tuple[int, int]:
        """Known names count first, and then filled cells."""
        return self.known, sum(map(bool, self.names))


def read_delimited(path: Path, mapped: Collection[str]) -> RawTable:
    encoding = encoding_of(path)
    # The default of 128 KiB is less than one base64 image, and the csv module has no setting per reader.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))
    delimiter = _find_delimiter(path, encoding, mapped)
    table = _table(partial(_delimited_rows, path, encoding, delimiter), mapped, path.parent)
    is_predicted = "id" in table.names and any(name.endswith("verified") for name in table.names)
    return replace(table, scan=lambda names: map(_as_typed, table.scan(names))) if is_predicted else table


def as_no_formula(text: str) -> str:
    """A spreadsheet runs a cell of a CSV file that begins like a formula, even in quotes, but not after a `'`."""
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def _as_typed(record: Record) -> Record:
    """Undoes `as_no_formula`, in what `predict` wrote."""
    return {name: cell.removeprefix("'") if _FORMULA.match(cell) else cell for name, cell in record.items()}


def _find_delimiter(path: Path, encoding: str, mapped: Collection[str]) -> str:
    """The one that yields our column names. `csv.Sniffer` is misled by titles, and by lists written as text."""
    with open_text(path, encoding) as file:
        lines = iter(lambda: file.readline(2**16), "")
        top = list(islice(lines, MAX_ROWS_ABOVE_HEADER + 1))

    def fit(delimiter: str) -> tuple[int, int]:
        rows = (next(csv.reader([line], delimiter=delimiter)) for line in top)
        return _find_header(rows, mapped).fit

    return max(",\t;|", key=fit)


def _delimited_rows(path: Path, encoding: str, delimiter: str) -> Iterator[list[str]]:
    with open_text(path, encoding) as file:
        lines = _Lines(file)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        start = 1
        try:
            for cells in reader:
                if lines.exhausted:
                    raise ValueError(f"the row that starts on line {start} has a quote that is never closed")
                row_lines = lines.take()
                if len(row_lines) > 1:
                    _check_quotes(row_lines, delimiter, start, len(cells))
                start = reader.line_num + 1
                yield cells
        except csv.Error as error:
            raise ValueError(f"line {start}: {error}") from None


class _Lines:
    """Notes the end of the file: a csv reader runs into it within a row only if a quote was left open."""

    def __init__(self, lines: Iterable[str]) -> None:
        self.lines = lines
        self.exhausted = False
        self._read: list[str] = []

    def __iter__(self) -> Iterator[str]:
        for line in self.lines:
            self._read.append(line)
            yield line
        self.exhausted = True

    def take(self) -> list[str]:
        """The lines that were read since the last call."""
        read = self._read
        self._read = []
        return read


def _check_quotes(lines: list[str], delimiter: str, start: int, width: int) -> None:
    """A stray quote swallows rows up to the next one. Where that ends a cell, each line still looks like a row."""
    try:
        list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
        is_stray = len(lines) > 2 and width > 2 and all(line.count(delimiter) == width - 1 for line in lines)
    except csv.Error:
        is_stray = True
    if is_stray:
        raise ValueError(f"line {start} has a stray quote, which runs on to line {start + len(lines) - 1}")


def read_xlsx(path: Path, mapped: Collection[str]) -> RawTable:
    with closing(_open_workbook(path)) as book:
        titles = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
    known = {title: _find_header(_sheet_rows(path, title), mapped).known for title in titles}
    best = [title for title in titles if known[title] == max(known.values())]
    if len(best) > 1 and known[best[0]]:
        raise ValueError(f"the sheets {best[0]!r} and {best[1]!r} both hold questions; save one sheet per file")
    return _table(partial(_sheet_rows, path, best[0]), mapped, path.parent)


def _open_workbook(path: Path) -> Workbook:
    import openpyxl

    try:
        return openpyxl.load_workbook(path, read_only=True, data_only=True)
    except zipfile.BadZipFile, KeyError:
        raise ValueError("not an xlsx workbook, or a damaged or password-protected one") from None


def _sheet_rows(path: Path, title: str) -> Iterator[list[str]]:
    with closing(_open_workbook(path)) as book:
        book[title].reset_dimensions()  # Some programs state a wrong size, which would cut the sheet short.
        for cells in book[title].iter_rows():
            yield [_shown(cell) for cell in cells]


def _shown(cell: ReadOnlyCell) -> str:
    """The text that was typed, where Excel stored a number or a date in its place."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        return str(value)
    if cell.number_format.endswith("%"):
        return f"{value * 100:.15g}%"
    text = str(value) if isinstance(value, int) else f"{value:.15g}"
    return text.zfill(len(cell.number_format)) if set(cell.number_format) == {"0"} else text


def _find_header(rows: Iterable[list[str]], mapped: Collection[str]) -> _Header:
    """The first row with the most column names that we know."""
    known_names = KNOWN_NAMES | {fold(name) for name in mapped if name}
    best = _Header(position=0, names=[], known=0)
    for position, cells in enumerate(islice(rows, MAX_ROWS_ABOVE_HEADER + 1)):
        names = [cell.strip() for cell in cells]
        folded = {fold(name[:200]) for name in names}
        header = _Header(position, names, known=len(known_names & folded))
        if header.fit > best.fit:
            best = header
    return best


def _table(grid: Grid, mapped: Collection[str], folder: Path) -> RawTable:
    position, header, _ = _find_header(grid(), mapped)
    names = [name for name in header if name]
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise ValueError(f"the header names the column {repeated[0][:40]!r} twice")

    def scan(_: Collection[str]) -> Iterator[Record]:
        below_header = islice(grid(), position + 1, None)
        for number, cells in enumerate(below_header, start=position + 2):
            stripped = [cell.strip() for cell in cells]
            # Joined exports repeat their header, and a table copied from a chat ends in a fence.
            if not any(stripped) or stripped in (header, ["```"]):
                continue
            record = dict(zip(header, cells, strict=False))
            if any(stripped[len(header) :]):
                record[FAULT] = f"row {number} has {len(cells)} cells for {len(header)} columns; check its quotes"
            yield record

    return RawTable(names, scan, folder, text_only=True)
