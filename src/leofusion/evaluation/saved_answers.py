"""Reads answers that were saved earlier, by us or by another harness."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from ..data.cells import as_text
from ..data.columns import ALIASES, find_column, first_column, preview
from ..data.labels import whole_number
from ..data.questions import Source, faults_named
from ..data.raw_table import FAULT, RawTable
from ..data.sources import open_source
from .scoring import Answer, are_tied

# Files that hold a `prediction` or a `response` keep the label under `answer`, so that comes late.
ANSWER_COLUMNS = ("prediction", "response", "answer", "text")


def read_answers(source: Source, ids: Iterable[object]) -> dict[str, Answer]:
    """By id as text, from a table with an id and an answer in each row, or from one JSON object of answers by id."""
    wanted = Counter(map(as_text, ids))
    repeated = [key for key, count in wanted.items() if count > 1]
    if repeated:
        raise ValueError(f"The data has id {repeated[0]} twice, so saved answers cannot be matched to its rows.")
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the answers"
    answers: dict[str, Answer] = {}
    with faults_named(name):
        raw = open_source([source] if isinstance(source, Mapping) else source, ANSWER_COLUMNS)
        for key, answer in _entries(raw):
            if key in answers:
                raise ValueError(f"id {key} is answered twice")
            if key in wanted:
                answers[key] = answer
        if not answers:
            raise ValueError(f"none of the data's ids, such as {next(iter(wanted))}, is answered")
    return answers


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
