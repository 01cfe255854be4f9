"""One image of a sample, and how it becomes tiles."""

import io
import os
from collections.abc import Mapping
from typing import NamedTuple

import torch
from PIL import Image

from ..processing.image_processing_leo import LeoImageProcessor
from ..processing.pictures import ImageSource, open_picture, pixel_digest
from ..processing.tile_budget import not_a_sliver


class TiledImage(NamedTuple):
    """`source` is a path or a file's bytes. `digest` is of the pixels, and `max_tiles` the limit that it is cut to."""

    source: str | bytes
    digest: str
    max_tiles: int

    def pixel_values(self, image_processor: LeoImageProcessor) -> torch.Tensor:
        picture = as_asked(self.source)
        # Features of other pixels, cached under this digest, would mislead every later run.
        if pixel_digest(picture) != self.digest:
            raise ValueError(f"The image {self.source!r:.200} has changed since training began.")
        return image_processor(picture, max_tiles=self.max_tiles, tile_budget=None, return_tensors="pt").pixel_values


class BatchImage(NamedTuple):
    """`pixel_values` is `None` where the image's features are cached, so that it need not be decoded."""

    image: TiledImage
    pixel_values: torch.Tensor | None


def as_asked(source: ImageSource) -> Image.Image:
    """The pixels that a member would be shown."""
    return not_a_sliver(open_picture(source))


def storable(source: ImageSource) -> str | bytes:
    """A file stays where it is. Anything else becomes bytes, so that a URL is fetched only once."""
    content = (source.get("bytes") or source.get("path")) if isinstance(source, Mapping) else source
    if isinstance(content, bytes) or (isinstance(content, str) and os.path.isfile(content)):
        return content
    buffer = io.BytesIO()
    open_picture(source).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
