"""Images to tiles, sized and normalised for LEO's first tower. The model derives the second tower's input."""

import math
from collections.abc import Sequence
from itertools import islice
from typing import Any, TypeIs

import torch
from PIL import Image
from transformers import BatchFeature
from transformers.image_processing_backends import TorchvisionBackend
from transformers.image_utils import PILImageResampling, SizeDict
from transformers.processing_utils import ImagesKwargs
from transformers.utils.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from ..configuration.remote_code import SelfContained
from .pictures import ImageSource, open_picture
from .tile_budget import enlarged_side, longest_edge_grid
from .tiling import aspect_ratio_grid, count_tiles, cut_tiles, share_budget

type Images = ImageSource | Sequence[Images]


class LeoImagesKwargs(ImagesKwargs, total=False):  # type: ignore[call-arg]
    """
    max_tiles (`int`):
        The most tiles that one image is cut into. More than one tile brings a thumbnail as well.
    tile_budget (`int`, *optional*):
        The most tiles, thumbnails included, that the images of one prompt get together.
    """

    max_tiles: int
    tile_budget: int | None


def is_image_list(images: object) -> TypeIs[Sequence[Images]]:
    return isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4


def flatten_images(images: Images) -> list[ImageSource]:
    if is_image_list(images):
        return [image for item in images for image in flatten_images(item)]
    return [images]


class LeoImageProcessor(SelfContained, TorchvisionBackend):
    """Gives `pixel_values` [tiles, 3, size, size], and `tile_grids` with each image's (rows, columns).

    Args:
        tiling: "aspect_ratio" picks InternVL's grid. "longest_edge" picks SmolVLM's, with at most `max_side` tiles
            along an edge. "native" is InternVL's with no more tiles than the pixels fill, and is what a checkpoint
            that names none was trained with.
    """

    source_file = __file__
    valid_kwargs = LeoImagesKwargs
    size = {"height": 448, "width": 448}
    resample = PILImageResampling.BICUBIC
    image_mean = IMAGENET_DEFAULT_MEAN
    image_std = IMAGENET_DEFAULT_STD
    do_rescale = True
    do_normalize = True
    max_tiles = 6
    tile_budget = None
    tiling = "native"
    max_side = 4

    def fetch_images(self, images: Images) -> Images:
        """Decoded, and nested as they were."""
        if is_image_list(images):
            return [self.fetch_images(image) for image in images]
        return open_picture(images)

    def preprocess(self, images: Images, **kwargs: Any) -> BatchFeature:
        """`images` is one image, the images of one prompt, or a list of those per prompt."""
        if is_image_list(images) and any(map(is_image_list, images)):
            prompts = [flatten_images(prompt) for prompt in images]
        else:
            prompts = [flatten_images(images)]
        if not any(prompts):
            raise ValueError("There are no images to process.")
        return super().preprocess(flatten_images(prompts), [len(prompt) for prompt in prompts], **kwargs)

    def _preprocess(
        self,
        images: list[torch.Tensor],
        images_per_prompt: list[int],
        *,
        size: SizeDict,
        resample: Image.Resampling,
        max_tiles: int,
        tile_budget: int | None,
        **kwargs: Any,
    ) -> BatchFeature:
        sizes = (image.shape[1:] for image in images)
        grids = []
        for count in images_per_prompt:
            grids += self.tile_grids(list(islice(sizes, count)), max_tiles, tile_budget, size.height)
        tiles = []
        for image, (rows, columns) in zip(images, grids, strict=True):
            if rows * columns > 1:
                canvas = self.resize(image, SizeDict(height=rows * size.height, width=columns * size.height), resample)
                tiles.append(cut_tiles(canvas, size.height))
            tiles.append(self.resize(image, size, resample)[None])
        scaling = [kwargs[key] for key in ("do_rescale", "rescale_factor", "do_normalize", "image_mean", "image_std")]
        pixel_values = self.rescale_and_normalize(torch.cat(tiles), *scaling)
        return BatchFeature({"pixel_values": pixel_values, "tile_grids": grids}, tensor_type=kwargs["return_tensors"])

    def get_number_of_image_patches(self, height: int, width: int, images_kwargs: dict[str, Any] | None = None) -> int:
        """The tiles of an image that is alone in its prompt."""
        given = images_kwargs or {}
        max_tiles = given.get("max_tiles", self.max_tiles)
        tile_budget = given.get("tile_budget", self.tile_budget)
        (grid,) = self.tile_grids([(height, width)], max_tiles, tile_budget)
        return count_tiles(*grid)

    def tile_grids(
        self, sizes: Sequence[Sequence[int]], max_tiles: int, tile_budget: int | None, tile: int | None = None
    ) -> list[tuple[int, int]]:
        """The (rows, columns) for each (height, width) of one prompt's images."""
        if sizes and tile_budget is not None:
            max_tiles = min(max_tiles, share_budget(tile_budget, len(sizes)))
        if max_tiles < 1:
            raise ValueError(f"max_tiles must be at least 1, not {max_tiles}.")
        return [self._grid(height, width, tile or self.size["height"], max_tiles) for height, width in sizes]

    def _grid(self, height: int, width: int, tile: int, max_tiles: int) -> tuple[int, int]:
        match self.tiling:
            case "longest_edge":
                side = enlarged_side(max(height, width), tile, self.max_side)
                return longest_edge_grid(height, width, side, max_tiles)
            case "aspect_ratio":
                return aspect_ratio_grid(height, width, tile, max_tiles)
            case "native":
                filled_tiles = math.ceil(height * width / tile**2)
                return aspect_ratio_grid(height, width, tile, min(max_tiles, filled_tiles))
        raise ValueError(f"tiling is aspect_ratio, longest_edge or native, not {self.tiling!r}.")

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"auto_map": {"AutoImageProcessor": "image_processing_leo.LeoImageProcessor"}}
