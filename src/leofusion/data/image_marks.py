"""What stands for a row's images where they are not kept: hashes of their files and pixels, and sketches."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..processing.pictures import ImageSource, open_pictures
from ..processing.questions import Row
from .cells import as_list
from .near_copies import sketch

PIXELS_COLUMN = "image::pixels"
SKETCHES_COLUMN = "image::sketches"
DIGEST_LENGTH = 32


def image_digests(row: Row) -> list[str]:
    """One content hash per image: of its bytes or file, of a picture's pixels, or of a URL's text.

    A file that cannot be read hashes as its path: records are replayed where their images are not at hand.
    """
    return [_digest(image) for image in row.get("images") or ()]


def _digest(image: ImageSource) -> str:
    source = (image.get("bytes") or image["path"]) if isinstance(image, Mapping) else image
    if isinstance(source, bytes):
        digest = hashlib.sha256(source)
    elif not isinstance(source, (str, os.PathLike)):
        # A palette image's own bytes are only indices into its palette.
        if isinstance(source, Image.Image) and source.palette:
            source = source.convert("RGBA")
        pixels = np.asarray(source)
        digest = hashlib.sha256(f"{pixels.shape}{pixels.dtype}".encode() + pixels.tobytes())
    elif os.path.isfile(source) and os.access(source, os.R_OK):
        with open(source, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]
    else:
        digest = hashlib.sha256(os.fsencode(source))
    return digest.hexdigest()[:DIGEST_LENGTH]


def digests_of(row: Row) -> list[str]:
    return as_list(row.get("image_digests")) or image_digests(row)


def pixel_digests(row: Row) -> list[str]:
    """Like `digests_of`, but the same however a picture is stored; none unless every image is at hand."""
    return as_list(row.get(PIXELS_COLUMN)) or image_digests({"images": _pictures(row)})


def sketches_of(row: Row) -> list[NDArray[np.int8]]:
    stored = as_list(row.get(SKETCHES_COLUMN))
    if stored:
        return [np.frombuffer(bytes.fromhex(text), np.int8) for text in stored]
    return [own for own in map(sketch, _pictures(row)) if own is not None]


def image_marks(row: Row, download: bool = False) -> dict[str, list[str]]:
    """The columns that take the place of the row's images, from one decoding. A `download` serves the sketches."""
    decoded: Row = {**row, "images": _pictures(row)}
    sketched = decoded
    if download and not decoded["images"]:
        sketched = {**row, "images": _pictures(row, download=True)}
    return {
        "image_digests": digests_of(row),
        PIXELS_COLUMN: pixel_digests(decoded),
        SKETCHES_COLUMN: [own.tobytes().hex() for own in sketches_of(sketched)],
    }


def _pictures(row: Row, download: bool = False) -> list[Image.Image]:
    images = row.get("images") or ()
    if download or all(os.path.isfile(image) for image in images if isinstance(image, str)):
        with suppress(ValueError):
            return list(open_pictures(images))
    return []
