"""How a column names the right option: by letter, by index or by text. One reading holds for the whole column."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import combinations

_LETTER = re.compile(r"\(?([A-Za-z])[.)]?")
_LETTER_AND_TEXT = re.compile(r"\(?([A-Za-z])[.):]\s*(.+)", re.DOTALL)
_WHOLE_NUMBER = re.compile(r"([0-9]{1,6})(?:[.,]0+)?")


def _if_offered(index: int, choices: Sequence[str]) -> int | None:
    return index if 0 <= index < len(choices) and choices[index] else None


def by_letter(label: str, choices: Sequence[str]) -> int | None:
    match = _LETTER.fullmatch(label) or _LETTER_AND_TEXT.fullmatch(label)
    if match is None:
        return None
    index = _if_offered(ord(match[1].upper()) - ord("A"), choices)
    has_text = match.lastindex == 2
    # "B. Paris" is a letter only if option B is Paris: "E. coli" is not the fifth option.
    if index is not None and has_text and match[2].casefold() != choices[index].casefold():
        return None
    return index


def whole_number(label: str) -> int | None:
    match = _WHOLE_NUMBER.fullmatch(label)
    return int(match[1]) if match else None


def by_index(label: str, choices: Sequence[str]) -> int | None:
    number = whole_number(label)
    return None if number is None else _if_offered(number, choices)


def by_position(label: str, choices: Sequence[str]) -> int | None:
    number = whole_number(label)
    return None if number is None else _if_offered(number - 1, choices)


def by_text(label: str, choices: Sequence[str]) -> int | None:
    if label in choices:
        return choices.index(label)
    exact, loose = _folded_positions(tuple(choices))
    found = exact.get(label.casefold()) or loose.get(_as_words(label), [])
    return found[0] if len(found) == 1 else None


@lru_cache(maxsize=4)
def _folded_positions(choices: tuple[str, ...]) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
    """By text in any case, and by `_as_words`. Cached, since all rows may share thousands of options."""
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    for position, choice in enumerate(choices):
        exact.setdefault(choice.casefold(), []).append(position)
        loose.setdefault(_as_words(choice), []).append(position)
    return exact, loose


def _as_words(text: str) -> str:
    """The names of folders and classes have underscores for spaces."""
    return text.casefold().replace("_", " ")


LETTER = "a letter"
INDEX = "an index from 0"
TEXT = "an option's text"
POSITION = "a position from 1"
READINGS: dict[str, Callable[[str, Sequence[str]], int | None]] = {
    LETTER: by_letter,
    INDEX: by_index,
    TEXT: by_text,
    POSITION: by_position,
}


class LabelSurvey:
    """Counts the rows that each reading fits, and keeps one example of each disagreement."""

    def __init__(self) -> None:
        self.rows = 0
        self.fits: Counter[str] = Counter()
        self.conflicts: dict[tuple[str, str], str] = {}

    def add(self, label: str, choices: Sequence[str]) -> None:
        self.rows += 1
        found = {}
        for name, read in READINGS.items():
            index = read(label, choices)
            if index is not None:
                found[name] = index
        self.fits.update(found.keys())
        for first, second in combinations(found, 2):
            if found[first] != found[second] and (first, second) not in self.conflicts:
                one = choices[found[first]][:30]
                other = choices[found[second]][:30]
                self.conflicts[first, second] = f"{label[:30]!r} is {one!r} as {first} and {other!r} as {second}"

    def decide(self, column: str) -> str:
        """The reading that fits the most rows. The rows that it does not fit are reported one by one."""
        most = max(self.fits.values(), default=0)
        best = [name for name in READINGS if self.fits[name] == most]
        # Labels that are all options' own texts are those, though they could be positions too.
        if POSITION in best and TEXT in best:
            best.remove(POSITION)
        for pair in combinations(best, 2):
            if pair in self.conflicts:
                raise ValueError(
                    f"column {column!r} is ambiguous: {self.conflicts[pair]}; "
                    "map or rename it to answer_letter, answer_index (from 0), answer_position (from 1) or answer_text"
                )
        return best[0]
