"""Recognises rows by their content."""

import hashlib
import json
from collections.abc import Iterator, Sequence, Set
from typing import Any

import numpy as np

from ..processing.questions import Row
from .cells import is_blank
from .columns import ROW_KEYS
from .image_marks import digests_of, pixel_digests


def _hash(row: Row, *rest: Any) -> str:
    content = [row["question"], row["hint"], row["choices"], *rest]
    return hashlib.sha256(json.dumps(content, default=str).encode()).hexdigest()[:16]


def row_fingerprint(row: Row, columns: Sequence[str] = ()) -> str:
    """Of all that a member sees, and of `columns`; not of the id or the label."""
    return _hash(row, digests_of(row), *(row.get(name) for name in columns))


def content_key(row: Row) -> int:
    """The same for a question and its record."""
    return next(_keys(row))


def is_fitted(row: Row, fitted: Set[int]) -> bool:
    """Whether `fitted` holds this row's `content_key`, or that of a copy which said less about its images."""
    return bool(fitted) and any(key in fitted for key in _keys(row))


def wording_key(row: Row) -> int:
    """Of the question, its hint and its options."""
    return int(_hash(row), 16) >> 1


def _keys(row: Row) -> Iterator[int]:
    return (int(_hash(row, *picture), 16) >> 1 for picture in _pictures(row))


def _pictures(row: Row) -> Iterator[tuple[Any, ...]]:
    """The ways to say what a question is about, from the surest."""
    yield from ((digests,) for find in (pixel_digests, digests_of) if (digests := find(row)))
    yield from (([], row[name]) for name in ("image_id", "group_id") if row.get(name))
    # Records from elsewhere may ask the same words about other images, which only the outputs tell apart.
    cells = {name: cell for name, cell in row.items() if name not in ROW_KEYS and "::" not in name}
    scores = {name: cell for name, cell in cells.items() if _is_scores(cell)}
    # Scores as 32 bits and the rest as text, which is what survives a change of file format.
    outputs = {name: np.array(cell, dtype=np.float32).tolist() for name, cell in scores.items()}
    outputs = outputs or {name: str(cell).strip() for name, cell in cells.items() if not is_blank(cell)}
    yield [], sorted(outputs.items())


def _is_scores(cell: Any) -> bool:
    return isinstance(cell, list) and bool(cell) and all(isinstance(value, float | int | None) for value in cell)
