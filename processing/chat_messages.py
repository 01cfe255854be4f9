"""Brings chat messages into the form that every LEO chat template reads: plain text and images."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeIs

from .image_processing_leo import Images, is_image_list

# transformers' chat format, in which a template may read any key. A message's `content` is text or blocks.
type Message = Mapping[str, Any]
type Block = Mapping[str, Any]

NOT_A_CONVERSATION = "A conversation is a non-empty list of messages, each a dict with a role and a content."


def is_one_conversation(given: object) -> TypeIs[Sequence[Message]]:
    """And not a batch of them."""
    if not isinstance(given, list | tuple) or not given:
        raise ValueError(NOT_A_CONVERSATION)
    return isinstance(given[0], Mapping)


def prepare_messages(messages: Sequence[Message], escape: Callable[[str], str]) -> list[Message]:
    """A copy of a conversation, with its text escaped and its video frames as images."""
    if not is_one_conversation(messages):
        raise ValueError(NOT_A_CONVERSATION)
    return [{**message, "content": _prepare_content(message.get("content"), escape)} for message in messages]


def _prepare_content(content: str | Sequence[Block] | None, escape: Callable[[str], str]) -> list[Block]:
    # Always blocks: some templates print nothing for a bare string, and others fail on an empty list.
    if not content or isinstance(content, str):
        content = [{"type": "text", "text": content or ""}]
    blocks: list[Block] = []
    for block in content:
        kind = block.get("type") if isinstance(block, Mapping) else type(block).__name__
        if kind == "text" and blocks and blocks[-1]["type"] == "text":
            # Joined first, so that two halves of a special token cannot meet after escaping.
            blocks[-1] = {"type": "text", "text": escape(blocks[-1]["text"] + block["text"])}
        elif kind == "text":
            blocks.append({"type": "text", "text": escape(block["text"])})
        elif kind in ("image", "image_url"):
            # Rows of a dataset hold every key of every block, with None for those that do not apply.
            blocks.append({key: value for key, value in block.items() if value is not None})
        elif kind == "video":
            blocks += [{"type": "image", "image": frame} for frame in _frames(block)]
        else:
            raise ValueError(f"LEO reads content blocks of type 'text', 'image' and 'video', not {kind!r}.")
    return blocks


def _frames(block: Block) -> Sequence[Images]:
    frames = next((block[key] for key in ("video", "url", "path") if block.get(key) is not None), None)
    if not is_image_list(frames) or len(frames) == 0:
        raise ValueError("Give a video as its frames, in a list or an array; transformers' load_video reads a file.")
    return frames
