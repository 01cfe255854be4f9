"""The one prompt builder, for recording, answering and training."""

import re
from itertools import groupby
from string import ascii_uppercase as LETTERS

from .questions import Question

LONG_ANSWER_TOKENS = 512
IMAGE_MARKER = re.compile(r"<image[ _]?(\d{1,3})>")
# Requests that a few words cannot meet. Asked to be brief, a model would clip its answer to them.
LONG_REQUEST = re.compile(
    r"\b(describe|explain|summari[sz]e|transcribe|analy[sz]e|compare|discuss|caption)\s+"
    r"(this|these|the|what|how|why|it|in|all|everything|each|both|an?)\b"
    r"|^\W*(please\s+)?(describe|explain|summari[sz]e|transcribe|write|list|tell me about)\b"
    r"|^\W*what('s| is) (happening|going on)\b|^\W*what (do|can) you see\b"
    r"|\b(in detail|step by step|a (\w+ )?(description|summary|story|poem))\b",
    flags=re.IGNORECASE,
)


def wants_long_answer(question: Question) -> bool:
    return question.choices is None and LONG_REQUEST.search(question.text) is not None


def prompt_text(question: Question, lettered: bool = True) -> str:
    """What a member is asked. Without `lettered`, it is to answer with an option's own words."""
    hint = [f"Hint: {question.hint}"] if question.hint.strip() else []
    if question.choices is None:
        brevity = [] if wants_long_answer(question) else ["Answer the question using a single word or phrase."]
        return "\n".join([*hint, question.text, *brevity])
    if lettered:
        options = [f"{letter}. {option}" for letter, option in zip(LETTERS, question.options, strict=False)]
    else:
        options = [f"- {option}" for option in question.options]
    instruction = "Answer with the letter." if lettered else "Answer with the text of the right choice."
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
