"""The fastest path on a CPU, for the models that put their visual tokens straight into a plain decoder."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from transformers.utils import ModelOutput

from ..modeling.packed_linear import pack_linear_layers
from ..modeling.token_fusion import fill_placeholders, visual_tokens
from .batching_runner import BatchingRunner, mean_token
from .image_cache import ImageCache
from .prompt_encoder import Prompt
from .runtime import Runtime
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
# For read images. An open question is read again to rate answers, so there it holds a window of SmolVLM-500M's.
BEGINNINGS_BYTES = {"choice": 32 * 2**20, "open": 192 * 2**20}


def can_pack(model: Any) -> bool:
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
    """A prompt is read in two parts: up to its last image, which its other questions share, and the rest."""

    def __init__(self, model: Any, tokenizer: Any, cache: ImageCache, runtime: Runtime) -> None:
        super().__init__(model, tokenizer, cache, runtime)
        self.reader = RunReader(model.get_decoder())
        self.beginnings = {kind: ImageCache(size) for kind, size in BEGINNINGS_BYTES.items()}
        self.suppressed = list(model.generation_config.suppress_tokens or ())
        pack_linear_layers(model)

    def first_tokens(self, prompts: Sequence[Prompt]) -> Iterator[tuple[int, torch.Tensor, Any]]:
        for positions, runs, embeddings in self._read(prompts, keep=False):
            yield from zip(positions, self._next_logits(runs).log_softmax(-1), embeddings, strict=True)

    def responses(self, prompts: Sequence[Prompt], limit: int) -> Iterator[tuple[int, list[int], float, Any]]:
        for positions, runs, embeddings in self._read(prompts, keep=True):
            tokens, likelihoods = [list[int]() for _ in runs], [0.0] * len(runs)
            writing = dict(enumerate(runs))
            runs.clear()
            while writing:
                logits = self._next_logits(list(writing.values()))
                logits[:, self.suppressed] = -torch.inf
                log_probs, chosen = logits.log_softmax(-1).max(-1)
                for row, log_prob, token in zip(list(writing), log_probs.tolist(), chosen.tolist(), strict=True):
                    likelihoods[row] += log_prob
                    tokens[row] += [] if token in self.end_tokens else [token]
                    last = writing.pop(row)
                    if token not in self.end_tokens and len(tokens[row]) < limit:
                        writing[row] = TokenRun(self._embed([token]), last, keep=True)
                self.reader.read(deque(writing.values()))
            yield from zip(positions, tokens, likelihoods, embeddings, strict=True)

    def follow(
        self, prompts: Sequence[Prompt], continuations: Sequence[Sequence[list[int]]]
    ) -> Iterator[tuple[int, Iterator[torch.Tensor], Any]]:
        for positions, runs, embeddings in self._read(prompts, keep=True):
            branches = [
                [TokenRun(self._embed(tokens), run) for tokens in continuations[position]]
                for position, run in zip(positions, runs, strict=True)
            ]
            self.reader.read(deque(branch for own in branches for branch in own if len(branch.embeddings)))
            for position, run, own, embedding in zip(positions, runs, branches, embeddings, strict=True):
                steps = [torch.cat([run.states[-1:], branch.states]) for branch in own]
                yield position, self._logits_of_each(steps), embedding

    def _read(self, prompts: Sequence[Prompt], keep: bool) -> Iterator[tuple[list[int], list[TokenRun], list[Any]]]:
        """In batches: positions in `prompts`, the last run of each, read, and their visual embeddings."""
        features, size = self._encode(prompts), self.runtime.batch_size
        beginnings = self.beginnings["open" if keep else "choice"]
        order = sorted(range(len(prompts)), key=lambda position: prompts[position].key[1:])
        for positions in (order[start : start + size] for start in range(0, len(order), size)):
            runs, last_runs, fresh = deque[TokenRun](), [], dict[Any, TokenRun]()
            for prompt in (prompts[position] for position in positions):
                ids, beginning = prompt.tokens["input_ids"][0], None
                embeddings, shared = self._embed(ids), 0
                if prompt.vision:
                    places = ids == self.model.config.image_token_id
                    visual = visual_tokens(features[prompt.key]["pooler_output"])
                    embeddings = fill_placeholders(embeddings, places, visual)
                    shared = min(int(places.nonzero().max()) + 1, len(ids) - 1)
                    key = (*prompt.key, ids[:shared].numpy().tobytes())
                    if key not in fresh and (memory := beginnings.get(key)) is not None:
                        beginning = TokenRun(embeddings[:0], start=shared, memory=list(memory))
                    else:
                        beginning = fresh[key] = fresh.get(key) or _chain(runs, embeddings[:shared], None, keep=True)
                last_runs.append(_chain(runs, embeddings[shared:], beginning, keep))
            self.reader.read(runs)
            for key, beginning in fresh.items():
                # In one piece: many small tensors that live long would keep the heap around them from being reused.
                beginnings.put(key, torch.stack(beginning.memory))
            images = (features.get(prompts[position].key) for position in positions)
            yield positions, last_runs, [image and mean_token(image["pooler_output"]) for image in images]

    def _encode_batch(self, inputs: dict[str, Any]) -> Any:
        """A tile at a time, which is as fast on a CPU, and stays in its cache."""
        if not all(name.startswith("pixel_") for name in inputs):  # as Pixtral's sizes
            return super()._encode_batch(inputs)
        pixels = {name: value.split(1, TILE_AXES[self.model.config.model_type]) for name, value in inputs.items()}
        tiles = (dict(zip(pixels, parts, strict=True)) for parts in zip(*pixels.values(), strict=True))
        encode = super()._encode_batch
        return ModelOutput(pooler_output=[part for tile in tiles for part in encode(tile).pooler_output])

    def _embed(self, tokens: Any) -> torch.Tensor:
        return self.model.get_input_embeddings()(torch.as_tensor(tokens, dtype=torch.long))

    def _next_logits(self, runs: Sequence[TokenRun]) -> torch.Tensor:
        return self.model.get_output_embeddings()(torch.stack([run.states[-1] for run in runs])).float()

    def _logits_of_each(self, steps: Sequence[torch.Tensor]) -> Iterator[torch.Tensor]:
        for some in (steps[start : start + 8] for start in range(0, len(steps), 8)):
            yield from self.model.get_output_embeddings()(torch.cat(list(some))).float().split(list(map(len, some)))


def _chain(runs: deque[TokenRun], embeddings: torch.Tensor, parent: TokenRun | None, keep: bool) -> TokenRun:
    """Add `embeddings` to `runs` in pieces that each fit a pass, and return the last."""
    *early, last = embeddings.split(PASS_TOKENS)
    for piece in early:
        runs.append(parent := TokenRun(piece, parent, keep=True))
    runs.append(run := TokenRun(last, parent, keep))
    return run
