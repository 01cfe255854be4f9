"""The plain runner: any image-text-to-text model through `generate` alone, one prompt at a time."""

import copy
import inspect
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import BatchFeature, LogitsProcessor, PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import ModelOutput

from ..processing.tile_budget import visual_tokens
from .members import ImageCache
from .prompt_encoder import ModelInputs, Prompt

type PerImage = torch.Tensor | Sequence[torch.Tensor]  # models keep their images' values in either
type EncodedImages = dict[str, Any]  # of one prompt: the fields of `get_image_features` that the model reads back
type Embedding = torch.Tensor | None  # `None` without an image, or where the model does not show its tokens


class Batch(NamedTuple):
    """`positions` are among the prompts that the runner was given. Results come in any order, and so carry theirs."""

    positions: list[int]
    inputs: ModelInputs
    embeddings: list[Embedding]


class FirstToken(NamedTuple):
    position: int
    log_probs: torch.Tensor  # (vocabulary,)
    embedding: Embedding


class Response(NamedTuple):
    position: int
    tokens: list[int]  # without the end token
    log_likelihood: float
    embedding: Embedding


class Continuations(NamedTuple):
    position: int
    logits: Iterator[torch.Tensor]  # for each continuation, (tokens + 1, vocabulary)
    embedding: Embedding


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


def takes_encoded_images(model: PreTrainedModel) -> bool:
    return (
        "mm_encoder_outputs" in inspect.signature(model.forward).parameters
        and hasattr(model.base_model, "get_image_features")
        and not model.config.is_encoder_decoder
    )


