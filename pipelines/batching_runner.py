"""For most models: images encoded once, prompts batched by length, and one prefix shared by many continuations."""

import copy
import inspect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers.utils import ModelOutput

from ..modeling.token_fusion import visual_tokens
from .generating_runner import GeneratingRunner
from .image_cache import ImageCache
from .prompt_encoder import Prompt
from .runtime import Runtime

CPU_TOKENS, ACCELERATOR_TOKENS = 2048, 16384  # a batch's prompts, padding included
# These towers join a batch's patches into one sequence, under a mask that grows with the square of its length.
ONE_SEQUENCE_TOWERS = ("pixtral",)


def takes_encoded_images(model: Any) -> bool:
    return (
        "mm_encoder_outputs" in inspect.signature(model.forward).parameters
        and hasattr(model.base_model, "get_image_features")
        and not model.config.is_encoder_decoder
    )


class BatchingRunner(GeneratingRunner):
    def __init__(self, model: Any, tokenizer: Any, cache: ImageCache, runtime: Runtime) -> None:
        super().__init__(model, tokenizer)
        self.cache, self.runtime = cache, runtime
        self.on_cpu = model.device.type == "cpu"
        self.encoder_inputs = inspect.signature(model.base_model.get_image_features).parameters.keys()

    def batches(self, prompts: Sequence[Prompt]) -> Iterator[tuple[list[int], dict[str, Any], list[Any]]]:
        features = self._encode(prompts)
        for positions in self._by_length(prompts):
            batch = [prompts[position] for position in positions]
            inputs = {name: self._left_padded(name, batch) for name in batch[0].tokens}
            if not batch[0].vision:
                yield positions, self.on_device(inputs), [None] * len(batch)
                continue
            # Grids and sizes stay: some language models place their positions by them.
            layout = [name for name in batch[0].vision if not name.startswith("pixel_")]
            inputs = self.on_device({**inputs, **{name: _joined([p.vision[name] for p in batch]) for name in layout}})
            encoded = [features[prompt.key] for prompt in batch]
            outputs = ModelOutput(pooler_output=_joined([image["pooler_output"] for image in encoded]))
            if "deepstack_features" in encoded[0]:
                layers = zip(*(image["deepstack_features"] for image in encoded), strict=True)
                outputs["deepstack_features"] = [_joined(layer) for layer in layers]
            embeddings = [mean_token(image["pooler_output"]) for image in encoded]
            yield positions, {**inputs, "mm_encoder_outputs": {"image": outputs}}, embeddings

    def _force_each(self, inputs: dict[str, Any], continuations: Sequence[list[int]]) -> Iterator[torch.Tensor]:
        """One after another, so that there is never more than one copy of the prefix's cache."""
        prefix = self.generate(inputs, max_new_tokens=1, output_logits=True, cache_implementation="dynamic")
        for tokens in continuations:
            if not tokens:
                yield prefix.logits[0]
                continue
            forced = torch.tensor([tokens], device=self.model.device)
            logits = self.model(input_ids=forced, cache=copy.deepcopy(prefix.cache)).logits
            yield torch.cat([prefix.logits[0], logits[0].float()])

    def _encode(self, prompts: Sequence[Prompt]) -> dict[Any, dict[str, Any]]:
        """Projected visual tokens by prompt key. On a CPU, more images a call only cost memory."""
        features = {prompt.key: self.cache.get(prompt.key) for prompt in prompts if prompt.vision}
        alike = defaultdict(list)
        for prompt in {p.key: p for p in prompts if p.vision and features[p.key] is None}.values():
            alike[len(prompt.key), *(getattr(value, "shape", id(value)) for value in prompt.vision.values())].append(
                prompt
            )
        tower = getattr(getattr(self.model.config, "vision_config", None), "model_type", None)
        step = 1 if self.on_cpu or tower in ONE_SEQUENCE_TOWERS else self.runtime.batch_size
        for batch in (group[i : i + step] for group in alike.values() for i in range(0, len(group), step)):
            names = batch[0].vision.keys() & self.encoder_inputs
            inputs = self.on_device({name: _joined([prompt.vision[name] for prompt in batch]) for name in names})
            output = self._encode_batch(inputs)
            for index, prompt in enumerate(batch):
                image = {"pooler_output": _share(output.pooler_output, index, len(batch))}
                if (layers := getattr(output, "deepstack_features", None)) is not None:
                    image["deepstack_features"] = [_share(layer, index, len(batch)) for layer in layers]
                features[prompt.key] = image
                self.cache.put(prompt.key, image)
        return features

    def _encode_batch(self, inputs: dict[str, Any]) -> Any:
        return self.model.base_model.get_image_features(**inputs, return_dict=True)

    def _by_length(self, prompts: Sequence[Prompt]) -> Iterator[list[int]]:
        budget = CPU_TOKENS if self.on_cpu else ACCELERATOR_TOKENS
        batch: list[int] = []
        for position in sorted(range(len(prompts)), key=lambda i: (bool(prompts[i].vision), len(prompts[i]))):
            prompt = prompts[position]
            full = len(batch) == self.runtime.batch_size or (len(batch) + 1) * len(prompt) > budget
            if batch and (full or bool(prompt.vision) != bool(prompts[batch[0]].vision)):
                yield batch
                batch = []
            batch.append(position)
        if batch:
            yield batch

    def _left_padded(self, name: str, batch: Sequence[Prompt]) -> torch.Tensor:
        rows = [prompt.tokens[name][0] for prompt in batch]
        return pad_sequence(rows, True, self.pad_token if name == "input_ids" else 0, padding_side="left")


def _joined(parts: Sequence[Any]) -> Any:
    """Models keep per-image values in a tensor or in a list."""
    return torch.cat(list(parts)) if torch.is_tensor(parts[0]) else list(chain.from_iterable(parts))


def _share(values: Any, index: int, count: int) -> Any:
    size = len(values) // count
    return values[index * size : (index + 1) * size]


def mean_token(tokens: Any) -> torch.Tensor:
    return visual_tokens(tokens).float().mean(0).cpu()
