"""Attention for vision towers that never holds all its scores at once."""

from itertools import product
from typing import Any

import torch
from torch.nn import functional as F
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

from ..pipelines.members import cpu_has

ATTENTION = "leofusion_towers"
BLOCK_SCORES = 2**20  # held at once, so that they stay in the processor's cache
STOCK_ATTENTION = AttentionInterface()["sdpa"]


def attend(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """softmax(QK')V, unscaled and unmasked: `(batch, heads, tokens, width)` to `(batch, tokens, heads, V's width)`."""
    if query.device.type != "cpu":
        # The fused kernels want one width, in a multiple of 8.
        width, kept = query.shape[-1] + -query.shape[-1] % 8, value.shape[-1]
        query, key, value = (F.pad(part, (0, width - part.shape[-1])) for part in (query, key, value))
        return F.scaled_dot_product_attention(query, key, value, scale=1.0)[..., :kept].transpose(1, 2)
    batch, heads, tokens, _ = query.shape
    output = query.new_empty(batch, tokens, heads, value.shape[-1])
    rows = max(1, BLOCK_SCORES // key.shape[2])
    step = max(1, rows // tokens)
    for item, head, row in product(range(batch), range(0, heads, step), range(0, tokens, rows)):
        some, span = slice(head, head + step) if step > 1 else head, slice(row, row + rows)
        weights = (query[item, some, span] @ key[item, some].mT).softmax(-1)
        output[item, span, some] = (weights @ value[item, some]).transpose(0, -2)
    return output


def tower_attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    scaling: float | None = None,
    **kwargs: Any,
) -> tuple[torch.Tensor, None]:
    """transformers' interface. Without AMX, PyTorch's fused attention leaves a CPU's bfloat16 units idle."""
    causal = getattr(module, "is_causal", True) if kwargs.get("is_causal") is None else kwargs["is_causal"]
    special = attention_mask is not None or kwargs.get("position_bias") is not None or kwargs.get("dropout")
    suited = query.device.type == "cpu" and query.dtype == torch.bfloat16 and query.shape[1] == key.shape[1]
    if causal or special or not suited:
        return STOCK_ATTENTION(module, query, key, value, attention_mask, scaling=scaling, **kwargs)
    return attend(query * (query.shape[-1] ** -0.5 if scaling is None else scaling), key, value), None


def register_attention(name: str, attention: Any) -> None:
    """It gets the masks that SDPA would get."""
    AttentionInterface.register(name, attention)
    AttentionMaskInterface.register(name, AttentionMaskInterface()["sdpa"])


def use_tower_attention(tower: PreTrainedModel) -> None:
    """SAM picks a class by this setting, and knows only the stock names."""
    is_stock = tower.config._attn_implementation == "sdpa" and not tower.config.model_type.startswith("sam")
    if is_stock and tower._can_set_attn_implementation() and not cpu_has("amx_bf16"):
        tower.set_attn_implementation(ATTENTION)


register_attention(ATTENTION, tower_attention)
