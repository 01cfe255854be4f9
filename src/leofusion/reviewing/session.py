"""One review: the row that is being asked, and what labelling, skipping and undoing do to the file."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..data.added_options import AddedOptions
from ..data.labels import by_text
from ..data.review_log import Entry, Sampling, entry_line, undo_line
from ..data.row_lookup import check_same_picture
from ..processing.questions import MAX_CHOICES
from .label_writer import LabelWriter
from .order import next_rows, promoted, random_order
from .suggestions import Suggestions
from .unlabelled_rows import Item

logger = logging.getLogger("leofusion")


@dataclass(frozen=True)
class Turn:
    id: str
    sampling: Sampling


class Session:
    """Each change is written before it is made here, so a failed write changes nothing.

    Attributes:
        entries: What stands in the file for this data, oldest first.
        turn: `None` once no row is left.
    """

    def __init__(self, items: Mapping[str, Item], writer: LabelWriter, ask_skipped: bool) -> None:
        self.items = items
        self.writer = writer
        self.suggestions: Suggestions | None = None
        self._order = random_order(items)
        stored = writer.read()
        self._others = [entry for entry in stored.values() if entry.id not in items]
        if self._others:
            count = f"{len(self._others):,}"
            logger.warning("%s has %s rows that are not among these; they are kept.", writer.path, count)
        self.entries: dict[str, Entry] = {}
        for entry in stored.values():
            if entry.id in items:
                check_same_picture(entry.id, entry.image, items[entry.id].picture_name)
            if entry.id in items and not (ask_skipped and entry.answer is None):
                self.entries[entry.id] = entry
        self.turn = self._next_turn()

    def waiting_ids(self) -> list[str]:
        """In the order of the random sample."""
        return [row_id for row_id in self._order if row_id not in self.entries]

    def options(self, row_id: str) -> list[str]:
        """The row's own, and then those that were typed."""
        entries = [*self._others, *self.entries.values()]
        typed = [(entry.choices, entry.answer) for entry in entries if entry.answer and entry.is_typed]
        return AddedOptions(typed).extend(self.items[row_id].row["choices"] or ())

    def label(self, answer: str | None, is_new: bool = False) -> None:
        """Label the current row, or with `None` skip it. Only with `is_new` may the answer be none of its options."""
        assert self.turn
        item = self.items[self.turn.id]
        if answer is not None:
            answer = _checked(answer, self.options(self.turn.id), is_new)
        choices = item.row["choices"] or []
        entry = Entry(self.turn.id, answer, self.turn.sampling, item.picture_name, item.row["question"], choices)
        changes = {entry.id: entry}
        entries = self.entries | changes
        for row_id in promoted(self._order, _samplings(entries)):
            changes[row_id] = replace(entries[row_id], sampling="random")
        self.writer.append(b"".join(map(entry_line, changes.values())))
        self.entries |= changes
        if self.suggestions:
            self.suggestions.make_room()
        self.turn = self._next_turn()

    @property
    def last(self) -> Entry | None:
        return next(reversed(self.entries.values()), None)

    def undo(self) -> None:
        """Take the last label or skip back, and ask that row again."""
        last = self.last
        assert last
        self.writer.append(undo_line(last.id))
        del self.entries[last.id]
        self.turn = Turn(last.id, last.sampling)

    def _next_turn(self) -> Turn | None:
        results = self.suggestions.results.copy() if self.suggestions else {}  # A thread adds to it.
        rows = next_rows(self._order, results, _samplings(self.entries), count=1)
        return Turn(*rows[0]) if rows else None


def _samplings(entries: Mapping[str, Entry]) -> dict[str, Sampling]:
    return {row_id: entry.sampling for row_id, entry in entries.items()}


def _checked(answer: str, options: list[str], is_new: bool) -> str:
    answer = answer.strip()
    if not answer:
        raise ValueError("The answer is empty.")
    if not options:
        return answer
    index = by_text(answer, options)
    if index is not None:
        return options[index]
    if not is_new:
        raise ValueError(f"{answer[:60]!r} is none of the options.")
    if len(options) >= MAX_CHOICES:
        raise ValueError(f"There are {len(options):,} options already, which is the limit.")
    return answer
