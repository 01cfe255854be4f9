"""Candidate answers to an open question, drawn from the members' responses as they wrote them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from .answer_text import final_number, normalize_answer
from .member_outputs import MemberOutput

MAX_RATED_CHARACTERS = 120
MAX_SPAN_WORDS = 3
EDGE_WORDS = 32  # of a long response, the words at each end are read, and its numbers throughout
MAX_WORDS = 600

# A quantity is one word, so that no span can part a number from its sign, decimals or unit.
_UNITS = (
    r"thousand|million|billion|trillion|percent|degrees?|dollars?|euros?|cents?|[kcm]?m|[km]?g|ml|lbs?|oz|ft|mph|k?wh?"
    r"|(?:kilo|centi|milli)?(?:met(?:er|re)|gram|lit(?:er|re))s?|inch(?:es)?|feet|miles?|pounds?|ounces?|tonn?e?s?"
    r"|seconds?|minutes?|hours?|days?|weeks?|months?|years?|[ap]m"
)
_QUANTITY = (
    r"(?:(?<![\w)%])[-+−])?[$€£¥]?-?(?:\d+(?:[.,:/]\d+)*|(?<!\w)\.\d+)(?:e[-+]?\d+)?\w*"
    rf"(?: ?(?:%|°[CF]?))?(?: (?:{_UNITS})\b[²³]?(?:/\w+)?)*"
)
_WORD = re.compile(rf"{_QUANTITY}|[^\s!-/:-@\[-`{{-~]+(?:['’&-][^\W_]+)*", flags=re.IGNORECASE)
_FUNCTION_WORDS = """
a an the is are was were be been being am of to and or but that this these those it its they their there he she his her
i you we with as at by for from in on into which who what has have had do does did can could would will may might also
not than then so such if
"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())


@dataclass(slots=True)
class Mention:
    """Where a response says a candidate. `before` and `after` are the words beside it, "" at a break."""

    text: str
    whole: bool
    before: str
    after: str
    start: float  # from 0 to 1 along the response, of the first mention
    end: float  # likewise, of the last
    count: int = 1


@dataclass(slots=True)
class Reading:
    """What `read_response` finds in one response."""

    mentions: dict[str, Mention]  # by normal form
    stems: frozenset[str]
    words: int
    conclusion: float | None  # the number that it settles on


def stem(word: str) -> str:
    """Enough to match "surfing" with "surfs"."""
    return word.removesuffix("ing").removesuffix("s").removesuffix("e")[:6]


_normal_form = lru_cache(maxsize=2**17)(normalize_answer)


@lru_cache(maxsize=2**15)
def read_response(response: str, may_cut: bool = True) -> Reading:
    """The whole response, and each short run of words in it that could stand alone as an answer."""
    response = response.strip()
    words = list(_WORD.finditer(response))
    if len(words) > MAX_WORDS:
        words = words[: MAX_WORDS // 2] + words[-MAX_WORDS // 2 :]
    stems = frozenset(map(stem, _normal_form(response).split()))
    mentions = _mentions(response, words)
    if not may_cut:
        mentions = {form: replace(own, text=response) for form, own in mentions.items() if own.whole}
    return Reading(mentions, stems, len(words), final_number(response))


def read_output(output: MemberOutput) -> Reading:
    """A part of a typed value would be another value."""
    return read_response(output.text or "", may_cut=output.response is None)


def _mentions(response: str, words: list[re.Match[str]]) -> dict[str, Mention]:
    total = len(words)
    lower = [word[0].casefold() for word in words]
    # Whether only a space parts each word from the one before it. One more entry stands for the end.
    joined = [i > 0 and response[words[i - 1].end() : words[i].start()] == " " for i in range(total)] + [False]
    is_short = total <= MAX_SPAN_WORDS and response.count(".") < 3
    whole = response.removesuffix(".") if is_short else response
    mentions = {_normal_form(response): Mention(whole, True, "", "", 0.0, 1.0)}
    for first in range(total):
        at_edge = first < EDGE_WORDS or first >= total - EDGE_WORDS
        if lower[first] in FUNCTION_WORDS or not (at_edge or any(map(str.isdigit, lower[first]))):
            continue
        most_words = MAX_SPAN_WORDS if at_edge else 1
        for last in range(first, min(total, first + most_words)):
            if last > first and not joined[last]:
                break
            if lower[last] in FUNCTION_WORDS:
                continue
            text = response[words[first].start() : words[last].end()]
            form = _normal_form(text)
            known = mentions.get(form)
            if known is None:
                before = lower[first - 1] if joined[first] else ""
                after = lower[last + 1] if joined[last + 1] else ""
                mentions[form] = Mention(text, False, before, after, first / total, (last + 1) / total)
            elif not known.whole:
                known.count += 1
                known.end = (last + 1) / total
    return mentions


def answers_to_rate(own: str, responses: Sequence[str]) -> list[str]:
    """The short responses that differ from a member's own, which are worth its output."""
    form = normalize_answer(own)
    short = {response for response in responses if 0 < len(response) <= MAX_RATED_CHARACTERS}
    return sorted(response for response in short if normalize_answer(response) != form)
