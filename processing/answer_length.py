"""How long an answer a question asks for. Only what is recognised as a plain English question counts as short."""

import re
from typing import Literal

from .questions import Question
from .text_keys import text_key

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
_OTHER_SCRIPT = re.compile(r"[^\W\u0000-\u024f]{2}")


def answer_length(question: Question) -> Literal["short", "long", "unknown"]:
    """ "unknown" is all that may hold an instruction of its own: a command, a second sentence, another language."""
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


def request_key(question: Question) -> int:
    """A hash of how a request is put: its first word, any instruction that is recognised, and what follows a "?".

    In any language, the first word goes far to tell "How many" from "Describe".
    """
    text = question.text.casefold()
    word = "".join(re.findall(r"\w+", text)[:1])
    word = word[:2] if word and ord(word[0]) >= SPACELESS_SCRIPTS else word
    instructions = [match[0] for match in _OWN_INSTRUCTION.finditer(text)]
    afterwards = "".join(re.split(r"[?？؟]", text, maxsplit=1)[1:])
    return text_key(" ".join([word, *instructions, *re.findall(r"[^\W\d]+", afterwards)]))
