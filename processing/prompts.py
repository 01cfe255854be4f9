"""The one prompt builder, for recording, answering and training."""

import re
from itertools import groupby
from string import ascii_uppercase as LETTERS

from .answer_length import answer_length
from .questions import Question

LONG_ANSWER_TOKENS = 512
MOST_LETTERED = 10  # options
NAME_WORDS = 8  # a longer option is a statement, which has to be read to be judged
BREVITY = "Answer the question using a single word or phrase."
ABOUT_THE_LIST = re.compile(
    r"\b(which (one )?of|of the above|following|listed|options?|choices?|except|odd one)\b", re.I
)
IMAGE_MARKER = re.compile(r"<image[ _]?(\d{1,3})>")


def token_limit(question: Question, short_answer_tokens: int) -> int:
    """The most tokens that a member may write in answer to an open question."""
    return short_answer_tokens if answer_length(question) == "short" else max(short_answer_tokens, LONG_ANSWER_TOKENS)


def choice_scoring(question: Question, scoring: str, letters: int = len(LETTERS)) -> str:
    """How a member with this `scoring` setting, and tokens for that many letters, is asked this question.

    "letters" and "options" list the options. "names" does not: a small model loses its way in a long list of
    classes, but can say what it sees.
    """
    options = question.options
    are_many_names = len(options) > MOST_LETTERED and max(len(option.split()) for option in options) <= NAME_WORDS
    if scoring == "auto" and are_many_names and not ABOUT_THE_LIST.search("\n".join([question.text, *options])):
        return "names"
    return "letters" if scoring != "options" and len(options) <= letters else "options"


def prompt_text(question: Question, scoring: str = "letters") -> str:
    """What a member is asked. `scoring` is what `choice_scoring` gives."""
    hint = [f"Hint: {question.hint}"] if question.hint.strip() else []
    if question.choices is None or scoring == "names":
        is_short = question.choices is not None or answer_length(question) == "short"
        return "\n".join([*hint, question.text, *[BREVITY] * is_short])
    if scoring == "letters":
        options = [f"{letter}. {option}" for letter, option in zip(LETTERS, question.options, strict=False)]
    else:
        options = [f"- {option}" for option in question.options]
    instruction = "Answer with the letter." if scoring == "letters" else "Answer with the text of the right choice."
    return "\n".join([f"Question: {question.text}", *hint, "Choices:", *options, instruction])


def bind_images(text: str, count: int) -> list[str | int]:
    """Split a prompt into text and image positions, with each image where `<image n>` first names it.

    Images that the text never names come first. A later mention, or one of several images, reads "image n".
    """
    parts: list[str | int] = []
    placed: set[int] = set()
    start = 0
    for marker in IMAGE_MARKER.finditer(text):
        index = int(marker[1]) - 1
        if not 0 <= index < count:
            continue
        name = f"image {index + 1}" if count > 1 or index in placed else ""
        parts += [text[start : marker.start()] + name] + ([] if index in placed else [index])
        placed.add(index)
        start = marker.end()
    unnamed = [index for index in range(count) if index not in placed]
    runs = groupby([*unnamed, *parts, text[start:]], lambda part: isinstance(part, str))
    return [part for is_text, run in runs for part in (["".join(map(str, run))] if is_text else run) if part != ""]
