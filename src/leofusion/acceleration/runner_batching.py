"""For most models: prompts batched by length, and on an accelerator their images too."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ..pipelines.members import ImageCache, Runtime
from ..pipelines.prompt_encoder import Prompt
from ..pipelines.runner_generate import EncodedImages, GenerateRunner

# The most tokens in a batch's prompts, padding included.
CPU_TOKENS = 2048
ACCELERATOR_TOKENS = 16384
# These towers join a batch's patches into one sequence, under a mask that grows with the square of its length.
ONE_SEQUENCE_TOWERS = ("pixtral",)


class BatchingRunner(GenerateRunner):
    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        cache: ImageCache[EncodedImages],
        runtime: Runtime,
    ) -> None:
        super().__init__(model, tokenizer, cache)
        self.runtime = runtime
        self.on_cpu = model.device.type == "cpu"

    def group_images(self, prompts: Sequence[Prompt]) -> Iterator[Sequence[Prompt]]:
        """Those of one shape. On a CPU, more images a call only cost memory."""
        alike = defaultdict(list)
        for prompt in prompts:
            shapes = [getattr(value, "shape", id(value)) for value in prompt.vision.values()]
            alike[len(prompt.key), *shapes].append(prompt)
        tower = getattr(getattr(self.model.config, "vision_config", None), "model_type", None)
        size = 1 if self.on_cpu or tower in ONE_SEQUENCE_TOWERS else self.runtime.batch_size
        for group in alike.values():
            yield from batched(group, size, strict=False)

    def group_prompts(self, prompts: Sequence[Prompt]) -> Iterator[list[int]]:
        """Those of like length, all with images or all without."""
        budget = CPU_TOKENS if self.on_cpu else ACCELERATOR_TOKENS
        batch: list[int] = []
        for position in sorted(range(len(prompts)), key=lambda i: (bool(prompts[i].vision), len(prompts[i]))):
            prompt = prompts[position]
            is_full = len(batch) == self.runtime.batch_size or (len(batch) + 1) * len(prompt) > budget
            if batch and (is_full or bool(prompt.vision) != bool(prompts[batch[0]].vision)):
                yield batch
                batch = []
            batch.append(position)
        if batch:
            yield batch
