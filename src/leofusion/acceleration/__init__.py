"""Faster ways to run members and LEO, which give the plain ones' results.

A checkpoint's code finds this package through `installed_acceleration`, and calls only the names here. Stored
checkpoints go on calling them, so `INTERFACE` must change with their signatures or with what a runner is asked.
"""

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ..pipelines.members import ImageCache, Runtime
from ..pipelines.runner_generate import EncodedImages, GenerateRunner, takes_encoded_images
from .attention_kernels import use_tower_attention
from .packed_linear import pack_linear_layers
from .runner_batching import BatchingRunner
from .runner_packing import PackingRunner, can_pack
from .sam_attention import use_sam_attention

__all__ = ["INTERFACE", "fastest_runner", "pack_linear_layers", "use_sam_attention", "use_tower_attention"]

INTERFACE = 1


def fastest_runner(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, cache: ImageCache[EncodedImages], runtime: Runtime
) -> GenerateRunner:
    if not takes_encoded_images(model):
        return GenerateRunner(model, tokenizer, cache)
    runner = PackingRunner if can_pack(model) else BatchingRunner
    return runner(model, tokenizer, cache, runtime)
