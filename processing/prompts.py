"""The one prompt builder, for recording, answering and training."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, groupby
from string import ascii_uppercase as LETTERS
from typing import Literal

from .questions import Question, cells

LONG_ANSWER_TOKENS = 512
VALUE_TOKENS = 128  # room for an address
MOST_LETTERED = 10  # options
NAME_WORDS = 8  # a longer option is a statement, which has to be read to be judged
BREVITY = "Answer the question using a single word or phrase."
IF_ABSENT = "If it is not in the image, answer None."
TYPE_INSTRUCTIONS = {
    "text": f"{BREVITY} {IF_ABSENT}",
    "number": f"Answer with a number. {IF_ABSENT}",
    "integer": f"Answer with a whole number. {IF_ABSENT}",
    "date": "Answer with the date as it is written, or None.",
    "boolean": "Answer yes or no.",
}
TEXT_FIELD_INSTRUCTION = "Answer with the full text as it is written, or None."
PLACEHOLDER = re.compile(r"\{(question|hint|choices|instruction)\}")
ABOUT_THE_LIST = re.compile(
    r"\b(which (one )?of|of the above|following|listed|options?|choices?|except|odd one)\b", re.I
)
IMAGE_MARKER = re.compile(r"<image[ _]?(\d{1,3})>")
SPACELESS_SCRIPTS = 0x0E00  # from Thai on, a run of letters may be a whole sentence

_LONG_REQUEST = re.compile(
    r"\b(describe|explain|summari[sz]e|transcribe|analy[sz]e|compare|discuss|caption)\s+"
    r"(this|these|the|what|how|why|it|in|all|everything|each|both|an?)\b"
    r"|^\W*(please\s+)?(describe|explain|summari[sz]e|transcribe|write|tell me about)\b"
    r"|^\W*(please\s+)?list\s+(\d+|two|three|four|five|ten|some|the|all|each|every\w*|what|any|these|them)\b"
    r"|^\W*what('s| is) (happening|going on)\b|^\W*what (do|can) you see\b"
    r"|\b(in detail|step by step|and why|a (\w+ )?(description|summary|story|poem))\b"
    r"|(?<![a-z])(json|yaml|xml|csv|markdown|latex)(?![a-z])",
    flags=re.IGNORECASE,
)
_OWN_INSTRUCTION = re.compile(
    r"\b(please|reply|respond|sentences?|paragraphs?|bullets?|verbatim|word for word|explain|justify|reasoning)\b"
    r"|(?<!the )(?<!correct )\banswer\b|\b(as|in) an? (\w+ )?(list|table|array|dict\w*|object)\b"
    r"|\bin (\S+ ){1,3}words\b|\b(one|each) (per|a) line\b|comma.separated|\bseparated by\b"
    r"|^\W*(can|could|would|will) you (?!(see|name|identify|guess|count)\b)"
    r"|^\W*(read|extract|translate|give|show|provide|return|convert|output|print|copy|tell|rewrite|generate)\b"
    r"|[{}]|(\band |[,(] ?(then )?)(list|give|show|state|write|name|return|output|include|quote|tell|say)\b",
    flags=re.IGNORECASE,
)
_ANOTHER_SENTENCE = re.compile(
    r"[?\n]\W{0,9}\w|[!;:]\s+[^\W\d]|(?<!\b[A-Z])(?<!\b(?:vs|Mr|Ms|Dr|St|No|no|Co))(?<!\b(?:Inc|Ltd))\.\s+\S"
)
_ENGLISH_OPENING = re.compile(
    r"\W*(what|which|who|whose|where|when|why|how|are|does|did|were|is(?![^,]*,))\b", re.IGNORECASE
)
_ENGLISH_WORD = re.compile(r"\b([Tt]h(e|is|ese|ose|at|ere|ey)|what|which|who|where|how|it|you|any)\b")
_NOT_ITS_OWN_WORDS = re.compile(r"<image[ _]?\d{0,3}>|\"[^\"\n]{0,200}\"|“[^”\n]{0,200}”|„[^“\n]{0,200}“")
_NAME = re.compile(r"[^\W\d]{2}")
_NO_NAME = re.compile(r"\W*(yes|no|true|false|none|neither|both|all|zero|one|two|three)(\W*$|,| of )", re.IGNORECASE)
_PICTURE = r"(this|the) (picture|photo|photograph|image)"
_WHAT_IS_THIS = re.compile(
    # What has to be read off the picture, as a chart's year or a receipt's company, is for the VLMs.
    r"(?!.*\b(year|month|day|date|time|company|store|shop|word|text|title|number|brand|language|author)s?\b)"
    rf"((what|which)('s| is| are| ([\w-]+ ){{1,4}}(is|are)) (this|that|it|these|those|shown|pictured|depicted)?"
    rf"( ?(shown )?(here|[io]n {_PICTURE}))?"
    rf"|(what|which) ([\w-]+ ){{0,4}}does {_PICTURE} show"
    r"|(identify|classify|name) (this|these|the) [\w-]+)\W*",
    re.IGNORECASE,
)
_ASKS_FOR = re.compile(r"what(?: is|'s) the ([^?\n]{1,100})\?", re.IGNORECASE)
_OTHER_SCRIPT = re.compile(r"[^\W\u0000-\u024f]{2}")


def answer_length(question: Question) -> Literal["short", "long", "unknown"]:
    """How long an answer a question asks for. Only what is recognised as a plain English question is short.

    "unknown" is all that may hold an instruction of its own: a command, a second sentence, another language.
    """
    if question.answer_type:
        return "short"
    text = _NOT_ITS_OWN_WORDS.sub(" ", question.text).strip()
    if _LONG_REQUEST.search(text):
        return "long"
    if _OWN_INSTRUCTION.search(text) or _ANOTHER_SENTENCE.search(text) or _OTHER_SCRIPT.search(text):
        return "unknown"
    is_english_question = _ENGLISH_OPENING.match(text) or (text.endswith("?") and _ENGLISH_WORD.search(text))
    return "short" if is_english_question else "unknown"


def is_bare_question(question: Question) -> bool:
    """Whether it ends in a question mark, and has no instruction that is recognised as one."""
    return question.text.rstrip().endswith(("?", "？", "؟")) and not _OWN_INSTRUCTION.search(question.text)


def request_form(question: Question) -> str:
    """How a request is put: its first word, any instruction that is recognised, and what follows a "?".

    In any language, the first word goes far to tell "How many" from "Describe".
    """
    text = question.text.casefold()
    word = "".join(re.findall(r"\w+", text)[:1])
    if word and ord(word[0]) >= SPACELESS_SCRIPTS:
        word = word[:2]
    instructions = [match[0] for match in _OWN_INSTRUCTION.finditer(text)]
    afterwards = "".join(re.split(r"[?？؟]", text, maxsplit=1)[1:])
    return " ".join([word, *instructions, *re.findall(r"[^\W\d]+", afterwards)])


def token_limit(question: Question, short_answer_tokens: int, has_own_prompt: bool = False) -> int:
    """The most tokens that a member may write in answer to an open question."""
    if has_own_prompt or question.system:
        return max(short_answer_tokens, LONG_ANSWER_TOKENS)
    if question.answer_type:
        return max(short_answer_tokens, VALUE_TOKENS)
    return short_answer_tokens if answer_length(question) == "short" else max(short_answer_tokens, LONG_ANSWER_TOKENS)


def choice_scoring(question: Question, scoring: str, letters: int = len(LETTERS), template: str | None = None) -> str:
    """How a member with this `scoring` setting, and tokens for that many letters, is asked this question.

    "letters" and "options" list the options. "names" does not: a small model loses its way in a long list of
    classes, but can say what it sees.
    """
    options = question.options
    are_many_names = len(options) > MOST_LETTERED and max(len(option.split()) for option in options) <= NAME_WORDS
    may_go_unlisted = scoring == "auto" and are_many_names and "{choices}" not in (template or "")
    if may_go_unlisted and not ABOUT_THE_LIST.search("\n".join([question.text, *options])):
        return "names"
    return "letters" if scoring != "options" and len(options) <= letters else "options"


def are_names(options: Sequence[str]) -> bool:
    """Whether they say by themselves what is asked, as "Lemon" and "Lime" do, and "yes", "3" or "B" do not."""
    return all(_NAME.search(option) and len(option.split()) <= NAME_WORDS for option in options) and not any(
        _NO_NAME.match(option) for option in options
    )


def asks_for_a_name(question: Question) -> bool:
    """Whether it only asks which of some things the one picture shows. Only English is recognised."""
    last_sentence = re.split(r"(?<=[.!])\s+", question.text.strip())[-1]
    pictures = question.images or cells(question.row).get("image_digests") or ()  # a record has only those
    is_bare = len(pictures) == 1 and not question.hint.strip()
    return is_bare and bool(_WHAT_IS_THIS.fullmatch(last_sentence)) and are_names(question.options)


def presence_question(question: Question) -> Question | None:
    """Whether the document has what a field asks for. `None` unless that is put as "What is the ...?"."""
    subject = _ASKS_FOR.fullmatch(question.text.strip())
    if subject is None or not question.is_field or question.value_type in (None, "boolean"):
        return None
    asked = replace(question, text=f"Does the image show or mention any {subject[1]}?", answer_type="boolean")
    asked.documents = question.documents
    return asked


def prompt_text(question: Question, scoring: str = "letters", template: str | None = None) -> str:
    """What a member is asked. `scoring` is what `choice_scoring` gives, and `template` the member's `prompt`."""
    hint = f"Hint: {question.hint}" if question.hint.strip() else ""
    options = _option_lines(question, scoring)
    listed = "\n".join(["Choices:", *options]) if options else ""
    instruction = _instruction(question, scoring)
    if template is None:
        lines = [f"Question: {question.text}", hint, listed] if options else [hint, question.text]
        return "\n".join(filter(None, [*lines, instruction]))
    parts = {
        "question": question.text,
        "hint": question.hint,
        "choices": "\n".join(options),
        "instruction": instruction,
    }
    # In one pass, so that a question that spells a placeholder stays as it is.
    lines = [PLACEHOLDER.sub(lambda match: parts[match[1]], template)]
    if "{hint}" not in template:
        lines.insert(0, hint)
    if options and "{choices}" not in template:
        lines += [listed, "" if "{instruction}" in template else instruction]
    return "\n".join(filter(None, lines))


