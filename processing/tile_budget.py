"""Holds any image processor to a number of tiles, through whichever setting it has for that."""

import math
from collections.abc import Sequence
from typing import Any

from PIL import Image

NOMINAL_TILE = 448  # what a "tile" means for processors that take an image at its own resolution
MAX_ASPECT = 32  # some processors refuse slivers, or take a side of 1 or 3 pixels for the channel axis
MIN_SIDE = 8


def within_budget(
    image_processor: Any, pictures: Sequence[Image.Image], max_tiles: int | None
) -> tuple[list[Image.Image], dict[str, Any]]:
    """Pictures and processor arguments that give at most `max_tiles` tiles, and no more than the pixels fill."""
    pictures = [_not_a_sliver(picture) for picture in pictures]
    if hasattr(image_processor, "max_tiles"):  # LEO counts pixels itself
        return pictures, {} if max_tiles is None else {"max_tiles": max_tiles}
    if getattr(image_processor, "do_image_splitting", False) and hasattr(image_processor, "max_image_size"):
        tile = image_processor.max_image_size["longest_edge"]
        side = image_processor.size["longest_edge"] // tile
        while side > 1 and _grid_tiles(pictures, side) > _budget(pictures, tile, max_tiles):
            side -= 1
        return pictures, {"size": {"longest_edge": side * tile}, "do_image_splitting": side > 1}
    if hasattr(image_processor, "crop_to_patches"):
        budget = _budget(pictures, image_processor.size["height"], max_tiles)
        return pictures, {"max_patches": min(budget, image_processor.max_patches)}
    return [shrunk(picture, max_tiles) for picture in pictures], {}


def _budget(pictures: Sequence[Image.Image], tile: int, max_tiles: int | None) -> int:
    filled = max(1, max(picture.width * picture.height for picture in pictures) // tile**2)
    return min(filled, max_tiles or filled)


def _grid_tiles(pictures: Sequence[Image.Image], side: int) -> int:
    """Most tiles in a grid with `side` tiles along a picture's longer edge."""
    return max(side * math.ceil(side * min(picture.size) / max(picture.size)) for picture in pictures)


def _not_a_sliver(picture: Image.Image) -> Image.Image:
    shortest = max(MIN_SIDE, min(max(picture.size), 4096) // MAX_ASPECT)
    if min(picture.size) >= shortest and max(picture.size) <= MAX_ASPECT * min(picture.size):
        return picture
    width, height = (min(max(side, shortest), MAX_ASPECT * max(shortest, min(picture.size))) for side in picture.size)
    return picture.resize((width, height))


def shrunk(picture: Image.Image, max_tiles: int | None) -> Image.Image:
    scale = math.sqrt(max_tiles * NOMINAL_TILE**2 / (picture.width * picture.height)) if max_tiles else 1.0
    return picture.resize([max(1, round(side * scale)) for side in picture.size]) if scale < 1 else picture
