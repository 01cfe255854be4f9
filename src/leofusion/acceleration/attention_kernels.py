"""Attention for vision towers that never holds all its scores at once."""

from collections.abc import Callable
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
    if query.device.type == "cpu":
        return _attend_in_blocks(query, key, value)
    return _attend_fused(query, key, value)


def _attend_fused(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """The fused kernels want one width, in a multiple of 8."""
    width = query.shape[-1] + -query.shape[-1] % 8
    value_width = value.shape[-1]
    query, key, value = (F.pad(part, (0, width - part.shape[-1])) for part in (query, key, value))
    attended = F.scaled_dot_product_attention(query, key, value, scale=1.0)
    return attended[..., :value_width].transpose(1, 2)


def _attend_in_blocks(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """A block is some of one head's queries, or all those of several heads."""
    batch, heads, tokens, _ = query.shape
    output = query.new_empty(batch, tokens, heads, value.shape[-1])
    block_rows = max(1, BLOCK_SCORES // key.shape[2])
    block_heads = max(1, block_rows // tokens)
    for item, head, row in product(range(batch), range(0, heads, block_heads), range(0, tokens, block_rows)):
        some_heads = slice(head, head + block_heads) if block_heads > 1 else head
        some_rows = slice(row, row + block_rows)
        weights = (query[item, some_heads, some_rows] @ key[item, some_heads].mT).softmax(-1)
        output[item, some_rows, some_heads] = (weights @ value[item, some_heads]).transpose(0, -2)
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
    if scaling is None:
        scaling = query.shape[-1] ** -0.5
    return attend(query * scaling, key, value), None


def register_attention(name: str, attention: Callable[..., tuple[torch.Tensor, None]]) -> None:
    """It gets the masks that SDPA would get."""
    AttentionInterface.register(name, attention)
    AttentionMaskInterface.register(name, AttentionMaskInterface()["sdpa"])


def use_tower_attention(tower: PreTrainedModel) -> None:
    """SAM picks a class by this setting, and knows only the stock names."""
    is_stock = tower.config._attn_implementation == "sdpa" and not tower.config.model_type.startswith("sam")
    if is_stock and tower._can_set_attn_implementation() and not cpu_has("amx_bf16"):
        tower.set_attn_implementation(ATTENTION)


register_attention(ATTENTION, tower_attention)
