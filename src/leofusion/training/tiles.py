"""One image of a sample, and how it becomes tiles."""

import io
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from PIL import Image

from ..processing.pictures import open_picture, pixel_digest
from ..processing.tile_budget import not_a_sliver


class TiledImage(NamedTuple):
    """`source` is a path or a file's bytes. `digest` is of the pixels, and `max_tiles` the limit that it is cut to."""

    source: str | bytes
    digest: str
    max_tiles: int

    def pixel_values(self, image_processor: Any) -> torch.Tensor:
        picture = as_asked(self.source)
        # Features of other pixels, cached under this digest, would mislead every later run.
        if pixel_digest(picture) != self.digest:
            raise ValueError(f"The image {self.source!r:.200} has changed since training began.")
        return image_processor(picture, max_tiles=self.max_tiles, tile_budget=None, return_tensors="pt").pixel_values


def as_asked(source: Any) -> Image.Image:
    """The pixels that a member would be shown."""
    return not_a_sliver(open_picture(source))


def storable(source: Any) -> str | bytes:
    """A file stays where it is. Anything else becomes bytes, so that a URL is fetched only once."""
    if isinstance(source, Mapping):
        source = source.get("bytes") or source.get("path")
    if isinstance(source, bytes) or (isinstance(source, str) and os.path.isfile(source)):
        return source
    buffer = io.BytesIO()
    open_picture(source).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
