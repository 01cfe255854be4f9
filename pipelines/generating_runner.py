"""Runs any image-text-to-text model through `generate` alone, one prompt at a time."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from transformers import BatchFeature, LogitsProcessor

from .prompt_encoder import Prompt


class GreedyLikelihood(LogitsProcessor):
    """Keeps each step's top log-probability, which is the chosen token's, without keeping the logits."""

    def __init__(self) -> None:
        self.steps: list[torch.Tensor] = []
        self.prompt_length = 0

    def written(self, sequences: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """`(rows, steps)` new tokens and their log-probabilities.

        On MPS, and compiled on CUDA, `generate` takes a step too many and then drops it from `sequences`.
        """
        tokens = sequences[:, self.prompt_length :]
        return tokens, torch.stack(self.steps[: tokens.shape[1]], dim=1)

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        if not self.steps:
            self.prompt_length = input_ids.shape[1]
        self.steps.append(scores.amax(-1) - scores.logsumexp(-1))
        return scores


class GeneratingRunner:
    """`generate` knows each model's position ids, masks and cache, so even a single pass goes through it.

    Results come in any order, each between its prompt's position and its visual embedding, if the model shows one.
    """

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model = model
        ends = getattr(model.generation_config, "eos_token_id", None)
        self.end_tokens = sorted({*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id} - {None})
        self.pad_token = next(t for t in (tokenizer.pad_token_id, *self.end_tokens, 0) if t is not None)

    def batches(self, prompts: Sequence[Prompt]) -> Iterator[tuple[list[int], dict[str, Any], list[Any]]]:
        """Inputs for `generate`."""
        for position, prompt in enumerate(prompts):
            yield [position], self.on_device({**prompt.tokens, **prompt.vision}), [None]

    def on_device(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return dict(BatchFeature(inputs).to(self.model.device, self.model.dtype))

    def first_tokens(self, prompts: Sequence[Prompt]) -> Iterator[tuple[int, torch.Tensor, Any]]:
        """`(vocabulary,)` log-probabilities of each response's first token."""
        for positions, inputs, embeddings in self.batches(prompts):
            (logits,) = self.generate(inputs, max_new_tokens=1, output_logits=True, use_cache=False).logits
            yield from zip(positions, logits.log_softmax(-1), embeddings, strict=True)

    def responses(self, prompts: Sequence[Prompt], limit: int) -> Iterator[tuple[int, list[int], float, Any]]:
        """Each greedy response's tokens, without the end token, and its log-likelihood."""
        for positions, inputs, embeddings in self.batches(prompts):
            likelihood = GreedyLikelihood()
            sequences = self.generate(inputs, max_new_tokens=limit, logits_processor=[likelihood]).sequences
            written, steps = likelihood.written(sequences)
            for row, tokens in enumerate(written.tolist()):
                length = next((i for i, token in enumerate(tokens) if token in self.end_tokens), len(tokens))
                yield positions[row], tokens[:length], steps[row, : length + 1].sum().item(), embeddings[row]

    def follow(
        self, prompts: Sequence[Prompt], continuations: Sequence[Sequence[list[int]]]
    ) -> Iterator[tuple[int, Iterator[torch.Tensor], Any]]:
        """For each of each prompt's continuations, `(tokens + 1, vocabulary)` logits when it is forced."""
        for position, prompt in enumerate(prompts):
            ((_, inputs, (embedding,)),) = self.batches([prompt])
            yield position, self._force_each(inputs, continuations[position]), embedding

    def _force_each(self, inputs: dict[str, Any], continuations: Sequence[list[int]]) -> Iterator[torch.Tensor]:
        return (self._force(inputs, tokens) for tokens in continuations)

    def _force(self, inputs: dict[str, Any], tokens: list[int]) -> torch.Tensor:
        script = iter([*tokens, self.pad_token])

        def force(input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            forced = torch.full_like(scores, -torch.inf)
            forced[:, next(script)] = 0
            return forced

        output = self.generate(inputs, max_new_tokens=len(tokens) + 1, output_logits=True, logits_processor=[force])
        return torch.cat(output.logits)

    def generate(self, inputs: dict[str, Any], **settings: Any) -> Any:
        return self.model.generate(
            **inputs,
            do_sample=False,
            num_beams=1,
            repetition_penalty=1.0,
            eos_token_id=self.end_tokens or None,
            pad_token_id=self.pad_token,
            return_dict_in_generate=True,
            **settings,
        )
