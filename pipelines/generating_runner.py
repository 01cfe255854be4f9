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

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        self.steps.append(scores.amax(-1) - scores.logsumexp(-1))
        return scores


class GeneratingRunner:
    """`generate` knows each model's position ids, masks and cache, so even a single pass goes through it."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.model = model
        ends = getattr(model.generation_config, "eos_token_id", None)
        self.end_tokens = sorted({*(ends if isinstance(ends, list) else [ends]), tokenizer.eos_token_id} - {None})
        self.pad_token = next(t for t in (tokenizer.pad_token_id, *self.end_tokens, 0) if t is not None)

    def batches(self, prompts: Sequence[Prompt]) -> Iterator[tuple[list[int], dict[str, Any], list[Any]]]:
        """Positions in `prompts`, their model inputs, and their visual embeddings where the model shows them."""
        for position, prompt in enumerate(prompts):
            yield [position], self.on_device({**prompt.tokens, **prompt.vision}), [None]

    def on_device(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return dict(BatchFeature(inputs).to(self.model.device, self.model.dtype))

    def next_token(self, inputs: dict[str, Any]) -> torch.Tensor:
        """`(batch, vocabulary)` log-probabilities of the first token of the response."""
        return self.generate(inputs, max_new_tokens=1, output_logits=True, use_cache=False).logits[0].log_softmax(-1)

    def respond(self, inputs: dict[str, Any], max_new_tokens: int) -> list[tuple[list[int], float]]:
        """Each greedy response's tokens, without the end token, and its log-likelihood."""
        likelihood = GreedyLikelihood()
        sequences = self.generate(inputs, max_new_tokens=max_new_tokens, logits_processor=[likelihood]).sequences
        steps, responses = torch.stack(likelihood.steps, dim=1), []
        for tokens, log_probs in zip(sequences[:, -steps.shape[1] :].tolist(), steps, strict=True):
            length = next((i for i, token in enumerate(tokens) if token in self.end_tokens), len(tokens))
            responses.append((tokens[:length], log_probs[: length + 1].sum().item()))
        return responses

    def follow(self, prompt: Prompt, continuations: Sequence[list[int]]) -> tuple[Iterator[torch.Tensor], Any]:
        """For each continuation, `(tokens + 1, vocabulary)` logits when it is forced; and the visual embedding."""
        ((_, inputs, (embedding,)),) = self.batches([prompt])
        return (self._force(inputs, tokens) for tokens in continuations), embedding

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
