"""A member that is any model of `AutoModelForImageTextToText`, LEO included."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import torch

from ..configuration.member_spec import MemberSpec
from ..processing.opinions import Opinion, over_all_choices
from ..processing.prompts import choice_scoring, prompt_text, token_limit
from ..processing.questions import Question
from ..processing.replies import THOUGHT_END, final_answer
from ..processing.tile_budget import allow_one_tile
from .answer_position import find_opening, letter_log_probs, letter_tokens, probes
from .batching_runner import BatchingRunner, takes_encoded_images
from .float32_logits import Float32Logits
from .generating_runner import GeneratingRunner
from .image_cache import ImageCache
from .packing_runner import PackingRunner, can_pack
from .prompt_encoder import Prompt, PromptEncoder
from .runtime import Runtime
from .thinking import Thinking

PROBE_TOKENS = 12
PIXEL_BYTES = 256 * 2**20  # of prompts that are held at once; one picture's tiles can take 80 MiB

Scored = tuple[torch.Tensor, Any]  # log-probabilities, and the visual embedding


class VlmMember:
    def __init__(self, spec: MemberSpec, model: Any, processor: Any, cache: ImageCache, runtime: Runtime) -> None:
        self.spec, self.model, self.tokenizer = spec, model, processor.tokenizer
        if spec.resolution != "native" and 1 in (spec.choice_tiles, spec.open_tiles):
            allow_one_tile(processor.image_processor, model.config)
        self.prompts = PromptEncoder(processor, model.config, spec.resolution)
        self.letters = letter_tokens(self.tokenizer)
        self.letter_logits = Float32Logits(model, list(chain.from_iterable(self.letters)))
        self.runner: GeneratingRunner
        if takes_encoded_images(model):
            self.runner = (PackingRunner if can_pack(model) else BatchingRunner)(model, self.tokenizer, cache, runtime)
        else:
            self.runner = GeneratingRunner(model, self.tokenizer)
        self.thinking = Thinking(self.prompts, self.runner)
        self._thoughts: WeakKeyDictionary[Question, str] = WeakKeyDictionary()
        # An answer is over at the end of the turn, a full stop or a new line: "2" must not collect the mass of "20".
        stops = (self.tokenizer.encode(f"a{mark}", add_special_tokens=False)[-1:] for mark in ".\n")
        self.stops = sorted({*self.runner.end_tokens, *(token for tokens in stops for token in tokens)})

    @torch.no_grad()
    def score_choices(self, questions: Sequence[Question]) -> list[Opinion]:
        scored: dict[Question, Scored] = {}
        for scoring in dict.fromkeys(map(self._scoring, questions)):
            asked = [question for question in questions if self._scoring(question) == scoring]
            if scoring == "letters":
                scored |= self._letter_scores(asked, self.opening(), self.spec.choice_tiles)
            else:
                self._see_if_it_thinks()
                options = {question: question.options for question in asked}
                scored |= self._likelihoods(options, self.spec.choice_tiles, scoring)
        return [Opinion(over_all_choices(q, scored[q][0]), embedding=scored[q][1]) for q in questions]

    @torch.no_grad()
    def answer(self, questions: Sequence[Question]) -> list[Opinion]:
        limits = {question: token_limit(question, self.spec.max_new_tokens) for question in questions}
        opinions: dict[Question, Opinion] = {}
        thought_before = self.thinking.closing_tag
        for limit in dict.fromkeys(limits.values()):
            asked = [question for question in questions if limits[question] == limit]
            for batch in self._prompts(asked, self.spec.open_tiles):
                opinions.update(zip(batch, self.respond(list(batch.values()), limit), strict=True))
                if self.thinking.closing_tag != thought_before:
                    return self.answer(questions)
        return [replace(opinions[q], text=final_answer(opinions[q].text or "")) for q in questions]

    @torch.no_grad()
    def respond(self, prompts: Sequence[Prompt], limit: int) -> list[Opinion]:
        opinions = {}
        for position, tokens, likelihood, embedding in self.runner.responses(prompts, limit):
            self.thinking.begins_in(tokens)
            text = self.tokenizer.decode(tokens, skip_special_tokens=True).strip()
            opinions[position] = Opinion(text=text, log_likelihood=likelihood, embedding=embedding)
        return [opinions[position] for position in range(len(prompts))]

    @torch.no_grad()
    def rate(self, questions: Sequence[Question], answers: Sequence[Sequence[str]]) -> list[list[float]]:
        self._see_if_it_thinks()
        scored = self._likelihoods(dict(zip(questions, answers, strict=True)), self.spec.open_tiles)
        return [scored[question][0].tolist() for question in questions]

    @torch.no_grad()
    def opening(self) -> str:
        """What this model writes before an option's letter, after any thoughts. Found once, then kept in the spec.

        For a model that thinks, the spec's copy begins with the tag that ends its thoughts.
        """
        if self.spec.opening is None:
            questions = probes()
            responses = self._responses_to(questions)

            def mass(opening: str) -> float:
                scored = self._letter_scores(questions, opening, 1)
                return torch.stack([scores for scores, _ in scored.values()]).exp().sum(1).mean().item()

            opening = find_opening(self.tokenizer, responses, self.letters, mass)
            self.spec.opening = (self.thinking.closing_tag or "") + opening
        if tag := THOUGHT_END.match(self.spec.opening):
            self.thinking.closing_tag = tag[0]
        return self.spec.opening.removeprefix(tag[0] if tag else "")

    def _scoring(self, question: Question) -> str:
        return choice_scoring(question, self.spec.scoring, len(self.letters))

    def _responses_to(self, questions: Sequence[Question]) -> list[list[int]]:
        """The first tokens of each, after any thoughts."""
        prompts = [prompt for batch in self._prompts(questions, 1) for prompt in batch.values()]
        responses = [tokens for _, tokens, *_ in self.runner.responses(prompts, PROBE_TOKENS)]
        return self._responses_to(questions) if any(map(self.thinking.begins_in, responses)) else responses

    def _see_if_it_thinks(self) -> None:
        """Scoring options writes nothing, so a model whose vocabulary has a tag for thoughts is asked to write."""
        if self.thinking.closing_tag is None and any(map(THOUGHT_END.match, self.tokenizer.get_added_vocab())):
            self.opening()

    def _prompts(
        self, questions: Sequence[Question], max_tiles: int | None, opening: str = "", scoring: str = "letters"
    ) -> Iterator[dict[Question, Prompt]]:
        """In batches that fit in memory. Each prompt ends where the answer begins."""

        def encode(question: Question, start: str = opening) -> Prompt:
            thought = self._thoughts.get(question, "")
            return self.prompts.encode(question, prompt_text(question, scoring), max_tiles, thought + start)

        unthought = [q for q in questions if q not in self._thoughts] if self.thinking.closing_tag else []
        for batch in _batches(unthought, partial(encode, start="")):
            self._thoughts.update(zip(batch, self.thinking.thoughts(list(batch.values())), strict=True))
        return _batches(questions, encode)

    def _letter_scores(
        self, questions: Sequence[Question], opening: str, max_tiles: int | None
    ) -> dict[Question, Scored]:
        """From one forward pass."""
        results = {}
        for batch in self._prompts(questions, max_tiles, opening):
            asked = list(batch)
            with self.letter_logits.applied():
                for position, log_probs, embedding in self.runner.first_tokens(list(batch.values())):
                    letters = self.letters[: len(asked[position].offered)]
                    results[asked[position]] = letter_log_probs(log_probs, letters), embedding
        return results

    def _likelihoods(
        self, texts: Mapping[Question, Sequence[str]], max_tiles: int | None, scoring: str = "options"
    ) -> dict[Question, Scored]:
        """For each question, the log-likelihood of each of its texts as the whole response."""
        results = {}
        for batch in self._prompts(list(texts), max_tiles, scoring=scoring):
            asked = list(batch)
            spellings = [[_spellings(text, scoring) for text in texts[question]] for question in asked]
            tokens = [{text: self.prompts.continuation(text) for both in own for text in both} for own in spellings]
            continuations = [list(own.values()) for own in tokens]
            for position, logits, embedding in self.runner.follow(list(batch.values()), continuations):
                totals = {}
                for (text, forced), steps in zip(tokens[position].items(), logits, strict=True):
                    log_probs = steps.log_softmax(-1)
                    totals[text] = log_probs[range(len(forced)), forced].sum() + log_probs[-1, self.stops].logsumexp(0)
                summed = [torch.stack([totals[text] for text in both]).logsumexp(0) for both in spellings[position]]
                results[asked[position]] = torch.stack(summed), embedding
        return results


def _batches(questions: Sequence[Question], encode: Callable[[Question], Prompt]) -> Iterator[dict[Question, Prompt]]:
    """Questions on the same pictures come together, and share one copy of their pixels."""
    batch: dict[Question, Prompt] = {}
    pixels: dict[Any, dict[str, Any]] = {}
    for question in sorted(questions, key=lambda question: question.picture_keys):
        prompt = encode(question)
        held = sum(getattr(value, "nbytes", 0) for vision in pixels.values() for value in vision.values())
        if prompt.key not in pixels and held > PIXEL_BYTES:
            yield batch
            batch, pixels = {}, {}
        prompt.vision = pixels.setdefault(prompt.key, prompt.vision)
        batch[question] = prompt
    if batch:
        yield batch


def _spellings(text: str, scoring: str) -> list[str]:
    """With its first letter in either case. Names, which are many, all begin with a capital: as written, and alone."""
    stem = text.strip().removesuffix(".")
    other = stem.capitalize() if scoring == "names" else stem[:1].lower() + stem[1:]
    return sorted({stem[:1].upper() + stem[1:], other})
