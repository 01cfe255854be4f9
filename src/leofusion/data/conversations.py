"""A column of conversations, as LLaVA, Qwen-VL, TRL and LLaMA-Factory write them, for the reader and for training."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from .cells import Cell, as_list, as_text

ROLES = {"human": "user", "user": "user", "gpt": "assistant", "assistant": "assistant", "system": "system"}
ENCLOSED_PATH = re.compile(r"<img>([^<>\n]+)</img>")

_MARKER = "<image>"
_IMAGE_BLOCKS = ("image", "image_url")
_ONLY_PICTURE = re.compile(rf"\APicture 1: (?={_MARKER})")  # Qwen-VL's way to number them


class Turn(NamedTuple):
    role: str
    text: str


def read_turns(cell: Cell) -> Iterator[Turn]:
    """A speaker that is not in `ROLES` stands as its own role, in lower case. An image block becomes `<image>`."""
    for role, blocks in _turns(cell):
        yield Turn(role, "\n".join(filter(None, map(_text_of, blocks))))


def take_images(cell: Cell, tags: re.Pattern[str]) -> tuple[list[dict[str, str]], list[Cell]]:
    """The conversation with `<image>` for each image that a user's turn holds or names in `tags`, and those images."""
    images: list[Cell] = []

    def marker(tag: re.Match[str]) -> str:
        images.append(tag[tag.lastindex or 0])
        return _MARKER

    turns = []
    for role, blocks in _turns(cell):
        texts = []
        for block in blocks:
            images += _images_of(block)
            text = _text_of(block)
            texts.append(tags.sub(marker, text) if role == "user" else text)
        turns.append(Turn(role, "\n".join(filter(None, texts))))
    if len(images) == 1:
        turns = [Turn(role, _ONLY_PICTURE.sub("", text)) for role, text in turns]
    return [{"from": role, "value": text} for role, text in turns], images


def _turns(cell: Cell) -> Iterator[tuple[str, list[Cell]]]:
    """Each role with its content, as a list of blocks."""
    for turn in as_list(cell):
        if not isinstance(turn, Mapping):
            raise ValueError("each turn of a conversation needs `from` and `value`, or `role` and `content`")
        speaker = as_text(turn.get("from") or turn.get("role")).lower()
        content = turn.get("value", turn.get("content"))
        is_blocks = isinstance(content, list | tuple) or getattr(content, "ndim", 0) == 1
        yield ROLES.get(speaker, speaker), list(content) if is_blocks else [content]


def _kind_of(block: Mapping[str, Cell]) -> str:
    return block.get("type") or ("image" if block.get("image") is not None else "text")


def _text_of(block: Cell) -> str:
    if not isinstance(block, Mapping):
        return as_text(block)
    kind = _kind_of(block)
    if kind in _IMAGE_BLOCKS:
        return _MARKER
    if kind == "video":  # whose frames are the row's images
        return "<video>"
    if kind != "text":
        raise ValueError(f"a message holds {kind!r}; only text and images are read")
    return as_text(block.get("text"))


def _images_of(block: Cell) -> list[Cell]:
    if not isinstance(block, Mapping) or _kind_of(block) not in _IMAGE_BLOCKS:
        return []
    given = [block.get(key) for key in (*_IMAGE_BLOCKS, "url", "path", "base64")]
    return [image for image in given if image is not None][:1]
