"""A row of data, the question that it asks, and the error that stands for a row without a result."""

import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypedDict, cast

from PIL import Image

from ..configuration.configuration_v3fusion import Kind
from .answer_values import AnswerType, conventions_of, type_in
from .pictures import Document, ImageSource, open_documents, pixel_digest

MAX_CHOICES = 10_000
MAX_IMAGES = 256
MAX_CHARACTERS = 100_000
OPTION_CHARACTERS = 100  # a long list of classes may pass that limit, with so many an option


class Row(TypedDict, total=False):
    """A question as plain values. Its other keys are the data's other columns, such as members' recorded outputs.

    `read_questions` fills in every key from `id` to `problem`. A caller's own dict needs only an image and a question.
    """

    id: str | int
    images: Sequence[ImageSource]
    question: str
    hint: str
    choices: list[str] | None
    answer_index: int | None
    answers: list[str]
    answer_scores: list[float] | None
    category: str | None
    group_id: str | None
    image_id: str | None
    problem: str | None
    image: ImageSource
    system: str | None
    answer_type: str | None
    locale: str | None
    field: str | None
    fields: Any  # in any form that `checked_fields` takes


def right_option(row: Row) -> str | None:
    """Its text; `None` unless the row is labelled multiple choice."""
    choices = row.get("choices")
    index = row.get("answer_index")
    return choices[index] if choices and index is not None else None


def cells(row: Row) -> dict[str, Any]:
    """The same row, for the columns whose names are known only as the program runs."""
    return cast("dict[str, Any]", row)


@dataclass(eq=False)
class Question:
    """One question, checked once at the edge, in the form that members are asked.

    Attributes:
        text: The question's words.
        images: As they were given. `pictures` has them decoded.
        choices: The options; `None` for an open question.
        hint: Context for the question.
        row: The row that it came from, with any label and recorded outputs.
        system: A system message, which takes the place of any that a member has.
        answer_type, locale: What kind of value the answer is, and how its dates and numbers are written.

    Example:
        >>> Question("Which colour?", ("car.jpg",), ("red", "", "blue")).options
        ['red', 'blue']
    """

    text: str
    images: tuple[ImageSource, ...] = ()
    choices: tuple[str, ...] | None = None
    hint: str = ""
    row: Row = field(default_factory=Row)
    system: str = ""
    answer_type: AnswerType | None = None
    locale: str | None = None

    @classmethod
    def from_row(cls, row: Row) -> Question:
        if not isinstance(row, Mapping):
            raise ValueError(f"A question is a dict with `image` and `question`, not {type(row).__name__}.")
        if row.get("problem") and "answer_scores" in row:  # the data reader's finding, not a user's own column
            raise ValueError(row["problem"])
        text = row.get("question") or ""
        hint = row.get("hint") or ""
        if not isinstance(text, str) or not isinstance(hint, str):
            raise ValueError("The question and its hint must be text.")
        system = _text_in(row.get("system"))
        answer_type = type_in(row.get("answer_type"))
        locale = (_text_in(row.get("locale")) or None) if answer_type else None
        conventions_of(locale)
        choices = _checked_choices(row.get("choices"))
        images = images_of(row)
        if len(images) > MAX_IMAGES:
            raise ValueError(f"The question has {len(images)} images; the limit is {MAX_IMAGES}.")
        size = len(text) + len(hint) + len(system) + sum(map(len, choices or ()))
        limit = max(MAX_CHARACTERS, OPTION_CHARACTERS * len(choices or ()))
        if size > limit:
            raise ValueError(f"The question has {size:,} characters; the limit is {limit:,}.")
        return cls(text, images, choices, hint, row, system, answer_type, locale)

    @property
    def kind(self) -> Kind:
        return "open" if self.choices is None else "choice"

    @property
    def value_type(self) -> AnswerType | None:
        """The type that members' responses are read as. Options are not read, but scored."""
        return self.answer_type if self.choices is None else None

    @cached_property
    def offered(self) -> list[int]:
        """Positions of the options, without empty ones and repeats."""
        return [position for choice, position in self._first_positions.items() if choice.strip()]

    @cached_property
    def _first_positions(self) -> dict[str, int]:
        positions: dict[str, int] = {}
        for position, choice in enumerate(self.choices or ()):
            positions.setdefault(choice, position)
        return positions

    @property
    def options(self) -> list[str]:
        """The texts at those positions."""
        choices = self.choices or ()
        return [choices[position] for position in self.offered]

    def first_like(self, position: int) -> int:
        """Options with the same text are one option, which stands where the first of them does."""
        choices = self.choices or ()
        return self._first_positions[choices[position]]

    @cached_property
    def documents(self) -> list[Document]:
        """The images, decoded. Only a live member needs them, and so only it needs the question's text."""
        if not self.text.strip():
            raise ValueError("The question is empty.")
        if not self.images and self.row and not {"image", "images"} & self.row.keys():
            raise ValueError("The question has no image; give `image`, or `images=[]` to ask without one.")
        return list(open_documents(self.images))

    @cached_property
    def pictures(self) -> list[Image.Image]:
        """Each page of a document is one."""
        return [page for document in self.documents for page in document.pages]

    @property
    def is_field(self) -> bool:
        return self.answer_type is not None and bool(self.row.get("field"))

    def is_beside(self, other: Question) -> bool:
        """Whether both are fields of one row."""
        return self.is_field and bool(self.images) and self.images is other.images

    @cached_property
    def picture_keys(self) -> list[str]:
        """Equal for equal pixels, however the image was given."""
        return [pixel_digest(picture) for picture in self.pictures]


