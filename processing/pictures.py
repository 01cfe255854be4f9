"""Turns whatever a caller calls an image into the RGB pixels that a viewer would show."""

import hashlib
import io
import os
import urllib.request
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from transformers.image_transforms import to_pil_image

type ImageSource = str | os.PathLike[str] | bytes | Image.Image | np.ndarray | Mapping[str, str | bytes | None]

MAX_PIXELS = 120_000_000
MAX_DOWNLOAD_BYTES = 256 * 2**20
DOWNLOAD_TIMEOUT_SECONDS = 30


def open_pictures(sources: Iterable[ImageSource]) -> Iterator[Image.Image]:
    """One question's images, which share the limit on pixels because they are all in memory at once."""
    spent = 0
    for source in sources:
        picture = open_picture(source, spent)
        yield picture
        spent += picture.width * picture.height


def open_picture(source: ImageSource, spent_pixels: int = 0) -> Image.Image:
    """Decode a path, URL, data URL, bytes, PIL image, array or `datasets` image cell; else raise `ValueError`."""
    image = (source.get("bytes") or source.get("path")) if isinstance(source, Mapping) else source
    try:
        picture = _open(image)
        _check_size(picture, spent_pixels)
        return _as_shown(picture)
    except Exception as error:  # Each of PIL's decoders, and urllib, fails on damaged input in ways of its own.
        raise ValueError(f"Cannot read image {_describe(image)}: {_reason(error)}.") from error


def _check_size(picture: Image.Image, spent_pixels: int) -> None:
    if spent_pixels + picture.width * picture.height > MAX_PIXELS:
        others = f", after {spent_pixels:,} in the question's other images" if spent_pixels else ""
        raise ValueError(f"it has {picture.width}x{picture.height} pixels{others}; the limit is {MAX_PIXELS:,}")
    if 0 in picture.size:
        raise ValueError("it has no pixels")


def _reason(error: Exception) -> str:
    if isinstance(error, Image.UnidentifiedImageError):
        return "it is not in a known image format"
    if isinstance(error, Image.DecompressionBombError):
        pillow_limit = 2 * (Image.MAX_IMAGE_PIXELS or MAX_PIXELS)
        return f"it has too many pixels; the limit is {min(MAX_PIXELS, pillow_limit):,}"
    return str(getattr(error, "strerror", None) or error) or type(error).__name__


def pixel_digest(picture: Image.Image) -> str:
    return hashlib.sha256(repr(picture.size).encode() + picture.tobytes()).hexdigest()


def download(url: str, limit: int) -> bytes:
    """Stops one byte past `limit`."""
    with urllib.request.urlopen(url, timeout=DOWNLOAD_TIMEOUT_SECONDS) as response:
        return response.read(limit + 1)


def _open(source: ImageSource | None) -> Image.Image:
    if isinstance(source, Image.Image):
        return source
    if isinstance(source, str) and source[:8].lower().startswith(("http://", "https://", "data:")):
        source = download(source, MAX_DOWNLOAD_BYTES)
        if len(source) > MAX_DOWNLOAD_BYTES:
            raise ValueError(f"it is larger than {MAX_DOWNLOAD_BYTES >> 20} MiB")
    if isinstance(source, bytes | bytearray):
        return Image.open(io.BytesIO(source))
    if isinstance(source, str | os.PathLike):
        return Image.open(os.path.expanduser(source))
    if hasattr(source, "shape"):
        return _from_array(source)
    raise ValueError("expected a path, a URL, bytes, a PIL image or an array")


def _from_array(array: Any) -> Image.Image:
    """A NumPy array or a tensor, with or without an axis for the channels."""
    return to_pil_image(array[..., None] if len(array.shape) == 2 else array)


def _as_shown(picture: Image.Image) -> Image.Image:
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I") or picture.mode == "F":
        # PIL's own conversion clips at 255, which turns a 16-bit image white.
        levels: np.ndarray = np.asarray(picture, dtype=np.float32)
        peak = levels.max()
        if picture.mode.startswith("I;16") or peak > 255:
            levels = levels / 257
        elif picture.mode == "F" and peak <= 1:
            levels = levels * 255
        picture = Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def _describe(source: object) -> str:
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        return repr(name if len(name) <= 300 else name[:60] + "...")
    return f"of {len(source)} bytes" if isinstance(source, bytes | bytearray) else f"of type {type(source).__name__}"
