"""SAM's attention without its position bias ever being built: at 1024 pixels that is about 1 GiB a tile."""

from typing import Any

import torch
from torch.nn import functional as F
from transformers import PreTrainedModel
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
    row_biases = torch.einsum("...ijc,ikc->...ijk", query, by_row)
    column_biases = torch.einsum("...ijc,jlc->...ijl", query, by_column)
    row_codes = torch.eye(height, dtype=key.dtype, device=key.device)[:, None].expand(*key.shape[:-1], -1)
    column_codes = torch.eye(width, dtype=key.dtype, device=key.device)[None].expand(*key.shape[:-1], -1)
    longer_query = torch.cat([query * scale, row_biases, column_biases], -1)
    longer_key = torch.cat([key, row_codes, column_codes], -1)
    return longer_query, longer_key


class SamAttention(modeling_sam.SamVisionAttention):
    """The same weights and outputs. It cuts the windows itself, so that their padding skips the linear layers."""

    window: int

    def forward(self, hidden_states: torch.Tensor, **kwargs: Any) -> tuple[torch.Tensor, None]:
        """[tiles, h, w, c]."""
        _, height, width, channels = hidden_states.shape
        rows = self.window or height
        columns = self.window or width
        qkv = self.qkv(hidden_states)
        if height % rows or width % columns:
            qkv = F.pad(qkv, (0, 0, 0, -width % columns, 0, -height % rows))
            padding = self.qkv(hidden_states.new_zeros(1, channels))
            qkv[:, height:] = padding
            qkv[:, :, width:] = padding
        # [tiles, down, rows, across, columns, 3, heads, c] -> [3, tiles, down, across, heads, rows, columns, c]
        grid = qkv.unflatten(3, (3, self.num_attention_heads, -1)).unflatten(2, (-1, columns)).unflatten(1, (-1, rows))
        query, key, value = grid.permute(5, 0, 1, 3, 6, 2, 4, 7)
        by_row = self.get_rel_pos(rows, rows, self.rel_pos_h).to(query)
        by_column = self.get_rel_pos(columns, columns, self.rel_pos_w).to(query)
        query, key = with_positions(query, key, by_row, by_column, self.scale)
        # Each window is one item of a batch: [windows, heads, rows * columns, c].
        attended = attend(*(part.flatten(4, 5).flatten(0, 2) for part in (query, key, value)))
        windows = attended.reshape(*value.shape[:3], rows, columns, channels)
        joined = windows.transpose(2, 3).flatten(3, 4).flatten(1, 2)
        return self.proj(joined[:, :height, :width].contiguous()), None


def use_sam_attention(tower: PreTrainedModel) -> None:
    """Does nothing to another tower, or where eager attention was asked for."""
    if tower.config._attn_implementation != "sdpa":
        return
    for layer in tower.modules():
        if isinstance(layer, modeling_sam.SamVisionLayer) and layer.attn.use_rel_pos and not layer.attn.dropout:
            layer.attn.__class__ = SamAttention
            layer.attn.window = layer.window_size
            layer.window_size = 0
