"""`with_labels`: tables of questions, with labels or corrections from a file of their own."""

import difflib
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..processing.fields import Fields
from ..processing.questions import Row, cells
from .added_options import AddedOptions
from .field_tables import check_typed_label
from .label_files import Label, LabelFile, read_label_file
from .labels import LETTER, READINGS, TEXT, by_letter, by_text
from .questions import QuestionTable, faults_named
from .row_lookup import RowLookup, RowSummary, has_label
from .rows import EMPTY_QUESTION

logger = logging.getLogger("leofusion")

type Joined = dict[RowSummary, Label]


class LabelledTable(QuestionTable):
    """Another table's rows, with labels by row number. What all the labels say of their rows holds for the rest too."""

    def __init__(self, table: QuestionTable, labels: Mapping[int, Label], added: AddedOptions) -> None:
        vars(self).update(vars(table))
        self._table = table
        self._labels = labels
        self._added = added
        self.choices = added.extend(table.choices or ()) or None
        if labels:
            self.columns = {"answer": "answer"} | table.columns
        questions = {label.question for label in labels.values()}
        lists = {tuple(added.extend(label.choices)) for label in labels.values()}
        if not table.has_question and len(questions) == len(lists) == 1:
            self.question = questions.pop() or None
            self.choices = self.choices or list(lists.pop()) or None

    def with_defaults(
        self, question: str | None, choices: Sequence[str] | None, labelled: bool = True
    ) -> QuestionTable:
        return LabelledTable(self._table.with_defaults(question, choices, labelled), self._labels, self._added)

    def with_fields(self, fields: Fields, keeps_documents: bool = False) -> QuestionTable:
        raise TypeError("Give a table its fields before its labels, which are joined to the fields' rows.")

    def with_locale(self, locale: str | None) -> QuestionTable:
        return LabelledTable(self._table.with_locale(locale), self._labels, self._added)

    def __iter__(self) -> Iterator[Row]:
        for number, row in enumerate(self._table):
            label = self._labels.get(number)
            row["question"] = row["question"] or (label.question if label else self.question or "")
            if label or row["choices"] or not has_label(row):
                choices = row["choices"] or (label.choices if label else self.choices or [])
                row["choices"] = self._added.extend(choices) or None
            if label:
                _set_answer(row, label.answer)
            if has_label(row):
                standing = "chosen" if cells(row).get("sampling") == "chosen" else "random"
                cells(row)["sampling"] = label.sampling if label and label.sampling else standing
            yield row


def _set_answer(row: Row, answer: str) -> None:
    choices = row["choices"]
    row["answer_index"] = by_text(answer, choices) if choices else None
    row["answers"] = [] if choices else [answer]
    row["answer_scores"] = None
    problem = row["problem"] or ""
    is_mended = problem.startswith("the answer ") or (problem == EMPTY_QUESTION and row["question"])
    if is_mended:
        row["problem"] = None
    if not has_label(row):  # It was given other options after the join.
        row["problem"] = row["problem"] or f"the answer {answer[:60]!r} is none of the choices"
    check_typed_label(row)


def with_labels(tables: Sequence[QuestionTable], labels: str | os.PathLike[str]) -> list[QuestionTable]:
    """Join labels or corrections to rows by `id`. They win over the data's own.

    Every labelled row gets a `sampling`: "random" if a bound may rest on it, and otherwise "chosen".

    Args:
        tables: From `read_questions`.
        labels: What `review` wrote, a table of `id` and `answer`, or Label Studio's export.

    Returns:
        The same tables, with those labels, and with any options that were typed in `review`.

    Raises:
        ValueError: An id is unknown or ambiguous, has two different labels, or has one that is none of its options.

    Example:
        >>> [table] = with_labels([read_questions("new-photos")], "labels.jsonl")
        >>> [(row["id"], row["sampling"]) for row in table if "sampling" in row]
        [('0041.jpg', 'random'), ('0107.jpg', 'chosen')]
    """
    lookup = RowLookup(tables)
    with faults_named(os.fspath(labels)):
        file = read_label_file(Path(labels).expanduser(), [name for table in tables for name in table.fields or ()])
        if not file.labels:
            raise ValueError("there are no labels")
        pairs = [(_row_of(label, lookup), label) for label in file.labels]
        added = AddedOptions((row.choices or label.choices, label.answer) for row, label in pairs if label.is_typed)
        joined = _joined(pairs, file.reading, added)
    for option in added.texts:
        logger.info("%r was typed in review, and is a new option.", option)
    joined |= _not_shown_random(joined, lookup, file)
    by_table: list[dict[int, Label]] = [{} for _ in tables]
    for row, label in joined.items():
        by_table[row.table][row.number] = label
    return [LabelledTable(table, own, added) for table, own in zip(tables, by_table, strict=True)]


def _row_of(label: Label, lookup: RowLookup) -> RowSummary:
    return lookup.by_id(label.id, label.image) if label.id else lookup.by_image(label.image)


def _joined(pairs: Sequence[tuple[RowSummary, Label]], reading: str | None, added: AddedOptions) -> Joined:
    options = [added.extend(row.choices or label.choices) for row, label in pairs]
    reading = reading or _reading_of([label.answer for _, label in pairs], options)
    joined: Joined = {}
    for (row, label), choices in zip(pairs, options, strict=True):
        answer = _option_named(label, choices, reading)
        first = joined.setdefault(row, replace(label, answer=answer))
        if first.answer != answer:
            raise ValueError(f"{label.name} has two labels, {first.answer[:60]!r} and {answer[:60]!r}")
    return joined


def _reading_of(answers: Sequence[str], options: Sequence[Sequence[str]]) -> str:
    """Letters only where all are letters and none is an option's text. A number is never guessed to be an index."""
    asked = [(answer, choices) for answer, choices in zip(answers, options, strict=True) if choices]
    are_letters = all(by_letter(*pair) is not None and by_text(*pair) is None for pair in asked)
    return LETTER if asked and are_letters and len(asked) == len(answers) else TEXT


def _option_named(label: Label, choices: Sequence[str], reading: str) -> str:
    if not choices and reading != TEXT:
        raise ValueError(f"{label.name} is labelled with {reading}, but has no options")
    if not choices:
        return label.answer
    index = READINGS[reading](label.answer, choices)
    if index is not None:
        return choices[index]
    # Nothing tells a typo from a new class, and a typo that became a class would spoil the fit unseen.
    close = difflib.get_close_matches(label.answer, choices, n=1)
    advice = f"did you mean {close[0]!r}? If it is a new one" if close else "if it is a new one"
    raise ValueError(f"{label.name}: {label.answer[:60]!r} is none of its options; {advice}, add it to the choices")


def _not_shown_random(joined: Joined, lookup: RowLookup, file: LabelFile) -> Joined:
    """First labels of no stated sampling are "chosen", unless a person gave one to every such row of the table."""
    incomplete = {row.table for row in lookup.rows if row.lacks_label and row not in joined}
    doubtful = {
        row: replace(label, sampling="chosen")
        for row, label in joined.items()
        if row.lacks_label and not label.sampling and (file.is_predicted or row.table in incomplete)
    }
    if doubtful:
        reason = "began as an ensemble's answers" if file.is_predicted else "cover only some of the unlabelled rows"
        logger.warning(
            "%s labels %s, so they count as chosen: they are learned from, but the error bound does not rest on them. "
            "For rows that were drawn at random and checked by a person, add a column `sampling` that says `random`.",
            f"{len(doubtful):,}",
            reason,
        )
    return doubtful
