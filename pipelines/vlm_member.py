"""A member that is any model of `AutoModelForImageTextToText`, LEO included."""

from collections.abc import Sequence
from typing import Any

import torch

from ..configuration.member_spec import MemberSpec
from ..processing.opinions import Opinion
from ..processing.prompts import LONG_ANSWER_TOKENS, prompt_text, wants_long_answer
from ..processing.questions import Question
from .answer_position import find_opening, letter_log_probs, letter_tokens, probes
from .batching_runner import BatchingRunner, takes_encoded_images
from .generating_runner import GeneratingRunner
from .image_cache import ImageCache
from .members import over_all_choices
from .prompt_encoder import Prompt, PromptEncoder
from .runtime import Runtime

PROBE_TOKENS = 12


class VlmMember:
    def __init__(self, spec: MemberSpec, model: Any, processor: Any, cache: ImageCache, runtime: Runtime) -> None:
        self.spec, self.model, self.tokenizer = spec, model, processor.tokenizer
        self.prompts = PromptEncoder(processor, model.config)
        self.runner = (
            BatchingRunner(model, self.tokenizer, cache, runtime)
            if takes_encoded_images(model)
            else GeneratingRunner(model, self.tokenizer)
        )
        self.letters = letter_tokens(self.tokenizer)
        # An answer is over at the end of the turn, a full stop or a new line: "2" must not collect the mass of "20".
        stops = (self.tokenizer.encode(f"a{mark}", add_special_tokens=False)[-1:] for mark in ".\n")
        self.stops = sorted({*self.runner.end_tokens, *(token for tokens in stops for token in tokens)})

    @torch.no_grad()
    def score_choices(self, questions: Sequence[Question]) -> list[Opinion]:
        by_letter = [q for q in questions if self.spec.scoring == "letters" and len(q.offered) <= len(self.letters)]
        opinions = {}
        if by_letter:
            scored = self._letter_scores(by_letter, self.opening())
            for question, (scores, embedding) in zip(by_letter, scored, strict=True):
                opinions[question] = Opinion(over_all_choices(question, scores), embedding=embedding)
        for question in questions:
            if question not in opinions:
                prompt = self.prompts.encode(question, prompt_text(question, lettered=False), self.spec.choice_tiles)
                scores, embedding = self._likelihoods(prompt, question.options)
                opinions[question] = Opinion(over_all_choices(question, scores), embedding=embedding)
        return [opinions[question] for question in questions]

    @torch.no_grad()
    def answer(self, questions: Sequence[Question]) -> list[Opinion]:
        opinions = {}
        for long, limit in ((False, self.spec.max_new_tokens), (True, LONG_ANSWER_TOKENS)):
            asked = [question for question in questions if wants_long_answer(question) == long]
            for positions, inputs, embeddings in self.runner.batches([self._open_prompt(q) for q in asked]):
                responses = self.runner.respond(inputs, limit)
                for position, (tokens, likelihood), embedding in zip(positions, responses, embeddings, strict=True):
                    text = self.tokenizer.decode(tokens, skip_special_tokens=True).strip()
                    opinions[asked[position]] = Opinion(text=text, log_likelihood=likelihood, embedding=embedding)
        return [opinions[question] for question in questions]

    @torch.no_grad()
    def rate(self, questions: Sequence[Question], answers: Sequence[Sequence[str]]) -> list[list[float]]:
        return [
            self._likelihoods(self._open_prompt(question), texts)[0].tolist()
            for question, texts in zip(questions, answers, strict=True)
        ]

    @torch.no_grad()
    def opening(self) -> str:
        """What this model writes before an option's letter. Found once, then kept in the spec."""
        if self.spec.opening is None:
            questions = probes()
            batches = self.runner.batches([self.prompts.encode(q, prompt_text(q), 1) for q in questions])
            responses = [tokens for _, inputs, _ in batches for tokens, _ in self.runner.respond(inputs, PROBE_TOKENS)]

            def mass(opening: str) -> float:
                return (
                    torch.stack([s for s, _ in self._letter_scores(questions, opening, 1)]).exp().sum(1).mean().item()
                )

            self.spec.opening = find_opening(self.tokenizer, responses, self.letters, mass)
        return self.spec.opening

    def _letter_scores(
        self, questions: Sequence[Question], opening: str, max_tiles: int | None = None
    ) -> list[tuple[torch.Tensor, Any]]:
        """From one forward pass: each question's letters' log-probabilities, and its visual embedding."""
        prompts = [
            self.prompts.encode(q, prompt_text(q), max_tiles or self.spec.choice_tiles, opening) for q in questions
        ]
        results = {}
        for positions, inputs, embeddings in self.runner.batches(prompts):
            scores = letter_log_probs(self.runner.next_token(inputs), self.letters)
            for position, row, embedding in zip(positions, scores, embeddings, strict=True):
                results[position] = row[: len(questions[position].offered)], embedding
        return [results[position] for position in range(len(questions))]

    def _open_prompt(self, question: Question) -> Prompt:
        return self.prompts.encode(question, prompt_text(question), self.spec.open_tiles)

    def _likelihoods(self, prompt: Prompt, texts: Sequence[str]) -> tuple[torch.Tensor, Any]:
        """`(texts,)` log-likelihood of each text as the whole response, whatever the case of its first letter."""
        stems = [text.strip().removesuffix(".") for text in texts]
        spellings = [{stem[:1].upper() + stem[1:], stem[:1].lower() + stem[1:]} for stem in stems]
        tokens = {text: self.prompts.continuation(text) for text in sorted(set().union(*spellings))}
        logits, embedding = self.runner.follow(prompt, list(tokens.values()))
        totals = {}
        for (text, forced), steps in zip(tokens.items(), logits, strict=True):
            log_probs = steps.log_softmax(-1)
            totals[text] = log_probs[range(len(forced)), forced].sum() + log_probs[-1, self.stops].logsumexp(0)
        return torch.stack(
            [torch.stack([totals[t] for t in sorted(both)]).logsumexp(0) for both in spellings]
        ), embedding
