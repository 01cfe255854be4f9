"""The fastest path on a CPU, for the models that put their visual tokens straight into a plain decoder."""

from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import ModelOutput

from ..modeling.token_fusion import fill_placeholders
from ..pipelines.members import ImageCache, Runtime
from ..pipelines.prompt_encoder import ModelInputs, Prompt
from ..pipelines.runner_generate import Continuations, Embedding, EncodedImages, FirstToken, Response, mean_token
from ..processing.tile_budget import visual_tokens
from .packed_linear import pack_linear_layers
from .runner_batching import BatchingRunner
from .token_runs import PASS_TOKENS, RunReader, TokenRun

# For each, the axis of its pixel inputs along which the tiles lie. It encodes each tile apart.
TILE_AXES = {"idefics3": 1, "smolvlm": 1, "internvl": 0, "llava": 0, "leo": 0}
DECODERS = ("llama", "mistral", "qwen2", "qwen3")
# What `generate` would apply to a greedy answer, and this runner does not.
DECODING_RULES = (
    "bad_words_ids",
    "begin_suppress_tokens",
    "min_length",
    "min_new_tokens",
    "no_repeat_ngram_size",
    "sequence_bias",
)
# For shared prefixes' KV caches. An open question is read again to rate answers, so there they hold a window of
# SmolVLM-500M's.
PREFIX_BYTES = {"choice": 32 * 2**20, "open": 192 * 2**20}
LOGITS_AT_ONCE = 8  # continuations


class ReadPrompts(NamedTuple):
    positions: Sequence[int]
    last_runs: list[TokenRun]
    embeddings: list[Embedding]


def can_pack(model: PreTrainedModel) -> bool:
    text = model.config.get_text_config()
    return (
        model.config.model_type in TILE_AXES
        and text.model_type in DECODERS
        and text._attn_implementation == "sdpa"
        and not getattr(text, "sliding_window", None)
        and text.rope_parameters["rope_type"] != "longrope"  # it depends on the longest sequence of a pass
        and not any(getattr(model.generation_config, rule, None) for rule in DECODING_RULES)
        and all(weight.device.type == "cpu" for weight in model.parameters())
    )


