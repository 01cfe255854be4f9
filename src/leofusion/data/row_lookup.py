"""Find the row that a label means, by its id or by its picture's file name."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..processing.questions import Row
from .cells import as_text


@dataclass(frozen=True, slots=True)
class RowSummary:
    """What a join needs of a row, without its pictures or its members' outputs."""

    table: int
    number: int
    id: str
    image: str
    choices: tuple[str, ...]
    lacks_label: bool


def has_label(row: Row) -> bool:
    return row["answer_index"] is not None or bool(row["answers"])


def id_text(row: Row) -> str:
    """The same for 7, 7.0 and "7", since a spreadsheet does not keep them apart."""
    try:
        return as_text(row["id"])
    except ValueError:  # a list, or a file name that is not Unicode
        return ascii(row["id"])


def image_address(row: Row) -> str:
    """The path or URL of its first picture; empty if that has none."""
    first = next(iter(row["images"]), None)
    return os.fspath(first) if isinstance(first, str | os.PathLike) else ""


def file_name(address: str) -> str:
    return _steps(address)[0]


def _steps(address: str) -> list[str]:
    """From the file's name up. The query of a URL may hold a token, and changes."""
    path = address.partition("?")[0] if "://" in address else address
    return re.split(r"[/\\]", unicodedata.normalize("NFC", path))[::-1]


def _as_uploaded(name: str) -> str:
    """Label Studio stores "my pear (2).jpg" as "my_pear_2.jpg"."""
    return re.sub(r"[^-\w.]", "", name.replace(" ", "_"))


class RowLookup:
    """Reads each table once."""

    def __init__(self, tables: Sequence[Iterable[Row]]) -> None:
        self.rows: list[RowSummary] = []
        self._by_id: dict[str, list[RowSummary]] = defaultdict(list)
        self._by_name: dict[str, list[RowSummary]] = defaultdict(list)
        shared: dict[tuple[str, ...], tuple[str, ...]] = {}  # one copy of a long list that all rows have
        for position, table in enumerate(tables):
            for number, row in enumerate(table):
                choices = tuple(row["choices"] or ())
                choices = shared.setdefault(choices, choices)
                lacks_label = not has_label(row) and not row["problem"]
                summary = RowSummary(position, number, id_text(row), image_address(row), choices, lacks_label)
                self.rows.append(summary)
                self._by_id[summary.id].append(summary)
                self._by_name[_as_uploaded(file_name(summary.image))].append(summary)

    def by_id(self, row_id: str, image: str = "") -> RowSummary:
        """`image` is the file name that the row had when it was labelled, if that is known."""
        row = self._only(self._by_id.get(row_id, []), f"id {row_id!r}")
        check_same_picture(row_id, image, row.image)
        return row

    def by_image(self, address: str) -> RowSummary:
        """Of several pictures with that name, the one whose folders agree furthest."""
        steps = _steps(address)
        found = self._by_name.get(_as_uploaded(steps[0]), [])
        agreement = [len(os.path.commonprefix([steps, _steps(row.image)])) for row in found]
        most = max(agreement, default=0)
        best = [row for row, agreed in zip(found, agreement, strict=True) if agreed == most]
        return self._only(best, f"image {address!r}")

    def _only(self, found: Sequence[RowSummary], name: str) -> RowSummary:
        if not found:
            example = f", whose first id is {self.rows[0].id!r}" if self.rows else ""
            raise ValueError(f"{name} is not in the data{example}")
        if len(found) > 1:
            places = " and ".join(f"row {row.number + 1} of table {row.table + 1}" for row in found[:2])
            raise ValueError(f"{name} is ambiguous: it could be {places}; give each row an id of its own")
        return found[0]


def check_same_picture(row_id: str, labelled_name: str, address: str) -> None:
    """Rows without ids are numbered, so one more row in the data would move every later label."""
    name = file_name(address)
    if labelled_name and name and labelled_name != name:
        raise ValueError(f"id {row_id!r} was labelled as {labelled_name!r}, but in this data it is {name!r}")
