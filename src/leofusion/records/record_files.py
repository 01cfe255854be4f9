"""The records format: questions without their images, plus columns for each member."""

import base64
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from itertools import batched
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..configuration.configuration_v3fusion import MemberConfig, member_from_format_1
from ..data import QuestionTable
from ..data.columns import OPTIONAL_KEYS
from ..data.image_marks import PIXELS_COLUMN, SKETCHES_COLUMN, image_marks
from ..processing.answer_values import type_in
from ..processing.questions import Row, cells
from .member_journals import MemberEntry, MemberJournal, answer_prefix_of
from .runs import Rows, Run, replacing, writing

RECORDS_FILE = "records.parquet"
METADATA_KEY = "leofusion"
FORMAT_VERSION = 3
ROWS_PER_GROUP = 2048

TEXTS = pa.list_(pa.string())
NUMBERS = pa.list_(pa.float32())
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
    "cost": pa.float64(),
}


@dataclass
class RecordedMember:
    """`columns` names the column for each of `MEMBER_COLUMNS` that the member gave."""

    config: MemberConfig
    journal: MemberJournal
    columns: dict[str, str]

    @classmethod
    def of(cls, journal: MemberJournal, rows: int) -> RecordedMember:
        names = {field.name for field in fields(MemberConfig)}
        config = MemberConfig(**{key: value for key, value in journal.settings.items() if key in names})
        given = set()
        for entry in filter(None, map(journal.get, range(rows))):
            given |= {key for key, value in entry.items() if value not in (None, {})}
            if answer_prefix_of(entry) is not None:
                config.answer_prefix = answer_prefix_of(entry)
        if "usage" in given and config.input_price is not None:
            given.add("cost")
        main = "text" if "text" in given and "scores" not in given else "scores"
        kept = [key for key in MEMBER_COLUMNS if key in given or key == main]
        return cls(config, journal, {key: config.name if key == main else f"{config.name}::{key}" for key in kept})

    def cells(self, number: int) -> dict[str, object]:
        entry = self.journal.get(number) or MemberEntry()
        values: dict[str, object] = dict(entry)
        if entry.get("embedding"):
            values["embedding"] = np.frombuffer(base64.b64decode(entry["embedding"]), "<f4")
        if "usage" in entry and self.config.input_price is not None:
            values["cost"] = self.config.cost_of(*entry["usage"])
        if "ratings" in entry:
            values["ratings"] = json.dumps(entry["ratings"])
        return {column: values.get(key) for key, column in self.columns.items()}


def write_records(path: Path, table: Rows, journals: Mapping[str, MemberJournal], run: Run) -> None:
    """Replace `path` in one step.

    A row that a member did not finish has null in its columns. One that the reader refused is left out, and
    fails in `run` even if it was answered before.
    """
    members = [RecordedMember.of(journal, len(table)) for journal in journals.values()]
    is_live = not journals.keys() <= set(table.extra_columns)  # a member has then fetched any URL already
    ids_are_numbers = True
    has_questions = False
    stated: set[str] = set()
    for number, row in enumerate(table):
        if row["problem"]:
            run.fail(number, row["id"], row["problem"])
        ids_are_numbers &= type(row["id"]) is int and abs(row["id"]) < 2**63
        has_questions |= bool(row["question"])
        stated.update(_optional_cells(row))

    def records() -> Iterator[dict[str, object]]:
        for number, row in enumerate(table):
            if row["problem"]:
                continue
            record = {name: cells(row).get(name) for name in QUESTION_COLUMNS} | _optional_cells(row)
            record["id"] = row["id"] if ids_are_numbers else str(row["id"])
            record |= image_marks(row, download=is_live)
            for member in members:
                record |= member.cells(number)
            yield record

    schema = _schema(members, ids_are_numbers, has_questions, stated)
    with (
        replacing(path) as partial,
        writing(path),
        partial.open("wb") as file,
        pq.ParquetWriter(file, schema) as writer,
    ):
        for group in batched(records(), ROWS_PER_GROUP, strict=False):
            writer.write_table(pa.Table.from_pylist(list(group), schema))


def _optional_cells(row: Row) -> dict[str, object]:
    """Only those that say something to us."""
    keys = OPTIONAL_KEYS if type_in(row.get("answer_type")) else ("system",)
    stated = {key: row.get(key) for key in keys if row.get(key)}
    return stated | {"sampling": "chosen"} if row.get("sampling") == "chosen" else stated


def _schema(members: list[RecordedMember], ids_are_numbers: bool, has_questions: bool, stated: set[str]) -> pa.Schema:
    types = {"id": pa.int64() if ids_are_numbers else pa.string(), **QUESTION_COLUMNS}
    types |= {key: pa.string() for key in (*OPTIONAL_KEYS, "sampling") if key in stated}
    if not has_questions:  # where there is such a column, the reader takes an empty cell of it for a fault
        del types["question"]
    for member in members:
        types |= {column: MEMBER_COLUMNS[key] for key, column in member.columns.items()}
    metadata = {"format_version": FORMAT_VERSION, "members": [member.config.to_dict() for member in members]}
    return pa.schema(types, {METADATA_KEY: json.dumps(metadata)})


def recorded_members(table: QuestionTable) -> list[MemberConfig]:
    """The members that `record` named in the file's metadata; none for a file from elsewhere."""
    metadata = json.loads(table.metadata.get(METADATA_KEY, "{}"))
    if metadata.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise ValueError("These records were written by a newer leofusion; upgrade to read them.")
    members = metadata.get("members", ())
    if metadata.get("format_version") == 1:
        members = map(member_from_format_1, members)
    # Whatever form a replayed column had, records hold log-probabilities.
    return [MemberConfig.from_dict(member | {"recorded_as": None}) for member in members]
