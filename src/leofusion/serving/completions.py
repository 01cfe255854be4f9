"""Replies in the form of OpenAI's chat completions."""

import json
import time
import uuid
from collections.abc import AsyncIterator, Sequence
from string import ascii_uppercase as LETTERS

from ..configuration.configuration_v3fusion import Json
from ..pipelines.results import FieldsResult, Result
from .refusals import Refusal
from .replies import Piece
from .schemas import ChatRequest


def piece_of(result: Result) -> Piece:
    """An ensemble's whole answer. Options came with letters, so the answer has one too."""
    text = result["answer"] or ""
    index = result["answer_index"]
    if index is not None and index < len(LETTERS):
        text = f"{LETTERS[index]}. {text}"
    return Piece(text, "stop", prompt_tokens=0, completion_tokens=0)


class Completion:
    """`result` is an ensemble's, which goes along under `leofusion`. An ensemble counts no tokens."""

    def __init__(self, request: ChatRequest, result: Result | FieldsResult | None = None) -> None:
        self.counts_tokens = result is None
        self.streams_usage = request.stream_options is not None and request.stream_options.include_usage
        self.head: Json = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": request.model or "",
        }
        if result:
            self.head["leofusion"] = result

    def whole(self, pieces: Sequence[Piece]) -> Json:
        message = {"role": "assistant", **_said(pieces)}
        choice = self._choice(pieces) | {"message": message}
        return self.head | {"object": "chat.completion", "choices": [choice], "usage": self._usage(pieces[-1])}

    async def stream(self, pieces: AsyncIterator[Piece]) -> AsyncIterator[str]:
        """Server-sent events."""
        head = self.head | {"object": "chat.completion.chunk"}
        role = {"role": "assistant"}  # in the first chunk alone
        try:
            async for piece in pieces:
                delta = role | _said([piece])
                choice = self._choice([piece]) | {"delta": delta}
                yield _event(head | {"choices": [choice]})
                role = {}
                if piece.finish_reason and self.streams_usage:
                    yield _event(head | {"choices": [], "usage": self._usage(piece)})
        except Refusal as refusal:
            yield _event(refusal.body())
        yield "data: [DONE]\n\n"

    def _choice(self, pieces: Sequence[Piece]) -> Json:
        entries = [entry for piece in pieces for entry in piece.logprobs]
        logprobs = {"content": entries, "refusal": None} if entries else None
        return {"index": 0, "finish_reason": pieces[-1].finish_reason, "logprobs": logprobs}

    def _usage(self, last: Piece) -> dict[str, int] | None:
        if not self.counts_tokens:
            return None
        counts = {"prompt_tokens": last.prompt_tokens, "completion_tokens": last.completion_tokens}
        return counts | {"total_tokens": sum(counts.values())}


def _said(pieces: Sequence[Piece]) -> Json:
    text = "".join(piece.text for piece in pieces)
    return {"content": None, "refusal": text} if pieces[-1].is_refusal else {"content": text}


def _event(value: Json) -> str:
    return f"data: {json.dumps(value)}\n\n"
