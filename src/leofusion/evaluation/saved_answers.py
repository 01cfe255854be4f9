"""Reads answers that were saved earlier, by us or by another harness."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

from ..data.cells import as_text, value_text
from ..data.columns import ALIASES, find_column, first_column, preview
from ..data.field_tables import field_columns, field_id
from ..data.labels import whole_number
from ..data.questions import Source, faults_named
from ..data.raw_table import FAULT, RawTable
from ..data.sources import open_source
from .scoring import Answer, are_tied

# Files that hold a `prediction` or a `response` keep the label under `answer`, so that comes late.
ANSWER_COLUMNS = ("prediction", "response", "answer", "text")


def read_answers(source: Source, ids: Iterable[object], fields: Sequence[str] = ()) -> dict[str, Answer]:
    """By id as text, from a table with an id and an answer in each row, or from one JSON object of answers by id.

    With `fields`, a row may also be a document, as `predict` writes it.
    """
    wanted = Counter(map(as_text, ids))
    repeated = [key for key, count in wanted.items() if count > 1]
    if repeated:
        raise ValueError(f"The data has id {repeated[0]} twice, so saved answers cannot be matched to its rows.")
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the answers"
    answers: dict[str, Answer] = {}
    with faults_named(name):
        raw = open_source([source] if isinstance(source, Mapping) else source, ANSWER_COLUMNS)
        has_documents = fields and ("fields" in raw.names or field_columns(fields, raw.names))
        for key, answer in _field_entries(raw, fields) if has_documents else _entries(raw):
            if key in answers:
                raise ValueError(f"id {key} is answered twice")
            if key in wanted:
                answers[key] = answer
        if not answers:
            raise ValueError(f"none of the data's ids, such as {next(iter(wanted))}, is answered")
    return answers


def _field_entries(raw: RawTable, fields: Sequence[str]) -> Iterator[tuple[str, Answer]]:
    """A field's own words count before its value, which is empty for a date that could be either of two."""
    id_column = first_column(("id", *ALIASES["id"]), raw.names)
    if not id_column:
        raise ValueError(f"answers need an `id`; found {preview(raw.names)}")
    columns = field_columns(fields, raw.names)
    for record in raw.scan(raw.names):
        if FAULT in record:
            raise ValueError(record[FAULT])
        if record.get("error"):
            continue
        results = record.get("fields")
        if isinstance(results, Mapping):
            said = {name: own.get("answer") if isinstance(own, Mapping) else own for name, own in results.items()}
        else:
            said = {name: record.get(f"{name}_answer") or record.get(column) for name, column in columns.items()}
        for name, cell in said.items():
            yield field_id(as_text(record.get(id_column)), name), Answer(value_text(cell))


def _entries(raw: RawTable) -> Iterator[tuple[str, Answer]]:
    """Each id with its answer."""
    if not raw.names:
        raise ValueError("there are no answers")
    id_column = first_column(("id", *ALIASES["id"]), raw.names)
    text_column = first_column(ANSWER_COLUMNS, raw.names)
    holds_labels = first_column(("prediction", "response"), raw.names)
    index_column = None if holds_labels else find_column("answer_index", raw.names)
    if not (id_column or text_column or raw.text_only):
        records = list(islice(raw.scan(raw.names), 2))
        if len(records) == 1:  # one object of answers by id
            (by_id,) = records
            return ((key, Answer(as_text(by_id[key]))) for key in raw.names if by_id[key] is not None)
    if not (id_column and (text_column or index_column or find_column("error", raw.names))):
        raise ValueError(f"answers need an `id` and one of {', '.join(ANSWER_COLUMNS)}; found {preview(raw.names)}")
    return _table_entries(raw, id_column, text_column or "", index_column or "")


def _table_entries(raw: RawTable, id_column: str, text_column: str, index_column: str) -> Iterator[tuple[str, Answer]]:
    for record in raw.scan(raw.names):
        if FAULT in record:
            raise ValueError(record[FAULT])
        said = record.get(text_column)
        index = whole_number(as_text(record.get(index_column)))
        if said is None and index is None and not record.get("members"):  # a result may name no option
            continue
        answer = Answer(as_text(said), index)
        probabilities = record.get("probabilities")
        if isinstance(probabilities, list) and are_tied(probabilities):
            answer = Answer("")
        yield as_text(record.get(id_column)), answer
