"""The images of a cell as absolute paths, URLs or bytes. Nothing here decodes a picture."""

import base64
import binascii
import os
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

from PIL import Image

from ..processing.pictures import ImageSource
from ..processing.questions import MAX_IMAGES
from .cells import Cell, as_list, as_text, is_blank

PICTURE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".webp", ".bmp", ".tif", ".tiff"),
    *(".heic", ".heif", ".hif", ".avif", ".jp2", ".ppm", ".pgm", ".pbm", ".pdf"),
)

_URL = re.compile(r"https?://", re.IGNORECASE)
_DATA_URL = re.compile(r"data:[^,]*;base64,", re.IGNORECASE)
# How JPEG, PNG, GIF, WebP, BMP, TIFF, PDF, AVIF and HEIC begin in base64. A file name has a dot, and base64 has none.
_BASE64_IMAGE = re.compile(r"(?:/9j/|iVBORw|R0lGOD|UklGR|Qk[0-3]|SUkq|TU0A|JVBERi|AAAA..Z0eX)[^.]{28,}")
_FROM_URL_SAFE = str.maketrans("-_", "+/")


def check_image_count(count: int) -> None:
    if count > MAX_IMAGES:
        raise ValueError(f"{count:,} images, over the limit of {MAX_IMAGES}")


def images_in(cell: Cell, folder: Path) -> list[ImageSource]:
    items = _items(cell)
    check_image_count(len(items))
    images = [_image(item, folder) for item in items]
    return [image for image in images if image is not None]


def looks_like_images(cell: Cell) -> bool:
    """Whether it holds pictures, or names files that end as those of pictures do."""
    if isinstance(cell, list | tuple):
        return bool(cell) and looks_like_images(cell[0])
    if isinstance(cell, Mapping):
        return looks_like_images(cell.get("bytes") or cell.get("path") or cell.get("url"))
    if not isinstance(cell, str | os.PathLike) or holds_pixels(cell):
        return holds_pixels(cell)
    text = str(cell).strip().rstrip("'\"]").lower()
    name = re.split("[?#]", text)[0] if _URL.match(text) else text
    return name.endswith(PICTURE_SUFFIXES) and "\n" not in name


def holds_pixels(cell: Cell) -> bool:
    """Whether a picture itself is anywhere in it, as opposed to its path or URL."""
    if isinstance(cell, str):
        return bool(_DATA_URL.search(cell, endpos=200) or _BASE64_IMAGE.match(cell.lstrip("['\" "), endpos=200))
    if isinstance(cell, Mapping):
        return any(map(holds_pixels, cell.values()))
    if isinstance(cell, list | tuple):
        return not (cell and isinstance(cell[0], float)) and any(map(holds_pixels, cell))
    return isinstance(cell, bytes | bytearray | memoryview | Image.Image) or getattr(cell, "ndim", 0) > 1


def _items(cell: Cell) -> list[Cell]:
    if not isinstance(cell, str) or cell.lstrip().startswith("["):
        is_pixel_array = getattr(cell, "ndim", 1) > 1
        return [cell] if is_pixel_array else as_list(cell)
    text = cell.strip()
    # A semicolon, a bar or a line break is as likely to be part of a URL or of base64 as to separate two.
    if _URL.match(text) or _DATA_URL.match(text) or _BASE64_IMAGE.fullmatch(text):
        return [cell]
    return as_list(cell, (r"\|", "\n", ";"))


def _image(item: Cell, folder: Path) -> ImageSource | None:
    if isinstance(item, Mapping):
        if not item.keys() & {"bytes", "path", "url"}:
            raise ValueError("an image given as an object needs `bytes`, `path` or `url`")
        item = item.get("bytes") or item.get("path") or item.get("url")
    if is_blank(item):
        return None
    if isinstance(item, (bytes, bytearray, memoryview)):
        return bytes(item) or None
    if not isinstance(item, (str, int, float, os.PathLike)):
        return item  # A picture that the caller holds in memory.
    text = as_text(item)
    if _URL.match(text):
        return text
    if match := _DATA_URL.match(text):
        return _decode(text[match.end() :])
    if _BASE64_IMAGE.fullmatch(text):
        return _decode(text)
    if len(text) > 4096:
        raise ValueError(f"the image {text[:20]!r}... is neither a path, a URL nor a picture in base64")
    return _absolute_path(text, folder)


def _absolute_path(text: str, folder: Path) -> str:
    if text.startswith("file://"):
        text = url2pathname(urlparse(text).path)
    if "\\" in text and not os.path.exists(folder / text):  # Saved on Windows.
        text = text.replace("\\", "/")
    return os.path.normpath(os.path.join(folder, os.path.expanduser(text)))


def _decode(text: str) -> bytes:
    text = "".join(text.split()).rstrip("=").translate(_FROM_URL_SAFE)
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except binascii.Error, ValueError:
        raise ValueError("the image's base64 is damaged or cut short") from None