def _text_in(cell: object) -> str:
    """A table may hold NaN, or anything else, in a column that only shares our name."""
    return cell.strip() if isinstance(cell, str) else ""


def images_of(row: Row) -> tuple[ImageSource, ...]:
    """Either key may hold one image or several."""
    images = cells(row).get("images" if row.get("image") is None else "image")
    if images is None:
        return ()
    return tuple(images) if isinstance(images, list | tuple) else (images,)


def _checked_choices(choices: Sequence[object] | None) -> tuple[str, ...] | None:
    if choices is None:
        return None
    if isinstance(choices, str | bytes | Mapping) or not hasattr(choices, "__len__"):
        raise ValueError(f"`choices` must be a list of options, not {type(choices).__name__}.")
    if len(choices) == 0:
        return None
    if len(choices) > MAX_CHOICES:
        raise ValueError(f"The question has {len(choices)} choices; the limit is {MAX_CHOICES}.")
    texts = tuple("" if choice is None else str(choice) for choice in choices)
    offered = [text for text in dict.fromkeys(texts) if text.strip()]
    if len(offered) < 2:
        raise ValueError(f"A multiple-choice question needs at least two choices; this one has {offered}.")
    return texts


class RowError(ValueError):
    """Why a row has no result. In every batch it takes that row's place, so that the other rows go on.

    Attributes:
        is_outage: Whether a member or its server is at fault, and not the row.
    """

    def __init__(self, message: str, cause: BaseException | None = None, is_outage: bool = False) -> None:
        super().__init__(message)
        self.__cause__ = cause
        self.is_outage = is_outage

    @classmethod
    def of_row(cls, error: ValueError) -> RowError:
        return error if isinstance(error, RowError) else cls(str(error), error.__cause__)

    @classmethod
    def of_member(cls, error: Exception) -> RowError:
        """A member refuses a question with a `ValueError`. Anything else is its own failure."""
        traceback.clear_frames(error.__traceback__)  # they hold the tensors of the attempt
        reason = " ".join(str(error).split()).removesuffix(".")[:400]
        if not reason or not isinstance(error, ValueError | OSError):
            reason = f"{type(error).__name__}: {reason}"
        return cls(reason, error, is_outage=not isinstance(error, ValueError))

    @classmethod
    def of_team(cls, failed: Mapping[str, RowError]) -> RowError:
        """For a question on which every one of these members failed."""
        reasons = " ".join(f"Member {name!r} failed: {error}." for name, error in failed.items())
        errors = list(failed.values())
        return cls(reasons, errors[0].__cause__, is_outage=any(error.is_outage for error in errors))


def each_or_error[T](
    work: Callable[[list[Question]], Sequence[T | RowError]], batch: Sequence[Question | RowError]
) -> list[T | RowError]:
    """Do `work` on a batch's questions. Where it raises a `ValueError`, halving finds the questions at fault."""
    questions = [item for item in batch if not isinstance(item, RowError)]
    results: Sequence[T | RowError]
    try:
        results = work(questions) if questions else []
    except ValueError as error:
        traceback.clear_frames(error.__traceback__)
        half = len(questions) // 2
        if half:
            results = each_or_error(work, questions[:half]) + each_or_error(work, questions[half:])
        else:
            results = [RowError.of_row(error)]
    remaining = iter(results)
    return [item if isinstance(item, RowError) else next(remaining) for item in batch]
