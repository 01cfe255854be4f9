"""The labels in a file, whichever program wrote it, before they are joined to rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from . import label_studio
from .cells import Cell, as_list, as_text
from .columns import ALIASES, find_column, first_column, preview
from .field_tables import field_columns, field_id, field_labels
from .labels import INDEX, LETTER, POSITION, TEXT
from .raw_table import FAULT, RawTable, Record
from .review_log import Sampling, is_review_log, read_review_log
from .sources import open_source

_ANSWER_COLUMNS = ("answer", *ALIASES["answer"], "correction")
# Only without one of those: whoever corrects an output of `predict` leaves its `answer_index` as it was.
_STATED_COLUMNS = {"answer_text": TEXT, "answer_index": INDEX, "answer_position": POSITION, "answer_letter": LETTER}


@dataclass(frozen=True)
class Label:
    """One label, with what its file says of its row.

    Attributes:
        id: Empty where only `image` names the row.
        sampling: `None` where the file does not say.
        is_typed: Whether it is free text from `review`, which may be a new option.
    """

    id: str
    answer: str
    image: str = ""
    sampling: Sampling | None = None
    question: str = ""
    choices: list[str] = field(default_factory=list)
    is_typed: bool = False

    @property
    def name(self) -> str:
        return f"id {self.id!r}" if self.id else f"image {self.image!r}"


@dataclass(frozen=True)
class LabelFile:
    """The labels, and what holds for all of them.

    Attributes:
        reading: How an answer names its option; `None` where the column's name does not say.
        is_predicted: Whether it began as an output of `predict`, so that nobody need have checked a given row.
    """

    labels: list[Label]
    reading: str | None = TEXT
    is_predicted: bool = False


def read_label_file(path: Path, fields: Sequence[str] = ()) -> LabelFile:
    """With `fields`, the file may have a column for each of them."""
    if not path.is_file():
        raise ValueError("no such file")
    if is_review_log(path):
        return LabelFile(list(_reviewed_labels(path)))
    raw = open_source(path, {})
    records = list(raw.scan(raw.names))
    for record in records:
        if FAULT in record:
            raise ValueError(record[FAULT])
    if not records:
        return LabelFile([])
    if label_studio.is_export(raw.names):
        records = list(label_studio.plain_records(raw.names, records))
        return LabelFile(list(_labels(records, ["id", "image", "sampling", "question", "choices"], "answer")))
    if columns := field_columns(fields, raw.names):
        is_predicted = any(find_column(f"{name}_verified", raw.names) for name in columns)
        return LabelFile(list(_labels_of_fields(records, raw.names, columns)), TEXT, is_predicted)
    column, reading = _answer_column(raw)
    labels = list(_labels(records, raw.names, column))
    return LabelFile(labels, reading, is_predicted=find_column("verified", raw.names) is not None)


def _reviewed_labels(path: Path) -> Iterator[Label]:
    for entry in read_review_log(path).values():
        if entry.answer is not None:
            yield Label(**vars(entry), is_typed=entry.is_typed)


def _labels_of_fields(records: Sequence[Record], names: Sequence[str], columns: Mapping[str, str]) -> Iterator[Label]:
    id_column = first_column(("id", *ALIASES["id"]), names)
    if not id_column:
        raise ValueError(f"no `id` column among {preview(names)}")
    for record in records:
        sampling = _sampling(record.get("sampling"))
        # `predict` leaves a date that could be either of two empty, which does not make it absent.
        settled = {
            name: own for name, own in columns.items() if record.get(own) or not record.get(f"{name}_possible_values")
        }
        for name, answer in field_labels(record, settled).items():
            yield Label(field_id(as_text(record.get(id_column)), name), answer, sampling=sampling)


def _answer_column(raw: RawTable) -> tuple[str, str | None]:
    found = [name for wanted in _ANSWER_COLUMNS if (name := find_column(wanted, raw.names))]
    if len(found) > 1:
        raise ValueError(f"the columns {found[0]!r} and {found[1]!r} could both hold the labels; keep one")
    if found:
        return found[0], None
    for wanted, reading in _STATED_COLUMNS.items():
        if name := find_column(wanted, raw.names):
            return name, reading
    raise ValueError(f"no `answer` column among {preview(raw.names)}")


def _labels(records: Sequence[Record], names: Sequence[str], answer_column: str) -> Iterator[Label]:
    wanted = ("id", "image", "question", "choices", "sampling")
    columns = {ours: first_column((ours, *ALIASES.get(ours, ())), names) for ours in wanted}
    if not columns["id"] and not columns["image"]:
        raise ValueError(f"no `id` column among {preview(names)}")
    for number, record in enumerate(records, 1):
        cells = {ours: record.get(name) if name else None for ours, name in columns.items()}
        try:
            answer = as_text(record.get(answer_column))
            if answer:
                yield _label(answer, cells)
        except ValueError as error:
            where = f"id {str(cells['id'])!r}" if cells["id"] is not None else f"row {number}"
            raise ValueError(f"{where}: {error}") from None


def _label(answer: str, cells: Record) -> Label:
    row_id = as_text(cells["id"])
    image = "" if row_id else as_text(cells["image"])
    if not row_id and not image:
        raise ValueError(f"the label {answer[:60]!r} has no id")
    choices = [as_text(choice) for choice in as_list(cells["choices"], (r"\|", "\n", ";"))]
    return Label(row_id, answer, image, _sampling(cells["sampling"]), as_text(cells["question"]), choices)


def _sampling(cell: Cell) -> Sampling | None:
    match as_text(cell).lower():
        case "":
            return None
        case "random":
            return "random"
        case "chosen":
            return "chosen"
    raise ValueError(f"`sampling` is 'random' or 'chosen', not {str(cell)[:60]!r}")
