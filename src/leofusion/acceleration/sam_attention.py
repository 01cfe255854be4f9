"""SAM's attention without its position bias ever being built: at 1024 pixels that is about 1 GiB a tile."""

from typing import Any

import torch
from torch.nn import functional as F
from transformers.models.sam import modeling_sam

from .attention_kernels import attend


def with_positions(
    query: torch.Tensor, key: torch.Tensor, by_row: torch.Tensor, by_column: torch.Tensor, scale: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """Longer queries and keys, whose product is scale * q.k + q.by_row[i, k] + q.by_column[j, l].

    `query` and `key` are [..., h, w, c]; the tables [h, h, c] and [w, w, c]. A query gains its bias for each row and
    each column, and a key gains the one-hot codes of its own.
    """
    height, width = query.shape[-3:-1]
    biases = torch.einsum("...ijc,ikc->...ijk", query, by_row), torch.einsum("...ijc,jlc->...ijl", query, by_column)
    rows, columns = (torch.eye(side, dtype=key.dtype, device=key.device) for side in (height, width))
    codes = (code.expand(*key.shape[:-1], -1) for code in (rows[:, None], columns[None]))
    return torch.cat([query * scale, *biases], -1), torch.cat([key, *codes], -1)


class SamAttention(modeling_sam.SamVisionAttention):
    """The same weights and outputs. It cuts the windows itself, so that their padding skips the linear layers."""

    window: int

    def forward(self, hidden_states: torch.Tensor, **kwargs: Any) -> tuple[torch.Tensor, None]:
        """[tiles, h, w, c]."""
        _, height, width, channels = hidden_states.shape
        qkv, rows, columns = self.qkv(hidden_states), self.window or height, self.window or width
        if height % rows or width % columns:
            qkv = F.pad(qkv, (0, 0, 0, -width % columns, 0, -height % rows))
            qkv[:, height:] = qkv[:, :, width:] = self.qkv(hidden_states.new_zeros(1, channels))
        # [tiles, down, rows, across, columns, 3, heads, c] -> [3, tiles, down, across, heads, rows, columns, c]
        grid = qkv.unflatten(3, (3, self.num_attention_heads, -1)).unflatten(2, (-1, columns)).unflatten(1, (-1, rows))
        query, key, value = grid.permute(5, 0, 1, 3, 6, 2, 4, 7)
        by_row = self.get_rel_pos(rows, rows, self.rel_pos_h).to(query)
        by_column = self.get_rel_pos(columns, columns, self.rel_pos_w).to(query)
        parts = (*with_positions(query, key, by_row, by_column, self.scale), value)
        attended = attend(*(part.flatten(4, 5).flatten(0, 2) for part in parts))
        joined = attended.reshape(*value.shape[:3], rows, columns, channels).transpose(2, 3).flatten(3, 4).flatten(1, 2)
        return self.proj(joined[:, :height, :width].contiguous()), None


def use_sam_attention(tower: Any) -> None:
    """Does nothing to another tower, or where eager attention was asked for."""
    for layer in tower.modules() if tower.config._attn_implementation == "sdpa" else ():
        if isinstance(layer, modeling_sam.SamVisionLayer) and layer.attn.use_rel_pos and not layer.attn.dropout:
            layer.attn.__class__ = SamAttention
            layer.attn.window, layer.window_size = layer.window_size, 0