class PackingRunner(BatchingRunner):
    """A prompt is read in two parts: its prefix up to the last image, which other questions share, and the rest."""

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        cache: ImageCache[EncodedImages],
        runtime: Runtime,
    ) -> None:
        super().__init__(model, tokenizer, cache, runtime)
        self.reader = RunReader(model.get_decoder())
        self.prefix_caches = {kind: ImageCache[torch.Tensor](size) for kind, size in PREFIX_BYTES.items()}
        self.suppressed = list(model.generation_config.suppress_tokens or ())
        pack_linear_layers(model)

    def first_tokens(self, prompts: Sequence[Prompt]) -> Iterator[FirstToken]:
        for positions, runs, embeddings in self._read(prompts, keep=False):
            log_probs = self._next_logits(runs).log_softmax(-1)
            yield from map(FirstToken, positions, log_probs, embeddings, strict=True)

    def responses(self, prompts: Sequence[Prompt], limit: int) -> Iterator[Response]:
        for positions, runs, embeddings in self._read(prompts, keep=True):
            tokens: list[list[int]] = [[] for _ in runs]
            log_likelihoods = [0.0] * len(runs)
            writing = dict(enumerate(runs))
            runs.clear()  # so that each step frees the one before
            while writing:
                logits = self._next_logits(list(writing.values()))
                logits[:, self.suppressed] = -torch.inf
                log_probs, chosen = logits.log_softmax(-1).max(-1)
                for row, log_prob, token in zip(list(writing), log_probs.tolist(), chosen.tolist(), strict=True):
                    log_likelihoods[row] += log_prob
                    last = writing.pop(row)
                    if token in self.end_tokens:
                        continue
                    tokens[row].append(token)
                    if len(tokens[row]) < limit:
                        writing[row] = TokenRun(self._embed([token]), last, keep=True)
                self.reader.read(deque(writing.values()))
            yield from map(Response, positions, tokens, log_likelihoods, embeddings, strict=True)

    def follow(
        self, prompts: Sequence[Prompt], continuations: Sequence[Sequence[list[int]]]
    ) -> Iterator[Continuations]:
        for positions, runs, embeddings in self._read(prompts, keep=True):
            branches = [
                [TokenRun(self._embed(tokens), run) for tokens in continuations[position]]
                for position, run in zip(positions, runs, strict=True)
            ]
            self.reader.read(deque(branch for own in branches for branch in own if len(branch.embeddings)))
            for position, run, own, embedding in zip(positions, runs, branches, embeddings, strict=True):
                states = [torch.cat([run.states[-1:], branch.states]) for branch in own]
                yield Continuations(position, self._logits_of_each(states), embedding)

    def image_features(self, inputs: ModelInputs) -> ModelOutput:
        """A tile at a time, which is as fast on a CPU, and stays in its cache."""
        if not all(name.startswith("pixel_") for name in inputs):  # as Pixtral's sizes
            return super().image_features(inputs)
        axis = TILE_AXES[self.model.config.model_type]
        tokens = []
        for parts in zip(*(value.split(1, axis) for value in inputs.values()), strict=True):
            tile = dict(zip(inputs, parts, strict=True))
            tokens.extend(super().image_features(tile).pooler_output)
        return ModelOutput(pooler_output=tokens)

    def _read(self, prompts: Sequence[Prompt], keep: bool) -> Iterator[ReadPrompts]:
        """In batches, with the prompts on one image together. `keep` says whether more tokens will follow."""
        encoded = self.encode_images(prompts)
        order = sorted(range(len(prompts)), key=lambda position: prompts[position].key[1:])
        for positions in batched(order, self.runtime.batch_size, strict=False):
            batch = [prompts[position] for position in positions]
            embeddings = [mean_token(encoded[prompt.key]) if prompt.vision else None for prompt in batch]
            yield ReadPrompts(positions, self._read_batch(batch, encoded, keep), embeddings)

    def _read_batch(self, batch: list[Prompt], encoded: dict[Hashable, EncodedImages], keep: bool) -> list[TokenRun]:
        prefix_cache = self.prefix_caches["open" if keep else "choice"]
        new_prefixes: dict[Hashable, TokenRun] = {}
        queue: deque[TokenRun] = deque()
        last_runs = []
        for prompt in batch:
            ids = prompt.tokens["input_ids"][0]
            embeddings = self._embed(ids)
            if not prompt.vision:
                last_runs.append(_enqueue(queue, embeddings, None, keep))
                continue
            places = ids == self.model.config.image_token_id
            embeddings = fill_placeholders(embeddings, places, visual_tokens(encoded[prompt.key]["pooler_output"]))
            shared = min(int(places.nonzero().max()) + 1, len(ids) - 1)
            key = (*prompt.key, ids[:shared].numpy().tobytes())
            kv_cache = prefix_cache.get(key)
            if kv_cache is None and key not in new_prefixes:
                new_prefixes[key] = _enqueue(queue, embeddings[:shared], None, keep=True)
            if kv_cache is None:
                prefix = new_prefixes[key]
            else:
                prefix = TokenRun(embeddings[:0], start=shared, kv_cache=list(kv_cache))
            last_runs.append(_enqueue(queue, embeddings[shared:], prefix, keep))
        self.reader.read(queue)
        for new_key, prefix in new_prefixes.items():
            # In one piece: many small tensors that live long would keep the heap around them from being reused.
            prefix_cache.put(new_key, torch.stack(prefix.kv_cache))
        return last_runs

    def _embed(self, tokens: torch.Tensor | list[int]) -> torch.Tensor:
        return self.model.get_input_embeddings()(torch.as_tensor(tokens, dtype=torch.long))

    def _logits(self, states: torch.Tensor) -> torch.Tensor:
        return self.model.get_output_embeddings()(states).float()

    def _next_logits(self, runs: Sequence[TokenRun]) -> torch.Tensor:
        return self._logits(torch.stack([run.states[-1] for run in runs]))

    def _logits_of_each(self, states: Sequence[torch.Tensor]) -> Iterator[torch.Tensor]:
        for some in batched(states, LOGITS_AT_ONCE, strict=False):
            yield from self._logits(torch.cat(some)).split([len(own) for own in some])


def _enqueue(queue: deque[TokenRun], embeddings: torch.Tensor, parent: TokenRun | None, keep: bool) -> TokenRun:
    """Add `embeddings` to `queue` in pieces that each fit a pass, and return the last."""
    *early, last = embeddings.split(PASS_TOKENS)
    for piece in early:
        parent = TokenRun(piece, parent, keep=True)
        queue.append(parent)
    queue.append(TokenRun(last, parent, keep))
    return queue[-1]
