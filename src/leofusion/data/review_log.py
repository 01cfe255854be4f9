"""The format of the file that `review` writes: JSON Lines, only ever appended to. A row's last line counts."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from .cells import as_list, as_text
from .raw_table import Record

type Sampling = Literal["random", "chosen"]

FORMAT_VERSION = 1
VERSION_KEY = "review_format"  # on every line, so that files can be joined with `cat`
_LINE_START = f'{{"{VERSION_KEY}": '.encode()


@dataclass(frozen=True)
class Entry:
    """What became of one row.

    Attributes:
        answer: `None` for a row that was skipped.
        image: The picture's file name, which shows whether the id still means the same row.
        choices: The row's own options. An answer that is none of them was typed.
    """

    id: str
    answer: str | None
    sampling: Sampling
    image: str = ""
    question: str = ""
    choices: list[str] = field(default_factory=list)

    @property
    def is_typed(self) -> bool:
        return self.answer is not None and self.answer not in self.choices


def entry_line(entry: Entry) -> bytes:
    action = "skip" if entry.answer is None else "label"
    outcome = {"action": action, "id": entry.id, "answer": entry.answer, "sampling": entry.sampling}
    # Not under the names of a table's columns, or a log that lies among the pictures would be read as their questions.
    return _line(outcome | {"picture": entry.image, "asked": entry.question, "offered": entry.choices})


def undo_line(row_id: str) -> bytes:
    return _line({"action": "undo", "id": row_id})


def _line(fields: Record) -> bytes:
    return json.dumps({VERSION_KEY: FORMAT_VERSION, **fields}, ensure_ascii=False).encode() + b"\n"


def is_review_log(path: Path) -> bool:
    """An empty file is one too."""
    with path.open("rb") as file:
        first = file.readline(2**24)
    return _LINE_START.startswith(first) or (b"{" in first[:4] and f'"{VERSION_KEY}"'.encode() in first)


def is_torn(line: bytes) -> bool:
    """Whether a kill or a full disk cut the last line short. Its label was never confirmed to the page."""
    return not line.endswith(b"\n") and not line.rstrip().endswith(b"}")


def read_review_log(path: Path) -> dict[str, Entry]:
    """The entries that stand, by id, in the order in which their rows were first labelled."""
    entries: dict[str, Entry] = {}
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if line.isspace() or is_torn(line):
                continue
            try:
                _apply(json.loads(line), entries)
            except json.JSONDecodeError as error:
                raise ValueError(f"line {number} is not valid JSON: {error.msg}") from None
            except KeyError as error:
                raise ValueError(f"line {number} has no {error}") from None
            except (ValueError, TypeError) as error:
                raise ValueError(f"line {number}: {error}") from None
    return entries


def _apply(line: Record, entries: dict[str, Entry]) -> None:
    if line[VERSION_KEY] > FORMAT_VERSION:
        raise ValueError("it was written by a newer leofusion; upgrade to read it")
    row_id = as_text(line["id"])
    if line["action"] == "undo":
        entries.pop(row_id, None)
        return
    if line["sampling"] not in ("random", "chosen"):
        raise ValueError(f"`sampling` is 'random' or 'chosen', not {line['sampling']!r}")
    entries[row_id] = Entry(
        id=row_id,
        answer=as_text(line["answer"]) or None,
        sampling=line["sampling"],
        image=as_text(line.get("picture")),
        question=as_text(line.get("asked")),
        choices=[as_text(choice) for choice in as_list(line.get("offered"))],
    )
