"""A member that is any model of `AutoModelForImageTextToText`, LEO included."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..configuration.member_spec import MemberSpec
from ..processing.opinions import Opinion, over_all_choices
from ..processing.prompts import LONG_ANSWER_TOKENS, prompt_text, wants_long_answer
from ..processing.questions import Question
from .answer_position import find_opening, letter_log_probs, letter_tokens, probes
from .batching_runner import BatchingRunner, takes_encoded_images
from .generating_runner import GeneratingRunner
from .image_cache import ImageCache
from .packing_runner import PackingRunner, can_pack
from .prompt_encoder import Prompt, PromptEncoder
from .runtime import Runtime

PROBE_TOKENS = 12


class VlmMember:
    def __init__(self, spec: MemberSpec, model: Any, processor: Any, cache: ImageCache, runtime: Runtime) -> None:
        self.spec, self.model, self.tokenizer = spec, model, processor.tokenizer
        self.prompts = PromptEncoder(processor, model.config)
        self.runner: GeneratingRunner
        if takes_encoded_images(model):
            self.runner = (PackingRunner if can_pack(model) else BatchingRunner)(model, self.tokenizer, cache, runtime)
        else:
            self.runner = GeneratingRunner(model, self.tokenizer)
        self.letters = letter_tokens(self.tokenizer)
        # An answer is over at the end of the turn, a full stop or a new line: "2" must not collect the mass of "20".
        stops = (self.tokenizer.encode(f"a{mark}", add_special_tokens=False)[-1:] for mark in ".\n")
        self.stops = sorted({*self.runner.end_tokens, *(token for tokens in stops for token in tokens)})

    @torch.no_grad()
    def score_choices(self, questions: Sequence[Question]) -> list[Opinion]:
        by_letter = [q for q in questions if self.spec.scoring == "letters" and len(q.offered) <= len(self.letters)]
        scored = {}
        if by_letter:
            scored = dict(zip(by_letter, self._letter_scores(by_letter, self.opening()), strict=True))
        rest = [question for question in questions if question not in scored]
        prompts = [self.prompts.encode(q, prompt_text(q, lettered=False), self.spec.choice_tiles) for q in rest]
        scored.update(zip(rest, self._likelihoods(prompts, [question.options for question in rest]), strict=True))
        return [Opinion(over_all_choices(q, scored[q][0]), embedding=scored[q][1]) for q in questions]

    def answer(self, questions: Sequence[Question]) -> list[Opinion]:
        opinions: dict[Question, Opinion] = {}
        for long, limit in ((False, self.spec.max_new_tokens), (True, LONG_ANSWER_TOKENS)):
            asked = [question for question in questions if wants_long_answer(question) == long]
            opinions.update(zip(asked, self.respond([self._open_prompt(q) for q in asked], limit), strict=True))
        return [opinions[question] for question in questions]

    @torch.no_grad()
    def respond(self, prompts: Sequence[Prompt], limit: int) -> list[Opinion]:
        opinions = {}
        for position, tokens, likelihood, embedding in self.runner.responses(prompts, limit):
            text = self.tokenizer.decode(tokens, skip_special_tokens=True).strip()
            opinions[position] = Opinion(text=text, log_likelihood=likelihood, embedding=embedding)
        return _in_order(opinions)

    @torch.no_grad()
    def rate(self, questions: Sequence[Question], answers: Sequence[Sequence[str]]) -> list[list[float]]:
        return [totals.tolist() for totals, _ in self._likelihoods(list(map(self._open_prompt, questions)), answers)]

    @torch.no_grad()
    def opening(self) -> str:
        """What this model writes before an option's letter. Found once, then kept in the spec."""
        if self.spec.opening is None:
            questions = probes()
            prompts = [self.prompts.encode(question, prompt_text(question), 1) for question in questions]
            responses = [tokens for _, tokens, *_ in self.runner.responses(prompts, PROBE_TOKENS)]

            def mass(opening: str) -> float:
                scores = torch.stack([scores for scores, _ in self._letter_scores(questions, opening, 1)])
                return scores.exp().sum(1).mean().item()

            self.spec.opening = find_opening(self.tokenizer, responses, self.letters, mass)
        return self.spec.opening

    def _letter_scores(
        self, questions: Sequence[Question], opening: str, max_tiles: int | None = None
    ) -> list[tuple[torch.Tensor, Any]]:
        """From one forward pass: each question's letters' log-probabilities, and its visual embedding."""
        tiles, results = max_tiles or self.spec.choice_tiles, {}
        prompts = [self.prompts.encode(question, prompt_text(question), tiles, opening) for question in questions]
        for position, log_probs, embedding in self.runner.first_tokens(prompts):
            letters = self.letters[: len(questions[position].offered)]
            results[position] = letter_log_probs(log_probs, letters), embedding
        return _in_order(results)

    def _open_prompt(self, question: Question) -> Prompt:
        return self.prompts.encode(question, prompt_text(question), self.spec.open_tiles)

    def _likelihoods(self, prompts: Sequence[Prompt], texts: Sequence[Sequence[str]]) -> list[tuple[torch.Tensor, Any]]:
        """For each prompt, the log-likelihood of each of its texts as the whole response; and its visual embedding."""
        spellings = [list(map(_spellings, own)) for own in texts]
        tokens = [{text: self.prompts.continuation(text) for both in own for text in both} for own in spellings]
        results = {}
        for position, logits, embedding in self.runner.follow(prompts, [list(own.values()) for own in tokens]):
            totals = {}
            for (text, forced), steps in zip(tokens[position].items(), logits, strict=True):
                log_probs = steps.log_softmax(-1)
                totals[text] = log_probs[range(len(forced)), forced].sum() + log_probs[-1, self.stops].logsumexp(0)
            summed = [torch.stack([totals[text] for text in both]).logsumexp(0) for both in spellings[position]]
            results[position] = torch.stack(summed), embedding
        return _in_order(results)


def _spellings(text: str) -> list[str]:
    """With its first letter in either case."""
    stem = text.strip().removesuffix(".")
    return sorted({stem[:1].upper() + stem[1:], stem[:1].lower() + stem[1:]})


def _in_order(by_position: Mapping[int, Any]) -> list[Any]:
    return [by_position[position] for position in range(len(by_position))]
