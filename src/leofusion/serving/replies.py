"""Writes the replies to several conversations in one batch, each token by token and by its own settings."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NotRequired, TypedDict

import torch
from transformers import TopPLogitsWarper

from ..pipelines.member_vlm import VlmMember
from ..pipelines.prompt_encoder import ModelInputs, Prompt, Turns
from ..pipelines.runner_generate import GenerateRunner
from ..processing.pictures import open_documents, pixel_digest
from ..processing.prompts import with_pages
from ..processing.questions import RowError
from .batching import Job

type FinishReason = Literal["stop", "length"]
type ReplyJob = Job[ReplyTask, Piece]


@dataclass
class ReplyTask:
    """A conversation, and how to write its next turn. `top_logprobs=None` wants no log-probabilities."""

    turns: Turns
    images: list[bytes]
    max_tokens: int
    temperature: float
    top_p: float
    seed: int | None
    stops: list[str]
    top_logprobs: int | None


class TokenLogprob(TypedDict):
    """In OpenAI's form. A token that was written lists the likeliest ones at its place."""

    token: str
    logprob: float
    bytes: None
    top_logprobs: NotRequired[list[TokenLogprob]]


@dataclass
class Piece:
    """The next part of a reply. The last has a `finish_reason`."""

    text: str
    finish_reason: FinishReason | None
    prompt_tokens: int
    completion_tokens: int
    logprobs: list[TokenLogprob] = field(default_factory=list)
    is_refusal: bool = False


def write_replies(member: VlmMember, jobs: Sequence[ReplyJob]) -> None:
    prompts = []
    replies = []
    for job in jobs:
        try:
            prompt = _prompt(member, job.task)
        except ValueError as error:
            job.send(RowError.of_row(error))
            continue
        prompts.append(prompt)
        replies.append(Reply(job, member, len(prompt)))
    with torch.no_grad():
        for batch in member.runner.batches(prompts):
            _generate(member.runner, batch.inputs, [replies[position] for position in batch.positions])


def _prompt(member: VlmMember, task: ReplyTask) -> Prompt:
    documents = list(open_documents(task.images))
    pictures = [page for document in documents for page in document.pages]
    keys = [pixel_digest(picture) for picture in pictures]
    pages = [len(document.pages) for document in documents]
    turns: Turns = [(role, with_pages(parts, pages)) for role, parts in task.turns]
    (role, first), *later = turns
    if role == "system" and all(isinstance(part, str) for part in first):
        turns = member.prompts.with_system(later, "\n".join(map(str, first)))
    else:
        turns = member.prompts.with_system(turns, member.config.system)
    return member.prompts.encode_turns(turns, pictures, keys, member.config.open_tiles)


def _generate(runner: GenerateRunner, inputs: ModelInputs, replies: Sequence[Reply]) -> None:
    def choose(input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        return torch.stack([reply.choose(row) for reply, row in zip(replies, scores, strict=True)])

    def take(input_ids: torch.Tensor, scores: object, **kwargs: object) -> torch.Tensor:
        tokens = input_ids[:, -1].tolist()
        is_over = [reply.take(token) for reply, token in zip(replies, tokens, strict=True)]
        return input_ids.new_tensor(is_over, dtype=torch.bool)

    longest = max(reply.limit for reply in replies)
    runner.generate(inputs, max_new_tokens=longest, logits_processor=[choose], stopping_criteria=[take])


class Reply:
    """One row of a batch that is being written. At each step `generate` calls `choose`, and then `take`."""

    def __init__(self, job: ReplyJob, member: VlmMember, prompt_tokens: int) -> None:
        self.job = job
        self.task = job.task
        self.prompt_tokens = prompt_tokens
        self.tokenizer = member.tokenizer
        self.end_tokens = member.runner.end_tokens
        self.limit = self.task.max_tokens
        if member.prompts.context:
            self.limit = min(self.limit, member.prompts.context - prompt_tokens)
        self.random = torch.Generator()
        if self.task.seed is None:
            self.random.seed()
        else:
            self.random.manual_seed(self.task.seed)
        self.tokens: list[int] = []
        self.scores = torch.empty(0)
        self.sent_characters = 0
        self.finished = False

    def choose(self, scores: torch.Tensor) -> torch.Tensor:
        """`(vocabulary,)` scores whose largest is the token to write: with Gumbel noise, that is a sample."""
        self.scores = scores
        if not self.task.temperature or self.finished:
            return scores
        tempered = (scores - scores.max()) / self.task.temperature
        (nucleus,) = TopPLogitsWarper(self.task.top_p)(None, tempered[None])
        noise = -torch.empty(len(scores)).exponential_(generator=self.random).log()
        return nucleus + noise.to(scores.device)

    def take(self, token: int) -> bool:
        """Send what this token settles, and say whether the reply is over."""
        if self.finished or self.job.abandoned:
            return True
        is_end = token in self.end_tokens
        logprobs = []
        if not is_end:
            self.tokens.append(token)
            if self.task.top_logprobs is not None:
                logprobs.append(self._logprob(token, self.task.top_logprobs))
        text, reason = self._settled_text(is_end)
        self.job.send(Piece(text[self.sent_characters :], reason, self.prompt_tokens, len(self.tokens), logprobs))
        self.sent_characters = len(text)
        self.finished = reason is not None
        return self.finished

    def _settled_text(self, is_end: bool) -> tuple[str, FinishReason | None]:
        """The reply as far as no later token can change it, and why it is over if it is."""
        text = self.tokenizer.decode(self.tokens, skip_special_tokens=True).lstrip()
        cuts = [text.index(stop) for stop in self.task.stops if stop in text]
        if cuts:
            return text[: min(cuts)], "stop"
        if is_end:
            return text, "stop"
        if len(self.tokens) == self.limit:
            return text, "length"
        # The end may be half a character, or the beginning of a stop.
        text = text.rstrip("\ufffd")
        held_back = max(map(len, self.task.stops), default=1) - 1
        return text[: max(self.sent_characters, len(text) - held_back)], None

    def _logprob(self, token: int, alternatives: int) -> TokenLogprob:
        log_probs = self.scores.log_softmax(-1).clamp(min=-9999)

        def entry(index: int) -> TokenLogprob:
            return TokenLogprob(token=self.tokenizer.decode([index]), logprob=log_probs[index].item(), bytes=None)

        written = entry(token)
        written["top_logprobs"] = [entry(index) for index in log_probs.topk(alternatives).indices.tolist()]
        return written