def _option_lines(question: Question, scoring: str) -> list[str]:
    if scoring == "letters":
        return [f"{letter}. {option}" for letter, option in zip(LETTERS, question.options, strict=False)]
    return [] if scoring == "names" else [f"- {option}" for option in question.options]


def _instruction(question: Question, scoring: str) -> str:
    if question.choices is not None and scoring != "names":
        return "Answer with the letter." if scoring == "letters" else "Answer with the text of the right choice."
    if question.value_type == "text" and question.is_field:
        return TEXT_FIELD_INSTRUCTION
    if question.value_type:
        return TYPE_INSTRUCTIONS[question.value_type]
    return BREVITY if question.choices is not None or answer_length(question) == "short" else ""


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
        parts.append(text[start : marker.start()] + name)
        if index not in placed:
            parts.append(index)
            placed.add(index)
        start = marker.end()
    unnamed = [index for index in range(count) if index not in placed]
    return _with_text_joined([*unnamed, *parts, text[start:]])


def with_pages(parts: Sequence[str | int], pages: Sequence[int]) -> list[str | int]:
    """Each file's position becomes those of its pages. `pages` says how many each file has."""
    starts = list(accumulate(pages, initial=0))
    spread: list[str | int] = []
    for part in parts:
        spread += [part] if isinstance(part, str) else range(starts[part], starts[part + 1])
    return spread


def prompt_parts(question: Question, text: str) -> list[str | int]:
    """Text, and positions in `question.pictures`. `<image 2>` is the second file, with all its pages."""
    pages = [len(document.pages) for document in question.documents]
    return with_pages(bind_images(text, len(pages)), pages)


def _with_text_joined(parts: list[str | int]) -> list[str | int]:
    """Neighbouring texts become one, and empty ones are dropped."""
    joined: list[str | int] = []
    for is_text, run in groupby(parts, lambda part: isinstance(part, str)):
        if is_text:
            joined.append("".join(map(str, run)))
        else:
            joined.extend(run)
    return [part for part in joined if part != ""]
