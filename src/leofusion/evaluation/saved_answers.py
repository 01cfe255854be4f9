"""Reads answers that were saved earlier, by us or by another harness."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from ..data.cells import as_text
from ..data.columns import ALIASES, find_column, preview
from ..data.labels import whole_number
from ..data.questions import faults_named
from ..data.raw_table import FAULT, RawTable
from ..data.sources import open_source
from .scoring import Answer

# Files that hold a `prediction` or a `response` keep the label under `answer`, so that comes late.
ANSWER_COLUMNS = ("prediction", "response", "answer", "text")


def read_answers(source: Any, ids: Iterable[Any]) -> dict[str, Answer]:
    """By id as text, from a table with an id and an answer in each row, or from one JSON object of answers by id."""
    wanted = Counter(map(as_text, ids))
    if repeated := [key for key, count in wanted.items() if count > 1]:
        raise ValueError(f"The data has id {repeated[0]} twice, so saved answers cannot be matched to its rows.")
    answers: dict[str, Answer] = {}
    with faults_named(os.fspath(source) if isinstance(source, str | os.PathLike) else "the answers"):
        for key, answer in _entries(open_source([source] if isinstance(source, Mapping) else source, ANSWER_COLUMNS)):
            if key in wanted and answers.setdefault(key, answer) is not answer:
                raise ValueError(f"id {key} is answered twice")
        if not answers:
            raise ValueError(f"none of the data's ids, such as {next(iter(wanted))}, is answered")
    return answers


def _entries(raw: RawTable) -> Iterator[tuple[str, Answer]]:
    def column(*names: str) -> str | None:
        return next(filter(None, (find_column(name, raw.names) for name in names)), None)

    if not raw.names:
        raise ValueError("there are no answers")
    key, text = column("id", *ALIASES["id"]), column(*ANSWER_COLUMNS)
    index = None if column(*ANSWER_COLUMNS[:2]) else column("answer_index")
    if not (key or text or raw.text_only) and len(only := list(islice(raw.scan(raw.names), 2))) == 1:
        yield from ((name, Answer(as_text(only[0][name]))) for name in raw.names if only[0][name] is not None)
        return
    if not (key and (text or index or column("error"))):
        raise ValueError(f"answers need an `id` and one of {', '.join(ANSWER_COLUMNS)}; found {preview(raw.names)}")
    for record in raw.scan(raw.names):
        if FAULT in record:
            raise ValueError(record[FAULT])
        said, position = record.get(text or ""), whole_number(as_text(record.get(index or "")))
        if said is not None or position is not None or record.get("members"):  # a result may name no option
            odds = record.get("probabilities")
            result = {"answer": as_text(said), "answer_index": position}
            yield as_text(record.get(key)), Answer.of(result | {"probabilities": isinstance(odds, list) and odds})
