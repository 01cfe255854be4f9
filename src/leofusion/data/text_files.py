"""Open a text file as a stream, in the encoding that it was saved in."""

from pathlib import Path
from typing import TextIO

from charset_normalizer import from_bytes

MAX_RECORD_CHARACTERS = 128 * 2**20
_BLOCK = 2**16
_CODECS = {"utf_8": "utf_8_sig", "utf_16": "utf_16", "cp1252": "cp1252"}


def encoding_of(path: Path) -> str:
    sample = _first_block_beyond_ascii(path)
    # In our order, not by how natural the text looks: base64 and formulas look natural in no encoding.
    fitting = {match.encoding for match in from_bytes(sample, cp_isolation=list(_CODECS), threshold=10)}
    if not fitting:
        raise ValueError("not UTF-8, UTF-16 or Windows-1252 text; save it as UTF-8")
    return next(codec for encoding, codec in _CODECS.items() if encoding in fitting)


def _first_block_beyond_ascii(path: Path) -> bytes:
    """Megabytes of base64 can come before the first accent, and ASCII says nothing about the encoding."""
    with path.open("rb") as file:
        block = file.read(_BLOCK)
        while block and block.isascii():
            block = file.read(_BLOCK)
        while not block[-2:].isascii():
            rest_of_character = file.read(2)
            if not rest_of_character:
                break
            block += rest_of_character
    return block


def open_text(path: Path, encoding: str) -> TextIO:
    return path.open(encoding=encoding, newline="")
