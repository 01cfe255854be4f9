"""A member that is any model of `AutoModelForImageTextToText`, LEO included."""

import copy
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from transformers import PreTrainedModel, ProcessorMixin

from ..configuration.configuration_v3fusion import MemberConfig
from ..configuration.remote_code import installed_acceleration
from ..processing.answer_text import THOUGHT_END, final_answer, yes_or_no
from ..processing.member_outputs import MemberOutput, over_all_choices
from ..processing.prompts import choice_scoring, presence_question, prompt_text, token_limit
from ..processing.questions import Question
from ..processing.tile_budget import allow_one_tile
from .answer_position import Float32Logits, Thinking, find_answer_prefix, letter_log_probs, letter_tokens, probes
from .members import ImageCache, Runtime
from .prompt_encoder import ModelInputs, Prompt, PromptEncoder
from .runner_generate import Embedding, GenerateRunner

PROBE_TOKENS = 12
SURE_OF_A_VALUE = 0.8
SURE_OF_ABSENCE = 0.95  # SmolVLM-500M denies an address that a receipt has with up to 0.85
PIXEL_BYTES = 256 * 2**20  # of prompts that are held at once; one picture's tiles can take 80 MiB


class Scored(NamedTuple):
    log_probs: torch.Tensor
    embedding: Embedding


