"""Writes `predict`'s rows in the format that a file's extension names. No writer holds them all in memory."""

import csv
import datetime
import json
import logging
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ..data.cells import Cell
from ..data.sources import open_source
from ..data.spreadsheets import as_no_formula
from .answer_columns import AnsweredRow, Cells, flat_result, own_names

type Rows = Callable[[], Iterable[AnsweredRow]]  # each call starts a new pass

SPREADSHEETS = (".csv", ".tsv", ".xlsx")
TABLES = (*SPREADSHEETS, ".parquet")
MAX_SHEET_ROWS = 2**20 - 1
MAX_CELL_CHARACTERS = 32_767
_EXACT_IN_EXCEL = 10**15
_ROWS_PER_GROUP = 2048
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_ARROW_TYPES = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    datetime.date: pa.date32(),
    datetime.datetime: pa.timestamp("us"),
}

logger = logging.getLogger("leofusion")


@dataclass(frozen=True)
class _Table:
    """`rows` has one cell for each column of `schema`, and can be read once."""

    schema: pa.Schema
    rows: Iterator[list[Cell]]
    is_ascii: bool


def check_format(path: Path, rows: int) -> None:
    """Before any row is answered."""
    suffix = path.suffix.lower()
    if suffix == ".xlsx" and rows > MAX_SHEET_ROWS:
        raise ValueError(f"A sheet holds {MAX_SHEET_ROWS:,} rows, and the data has {rows:,}; write .csv or .parquet.")
    if suffix not in (*TABLES, ".jsonl", ".ndjson", ".json", ""):
        logger.warning(f"{path.name} will hold JSON Lines. For a table, end it in one of {', '.join(TABLES)}.")


def write_answers(path: Path, suffix: str, rows: Rows) -> None:
    """Any extension that names no table gives JSON Lines."""
    suffix = suffix.lower()
    if suffix not in TABLES:
        _write_json_lines(path, rows)
        return
    table = _table(rows, is_spreadsheet=suffix in SPREADSHEETS)
    if suffix == ".parquet":
        _write_parquet(path, table)
    elif suffix == ".xlsx":
        _write_xlsx(path, table)
    else:
        _write_delimited(path, table, "\t" if suffix == ".tsv" else ",")


def is_json_lines(path: Path) -> bool:
    """By its content, since releases up to 0.3 wrote them under any extension."""
    with path.open("rb") as file:
        return path.suffix.lower() not in TABLES or file.read(1) == b"{"


def count_answers(path: Path) -> int:
    if not is_json_lines(path):
        return sum(1 for _ in open_source(path, ()).scan(["id"]))
    with path.open("rb") as file:
        return sum(not line.isspace() for line in file)


def _write_json_lines(path: Path, rows: Rows) -> None:
    keys = {key for row in rows() for key in row.result}
    names: dict[str, str] = {}
    with path.open("wb") as file:
        for row in rows():
            names = names or own_names(row.own, keys)
            own = {names[name]: _plain(cell) for name, cell in row.own.items()}
            file.write(json.dumps({"id": row.id, **row.result, **own}, default=str).encode() + b"\n")


def _table(rows: Rows, is_spreadsheet: bool) -> _Table:
    """A first pass finds the columns and their types, since only some rows have an `error` or a given member."""
    own_types: dict[str, set[pa.DataType]] = defaultdict(set)
    result_types: dict[str, set[pa.DataType]] = defaultdict(set)
    id_types = set()
    is_ascii = True
    for row in rows():
        result = _result_cells(row, is_spreadsheet)
        id_types.add(_type_of(_plain(row.id)))
        for types, cells in ((own_types, row.own), (result_types, result)):
            for name, cell in cells.items():
                types[name].add(_type_of(_plain(cell)))
        is_ascii = is_ascii and str((row.id, row.own, result)).isascii()
    result_names = sorted(result_types, key=lambda name: name == "error")
    renamed = own_names(own_types, result_names)
    names = ["id", *renamed.values(), *(f"{name}_value" if name == "id" else name for name in result_names)]
    found = [id_types, *own_types.values(), *(result_types[name] for name in result_names)]

    def lines() -> Iterator[list[Cell]]:
        for row in rows():
            result = _result_cells(row, is_spreadsheet)
            yield list(map(_plain, (row.id, *map(row.own.get, own_types), *map(result.get, result_names))))

    return _Table(pa.schema(zip(map(_as_text, names), map(_common_type, found), strict=True)), lines(), is_ascii)


