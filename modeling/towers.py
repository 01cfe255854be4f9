"""From tiles to one tower's unshuffled features: the part of LEO that training leaves frozen."""

import torch
from torch.nn import functional as F
from transformers import PreTrainedModel

from ..configuration.configuration_leo import Branch, LeoConfig


def pixel_unshuffle(grid: torch.Tensor, factor: int) -> torch.Tensor:
    """Fold each r x r block of patches into one token: [tiles, h, w, c] -> [tiles, h/r * w/r, r * r * c].

    Channels are ordered (row, column, c), as the pretrained projectors of InternVL and SmolVLM expect;
    `torch.pixel_unshuffle` orders them (c, row, column).
    """
    tiles, height, width, channels = grid.shape
    blocks = grid.reshape(tiles, height // factor, factor, width // factor, factor, channels)
    return blocks.transpose(2, 3).flatten(3).flatten(1, 2)


def adapt_tiles(pixel_values: torch.Tensor, source: Branch, target: Branch) -> torch.Tensor:
    """Turn tiles made for one tower into another's input: [tiles, 3, s, s] -> [tiles, 3, t, t], in full precision."""
    pixels = pixel_values.float()

    def per_channel(values: tuple[float, ...]) -> torch.Tensor:
        return pixels.new_tensor(values).view(-1, 1, 1)

    pixels = pixels * per_channel(source.image_std) + per_channel(source.image_mean)
    if target.image_size != source.image_size:
        size = (target.image_size, target.image_size)
        shrinks = target.image_size < source.image_size
        pixels = F.interpolate(pixels, size, mode=target.interpolation, antialias=shrinks).clamp(0, 1)
    return (pixels - per_channel(target.image_mean)) / per_channel(target.image_std)


def patch_grid(hidden_states: torch.Tensor, side: int) -> torch.Tensor:
    """A tower's output as [tiles, side, side, c], from SAM's [tiles, c, side, side] or a ViT's [tiles, n, c]."""
    if hidden_states.ndim == 4:
        return hidden_states.permute(0, 2, 3, 1)
    # Class and register tokens come first.
    return hidden_states[:, -side * side :].unflatten(1, (side, side))


def tower_features(tower: PreTrainedModel, branch: Branch, pixels: torch.Tensor) -> torch.Tensor:
    """[tiles, 3, size, size] -> [tiles, tokens, branch.feature_size]."""
    # With channels last the patches come out token by token; otherwise each layer has to transpose them.
    pixels = pixels.to(tower.dtype, memory_format=torch.channels_last)
    hidden_states = tower(pixel_values=pixels, return_dict=True).last_hidden_state
    return pixel_unshuffle(patch_grid(hidden_states, branch.patches_per_side), branch.unshuffle)


def encode_with(tower: PreTrainedModel, name: str, config: LeoConfig, pixel_values: torch.Tensor) -> torch.Tensor:
    """The processor's tiles through the tower of that name: [tiles, 3, s, s] -> [tiles, tokens, feature_size]."""
    first = config.branch("first")
    branch = config.branch(name)
    if pixel_values.shape[1:] != (3, first.image_size, first.image_size):
        raise ValueError(
            f"pixel_values must be [tiles, 3, {first.image_size}, {first.image_size}], not {list(pixel_values.shape)}."
        )
    if len(pixel_values) == 0:
        # A tower that trains must run in every process, or the others wait for its gradients for ever.
        return encode_with(tower, name, config, pixel_values.new_zeros(1, *pixel_values.shape[1:]))[:0]
    # On a CPU, more tiles at once only cost memory.
    batches = pixel_values.split(1 if pixel_values.device.type == "cpu" else len(pixel_values))
    adapted = (tiles if name == "first" else adapt_tiles(tiles, first, branch) for tiles in batches)
    return torch.cat([tower_features(tower, branch, tiles) for tiles in adapted])
