"""Sets a pretrained tower to the input size at which it gives the wanted number of tokens."""

import copy
import math
from dataclasses import replace

import torch
from torch.nn import functional as F
from transformers import PreTrainedModel

from ..configuration.configuration_leo import Branch, side_of
from .checkpoints import load_complete
from .parts import Tower

# The paper's figures. A larger factor would widen the projector, and slow the tower, for the same tokens.
MAX_UNSHUFFLE = 4
MAX_TOKENS_PER_SIDE = 16


def natural_tokens_per_side(branch: Branch) -> int:
    """For a first tower that brings no projector: an unshuffle by 2, as in the paper, up to its 256 tokens."""
    return min(MAX_TOKENS_PER_SIDE, max(1, branch.patches_per_side // 2))


def resize_tower(tower: Tower, tokens_per_side: int, size: int | None = None) -> Tower:
    """Run at `size`, or else as close to the pretrained size as that number of tokens allows."""
    step = tokens_per_side * side_of(tower.branch.vision_config.patch_size)
    if size is None:
        nearest_unshuffle = max(1, round(tower.branch.image_size / step))
        size = step * min(MAX_UNSHUFFLE, nearest_unshuffle)
    if size < step or size % step:
        raise ValueError(f"For {tokens_per_side**2} tokens the tower's size must be a multiple of {step}, not {size}.")
    model = tower.model if size == tower.branch.image_size else _resized(tower, size)
    branch = replace(tower.branch, vision_config=model.config, unshuffle=size // step)
    return replace(tower, model=model, branch=branch)


def _resized(tower: Tower, size: int) -> PreTrainedModel:
    model_class = type(tower.model)
    config = copy.deepcopy(tower.model.config)
    config.image_size = size if isinstance(config.image_size, int) else (size, size)
    with torch.device("meta"):
        shapes = {name: tensor.shape for name, tensor in model_class(config).state_dict().items()}
    weights = dict(tower.model.state_dict())
    for name, table in weights.items():
        if table.shape != shapes[name]:
            weights[name] = _resize_table(name, table.float(), shapes[name], tower.branch).to(table.dtype)
    return load_complete(model_class, config.model_type, config=config, state_dict=weights, dtype=tower.model.dtype)


def _resize_table(name: str, table: torch.Tensor, shape: torch.Size, old: Branch) -> torch.Tensor:
    """Interpolate a position table once, as these architectures would on every call at another size."""
    if "rel_pos" in name:  # SAM's, over the distances along one axis
        return F.interpolate(table.T[None], shape[0], mode="linear")[0].T.contiguous()
    rows = table.flatten(0, -2)
    old_side = old.patches_per_side
    class_rows, patch_rows = rows.tensor_split([-(old_side**2)])
    side = math.isqrt(shape[:-1].numel() - len(class_rows))
    grid = patch_rows.T.unflatten(1, (old_side, old_side))[None]
    antialias = old.vision_config.model_type == "dinov2_with_registers"  # the only one that was trained so
    grid = F.interpolate(grid, (side, side), mode="bicubic", antialias=antialias)
    return torch.cat([class_rows, grid[0].flatten(1).T]).reshape(shape)
