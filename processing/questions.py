"""One question, checked once at the edge, in the form that members are asked."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from PIL import Image

from .pictures import open_pictures, pixel_digest

MAX_CHOICES = 100
MAX_IMAGES = 256
MAX_CHARACTERS = 100_000


@dataclass(eq=False)
class Question:
    """`choices` is `None` for an open question. `row` is the row it came from, with any recorded outputs."""

    text: str
    images: tuple[Any, ...] = ()
    choices: tuple[str, ...] | None = None
    hint: str = ""
    row: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> Question:
        if not isinstance(row, Mapping):
            raise ValueError(f"A question is a dict with `image` and `question`, not {type(row).__name__}.")
        if row.get("problem") and "answer_scores" in row:  # the data reader's verdict, not a user's own column
            raise ValueError(row["problem"])
        text, hint, choices = row.get("question") or "", row.get("hint") or "", row.get("choices")
        if not isinstance(text, str) or not isinstance(hint, str):
            raise ValueError("The question and its hint must be text.")
        images = row.get("images") if row.get("image") is None else row["image"]
        images = images if isinstance(images, list | tuple) else [] if images is None else [images]
        question = cls(text, tuple(images), _checked_choices(choices), hint, row)
        if len(images) > MAX_IMAGES:
            raise ValueError(f"The question has {len(images)} images; the limit is {MAX_IMAGES}.")
        if (size := len(text) + len(hint) + sum(map(len, question.choices or ()))) > MAX_CHARACTERS:
            raise ValueError(f"The question has {size:,} characters; the limit is {MAX_CHARACTERS:,}.")
        return question

    @property
    def kind(self) -> str:
        return "open" if self.choices is None else "choice"

    @cached_property
    def offered(self) -> list[int]:
        """Positions of the options, without empty ones and repeats."""
        choices = enumerate(self.choices or ())
        return [position for position, choice in choices if choice.strip() and self.first_like(position) == position]

    @property
    def options(self) -> list[str]:
        """The texts at those positions."""
        return [(self.choices or ())[position] for position in self.offered]

    def first_like(self, position: int) -> int:
        """Options with the same text are one option, which stands where the first of them does."""
        choices = self.choices or ()
        return choices.index(choices[position])

    @cached_property
    def pictures(self) -> list[Image.Image]:
        """The images, decoded. Only a live member needs them, and so only it needs the question's text."""
        if not self.text.strip():
            raise ValueError("The question is empty.")
        if not self.images and self.row and not {"image", "images"} & self.row.keys():
            raise ValueError("The question has no image; give `image`, or `images=[]` to ask without one.")
        return list(open_pictures(self.images))

    @cached_property
    def picture_keys(self) -> list[str]:
        """Equal for equal pixels, however the image was given."""
        return [pixel_digest(picture) for picture in self.pictures]


def _checked_choices(choices: Any) -> tuple[str, ...] | None:
    if isinstance(choices, str | bytes | Mapping) or not (choices is None or hasattr(choices, "__len__")):
        raise ValueError(f"`choices` must be a list of options, not {type(choices).__name__}.")
    if choices is None or len(choices) == 0:
        return None
    if len(choices) > MAX_CHOICES:
        raise ValueError(f"The question has {len(choices)} choices; the limit is {MAX_CHOICES}.")
    texts = tuple("" if choice is None else str(choice) for choice in choices)
    if len(offered := [text for text in dict.fromkeys(texts) if text.strip()]) < 2:
        raise ValueError(f"A multiple-choice question needs at least two choices; this one has {offered}.")
    return texts
