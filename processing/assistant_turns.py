"""Finds the assistant's turns in a conversation's text, whatever the chat template."""

import re
import uuid
from collections.abc import Callable, Sequence

from transformers import PreTrainedTokenizerBase

from .chat_messages import Message

PIECES_TEMPLATE = (
    "{% for piece in messages[0].pieces %}"
    "{% if loop.index is even %}{% generation %}{{ piece }}{% endgeneration %}{% else %}{{ piece }}{% endif %}"
    "{% endfor %}"
)


class TemplateError(ValueError):
    """A fault of the chat template, and so of every conversation."""


def split_at_answers(
    messages: Sequence[Message], render: Callable[[list[Message]], str], tokenizer: PreTrainedTokenizerBase
) -> list[str]:
    """`render(messages)` as context, answer, context, ..., context. `messages` are as `prepare_messages` gives them."""
    mark = uuid.uuid4().hex
    marked = [_marked(message, mark) if message["role"] == "assistant" else message for message in messages]
    pieces = render(marked).split(mark)
    answers = sum(message["role"] == "assistant" for message in messages)
    if len(pieces) != 1 + 2 * answers:
        raise TemplateError("The chat template does not write each assistant turn once.")
    for index in range(1, len(pieces), 2):
        before, answer, after = pieces[index - 1 : index + 2]
        turn_end = _turn_end(after, tokenizer)
        # After "Assistant:" the model has to write the space too.
        context = before.rstrip(" ")
        pieces[index - 1] = context
        pieces[index] = before.removeprefix(context) + answer + turn_end
        pieces[index + 1] = after.removeprefix(turn_end)
    return pieces


def _turn_end(after: str, tokenizer: PreTrainedTokenizerBase) -> str:
    """The special token that the text after an answer begins with, and any space before it."""
    end = re.match(r"\s*(<[^<>]+>|\[[^\[\]]+\])", after)
    if end is None or end[1] not in tokenizer.get_added_vocab():
        raise TemplateError(f"The chat template must end an assistant turn with a special token, not {after[:20]!r}.")
    return end[0]


def _marked(message: Message, mark: str) -> Message:
    if any(block["type"] != "text" for block in message["content"]):
        raise ValueError("An assistant's turn holds an image; LEO writes only text.")
    return {**message, "content": [{"type": "text", "text": mark + message["content"][0]["text"] + mark}]}
