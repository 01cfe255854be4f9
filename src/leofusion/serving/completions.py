"""Replies in the form of OpenAI's chat completions."""

import json
import time
import uuid
from collections.abc import AsyncIterator, Mapping, Sequence
from string import ascii_uppercase as LETTERS
from typing import Any

from .guard import Refusal
from .replies import Piece
from .schemas import ChatRequest


def piece_of(result: Mapping[str, Any]) -> Piece:
    """An ensemble's whole answer. Options came with letters, so the answer has one too."""
    index = result["answer_index"]
    return Piece(result["answer"] or "" if index is None else f"{LETTERS[index]}. {result['answer']}", "stop", 0, 0)


class Completion:
    """`result` is an ensemble's, which goes along under `leofusion`. An ensemble counts no tokens."""

    def __init__(self, request: ChatRequest, result: Mapping[str, Any] | None = None) -> None:
        self.request, self.counts_tokens = request, result is None
        self.head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": request.model or ""}
        self.head |= {"leofusion": result} if result else {}

    def whole(self, pieces: Sequence[Piece]) -> dict[str, Any]:
        message = {"role": "assistant", "content": "".join(piece.text for piece in pieces)}
        choice = self._choice(pieces) | {"message": message}
        return self.head | {"object": "chat.completion", "choices": [choice], "usage": self._usage(pieces[-1])}

    async def stream(self, pieces: AsyncIterator[Piece]) -> AsyncIterator[str]:
        """Server-sent events."""
        head, role = self.head | {"object": "chat.completion.chunk"}, {"role": "assistant"}
        try:
            async for piece in pieces:
                yield _event(head | {"choices": [self._choice([piece]) | {"delta": role | {"content": piece.text}}]})
                role = {}
                if piece.finish_reason and self.request.stream_options and self.request.stream_options.include_usage:
                    yield _event(head | {"choices": [], "usage": self._usage(piece)})
        except Refusal as refusal:
            yield _event(refusal.body())
        yield "data: [DONE]\n\n"

    def _choice(self, pieces: Sequence[Piece]) -> dict[str, Any]:
        entries = [entry for piece in pieces for entry in piece.logprobs]
        logprobs = {"content": entries, "refusal": None} if entries else None
        return {"index": 0, "finish_reason": pieces[-1].finish_reason, "logprobs": logprobs}

    def _usage(self, last: Piece) -> dict[str, int] | None:
        counts = {"prompt_tokens": last.prompt_tokens, "completion_tokens": last.completion_tokens}
        return counts | {"total_tokens": sum(counts.values())} if self.counts_tokens else None


def _event(value: Any) -> str:
    return f"data: {json.dumps(value)}\n\n"