def _result_cells(row: AnsweredRow, is_spreadsheet: bool) -> Cells:
    """A probability for each option would fill the screen."""
    cells = flat_result(row.result)
    lists = [name for name, cell in cells.items() if name.endswith("probabilities") and isinstance(cell, list)]
    return {name: cell for name, cell in cells.items() if not (is_spreadsheet and name in lists)}


def _plain(cell: Cell) -> Cell:
    """Without NumPy's types, and with `None` for NaN, which JSON lacks."""
    if hasattr(cell, "tolist"):
        cell = cell.tolist()
    if isinstance(cell, list | tuple):
        return list(map(_plain, cell))
    return None if isinstance(cell, float) and math.isnan(cell) else cell


def _type_of(cell: Cell) -> pa.DataType:
    """What has no type of its own is written as text."""
    if cell is None:
        return pa.null()
    if isinstance(cell, list):
        kinds = set(map(type, cell)) - {type(None)}
        if kinds <= {float}:
            return pa.list_(pa.float64()) if kinds else pa.list_(pa.null())
        return pa.list_(pa.string()) if kinds == {str} else pa.string()
    if (isinstance(cell, int) and abs(cell) >= 2**63) or getattr(cell, "tzinfo", None):
        return pa.string()
    return _ARROW_TYPES.get(type(cell), pa.string())


def _common_type(types: set[pa.DataType]) -> pa.DataType:
    types = types - {pa.null()} or types
    if all(map(pa.types.is_list, types)):
        types = types - {pa.list_(pa.null())} or types
    if types == {pa.int64(), pa.float64()}:
        return pa.float64()
    return next(iter(types)) if len(types) == 1 else pa.string()


def _as_text(cell: Cell) -> str:
    """JSON can hold half of a surrogate pair, and no other format can."""
    text = json.dumps(cell, ensure_ascii=False, default=str) if isinstance(cell, list | dict) else str(cell)
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _write_delimited(path: Path, table: _Table, delimiter: str) -> None:
    # Excel takes a file without a byte-order mark for Windows-1252, and some programs trip over one.
    with path.open(
        "w", encoding="ascii" if table.is_ascii else "utf-8-sig", errors="backslashreplace", newline=""
    ) as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(map(as_no_formula, table.schema.names))
        for cells in table.rows:
            writer.writerow("" if cell is None else as_no_formula(_as_text(cell)) for cell in cells)


def _write_parquet(path: Path, table: _Table) -> None:
    with path.open("wb") as file, pq.ParquetWriter(file, table.schema) as writer:
        for group in batched(table.rows, _ROWS_PER_GROUP, strict=False):
            columns = zip(zip(*group, strict=True), table.schema.types, strict=True)
            writer.write_table(pa.table([_arrow_array(*column) for column in columns], schema=table.schema))


def _arrow_array(cells: Iterable[Cell], kind: pa.DataType) -> pa.Array:
    def converted(cell: Cell, to: pa.DataType) -> Cell:
        if cell is None:
            return None
        if pa.types.is_list(to):
            return [converted(item, to.value_type) for item in cell]
        if pa.types.is_floating(to):
            return float(cell)
        return _as_text(cell) if pa.types.is_string(to) else cell

    return pa.array([converted(cell, kind) for cell in cells], kind)


def _write_xlsx(path: Path, table: _Table) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    cut = 0

    def sheet_cell(cell: Cell) -> Cell:
        nonlocal cut
        if cell is None or _is_native_to_excel(cell):
            return cell
        text = _NOT_IN_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", _as_text(cell))
        cut += len(text) > MAX_CELL_CHARACTERS
        typed = WriteOnlyCell(sheet, text[:MAX_CELL_CHARACTERS])
        typed.data_type = "s"  # or "=1+1" would be a formula, and "#N/A" an error
        return typed

    with closing(Workbook(write_only=True)) as book:
        sheet = book.create_sheet("answers")
        sheet.freeze_panes = "B2"
        sheet.append(list(map(sheet_cell, table.schema.names)))
        for cells in table.rows:
            sheet.append(list(map(sheet_cell, cells)))
        book.save(path)
    if cut:
        logger.warning(f"{cut:,} cells were cut to Excel's {MAX_CELL_CHARACTERS:,} characters; other formats keep all.")


def _is_native_to_excel(cell: Cell) -> bool:
    if isinstance(cell, int | float):
        return abs(cell) < _EXACT_IN_EXCEL
    return isinstance(cell, datetime.date) and not getattr(cell, "tzinfo", None)
