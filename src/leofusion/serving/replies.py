"""Writes the replies to several conversations in one batch, each token by token and by its own settings."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import TopPLogitsWarper

from ..processing.pictures import open_pictures, pixel_digest
from .batching import Job


@dataclass
class Conversation:
    """`turns` are roles with their text and the positions of their `images`. `top_logprobs=None` wants none."""

    turns: list[tuple[str, list[str | int]]]
    images: list[bytes]
    max_tokens: int
    temperature: float
    top_p: float
    seed: int | None
    stops: list[str]
    top_logprobs: int | None


@dataclass
class Piece:
    """The next part of a reply. The last has a `finish_reason`."""

    text: str
    finish_reason: str | None
    prompt_tokens: int
    completion_tokens: int
    logprobs: list[dict[str, Any]] = field(default_factory=list)


def write_replies(member: Any, jobs: Sequence[Job]) -> None:
    """Each task is a `Conversation`, and gets `Piece`s or an error."""
    prompts, replies = [], []
    for job in jobs:
        try:
            pictures = list(open_pictures(job.task.images))
            keys = [pixel_digest(picture) for picture in pictures]
            prompts.append(member.prompts.encode_turns(job.task.turns, pictures, keys, member.config.open_tiles))
            replies.append(Reply(job, member, len(prompts[-1])))
        except ValueError as error:
            job.send(error)
    with torch.no_grad():
        for positions, inputs, _ in member.runner.batches(prompts):
            _generate(member.runner, inputs, [replies[position] for position in positions])


def _generate(runner: Any, inputs: dict[str, Any], replies: Sequence[Reply]) -> None:
    def choose(input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        return torch.stack([reply.choose(row) for reply, row in zip(replies, scores, strict=True)])

    def take(input_ids: torch.Tensor, scores: Any, **kwargs: Any) -> torch.Tensor:
        tokens = input_ids[:, -1].tolist()
        return input_ids.new_tensor([reply.take(token) for reply, token in zip(replies, tokens, strict=True)]).bool()

    longest = max(reply.limit for reply in replies)
    runner.generate(inputs, max_new_tokens=longest, logits_processor=[choose], stopping_criteria=[take])


class Reply:
    def __init__(self, job: Job, member: Any, prompt_tokens: int) -> None:
        self.job, self.wanted, self.prompt_tokens = job, job.task, prompt_tokens
        self.tokenizer, self.end_tokens = member.tokenizer, member.runner.end_tokens
        self.limit = min(self.wanted.max_tokens, (member.prompts.context or 2**31) - prompt_tokens)
        self.random = torch.Generator()
        self.random.manual_seed(self.random.seed() if self.wanted.seed is None else self.wanted.seed)
        self.tokens: list[int] = []
        self.sent, self.finished, self.scores = 0, False, torch.empty(0)

    def choose(self, scores: torch.Tensor) -> torch.Tensor:
        """`(vocabulary,)` scores whose largest is the token to write: with Gumbel noise, that is a sample."""
        self.scores = scores
        if not self.wanted.temperature or self.finished:
            return scores
        scores = TopPLogitsWarper(self.wanted.top_p)(None, (scores - scores.max())[None] / self.wanted.temperature)[0]
        return scores - torch.empty(len(scores)).exponential_(generator=self.random).log().to(scores.device)

    def take(self, token: int) -> bool:
        """Send what this token settles, and say whether the reply is over."""
        if self.finished or self.job.abandoned:
            return True
        ended = token in self.end_tokens
        self.tokens += [] if ended else [token]
        text = self.tokenizer.decode(self.tokens, skip_special_tokens=True).lstrip()
        if cuts := [at for stop in self.wanted.stops if (at := text.find(stop)) >= 0]:
            text = text[: min(cuts)]
        reason = "stop" if ended or cuts else "length" if len(self.tokens) == self.limit else None
        if reason is None:
            # The end may be half a character, or the beginning of a stop.
            text = text.rstrip("\ufffd")
            text = text[: max(self.sent, len(text) + 1 - max(map(len, self.wanted.stops), default=1))]
        logprobs = [] if ended or self.wanted.top_logprobs is None else [self._logprobs(token)]
        self.job.send(Piece(text[self.sent :], reason, self.prompt_tokens, len(self.tokens), logprobs))
        self.sent, self.finished = len(text), reason is not None
        return self.finished

    def _logprobs(self, token: int) -> dict[str, Any]:
        log_probs = self.scores.log_softmax(-1).clamp(min=-9999)

        def entry(index: int) -> dict[str, Any]:
            return {"token": self.tokenizer.decode([index]), "logprob": log_probs[index].item(), "bytes": None}

        return entry(token) | {"top_logprobs": list(map(entry, log_probs.topk(self.wanted.top_logprobs)[1].tolist()))}
