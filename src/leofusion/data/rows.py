"""From one raw record to one question."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..processing.answer_values import ANSWER_TYPES, type_in
from ..processing.questions import MAX_CHARACTERS, MAX_CHOICES, Row, cells, right_option
from .cells import COMMA, Cell, as_list, as_number, as_numbers, as_text, is_blank, value_text
from .columns import OPTIONAL_KEYS, Columns
from .images import check_image_count, images_in
from .labels import INDEX, LETTER, POSITION, READINGS, TEXT, by_text, whole_number
from .raw_table import FAULT, Record

EMPTY_QUESTION = "the question is empty"
# Test splits hide their labels behind these.
_HIDDEN_LABELS = ("", "?", "-1", "hidden")
# Where a label is looked for, in order, with the reading that the column's name states.
_LABEL_COLUMNS = {
    "answer_index": INDEX,
    "answer_position": POSITION,
    "answer_letter": LETTER,
    "answer_text": TEXT,
    "answer": None,
    "answers": None,
}
_NUMBER_SUFFIXES = ("::seconds", "::cost", "::log_likelihood")  # of a member's columns in records
_NO_NUMBER = ("", "nan", "na", "n/a", "none", "null")
_QUOTED_LIST = re.compile(r"""\[\s*['"].*['"]\s*\]""", re.DOTALL)


@dataclass
class RowBuilder:
    """`question` and `options` are for all rows. `reading` and `prose` are settled by the survey of the whole table."""

    columns: Columns
    folder: Path
    text_only: bool
    question: str = ""
    options: list[str] | None = None
    reading: str = LETTER
    prose: set[str] = field(default_factory=set)
    is_typed: bool = False  # by the caller
    has_own_types: bool = False  # as VQAv2 has, whose "number" is then not ours

    def build(self, record: Record, number: int) -> Row:
        given_id = self._cell(record, "id")
        if isinstance(given_id, str):
            given_id = given_id.strip()
        row: Row = {
            "id": number if is_blank(given_id) else given_id,
            "images": [],
            "question": self.question,
            "hint": "",
            "choices": None,
            "answer_index": None,
            "answers": [],
            "answer_scores": None,
            "category": None,
            "group_id": None,
            "image_id": None,
            "problem": record.get(FAULT),
        }
        cells(row).update({ours: None for ours in OPTIONAL_KEYS if ours in self.columns.named})
        for step in (self._add_text, self._add_choices, self._add_label, self._add_images):
            try:
                step(record, row)
            except ValueError as error:
                row["problem"] = row["problem"] or str(error)
        self._add_extra_columns(record, row)
        if self.options and row["choices"] != self.options:
            self._replace_choices(row, self.options)
        return row

    def _replace_choices(self, row: Row, options: list[str]) -> None:
        """For a row with options of its own. Its label moves with its text."""
        label = right_option(row)
        scored = [name for name in self.columns.extra if _is_scores(row.get(name), len(row["choices"] or ()))]
        row["choices"] = list(options)
        row["answer_index"] = by_text(label, options) if label else None
        if label and row["answer_index"] is None:
            row["problem"] = row["problem"] or f"the answer {label[:60]!r} is none of the choices"
        if scored:
            row["problem"] = row["problem"] or f"{scored[0]} holds scores for other choices than those given"

    def _add_extra_columns(self, record: Record, row: Row) -> None:
        row_cells = cells(row)
        for name in self.columns.extra:
            cell: Cell = record.get(name)
            if self.text_only:
                cell = self._typed(cell or "", name, row)
            if getattr(cell, "ndim", 2) < 2:  # A DataFrame holds each member's scores as an array.
                cell = cell.tolist()
            if name.endswith(_NUMBER_SUFFIXES) and isinstance(cell, str):
                number = as_number(cell)
                if number is None and cell.strip().lower() not in _NO_NUMBER:
                    row["problem"] = row["problem"] or f"{name}: {cell[:60]!r} is not a number"
                cell = number
            row_cells[name] = cell

    def _cell(self, record: Record, ours: str) -> Cell:
        return record.get(self.columns.named[ours]) if ours in self.columns.named else None

    def _typed(self, text: str, name: str, row: Row) -> list[float] | str | None:
        # A member's answer "[2014, 2016]" to an open question is text, like the rest of its answers.
        numbers = as_numbers(text) if row["choices"] or name not in self.prose else None
        return (text or None) if numbers is None else numbers

    def _add_text(self, record: Record, row: Row) -> None:
        for ours in ("group_id", "image_id", "question", "hint", "category", *OPTIONAL_KEYS):
            cell = self._cell(record, ours)
            if ours in ("locale", "field") and not isinstance(cell, str):  # a column that only shares the name
                continue
            try:
                text = as_text(cell)
            except ValueError as error:
                raise ValueError(f"{ours}: {error}") from None
            if text:
                cells(row)[ours] = text
        if self.has_own_types and str(row.get("answer_type")).lower() in ANSWER_TYPES:
            row["answer_type"] = None
        if not row["question"] and "question" in self.columns.named:
            raise ValueError(EMPTY_QUESTION)

    def choices(self, record: Record) -> list[str]:
        """Those that the row's label refers to: its own, or else those of all rows."""
        return self._own_choices(record) or self.options or []

    def _own_choices(self, record: Record) -> list[str]:
        cell = self._cell(record, "choices")
        # Before it is cut into millions of items. Escapes and quotes can make text twelve times as long.
        if isinstance(cell, str) and len(cell) > 13 * MAX_CHARACTERS:
            raise ValueError(f"{len(cell):,} characters of text, over the limit of {MAX_CHARACTERS:,}")
        if isinstance(cell, str) and re.match(r'\s*\{\s*"', cell):
            cell = json.loads(cell)
        if isinstance(cell, Mapping):  # ARC's {"text": [...], "label": [...]}, or {"A": ..., "B": ...}.
            cell = cell["text"] if "text" in cell else [cell[key] for key in sorted(cell) if cell[key] is not None]
        items = as_list(cell, (r"\|", "\n", ";", COMMA))
        if len(items) > MAX_CHOICES:
            raise ValueError(f"{len(items):,} options, over the limit of {MAX_CHOICES:,}")
        choices = [as_text(item) for item in items]
        if self.columns.options:
            choices = [as_text(record.get(name)) for name in self.columns.options]
            while choices and not choices[-1]:
                choices.pop()
        return choices if any(choices) else []

    def _add_choices(self, record: Record, row: Row) -> None:
        try:
            choices = self.choices(record)
        except ValueError as error:
            raise ValueError(f"choices: {error}") from None
        row["choices"] = list(choices) or None
        offered = list(filter(None, choices))
        if len(offered) == 1:
            raise ValueError(f"only one choice, {offered[0][:60]!r}; give two or more, or none")
        length = len(row["question"]) + len(row["hint"]) + sum(map(len, choices))
        if length > MAX_CHARACTERS:
            raise ValueError(f"{length:,} characters of text, over the limit of {MAX_CHARACTERS:,}")

    def label(self, record: Record, choices: list[str]) -> tuple[str, str | None]:
        """A multiple-choice row's label ("" if it has none), and its reading where the column's name states it."""
        for ours, reading in _LABEL_COLUMNS.items():
            cell = self._cell(record, ours)
            is_list = ours == "answers" or isinstance(cell, (list, tuple))
            label = _only_label(cell) if is_list else as_text(cell)
            if label not in _HIDDEN_LABELS or (label and reading in (None, TEXT) and label in choices):
                return label, reading
        return "", None

    def _add_label(self, record: Record, row: Row) -> None:
        if row["choices"] is None:
            if not self.columns.named.keys() & {"choices", "answers"} and not self.columns.options:
                # Records may hold scores and a label without the options' text.
                row["answer_index"] = whole_number(as_text(self._cell(record, "answer_index")))
            self._add_references(record, row)
            return
        label, reading = self.label(record, row["choices"])
        if label:
            reading = reading or self.reading
            row["answer_index"] = READINGS[reading](label, row["choices"])
            if row["answer_index"] is None:
                raise ValueError(f"the answer {label[:60]!r}, read as {reading}, is none of the choices")

    def _add_references(self, record: Record, row: Row) -> None:
        items = as_list(self._cell(record, "answers"))
        for ours in ("answer_text", "answer"):
            if not items:
                items = _alternatives(self._cell(record, ours))
        label_text = value_text if self.is_typed or type_in(row.get("answer_type")) else as_text
        answers = [label_text(item.get("answer") if isinstance(item, Mapping) else item) for item in items]
        kept = [position for position, answer in enumerate(answers) if answer not in ("", "?")]
        if not kept:
            return
        row["answers"] = [answers[position] for position in kept]
        scores = _scores(self._cell(record, "answer_scores"))
        if scores:
            if len(scores) != len(answers):
                raise ValueError(f"{len(scores)} answer_scores for {len(answers)} answers")
            row["answer_scores"] = [scores[position] for position in kept]

    def _add_images(self, record: Record, row: Row) -> None:
        for ours in ("images", "image"):
            row["images"] = row["images"] or images_in(self._cell(record, ours), self.folder)
        if not row["images"] and self.columns.image_slots:
            slots = [images_in(record.get(name), self.folder) for name in self.columns.image_slots]
            row["images"] = [image for slot in slots for image in slot]
            # Closing a gap would bind each later marker to the wrong image.
            text = " ".join((row["question"], row["hint"], *(row["choices"] or ())))
            filled = sum(map(bool, slots))
            has_gap = not all(slots[:filled])
            if has_gap and re.search(r"<image \d+>", text):
                raise ValueError(f"{self.columns.image_slots[slots.index([])]} is empty, but a later image is not")
            check_image_count(len(row["images"]))


def _is_scores(cell: Cell, count: int) -> bool:
    return isinstance(cell, list) and 0 < len(cell) == count and isinstance(cell[0], float)


def _only_label(cell: Cell) -> str:
    labels = {as_text(item) for item in as_list(cell)}
    if len(labels) > 1:
        raise ValueError(f"{len(labels)} different answers to a multiple-choice question")
    return labels.pop() if labels else ""


def _alternatives(cell: Cell) -> list[Cell]:
    """MMMU lists alternatives as "['24/7', '3.429']", but ChartQA's "[2014, 2016]" is one answer."""
    if isinstance(cell, str) and cell.strip() and not _QUOTED_LIST.fullmatch(cell.strip()):
        return [cell]
    return as_list(cell)


def _scores(cell: Cell) -> list[float]:
    numbers = as_numbers(cell) if isinstance(cell, str) else None
    items = numbers or as_list(cell)
    try:
        scores = [float(item) for item in items]
    except TypeError, ValueError:
        raise ValueError(f"answer_scores {str(cell)[:60]!r} are not numbers") from None
    if not all(0 <= score <= 1 for score in scores):
        raise ValueError(f"answer_scores must lie between 0 and 1, not {str(cell)[:60]}")
    return scores
