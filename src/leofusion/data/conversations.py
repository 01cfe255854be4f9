"""LLaVA's `conversations` column, for the reader and for training."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from .cells import Cell, as_list, as_text

ROLES = {"human": "user", "user": "user", "gpt": "assistant", "assistant": "assistant", "system": "system"}


class Turn(NamedTuple):
    role: str
    text: str


def read_turns(cell: Cell) -> Iterator[Turn]:
    """A speaker that is not in `ROLES` stands as its own role, in lower case."""
    for turn in as_list(cell):
        if not isinstance(turn, Mapping):
            raise ValueError("each turn of a conversation needs `from` and `value`")
        speaker = as_text(turn.get("from") or turn.get("role")).lower()
        text = as_text(turn.get("value", turn.get("content")))
        yield Turn(ROLES.get(speaker, speaker), text)
