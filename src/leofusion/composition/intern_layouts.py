"""The published InternViT and InternLM2 weights, as the native `InternVLVisionModel` and `LlamaForCausalLM`."""

from collections.abc import Callable, Sequence

import torch
from transformers import InternVLVisionConfig, InternVLVisionModel, LlamaConfig, LlamaForCausalLM

from ..configuration.configuration_v3fusion import Json
from ..pipelines.members import Dtype
from .checkpoints import load_complete
from .parts import Weights

VISION_NAMES = {
    "class_embedding": "cls_token",
    "position_embedding": "position_embeddings",
    "patch_embedding": "patch_embeddings.projection",
    "layers": "layer",
    "attn": "attention",
    "proj": "projection_layer",
    "ls1": "lambda_1",
    "ls2": "lambda_2",
    "norm1": "layernorm_before",
    "norm2": "layernorm_after",
}
LANGUAGE_NAMES = {
    "tok_embeddings": "embed_tokens",
    "attention": "self_attn",
    "wo": "o_proj",
    "feed_forward": "mlp",
    "w1": "gate_proj",
    "w2": "down_proj",
    "w3": "up_proj",
    "attention_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "output": "lm_head",
}
SHARED_FIELDS = ["hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "hidden_act"]
VISION_FIELDS = [*SHARED_FIELDS, "image_size", "patch_size", "norm_type", "layer_norm_eps"]
LANGUAGE_FIELDS = [
    *SHARED_FIELDS,
    *["num_key_value_heads", "vocab_size", "max_position_embeddings", "rms_norm_eps", "rope_theta", "rope_scaling"],
    *["bos_token_id", "eos_token_id", "pad_token_id", "tie_word_embeddings"],
]


def internvit_config(published: Json) -> InternVLVisionConfig:
    return InternVLVisionConfig(
        **{field: published[field] for field in VISION_FIELDS if field in published},
        attention_bias=published["qkv_bias"],
        use_qk_norm=published["qk_normalization"],
    )


def internlm2_config(published: Json) -> LlamaConfig:
    return LlamaConfig(
        **{field: published[field] for field in LANGUAGE_FIELDS if published.get(field) is not None},
        attention_bias=published.get("bias", True),
    )


def split_wqkv(fused: torch.Tensor, config: LlamaConfig) -> tuple[torch.Tensor, ...]:
    """InternLM2 stores, for each key-value head, its query heads, then its key, then its value."""
    groups = fused.unflatten(0, (config.num_key_value_heads, -1, config.head_dim))
    queries = groups[:, :-2]
    keys = groups[:, -2:-1]
    values = groups[:, -1:]
    return tuple(heads.flatten(0, 2) for heads in (queries, keys, values))


def _convert(
    weights: Weights, names: dict[str, str], fused: str, split: Callable[[torch.Tensor], Sequence[torch.Tensor]]
) -> Weights:
    converted = {}
    for key, tensor in weights.items():
        key = ".".join(names.get(part, part) for part in key.split("."))
        if f".{fused}." in key:
            for letter, part in zip("qkv", split(tensor), strict=True):
                converted[key.replace(fused, f"{letter}_proj")] = part.clone()  # views of one tensor cannot be saved
        else:
            converted[key] = tensor
    return converted


def load_internvit(source: str, published: Json, weights: Weights, dtype: Dtype) -> InternVLVisionModel:
    weights = _convert(weights, VISION_NAMES, "qkv", lambda fused: fused.chunk(3))
    return load_complete(
        InternVLVisionModel, source, config=internvit_config(published), state_dict=weights, dtype=dtype
    )


def load_internlm2(source: str, published: Json, weights: Weights, dtype: Dtype) -> LlamaForCausalLM:
    config = internlm2_config(published)
    weights = _convert(weights, LANGUAGE_NAMES, "wqkv", lambda fused: split_wqkv(fused, config))
    return load_complete(LlamaForCausalLM, source, config=config, state_dict=weights, dtype=dtype)
