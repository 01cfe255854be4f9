"""Takes apart a prompt that has its options printed in it, as LLaVA's data, lmms-eval and chat clients do."""

import re
import string

from .questions import Row

_OPTION_LINE = re.compile(r"\(?([A-Z])[.)] +(.+)")
_LETTER_REQUEST = re.compile(r"Answer with the (?:option(?:'s)? )?letter[^\n]{0,60}\Z")
# The prompt builder makes this request in words of its own.
_BREVITY_REQUEST = re.compile(r"\nAnswer the question (?:using|with) a single word(?: or phrase)?\.\s*\Z")


def question_in(prompt: str) -> Row:
    """Multiple choice where the prompt ends in lettered options, and otherwise an open question."""
    return split_options(prompt) or {"question": _BREVITY_REQUEST.sub("", prompt).rstrip(), "hint": "", "choices": None}


def split_options(prompt: str) -> Row | None:
    """The `question`, `hint` and `choices`; `None` unless the last lines are options lettered from A."""
    lines = _LETTER_REQUEST.sub("", prompt.rstrip()).rstrip().split("\n")
    options = _trailing_options(lines)
    letters = "".join(option[1] for option in options)
    if len(letters) < 2 or not string.ascii_uppercase.startswith(letters):
        return None
    lines = lines[: -len(options)]
    hint = ""
    if len(lines) > 1 and lines[0].startswith("Context: "):  # ScienceQA's
        hint = "\n".join(lines[:-1]).removeprefix("Context: ")
        lines = lines[-1:]
    return {"question": "\n".join(lines), "hint": hint, "choices": [option[2] for option in options]}


def _trailing_options(lines: list[str]) -> list[re.Match[str]]:
    """The question itself may end in lettered statements, so the options begin at the last A."""
    options = []
    for line in reversed(lines):
        option = _OPTION_LINE.fullmatch(line.strip())
        if option is None:
            break
        options.append(option)
        if option[1] == "A":
            break
    return options[::-1]