class VlmMember:
    """Builds prompts and reads scores. Its `runner` runs the model."""

    def __init__(
        self,
        config: MemberConfig,
        model: PreTrainedModel,
        processor: ProcessorMixin,
        cache: ImageCache,
        runtime: Runtime,
    ) -> None:
        self.config = config
        self.model = model
        self.tokenizer = processor.tokenizer
        if config.resolution != "native" and 1 in (config.choice_tiles, config.open_tiles):
            allow_one_tile(processor.image_processor, model.config)
        self.prompts = PromptEncoder(processor, model.config, config.resolution)
        self.letters = letter_tokens(self.tokenizer)
        self.letter_logits = Float32Logits(model, list(chain.from_iterable(self.letters)))
        self.runner: GenerateRunner
        if acceleration := installed_acceleration():
            self.runner = acceleration.fastest_runner(model, self.tokenizer, cache, runtime)
        else:
            self.runner = GenerateRunner(model, self.tokenizer, cache)
        self.thinking = Thinking(self.prompts, self.runner)
        self._thoughts: WeakKeyDictionary[Question, str] = WeakKeyDictionary()
        # An answer is over at the end of the turn, a full stop or a new line: "2" must not collect the mass of "20".
        marks = [self.tokenizer.encode(f"a{mark}", add_special_tokens=False)[-1:] for mark in ".\n"]
        self.stops = sorted({*self.runner.end_tokens, *chain.from_iterable(marks)})

    def viewed_as(self, config: MemberConfig) -> VlmMember | None:
        """The same weights under other limits on tiles. `None` where those limits change the model itself."""
        if hasattr(self.model.config, "image_grid_pinpoints"):
            return None
        view = copy.copy(self)
        view.config = config
        view._thoughts = WeakKeyDictionary()
        return view

    @torch.no_grad()
    def score_choices(self, questions: Sequence[Question]) -> list[MemberOutput]:
        scored: dict[Question, Scored] = {}
        for scoring in dict.fromkeys(map(self._scoring, questions)):
            asked = [question for question in questions if self._scoring(question) == scoring]
            if scoring == "letters":
                scored |= self._letter_scores(asked, self.answer_prefix(), self.config.choice_tiles)
            else:
                self._see_if_it_thinks()
                options = {question: question.options for question in asked}
                scored |= self._likelihoods(options, self.config.choice_tiles, scoring)
        return [
            MemberOutput(over_all_choices(question, scored[question].log_probs), embedding=scored[question].embedding)
            for question in questions
        ]

    @torch.no_grad()
    def answer(self, questions: Sequence[Question]) -> list[MemberOutput]:
        """A small model answers with something even where a field is absent, but can often tell that it is."""
        outputs = dict(zip(questions, self._answers(questions), strict=True))
        doubted = [q for q in questions if _likelihood(outputs[q]) < SURE_OF_A_VALUE and not self.config.prompt]
        checks = {question: check for question in doubted if (check := presence_question(question))}
        for question, reply in zip(checks, self._answers(list(checks.values())), strict=True):
            if yes_or_no(reply.text or "") == "no" and _likelihood(reply) >= SURE_OF_ABSENCE:
                outputs[question] = replace(reply, text="None")
        return [outputs[question] for question in questions]

    def _answers(self, questions: Sequence[Question]) -> list[MemberOutput]:
        has_own_prompt = bool(self.config.prompt or self.config.system)
        limits = {question: token_limit(question, self.config.max_new_tokens, has_own_prompt) for question in questions}
        outputs: dict[Question, MemberOutput] = {}
        tag_before = self.thinking.closing_tag
        for limit in dict.fromkeys(limits.values()):
            asked = [question for question in questions if limits[question] == limit]
            for batch in self._prompts(asked, self.config.open_tiles):
                responses = self.respond(list(batch.values()), limit)
                if self.thinking.closing_tag != tag_before:  # it has just been seen to think
                    return self._answers(questions)
                for question, output in zip(batch, responses, strict=True):
                    outputs[question] = replace(output, text=final_answer(output.text or ""))
        return [outputs[question] for question in questions]

    @torch.no_grad()
    def respond(self, prompts: Sequence[Prompt], limit: int) -> list[MemberOutput]:
        """The model's own words after each prompt."""
        outputs = {}
        for position, tokens, log_likelihood, embedding in self.runner.responses(prompts, limit):
            self.thinking.begins_in(tokens)
            text = self.tokenizer.decode(tokens, skip_special_tokens=True).strip()
            outputs[position] = MemberOutput(text=text, log_likelihood=log_likelihood, embedding=embedding)
        return [outputs[position] for position in range(len(prompts))]

    @torch.no_grad()
    def rate(self, questions: Sequence[Question], answers: Sequence[Sequence[str]]) -> list[list[float]]:
        self._see_if_it_thinks()
        scored = self._likelihoods(dict(zip(questions, answers, strict=True)), self.config.open_tiles)
        return [scored[question].log_probs.tolist() for question in questions]

    @torch.no_grad()
    def answer_prefix(self) -> str:
        """What this model writes before an option's letter, after any thoughts. Found once, then kept in its config.

        For a model that thinks, the config's copy begins with the tag that ends its thoughts.
        """
        if self.config.answer_prefix is None:
            prefix = self._probe_answer_prefix()
            self.config.answer_prefix = (self.thinking.closing_tag or "") + prefix
        tag = THOUGHT_END.match(self.config.answer_prefix)
        if tag is None:
            return self.config.answer_prefix
        self.thinking.closing_tag = tag[0]
        return self.config.answer_prefix.removeprefix(tag[0])

    def _probe_answer_prefix(self) -> str:
        questions = probes()

        def mass(prefix: str) -> float:
            scored = self._letter_scores(questions, prefix, max_tiles=1)
            return torch.stack([own.log_probs for own in scored.values()]).exp().sum(1).mean().item()

        return find_answer_prefix(self.tokenizer, self._responses_to(questions), self.letters, mass)

    def _scoring(self, question: Question) -> str:
        return choice_scoring(question, self.config.scoring, len(self.letters), self.config.prompt)

    def _responses_to(self, questions: Sequence[Question]) -> list[list[int]]:
        """The first tokens of each, after any thoughts."""
        prompts = [prompt for batch in self._prompts(questions, max_tiles=1) for prompt in batch.values()]
        responses = [response.tokens for response in self.runner.responses(prompts, PROBE_TOKENS)]
        return self._responses_to(questions) if any(map(self.thinking.begins_in, responses)) else responses

    def _see_if_it_thinks(self) -> None:
        """Scoring options writes nothing, so a model whose vocabulary has a tag for thoughts is asked to write."""
        if self.thinking.closing_tag is None and any(map(THOUGHT_END.match, self.tokenizer.get_added_vocab())):
            self.answer_prefix()

    def _prompts(
        self, questions: Sequence[Question], max_tiles: int | None, answer_prefix: str = "", scoring: str = "letters"
    ) -> Iterator[dict[Question, Prompt]]:
        """In batches that fit in memory. Each prompt ends where the answer begins."""

        def encode(question: Question, prefix: str = answer_prefix) -> Prompt:
            thought = self._thoughts.get(question, "")
            text = prompt_text(question, scoring, self.config.prompt)
            return self.prompts.encode(question, text, max_tiles, thought + prefix, self.config.system)

        if self.thinking.closing_tag:
            unthought = [question for question in questions if question not in self._thoughts]
            for batch in _batches(unthought, partial(encode, prefix="")):
                thoughts = self.thinking.thoughts(list(batch.values()))
                self._thoughts.update(zip(batch, thoughts, strict=True))
        return _batches(questions, encode)

    def _letter_scores(
        self, questions: Sequence[Question], answer_prefix: str, max_tiles: int | None
    ) -> dict[Question, Scored]:
        """From one forward pass."""
        scored = {}
        for batch in self._prompts(questions, max_tiles, answer_prefix):
            asked = list(batch)
            with self.letter_logits.applied():
                for position, log_probs, embedding in self.runner.first_tokens(list(batch.values())):
                    question = asked[position]
                    letters = self.letters[: len(question.offered)]
                    scored[question] = Scored(letter_log_probs(log_probs, letters), embedding)
        return scored

    def _likelihoods(
        self, texts: Mapping[Question, Sequence[str]], max_tiles: int | None, scoring: str = "options"
    ) -> dict[Question, Scored]:
        """For each question, the log-likelihood of each of its texts as the whole response."""
        scored = {}
        for batch in self._prompts(list(texts), max_tiles, scoring=scoring):
            asked = list(batch)
            spellings = [[_spellings(text, scoring) for text in texts[question]] for question in asked]
            tokens = [{text: self.prompts.continuation(text) for both in own for text in both} for own in spellings]
            continuations = [list(own.values()) for own in tokens]
            for position, logits, embedding in self.runner.follow(list(batch.values()), continuations):
                totals = map(self._log_likelihood, continuations[position], logits, strict=True)
                by_spelling = dict(zip(tokens[position], totals, strict=True))
                summed = [
                    torch.stack([by_spelling[text] for text in both]).logsumexp(0) for both in spellings[position]
                ]
                scored[asked[position]] = Scored(torch.stack(summed), embedding)
        return scored

    def _log_likelihood(self, tokens: list[int], logits: torch.Tensor) -> torch.Tensor:
        """Of `tokens` and then a stop, from their `(tokens + 1, vocabulary)` logits."""
        log_probs = logits.log_softmax(-1)
        return log_probs[range(len(tokens)), tokens].sum() + log_probs[-1, self.stops].logsumexp(0)


def _likelihood(output: MemberOutput) -> float:
    return math.exp(output.log_likelihood or 0)


def _batches(questions: Sequence[Question], encode: Callable[[Question], Prompt]) -> Iterator[dict[Question, Prompt]]:
    """Questions on the same pictures come together, and share one copy of their pixels."""
    batch: dict[Question, Prompt] = {}
    pixels: dict[Hashable, ModelInputs] = {}
    for question in sorted(questions, key=lambda question: question.picture_keys):
        prompt = encode(question)
        held = sum(getattr(value, "nbytes", 0) for vision in pixels.values() for value in vision.values())
        if prompt.key not in pixels and held > PIXEL_BYTES:
            yield batch
            batch = {}
            pixels = {}
        prompt.vision = pixels.setdefault(prompt.key, prompt.vision)
        batch[question] = prompt
    if batch:
        yield batch


def _spellings(text: str, scoring: str) -> list[str]:
    """With its first letter in either case. Names, which are many, all begin with a capital: as written, and alone."""
    stem = text.strip().removesuffix(".")
    other = stem.capitalize() if scoring == "names" else stem[:1].lower() + stem[1:]
    return sorted({stem[:1].upper() + stem[1:], other})
