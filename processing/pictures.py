"""Turns whatever a caller calls an image into the RGB pixels that a viewer would show."""

import hashlib
import io
import os
import re
import urllib.request
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps
from transformers.image_transforms import to_pil_image

from .documents import pdf_pages, require, tiff_pages

type ImageSource = str | os.PathLike[str] | bytes | Image.Image | np.ndarray | Mapping[str, str | bytes | None]

MAX_PIXELS = 120_000_000
MAX_DOWNLOAD_BYTES = 256 * 2**20
DOWNLOAD_TIMEOUT_SECONDS = 30

_HEAD_BYTES = 1024  # a PDF's signature may lie anywhere within them
_HEIC = re.compile(rb"....ftyp(?:....){0,12}?(?:hei[cxms]|hev[cx])", re.DOTALL)
_URL_SYNTAX = "%/:?=&#+,;@!$'()*[]~|"
_PROFILE_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}
_JPEG_MARKER = re.compile(rb"\xff([^\x00\x01\xd0-\xd8\xff])")  # but those that stand within the picture's data
_JPEG_METADATA = frozenset((*range(0xE0, 0xEE), 0xEF, 0xFE))  # comments, and all APP segments but Adobe's on colours
_BARE_JFIF = b"\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01\x00\x01\x00\x00"


class Document(NamedTuple):
    """One source's pages. `jpeg` is its content or its path, if it is a JPEG that shows them as it stands."""

    pages: list[Image.Image]
    jpeg: bytes | str | None = None


def open_pictures(sources: Iterable[ImageSource]) -> Iterator[Image.Image]:
    """One question's images, with each page of a document as one."""
    for document in open_documents(sources):
        yield from document.pages


def open_documents(sources: Iterable[ImageSource]) -> Iterator[Document]:
    """One for each source. They share the limit on pixels, because they are all in memory at once."""
    spent = 0
    for source in sources:
        document = _open_document(source, spent)
        yield document
        spent += sum(page.width * page.height for page in document.pages)


def open_pages(source: ImageSource, spent_pixels: int = 0) -> list[Image.Image]:
    """Decode a path, URL, data URL, bytes, PIL image, array or `datasets` image cell; else raise `ValueError`.

    Only a PDF or a TIFF file may have more than one page.
    """
    return _open_document(source, spent_pixels).pages


def _open_document(source: ImageSource, spent_pixels: int) -> Document:
    pages = []
    jpeg = None
    with _faults_named(source) as image:
        content = _fetched(image)
        for page in _open(content):
            _check_size(page, spent_pixels)
            spent_pixels += page.width * page.height
            pages.append(_as_shown(page))
            if isinstance(content, bytes | str) and _is_jpeg_as_shown(page):
                jpeg = content if isinstance(content, bytes) or os.path.isfile(content) else None
    return Document(pages, jpeg)


def _is_jpeg_as_shown(picture: Image.Image) -> bool:
    if picture.format not in ("JPEG", "MPO") or picture.mode not in ("RGB", "L"):
        return False
    profile = picture.info.get("icc_profile")
    is_converted = isinstance(profile, bytes) and _to_srgb(profile, picture.mode) is not None
    return not is_converted and picture.getexif().get(ExifTags.Base.Orientation, 1) == 1


def bare_jpeg(content: bytes) -> bytes | None:
    """The same coded picture, without metadata, thumbnails or what follows its end; `None` if it has no end."""
    kept = [content[:2]]
    position = 2
    is_in_scan = False
    while marker := _JPEG_MARKER.search(content, position):
        if is_in_scan:
            kept.append(content[position : marker.start()])
        (code,) = marker[1]
        if code == 0xD9:
            return b"".join([*kept, marker[0]])
        position = marker.end() + int.from_bytes(content[marker.end() : marker.end() + 2])
        segment = content[marker.start() : position]
        if code == 0xE0 and segment[4:9] == b"JFIF\0":  # it tells decoders how the colours are coded
            kept.append(_BARE_JFIF)
        elif code not in _JPEG_METADATA:
            kept.append(segment)
        is_in_scan = code == 0xDA
    return None


