"""What `predict` writes of a row: its id, its result, and the data's own columns."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..data.cells import Cell
from ..data.columns import fold
from ..pipelines.results import Result

type Cells = dict[str, Cell]

OWN_PREFIX = "data_"
# `evaluate --answers` would take a `prediction` or a `response` for the answer.
RESERVED = frozenset({"id", "error", "failed", "prediction", "response", *Result.__required_keys__})
_FIRST_OF_A_FIELD = ("score", "verified")


@dataclass(frozen=True)
class AnsweredRow:
    """`result` is the pipeline's, or `{"error": reason}`. `own` has the row's cells, by the data's column names."""

    id: str | int
    own: Mapping[str, Cell]
    result: Mapping[str, Any]


def own_names(names: Iterable[str], taken: Collection[str]) -> dict[str, str]:
    """What each of the data's columns is called in the output: the same, unless a result has that name."""
    names = list(names)
    reserved = set(map(fold, (*RESERVED, *taken)))
    used = reserved | set(map(fold, names))
    renamed = {}
    for name in names:
        new = name
        if fold(name) in reserved:
            while fold(new) in used:
                new = OWN_PREFIX + new
            used.add(fold(new))
        renamed[name] = new
    return renamed


def flat_result(result: Mapping[str, Any]) -> Cells:
    """One column a key, and one a member's answer. Each field has a column of its name, and others that begin so.

    Example:
        >>> flat_result({"fields": {"total": {"answer": "$5", "value": 5, "score": 0.9, "verified": True}}})
        {'total': 5, 'total_score': 0.9, 'total_verified': True, 'total_answer': '$5'}
    """
    fields = result.get("fields") or {}
    main = {name: field.get("value", field.get("answer")) for name, field in fields.items()}
    cells: Cells = {}
    others: list[tuple[str, Cell]] = []

    def add(name: str, cell: Cell) -> None:
        """A field's own column keeps its name, so that one called `cost` or `total_score` loses nothing."""
        while name in main or name in cells:
            name += "_"
        cells[name] = cell

    for name, field in fields.items():
        cells[name] = main[name]
        for key in _FIRST_OF_A_FIELD:
            add(f"{name}_{key}", field.get(key))
        shown = (*_FIRST_OF_A_FIELD, "value" if "value" in field else "answer")
        others += [(f"{name}_{key}", cell) for key, cell in _flat(field) if key not in shown and cell is not None]
    for name, cell in (*_flat(result), *others):
        add(name, cell)
    return cells


def _flat(result: Mapping[str, Any]) -> Iterator[tuple[str, Cell]]:
    yield from ((key, cell) for key, cell in result.items() if key not in ("fields", "members"))
    for name, member in result.get("members", {}).items():
        yield f"{name}_answer", member.get("answer")
