"""The records format: questions without their images, plus columns for each member."""

import base64
import json
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..configuration.member_spec import MemberSpec, from_format_1
from ..data import QuestionTable
from ..data.image_marks import PIXELS_COLUMN, SKETCHES_COLUMN, image_marks
from ..processing.opinions import Opinion
from .journal import Journal
from .runs import Rows, Run, replacing, writing

RECORDS_FILE = "records.parquet"
METADATA_KEY = "leofusion"
FORMAT_VERSION = 2
ROWS_PER_GROUP = 2048

TEXTS, NUMBERS = pa.list_(pa.string()), pa.list_(pa.float32())
QUESTION_COLUMNS = {
    "question": pa.string(),
    "hint": pa.string(),
    "choices": TEXTS,
    "answer_index": pa.int64(),
    "answers": TEXTS,
    "answer_scores": pa.list_(pa.float64()),
    "category": pa.string(),
    "group_id": pa.string(),
    "image_id": pa.string(),
    "image_digests": TEXTS,
    PIXELS_COLUMN: TEXTS,
    SKETCHES_COLUMN: TEXTS,
}
MEMBER_COLUMNS = {
    "scores": NUMBERS,
    "text": pa.string(),
    "log_likelihood": pa.float64(),
    "ratings": pa.string(),
    "embedding": NUMBERS,
    "seconds": pa.float64(),
}


def journal_entry(opinion: Opinion, seconds: float | None, spec: MemberSpec) -> dict[str, Any]:
    entry: dict[str, Any] = {"seconds": seconds}
    if opinion.scores is not None:
        entry |= {"scores": opinion.scores.tolist(), "opening": spec.opening}
    else:
        entry |= {"text": opinion.text, "log_likelihood": opinion.log_likelihood, "ratings": opinion.ratings}
    if opinion.embedding is not None:
        entry["embedding"] = base64.b64encode(opinion.embedding.numpy().astype("<f4").tobytes()).decode()
    return entry


def write_records(path: Path, table: Rows, journals: Mapping[str, Journal], run: Run) -> None:
    """Replace `path` in one step.

    A row that a member did not finish has null in its columns. One that the reader refused is left out, and
    fails in `run` even if it was answered before.
    """
    layouts = {name: _member_layout(name, journal, len(table)) for name, journal in journals.items()}
    is_live = not journals.keys() <= set(table.extra_columns)  # a member has then fetched any URL already
    numbered, worded = True, False
    for number, row in enumerate(table):
        if row["problem"]:
            run.fail(number, row["id"], row["problem"])
        numbered &= type(row["id"]) is int and abs(row["id"]) < 2**63
        worded |= bool(row["question"])
    # Where there is a question column, the reader takes an empty cell of it for a fault.
    types = {name: kind for name, kind in QUESTION_COLUMNS.items() if worded or name != "question"}
    types |= {column: MEMBER_COLUMNS[key] for _, columns in layouts.values() for key, column in columns.items()}
    metadata = {"format_version": FORMAT_VERSION, "members": [spec for spec, _ in layouts.values()]}
    schema = pa.schema({"id": pa.int64() if numbered else pa.string(), **types}, {METADATA_KEY: json.dumps(metadata)})

    def cells(number: int, row: dict[str, Any]) -> dict[str, Any]:
        cells = {name: row.get(name) for name in QUESTION_COLUMNS}
        cells |= image_marks(row, download=is_live)
        for name, (_, columns) in layouts.items():
            entry = journals[name].get(number) or {}
            cells |= {column: _cell(key, entry.get(key)) for key, column in columns.items()}
        return {"id": row["id"] if numbered else str(row["id"]), **cells}

    rows = (cells(number, row) for number, row in enumerate(table) if not row["problem"])
    with (
        replacing(path) as partial,
        writing(path),
        partial.open("wb") as file,
        pq.ParquetWriter(file, schema) as writer,
    ):
        while group := list(islice(rows, ROWS_PER_GROUP)):
            writer.write_table(pa.Table.from_pylist(group, schema))


def _member_layout(name: str, journal: Journal, rows: int) -> tuple[dict[str, Any], dict[str, str]]:
    """The member's spec, and the column for each thing that it gave."""
    settings = {key: value for key, value in journal.settings.items() if key in MemberSpec.__dataclass_fields__}
    spec, present = MemberSpec.from_dict(settings).to_dict(), set()
    for entry in filter(None, map(journal.get, range(rows))):
        present |= {key for key, value in entry.items() if value not in (None, {})}
        if entry.get("opening") is not None:
            spec["opening"] = entry["opening"]
    own = "text" if "text" in present and "scores" not in present else "scores"
    return spec, {key: name if key == own else f"{name}::{key}" for key in MEMBER_COLUMNS if key in present | {own}}


def _cell(key: str, value: Any) -> Any:
    if key == "embedding" and value:
        return np.frombuffer(base64.b64decode(value), "<f4")
    return json.dumps(value) if key == "ratings" and value is not None else value


def recorded_specs(table: QuestionTable) -> list[MemberSpec]:
    """The members that `record` named in the file's metadata; none for a file from elsewhere."""
    metadata = json.loads(table.metadata.get(METADATA_KEY, "{}"))
    if metadata.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise ValueError("These records were written by a newer leofusion; upgrade to read them.")
    members = metadata.get("members", ())
    if metadata.get("format_version") == 1:
        members = map(from_format_1, members)
    # Whatever form a replayed column had, records hold log-probabilities.
    return [MemberSpec.from_dict(member | {"recorded_as": None}) for member in members]
