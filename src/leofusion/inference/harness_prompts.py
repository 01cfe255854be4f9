"""From the finished prompts of lmms-eval's tasks back to questions."""

from collections.abc import Sequence

from ..processing.pictures import ImageSource
from ..processing.printed_options import question_in
from ..processing.prompts import IMAGE_MARKER
from ..processing.questions import Row


def numbered_from_one(prompt: str, images: int) -> str:
    """MMMU's task passes only the images that a prompt names, so `<image 3>` may be the second of two."""
    named = sorted({int(number) for number in IMAGE_MARKER.findall(prompt)})
    if len(named) != images:
        return prompt
    return IMAGE_MARKER.sub(lambda marker: f"<image {named.index(int(marker[1])) + 1}>", prompt)


def row_of(prompt: str, images: Sequence[ImageSource]) -> Row:
    return {**question_in(prompt), "images": list(images)}


def cut_at(response: str, until: str | Sequence[str] | None) -> str:
    """The harness adds a blank line to every task that names no stop, which would cut reasoning at a paragraph."""
    for stop in [until] if isinstance(until, str) else until or ():
        response = response.partition(stop)[0] if stop not in ("", "\n\n") else response
    return response.strip()
