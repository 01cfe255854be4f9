"""Recognises rows by their content."""

import hashlib
import json
from collections.abc import Iterator, Sequence, Set

import numpy as np

from ..processing.answer_values import type_in
from ..processing.questions import Row
from .cells import is_blank
from .columns import OPTIONAL_KEYS, ROW_KEYS
from .image_marks import digests_of, pixel_digests

_NOT_OUTPUTS = ROW_KEYS.difference(OPTIONAL_KEYS)  # stored keys count those among the outputs


def _hash(row: Row, *rest: object) -> str:
    content = [row["question"], row["hint"], row["choices"], *rest]
    return hashlib.sha256(json.dumps(content, default=str).encode()).hexdigest()[:16]


def row_fingerprint(row: Row, columns: Sequence[str] = ()) -> str:
    """Of all that a member sees, and of `columns`; not of the id or the label."""
    answer_type = type_in(row.get("answer_type"))
    stated = {"system": row.get("system"), "answer_type": answer_type, "field": answer_type and bool(row.get("field"))}
    instructions = [item for item in stated.items() if item[1]]
    return _hash(row, digests_of(row), *(row.get(name) for name in columns), *instructions)


def content_key(row: Row) -> int:
    """The same for a question and its record."""
    return next(_keys(row))


def is_fitted(row: Row, fitted: Set[int]) -> bool:
    """Whether `fitted` holds this row's `content_key`, or that of a copy which said less about its images."""
    return bool(fitted) and any(key in fitted for key in _keys(row))


def wording_key(row: Row) -> int:
    """Of the question, its hint and its options."""
    return _key(row)


def _key(row: Row, *rest: object) -> int:
    """63 bits, which a signed integer holds."""
    return int(_hash(row, *rest), 16) >> 1


def _keys(row: Row) -> Iterator[int]:
    """One for each way to say what a question is about, from the surest."""
    for find in (pixel_digests, digests_of):
        digests = find(row)
        if digests:
            yield _key(row, digests)
    for name in ("image_id", "group_id"):
        if row.get(name):
            yield _key(row, [], row.get(name))
    # Records from elsewhere may ask the same words about other images, which only the outputs tell apart.
    yield _key(row, [], sorted(_outputs(row).items()))


def _outputs(row: Row) -> dict[str, list[float] | str]:
    """Scores as 32 bits, or else the text, which is what survives a change of file format."""
    outputs = {name: cell for name, cell in row.items() if name not in _NOT_OUTPUTS and "::" not in name}
    scores = {name: np.array(cell, dtype=np.float32).tolist() for name, cell in outputs.items() if _is_scores(cell)}
    return scores or {name: str(cell).strip() for name, cell in outputs.items() if not is_blank(cell)}


def _is_scores(cell: object) -> bool:
    return isinstance(cell, list) and bool(cell) and all(isinstance(value, float | int | None) for value in cell)
