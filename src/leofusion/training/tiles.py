"""One image of a sample, and how it becomes tiles."""

import io
import os
from collections.abc import Mapping
from typing import NamedTuple

import torch
from PIL import Image

from ..processing.image_processing_leo import LeoImageProcessor
from ..processing.pictures import ImageSource, open_pages, open_picture, pixel_digest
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


class StoredPage(NamedTuple):
    """A path or a file's bytes, with the digest, and the height and width, of the pixels that a member is shown."""

    source: str | bytes
    digest: str
    size: tuple[int, int]


class BatchImage(NamedTuple):
    """`pixel_values` is `None` where the image's features are cached, so that it need not be decoded."""

    image: TiledImage
    pixel_values: torch.Tensor | None


def as_asked(source: ImageSource) -> Image.Image:
    """The pixels that a member would be shown."""
    return not_a_sliver(open_picture(source))


def stored_pages(source: ImageSource) -> list[StoredPage]:
    """An image's file stays where it is. Anything else becomes bytes, so that it is fetched or rendered only once."""
    pages = open_pages(source)
    content = (source.get("bytes") or source.get("path")) if isinstance(source, Mapping) else source
    is_file = isinstance(content, str) and os.path.isfile(content) and not content.lower().endswith(".pdf")
    if len(pages) == 1 and isinstance(content, str | bytes) and (is_file or isinstance(content, bytes)):
        return [_stored(content, pages[0])]
    return [_stored(_as_png(page), page) for page in pages]


def _stored(source: str | bytes, page: Image.Image) -> StoredPage:
    asked = not_a_sliver(page)
    return StoredPage(source, pixel_digest(asked), (asked.height, asked.width))


def _as_png(picture: Image.Image) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
