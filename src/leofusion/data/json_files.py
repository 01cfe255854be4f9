"""JSON and JSON Lines, read one record at a time."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from .cells import Cell
from .columns import KNOWN_NAMES, fold
from .raw_table import FAULT, RawTable, Record, table_of_records
from .text_files import MAX_RECORD_CHARACTERS, encoding_of, open_text

_VALUE_START = re.compile(r"[^\s,]")
_BLOCK = 2**18


def read_json(path: Path) -> RawTable:
    encoding = encoding_of(path)

    def records() -> Iterator[Cell]:
        with open_text(path, encoding) as file:
            by_line = path.suffix.lower() != ".json" and _starts_with_a_whole_record(file)
            file.seek(0)
            yield from _lines(file) if by_line else _document(file)

    return table_of_records(records, path.parent)


def _starts_with_a_whole_record(file: TextIO) -> bool:
    """An array or indented objects are sometimes saved under the name .jsonl."""
    start = file.read(4096).lstrip()
    return not re.match(r"\[|\{\s*[\r\n]", start)


def _lines(file: TextIO) -> Iterator[Cell]:
    lines = iter(lambda: file.readline(MAX_RECORD_CHARACTERS), "")
    for number, line in enumerate(lines, 1):
        if len(line) == MAX_RECORD_CHARACTERS:
            raise ValueError(f"line {number} is longer than the limit of {MAX_RECORD_CHARACTERS:,} characters")
        # Files joined with `cat` keep their byte-order marks.
        line = line.strip().lstrip("\ufeff")
        if line and not line.startswith(("#", "//", "```")):
            try:
                yield json.loads(line.removesuffix(","))
            except json.JSONDecodeError as error:
                yield {FAULT: f"line {number} is not valid JSON: {error.msg}"}


def _document(file: TextIO) -> Iterator[Cell]:
    """The items of a top-level array or a run of objects. `json.load` would hold every base64 image at once."""
    stream = _JsonStream(file)
    is_array = stream.take("[")
    if is_array:
        while not stream.take("]"):
            yield stream.value()
    while stream.peek():
        value = stream.value()
        if is_array:
            yield value
        else:
            yield from _unwrap(value)


class _JsonStream:
    """Gives the standard decoder a file's text a block at a time.

    Streaming parsers such as ijson refuse NaN and -Infinity, which Python writes for scores, and name no line.
    """

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._decoder = json.JSONDecoder()
        self._text = ""
        self._position = 0
        self._lines_dropped = 0

    def peek(self) -> str:
        """Skip spaces and commas, and give the next character; "" at the end of the file."""
        while True:
            if match := _VALUE_START.search(self._text, self._position):
                self._position = match.start()
                return match[0]
            self._position = len(self._text)
            if not self._read_more():
                return ""

    def take(self, bracket: str) -> bool:
        """Step over `bracket` if it comes next."""
        if self.peek() != bracket:
            return False
        self._position += 1
        return True

    def value(self) -> Cell:
        while True:
            try:
                value, self._position = self._decoder.raw_decode(self._text, self._position)
            except json.JSONDecodeError as error:
                held = len(self._text) - self._position
                is_cut_short = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
                if not (is_cut_short and self._read_more()):
                    line = self._lines_dropped + error.lineno
                    raise ValueError(f"not valid JSON at line {line}: {error.msg}") from None
                if held > MAX_RECORD_CHARACTERS:
                    message = f"a JSON value is over the limit of {MAX_RECORD_CHARACTERS:,} characters"
                    raise ValueError(message) from None
            else:
                return value

    def _read_more(self) -> bool:
        # Doubling what is held keeps the retries over one long record linear in its length.
        more = self._file.read(max(_BLOCK, len(self._text) - self._position))
        if more:
            self._lines_dropped += self._text.count("\n", 0, self._position)
            self._text = self._text[self._position :] + more
            self._position = 0
        return bool(more)


def _unwrap(value: Cell) -> list[Cell]:
    """The records of a top-level object: itself, its columns, the one list of records in it, or its values by id."""
    if not isinstance(value, dict):
        return [value]
    question = next((item for key, item in value.items() if fold(key) == "question"), None)
    if isinstance(question, (dict, list)) and all(type(item) is type(question) for item in value.values()):
        # By column, as pandas and datasets write it.
        columns = {key: item if isinstance(item, dict) else dict(enumerate(item)) for key, item in value.items()}
        rows = question if isinstance(question, dict) else range(len(question))
        return [{key: column.get(row) for key, column in columns.items()} for row in rows]
    keys = _keys_that_hold_rows(value)
    if keys and question is None:
        if len(keys) > 1:
            raise ValueError(f"the keys {keys[0]!r} and {keys[1]!r} both hold rows; save one list per file")
        return list(value[keys[0]])
    if value and all(isinstance(item, dict) for item in value.values()):
        return [{"id": key, **item} for key, item in value.items()]
    return [value]


def _keys_that_hold_rows(value: Record) -> list[str]:
    keys = [key for key, item in value.items() if isinstance(item, list) and item and _is_row(item[0])]
    is_record = any(fold(key) in KNOWN_NAMES and not isinstance(item, (dict, list)) for key, item in value.items())
    if is_record:  # its own `answers`, say, may be a list of objects
        return [key for key in keys if fold(key) not in KNOWN_NAMES]
    return keys


def _is_row(value: Cell) -> bool:
    return isinstance(value, dict) and any(fold(key) in KNOWN_NAMES for key in value)
