"""How many tiles a member's image processor is to cut, in whichever setting it has; and the tiles' tokens."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from transformers import BaseImageProcessor, PreTrainedConfig
from transformers.image_processing_utils import select_best_resolution

type ProcessorArguments = dict[str, Any]  # keyword arguments, which differ from processor to processor

# SmolVLM reads small print better when a picture is enlarged: half this factor loses on charts (docs/benchmarks.md).
ENLARGEMENT = 3
NOMINAL_TILE = 448  # what a "tile" means for processors that take an image at its own resolution
MAX_ASPECT = 32  # some processors refuse slivers, or take a side of 1 or 3 pixels for the channel axis
MIN_SIDE = 8
# Settings for the most tiles, and for the fewest: LFM2-VL and LEO; InternVL and Llama 4; Phi-4.
TILE_SETTINGS = {"max_tiles": "min_tiles", "max_patches": "min_patches", "dynamic_hd": None}


def longest_edge_grid(height: int, width: int, side: int, max_tiles: int | None) -> tuple[int, int]:
    """SmolVLM's (rows, columns): `side` tiles along the longer edge, or as many as `max_tiles` allows."""
    across = math.ceil(side * min(height, width) / max(height, width))
    if side > 1 and max_tiles is not None and side * across > max_tiles:
        return longest_edge_grid(height, width, side - 1, max_tiles)
    return (side, across) if height > width else (across, side)


def enlarged_side(longest: int, tile_size: int, max_side: int) -> int:
    """How many tiles SmolVLM gets along an edge of `longest` pixels."""
    return min(max_side, math.ceil(ENLARGEMENT * longest / tile_size))


def within_budget(
    image_processor: BaseImageProcessor,
    pictures: Sequence[Image.Image],
    max_tiles: int | None,
    resolution: str = "auto",
) -> tuple[list[Image.Image], ProcessorArguments]:
    """Pictures and processor arguments that give each picture at most `max_tiles` tiles, besides a thumbnail.

    `resolution` is as in `MemberConfig`.
    """
    pictures = [not_a_sliver(picture) for picture in pictures]
    if getattr(image_processor, "do_image_splitting", False) and hasattr(image_processor, "max_image_size"):
        return pictures, _longest_edge(image_processor, pictures, max_tiles, resolution)
    if resolution == "native" and hasattr(image_processor, "crop_to_patches"):
        max_tiles = _tiles_filled(pictures, image_processor.size["height"], max_tiles)
    elif resolution == "native" and not hasattr(image_processor, "max_tiles"):
        return [shrunk(picture, max_tiles) for picture in pictures], {}
    if max_tiles is None:
        return pictures, {}
    if hasattr(image_processor, "image_grid_pinpoints"):
        return [_within_grids(image_processor, picture, max_tiles) for picture in pictures], {}
    settings = _tile_settings(image_processor, max_tiles)
    if settings:
        return pictures, settings
    return [shrunk(picture, max_tiles) for picture in pictures], {}


def _longest_edge(
    image_processor: BaseImageProcessor, pictures: Sequence[Image.Image], max_tiles: int | None, resolution: str
) -> ProcessorArguments:
    """For SmolVLM and Idefics3, which stretch every picture to one length, however small it is."""
    tile = image_processor.max_image_size["longest_edge"]
    own_side = image_processor.size["longest_edge"] // tile
    if resolution == "native":
        max_tiles = _tiles_filled(pictures, tile, max_tiles)
    longest = max(max(picture.size) for picture in pictures)
    side = enlarged_side(longest, tile, own_side) if resolution == "auto" else own_side
    grids = [longest_edge_grid(picture.height, picture.width, side, max_tiles) for picture in pictures]
    side = min(max(grid) for grid in grids)
    if side == own_side > 1:
        return {}
    return {"size": {"longest_edge": side * tile}, "do_image_splitting": side > 1}


def _tiles_filled(pictures: Sequence[Image.Image], tile: int, max_tiles: int | None) -> int:
    filled = max(1, max(picture.width * picture.height for picture in pictures) // tile**2)
    return min(filled, max_tiles or filled)


def _tile_settings(image_processor: BaseImageProcessor, max_tiles: int) -> ProcessorArguments:
    if not dict(getattr(image_processor, "size", None) or {}).get("height"):
        return {}  # it has no tiles, and its "patches" are those of a vision transformer
    if hasattr(image_processor, "tile_budget"):  # a LEO's own limit is a default, which may be raised
        return {"max_tiles": max_tiles}
    for most, fewest in TILE_SETTINGS.items():
        if hasattr(image_processor, most):
            names = [name for name in (most, fewest) if name and hasattr(image_processor, name)]
            return {name: min(max_tiles, getattr(image_processor, name)) for name in names}
    return {}


def _within_grids(image_processor: BaseImageProcessor, picture: Image.Image, max_tiles: int) -> Image.Image:
    """For LLaVA-NeXT and OneVision. The model works out the grid from the picture's size, so that has to shrink."""
    grids = [tuple(grid) for grid in image_processor.image_grid_pinpoints]
    largest = max(max_tiles * _grid_tile(image_processor) ** 2, min(map(math.prod, grids)))
    allowed = [grid for grid in grids if math.prod(grid) <= largest]
    size = picture.height, picture.width
    if select_best_resolution(size, grids) in allowed:
        return picture
    height, width = select_best_resolution(size, allowed)
    return _scaled(picture, min(height / picture.height, width / picture.width))


def _grid_tile(image_processor: BaseImageProcessor) -> int:
    return math.gcd(*(side for grid in image_processor.image_grid_pinpoints for side in grid))


def allow_one_tile(image_processor: BaseImageProcessor, config: PreTrainedConfig) -> None:
    """LLaVA-NeXT's smallest grid has two tiles. Give a grid of one to its processor and its model alike."""
    if hasattr(image_processor, "image_grid_pinpoints") and hasattr(config, "image_grid_pinpoints"):
        grids = [*image_processor.image_grid_pinpoints, [_grid_tile(image_processor)] * 2]
        image_processor.image_grid_pinpoints = grids
        config.image_grid_pinpoints = grids


def not_a_sliver(picture: Image.Image) -> Image.Image:
    shortest = max(MIN_SIDE, min(max(picture.size), 4096) // MAX_ASPECT)
    if min(picture.size) >= shortest and max(picture.size) <= MAX_ASPECT * min(picture.size):
        return picture
    longest = MAX_ASPECT * max(shortest, min(picture.size))
    width, height = (min(max(side, shortest), longest) for side in picture.size)
    return picture.resize((width, height))


def shrunk(picture: Image.Image, max_tiles: int | None) -> Image.Image:
    if max_tiles is None:
        return picture
    return _scaled(picture, math.sqrt(max_tiles * NOMINAL_TILE**2 / (picture.width * picture.height)))


def _scaled(picture: Image.Image, scale: float) -> Image.Image:
    return picture.resize([max(1, round(side * scale)) for side in picture.size]) if scale < 1 else picture


def visual_tokens(encoded: torch.Tensor | Sequence[torch.Tensor]) -> torch.Tensor:
    """[n, d] from a model's `pooler_output`, which holds its images or tiles in a tensor or in a list."""
    parts = [encoded] if torch.is_tensor(encoded) else encoded
    return torch.cat([part.reshape(-1, part.shape[-1]) for part in parts])
