"""The pages of PDFs and TIFFs.

A PDF is a program, which can take any time and memory, and PDFium is not thread-safe. So each is rendered by a process
of its own, which runs this file as a script. That is why nothing here is imported from the package.
"""

import math
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from PIL import Image

MAX_PAGES = 30
DOTS_PER_INCH = 200
PAGE_PIXELS = 4_000_000  # an A4 page at that resolution; a larger page is scaled down to it
RENDER_SECONDS = 30
RENDER_BYTES = 2**30

_POINTS_PER_INCH = 72
_REFUSED = 3  # the script's exit status when it has printed a reason
_SUBFILE_TYPE = 254  # a TIFF tag
_THUMBNAIL_OR_MASK = 0b101
_MAX_FRAMES = 8 * MAX_PAGES


def require(module: str, package: str, kind: str) -> None:
    """A checkpoint's copy of this code also runs where only transformers is installed."""
    if find_spec(module) is None:
        raise ValueError(f"reading {kind} needs `pip install {package}`")


def tiff_pages(tiff: Image.Image) -> Iterator[Image.Image]:
    """The same object, at one page after another, and not yet decoded."""
    frames = _page_frames(tiff) or [0]
    for frame in frames:
        tiff.seek(frame)
        yield tiff


def _page_frames(tiff: Any) -> list[int]:
    frames: list[int] = []
    for frame in range(_MAX_FRAMES):
        try:
            tiff.seek(frame)
        except EOFError:
            return frames
        if not tiff.tag_v2.get(_SUBFILE_TYPE, 0) & _THUMBNAIL_OR_MASK:
            frames.append(frame)
        if len(frames) > MAX_PAGES:
            break
    raise ValueError(f"it has over {MAX_PAGES} pages, which is the limit")


def pdf_pages(pdf: str | bytes, max_pixels: int) -> Iterator[Image.Image]:
    """From a path or a file's bytes, each page, not yet decoded. `max_pixels` is for any one image within the PDF."""
    require("pypdfium2", "pypdfium2", "a PDF")
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(pdf, bytes):
            copy = Path(folder, "document.pdf")
            copy.write_bytes(pdf)
            pdf = str(copy)
        _run_script(pdf, folder, str(max_pixels))
        for path in sorted(Path(folder).glob("*.ppm")):
            with Image.open(path) as page:
                yield page


def _run_script(*arguments: str) -> None:
    command = [sys.executable, "-P", __file__, *arguments]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=RENDER_SECONDS)
    except subprocess.TimeoutExpired:
        raise ValueError(f"its pages take over {RENDER_SECONDS} seconds to draw, which is the limit") from None
    if done.returncode == _REFUSED:
        raise ValueError(done.stdout.decode(errors="replace").strip())
    if done.returncode:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200]
        reason = f"the PDF is damaged, or takes over {RENDER_BYTES >> 20} MiB to draw"
        raise ValueError(f"{reason} ({last_words})" if last_words else reason)


def _render(pdf: str, folder: str, max_pixels: int) -> None:
    pdfium = import_module("pypdfium2")
    try:
        document = pdfium.PdfDocument(pdf)
        if len(document) > MAX_PAGES:
            raise ValueError(f"it has {len(document):,} pages; the limit is {MAX_PAGES}")
        document.init_forms()  # or what was typed into a form is not drawn
        for number, page in enumerate(document):
            # PDFium leaves out, without a word, an image that it has no memory for.
            for image in page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE]):
                width, height = image.get_px_size()
                if width * height > max_pixels:
                    raise ValueError(f"page {number + 1} holds {width}x{height} pixels; the limit is {max_pixels:,}")
            bitmap = page.render(scale=_scale(*page.get_size()), rev_byteorder=True)
            bitmap.to_pil().convert("RGB").save(Path(folder, f"{number:04}.ppm"))
            page.close()
    except pdfium.PdfiumError as error:
        is_locked = error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY)
        reason = "is encrypted; save a copy without its password" if is_locked else "is damaged or cut short"
        raise ValueError(f"the PDF {reason}") from error


def _scale(width: float, height: float) -> float:
    """Pixels a point. Each side is rounded up to a whole pixel, which the margin allows for."""
    return min(DOTS_PER_INCH / _POINTS_PER_INCH, 0.995 * math.sqrt(PAGE_PIXELS / (width * height)))


def _limit_memory() -> None:
    """Only Linux enforces such a limit."""
    if sys.platform == "linux":
        resource = import_module("resource")
        inherited, ceiling = resource.getrlimit(resource.RLIMIT_AS)
        limit = RENDER_BYTES if inherited == resource.RLIM_INFINITY else min(inherited, RENDER_BYTES)
        resource.setrlimit(resource.RLIMIT_AS, (limit, ceiling))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


if __name__ == "__main__":
    _limit_memory()
    try:
        _render(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    except ValueError as refusal:
        print(refusal)
        sys.exit(_REFUSED)