def open_picture(source: ImageSource, spent_pixels: int = 0) -> Image.Image:
    """As `open_pages`, where there is room for only one picture."""
    first, *others = open_pages(source, spent_pixels)
    with _faults_named(source):
        if others:
            raise ValueError(f"it has {len(others) + 1} pages where one picture is expected; pass each page alone")
    return first


@contextmanager
def _faults_named(source: ImageSource) -> Iterator[ImageSource | None]:
    image = (source.get("bytes") or source.get("path")) if isinstance(source, Mapping) else source
    try:
        yield image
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
    with urllib.request.urlopen(_as_sent(url), timeout=DOWNLOAD_TIMEOUT_SECONDS) as response:
        return response.read(limit + 1)


def _as_sent(url: str) -> str:
    """With spaces and umlauts escaped, as a browser does. What is escaped already stays so."""
    if not url[:4].lower().startswith("http"):
        return url
    parts = urlsplit(url)
    return parts._replace(path=quote(parts.path, _URL_SYNTAX), query=quote(parts.query, _URL_SYNTAX)).geturl()


def _fetched(source: ImageSource | None) -> ImageSource | None:
    """A URL's content, a path as text, or else the source itself."""
    if isinstance(source, str) and source[:8].lower().startswith(("http://", "https://", "data:")):
        source = download(source, MAX_DOWNLOAD_BYTES)
        if len(source) > MAX_DOWNLOAD_BYTES:
            raise ValueError(f"it is larger than {MAX_DOWNLOAD_BYTES >> 20} MiB")
    if isinstance(source, bytearray):
        return bytes(source)
    return os.path.expanduser(source) if isinstance(source, str | os.PathLike) else source


def _open(source: ImageSource | None) -> Iterator[Image.Image]:
    """Each page, before it is decoded."""
    if isinstance(source, Image.Image):
        yield source
    elif isinstance(source, bytes | str):
        yield from _open_file(source)
    elif hasattr(source, "shape"):
        yield _from_array(source)
    else:
        raise ValueError("expected a path, a URL, bytes, a PIL image or an array")


def _open_file(source: str | bytes) -> Iterator[Image.Image]:
    """By its content, since a phone's HEIC is often called `.jpg`."""
    with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as opened:
        file = opened if opened.seekable() else io.BytesIO(opened.read())
        head = file.read(_HEAD_BYTES)
        file.seek(0)
        if _HEIC.match(head):
            require("pillow_heif", "pillow-heif", "HEIC")
            yield import_module("pillow_heif").HeifImageFile(file)
            return
        try:
            picture = Image.open(file)
        except Image.UnidentifiedImageError:
            if b"%PDF-" not in head:
                raise
            yield from pdf_pages(source, MAX_PIXELS)
        else:
            yield from tiff_pages(picture) if picture.format == "TIFF" else [picture]


def _from_array(array: Any) -> Image.Image:
    """A NumPy array or a tensor, with or without an axis for the channels."""
    return to_pil_image(array[..., None] if len(array.shape) == 2 else array)


def _as_shown(picture: Image.Image) -> Image.Image:
    picture = ImageOps.exif_transpose(picture)  # a copy
    profile = picture.info.pop("icc_profile", None)
    colours = "RGB" if picture.mode in ("P", "PA") else Image.getmodebase(picture.mode)
    to_srgb = _to_srgb(profile, "CMYK" if picture.mode == "CMYK" else colours) if isinstance(profile, bytes) else None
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
    if to_srgb:
        picture = to_srgb.apply(picture.convert(to_srgb.input_mode))
        picture.info.pop("icc_profile", None)
    return picture if picture.mode == "RGB" else picture.convert("RGB")


@lru_cache(maxsize=8)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """`None` for sRGB itself, and for a profile that is damaged or of other colours, which viewers pass over too."""
    try:
        own = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        is_srgb = (own.profile.profile_description or "").startswith("sRGB")
        if is_srgb or _PROFILE_MODES.get(own.profile.xcolor_space) != mode:
            return None
        return ImageCms.buildTransform(own, ImageCms.createProfile("sRGB"), mode, "RGB")
    except OSError, ValueError, ImageCms.PyCMSError:
        return None


def _describe(source: object) -> str:
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        return repr(name if len(name) <= 300 else name[:60] + "...")
    return f"of {len(source)} bytes" if isinstance(source, bytes | bytearray) else f"of type {type(source).__name__}"