class GenerateRunner:
    """`generate` knows each model's position ids, masks and cache, so even a single pass goes through it.

    Where the model takes encoded images, each is encoded once, and gives the visual embedding.
    """

    def __init__(
        self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, cache: ImageCache[EncodedImages]
    ) -> None:
        self.model = model
        self.cache = cache
        self.encodes_images = takes_encoded_images(model)
        ends = getattr(model.generation_config, "eos_token_id", None)
        ends = ends if isinstance(ends, list) else [ends]
        self.end_tokens = sorted({*ends, tokenizer.eos_token_id} - {None})
        self.pad_token = next(token for token in (tokenizer.pad_token_id, *self.end_tokens, 0) if token is not None)

    def first_tokens(self, prompts: Sequence[Prompt]) -> Iterator[FirstToken]:
        for batch in self.batches(prompts):
            (logits,) = self.generate(batch.inputs, max_new_tokens=1, output_logits=True, use_cache=False).logits
            yield from map(FirstToken, batch.positions, logits.log_softmax(-1), batch.embeddings, strict=True)

    def responses(self, prompts: Sequence[Prompt], limit: int) -> Iterator[Response]:
        """Greedy, and of at most `limit` tokens."""
        for batch in self.batches(prompts):
            likelihood = GreedyLikelihood()
            output = self.generate(batch.inputs, max_new_tokens=limit, logits_processor=[likelihood])
            written, steps = likelihood.written(output.sequences)
            for row, tokens in enumerate(written.tolist()):
                length = next((step for step, token in enumerate(tokens) if token in self.end_tokens), len(tokens))
                log_likelihood = steps[row, : length + 1].sum().item()
                yield Response(batch.positions[row], tokens[:length], log_likelihood, batch.embeddings[row])

    def follow(
        self, prompts: Sequence[Prompt], continuations: Sequence[Sequence[list[int]]]
    ) -> Iterator[Continuations]:
        """The logits along each of each prompt's continuations, when it is forced."""
        force = self._force_after_prefix if self.encodes_images else self._force_anew
        for position, prompt in enumerate(prompts):
            (batch,) = self.batches([prompt])
            yield Continuations(position, force(batch.inputs, continuations[position]), batch.embeddings[0])

    def generate(self, inputs: ModelInputs, **settings: Any) -> ModelOutput:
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

    def batches(self, prompts: Sequence[Prompt]) -> Iterator[Batch]:
        """Inputs for `generate`."""
        if not self.encodes_images:
            for position, prompt in enumerate(prompts):
                yield Batch([position], self._on_device(prompt.tokens | prompt.vision), [None])
            return
        encoded = self.encode_images(prompts)
        for positions in self.group_prompts(prompts):
            yield self._collate(positions, [prompts[position] for position in positions], encoded)

    def group_prompts(self, prompts: Sequence[Prompt]) -> Iterable[list[int]]:
        """The positions of the prompts that share a pass."""
        return [[position] for position in range(len(prompts))]

    def group_images(self, prompts: Sequence[Prompt]) -> Iterable[Sequence[Prompt]]:
        """The prompts whose images are encoded in one call."""
        return [[prompt] for prompt in prompts]

    def encode_images(self, prompts: Sequence[Prompt]) -> dict[Hashable, EncodedImages]:
        """Projected visual tokens, by the key of each prompt that has images."""
        distinct = {prompt.key: prompt for prompt in prompts if prompt.vision}
        cached = {key: self.cache.get(key) for key in distinct}
        encoded: dict[Hashable, EncodedImages] = {key: images for key, images in cached.items() if images}
        accepted = inspect.signature(self.model.base_model.get_image_features).parameters.keys()
        for group in self.group_images([prompt for key, prompt in distinct.items() if key not in encoded]):
            inputs = {name: _joined([prompt.vision[name] for prompt in group]) for name in group[0].vision & accepted}
            output = self.image_features(self._on_device(inputs))
            for index, prompt in enumerate(group):
                encoded[prompt.key] = _own_share(output, index, len(group))
                self.cache.put(prompt.key, encoded[prompt.key])
        return encoded

    def image_features(self, inputs: ModelInputs) -> ModelOutput:
        return self.model.base_model.get_image_features(**inputs, return_dict=True)

    def _collate(self, positions: list[int], prompts: list[Prompt], encoded: dict[Hashable, EncodedImages]) -> Batch:
        inputs = {name: self._left_padded(name, prompts) for name in prompts[0].tokens}
        if not prompts[0].vision:
            return Batch(positions, self._on_device(inputs), [None] * len(prompts))
        # Grids and sizes stay: some language models place their positions by them.
        layout = [name for name in prompts[0].vision if not name.startswith("pixel_")]
        layouts = {name: _joined([prompt.vision[name] for prompt in prompts]) for name in layout}
        images = [encoded[prompt.key] for prompt in prompts]
        features = ModelOutput(pooler_output=_joined([own["pooler_output"] for own in images]))
        if "deepstack_features" in images[0]:
            layers = zip(*(own["deepstack_features"] for own in images), strict=True)
            features["deepstack_features"] = [_joined(layer) for layer in layers]
        on_device = self._on_device(inputs | layouts) | {"mm_encoder_outputs": {"image": features}}
        return Batch(positions, on_device, [mean_token(own) for own in images])

    def _left_padded(self, name: str, prompts: Sequence[Prompt]) -> torch.Tensor:
        rows = [prompt.tokens[name][0] for prompt in prompts]
        padding = self.pad_token if name == "input_ids" else 0
        return pad_sequence(rows, batch_first=True, padding_value=padding, padding_side="left")

    def _on_device(self, inputs: ModelInputs) -> ModelInputs:
        return dict(BatchFeature(inputs).to(self.model.device, self.model.dtype))

    def _force_after_prefix(self, inputs: ModelInputs, continuations: Sequence[list[int]]) -> Iterator[torch.Tensor]:
        """The prompt is read once. One after another, so that there is never more than one copy of its KV cache."""
        prefix = self.generate(inputs, max_new_tokens=1, output_logits=True, cache_implementation="dynamic")
        for tokens in continuations:
            if not tokens:
                yield prefix.logits[0]
                continue
            forced = torch.tensor([tokens], device=self.model.device)
            logits = self.model(input_ids=forced, cache=copy.deepcopy(prefix.cache)).logits
            yield torch.cat([prefix.logits[0], logits[0].float()])

    def _force_anew(self, inputs: ModelInputs, continuations: Sequence[list[int]]) -> Iterator[torch.Tensor]:
        for tokens in continuations:
            force = ForcedTokens([*tokens, self.pad_token])
            output = self.generate(inputs, max_new_tokens=len(tokens) + 1, output_logits=True, logits_processor=[force])
            yield torch.cat(output.logits)


class ForcedTokens(LogitsProcessor):
    def __init__(self, tokens: Sequence[int]) -> None:
        self.tokens = iter(tokens)

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        forced = torch.full_like(scores, -torch.inf)
        forced[:, next(self.tokens)] = 0
        return forced


def mean_token(images: EncodedImages) -> torch.Tensor:
    """The visual embedding: `(width,)`."""
    return visual_tokens(images["pooler_output"]).float().mean(0).cpu()


def _joined(parts: Sequence[PerImage]) -> PerImage:
    tensors = [part for part in parts if isinstance(part, torch.Tensor)]
    return torch.cat(tensors) if tensors else list(chain.from_iterable(parts))


def _own_share(output: ModelOutput, index: int, count: int) -> EncodedImages:
    """Of one of `count` prompts whose images were encoded together."""

    def share(values: PerImage) -> PerImage:
        size = len(values) // count
        return values[index * size : (index + 1) * size]

    images: EncodedImages = {"pooler_output": share(output.pooler_output)}
    if getattr(output, "deepstack_features", None) is not None:
        images["deepstack_features"] = [share(layer) for layer in output.deepstack_features]
    return images
