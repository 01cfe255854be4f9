"""From one raw record to one question."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..processing.questions import MAX_CHARACTERS, MAX_CHOICES
from .cells import COMMA, as_list, as_number, as_numbers, as_text, is_blank
from .columns import STATED_LABELS, Columns
from .images import check_image_count, images_in
from .labels import INDEX, LETTER, POSITION, READINGS, TEXT, whole_number
from .raw_table import FAULT, Record

# Test splits hide their labels behind these.
_HIDDEN_LABELS = ("", "?", "-1", "hidden")
_NUMBER_SUFFIXES = ("::seconds", "::log_likelihood")  # of a member's columns in records
_NO_NUMBER = ("", "nan", "na", "n/a", "none", "null")
_QUOTED_LIST = re.compile(r"""\[\s*['"].*['"]\s*\]""", re.DOTALL)


@dataclass
class RowBuilder:
    """`reading` and `prose` are settled by the survey of the whole table."""

    columns: Columns
    folder: Path
    text_only: bool
    reading: str = LETTER
    prose: set[str] = field(default_factory=set)

    def build(self, record: Record, number: int) -> dict[str, Any]:
        given = self._cell(record, "id")
        given = given.strip() if isinstance(given, str) else given
        row: dict[str, Any] = {
            "id": number if is_blank(given) else given,
            "images": [],
            "question": "",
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
        for step in (self._add_text, self._add_choices, self._add_label, self._add_images):
            try:
                step(record, row)
            except ValueError as error:
                row["problem"] = row["problem"] or str(error)
        for name in self.columns.extra:
            row[name] = self._typed(record.get(name) or "", name, row) if self.text_only else record.get(name)
            if getattr(row[name], "ndim", 2) < 2:  # A DataFrame holds each member's scores as an array.
                row[name] = row[name].tolist()
            if name.endswith(_NUMBER_SUFFIXES) and isinstance(cell := row[name], str):
                row[name] = as_number(cell)
                if row[name] is None and cell.strip().lower() not in _NO_NUMBER:
                    row["problem"] = row["problem"] or f"{name}: {cell[:60]!r} is not a number"
        return row

    def _cell(self, record: Record, ours: str) -> Any:
        return record.get(self.columns.named[ours]) if ours in self.columns.named else None

    def _typed(self, text: str, name: str, row: Record) -> Any:
        # A member's answer "[2014, 2016]" to an open question is text, like the rest of its answers.
        numbers = as_numbers(text) if row["choices"] or name not in self.prose else None
        return (text or None) if numbers is None else numbers

    def _add_text(self, record: Record, row: dict[str, Any]) -> None:
        for ours in ("group_id", "image_id", "question", "hint", "category"):
            try:
                row[ours] = as_text(self._cell(record, ours)) or row[ours]
            except ValueError as error:
                raise ValueError(f"{ours}: {error}") from None
        if not row["question"] and "question" in self.columns.named:
            raise ValueError("the question is empty")

    def choices(self, record: Record) -> list[str]:
        cell = self._cell(record, "choices")
        # Before it is cut into millions of items. Escapes and quotes can make text twelve times as long.
        if isinstance(cell, str) and len(cell) > 13 * MAX_CHARACTERS:
            raise ValueError(f"{len(cell):,} characters of text, over the limit of {MAX_CHARACTERS:,}")
        if isinstance(cell, str) and re.match(r'\s*\{\s*"', cell):
            cell = json.loads(cell)
        if isinstance(cell, Mapping):  # ARC's {"text": [...], "label": [...]}, or {"A": ..., "B": ...}.
            cell = cell["text"] if "text" in cell else [cell[key] for key in sorted(cell) if cell[key] is not None]
        if len(items := as_list(cell, (r"\|", "\n", ";", COMMA))) > MAX_CHOICES:
            raise ValueError(f"{len(items):,} options, over the limit of {MAX_CHOICES}")
        choices = [as_text(item) for item in items]
        if self.columns.options:
            choices = [as_text(record.get(name)) for name in self.columns.options]
            while choices and not choices[-1]:
                choices.pop()
        return choices if any(choices) else []

    def _add_choices(self, record: Record, row: dict[str, Any]) -> None:
        try:
            choices = self.choices(record)
        except ValueError as error:
            raise ValueError(f"choices: {error}") from None
        row["choices"] = choices or None
        if len(offered := [choice for choice in choices if choice]) == 1:
            raise ValueError(f"only one choice, {offered[0][:60]!r}; give two or more, or none")
        if (length := sum(map(len, (row["question"], row["hint"], *choices)))) > MAX_CHARACTERS:
            raise ValueError(f"{length:,} characters of text, over the limit of {MAX_CHARACTERS:,}")

    def label(self, record: Record, choices: list[str]) -> tuple[str, str | None]:
        """A multiple-choice row's label ("" if it has none), and its reading where the column's name states it."""
        stated = zip(STATED_LABELS, (INDEX, POSITION, LETTER, TEXT), strict=True)
        for ours, reading in (*stated, ("answer", None), ("answers", None)):
            cell = self._cell(record, ours)
            if ours == "answers" or isinstance(cell, (list, tuple)):
                cell = as_list(cell)
                if len(labels := {as_text(item) for item in cell}) > 1:
                    raise ValueError(f"{len(labels)} different answers to a multiple-choice question")
                cell = cell[0] if cell else None
            label = as_text(cell)
            if label not in _HIDDEN_LABELS or (label and reading in (None, TEXT) and label in choices):
                return label, reading
        return "", None

    def _add_label(self, record: Record, row: dict[str, Any]) -> None:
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

    def _add_references(self, record: Record, row: dict[str, Any]) -> None:
        items = as_list(self._cell(record, "answers"))
        for ours in ("answer_text", "answer"):
            cell = self._cell(record, ours)
            # MMMU lists alternatives as "['24/7', '3.429']", but ChartQA's "[2014, 2016]" is one answer.
            single = isinstance(cell, str) and not _QUOTED_LIST.fullmatch(cell.strip())
            items = items or ([cell] if single and cell.strip() else as_list(cell))
        answers = [as_text(item.get("answer") if isinstance(item, Mapping) else item) for item in items]
        kept = [position for position, answer in enumerate(answers) if answer not in ("", "?")]
        row["answers"] = [answers[position] for position in kept]
        if kept and (scores := _scores(self._cell(record, "answer_scores"))):
            if len(scores) != len(answers):
                raise ValueError(f"{len(scores)} answer_scores for {len(answers)} answers")
            row["answer_scores"] = [scores[position] for position in kept]

    def _add_images(self, record: Record, row: dict[str, Any]) -> None:
        for ours in ("images", "image"):
            row["images"] = row["images"] or images_in(self._cell(record, ours), self.folder)
        if not row["images"] and self.columns.image_slots:
            slots = [images_in(record.get(name), self.folder) for name in self.columns.image_slots]
            row["images"] = [image for slot in slots for image in slot]
            # Closing a gap would bind each later marker to the wrong image.
            text = " ".join((row["question"], row["hint"], *(row["choices"] or ())))
            if not all(slots[: sum(map(bool, slots))]) and re.search(r"<image \d+>", text):
                raise ValueError(f"{self.columns.image_slots[slots.index([])]} is empty, but a later image is not")
            check_image_count(len(row["images"]))


def _scores(cell: Any) -> list[float]:
    items = (as_numbers(cell) if isinstance(cell, str) else None) or as_list(cell)
    try:
        scores = [float(item) for item in items]
    except TypeError, ValueError:
        raise ValueError(f"answer_scores {str(cell)[:60]!r} are not numbers") from None
    if not all(0 <= score <= 1 for score in scores):
        raise ValueError(f"answer_scores must lie between 0 and 1, not {str(cell)[:60]}")
    return scores
