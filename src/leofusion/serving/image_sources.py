"""The bytes of the images that a request names, from only the places that the operator allows."""

import base64
import io
from collections.abc import Iterable
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from PIL import Image

from ..processing.pictures import download

# PIL knows dozens more, and hands some of them to other programs.
FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")


class ImageSources:
    def __init__(self, max_bytes: int, allow_urls: bool, folder: str | Path | None) -> None:
        self.max_bytes = max_bytes
        self.allow_urls = allow_urls
        self.folder = None if folder is None else Path(folder).expanduser().resolve()
        if self.folder and not self.folder.is_dir():
            raise ValueError(f"allow_files names a folder, and {folder} is none.")

    def read(self, sources: Iterable[str]) -> list[bytes]:
        """One request's images, which share the limit. They are decoded only when their turn comes."""
        images = []
        room = self.max_bytes
        for number, source in enumerate(sources, start=1):
            try:
                content = self._content(source, room)
                room -= len(content)
                if room < 0:
                    raise ValueError(f"the images are larger than the limit of {self.max_bytes / 2**20:g} MiB")
                Image.open(io.BytesIO(content), formats=FORMATS).close()
            except Image.UnidentifiedImageError:
                raise ValueError(f"Cannot use image {number}: it is not one of {', '.join(FORMATS)}.") from None
            except (ValueError, OSError, HTTPException, Image.DecompressionBombError) as error:
                raise ValueError(f"Cannot use image {number}: {getattr(error, 'strerror', None) or error}.") from None
            images.append(content)
        return images

    def _content(self, source: str, room: int) -> bytes:
        start = source[:8].lower()
        if start.startswith("data:"):
            return base64.b64decode(source.partition(",")[2])
        if start.startswith(("http://", "https://")):
            if not self.allow_urls:
                raise ValueError("this server fetches no URL unless started with --allow-urls; send a data URL")
            return download(source, room)
        if self.folder is None:
            raise ValueError("this server reads no file unless started with --allow-files; send a data URL")
        name = url2pathname(urlsplit(source).path) if start.startswith("file:") else source
        path = (self.folder / name).resolve()
        if not path.is_relative_to(self.folder) or not path.is_file():
            raise ValueError("it is no file in the folder that this server may read")
        with path.open("rb") as file:
            return file.read(room + 1)
