"""Finding the result in a wordy answer to an open question."""

import re
from collections.abc import Sequence

from ..processing.answer_text import find_numbers, parse_number

_BEFORE_A_RESULT = r"\b(?:could be|so|is|thus|therefore|final|answer|result) "
_UP_TO_THE_RESULT = re.compile(rf".*(?:{_BEFORE_A_RESULT})")
_UP_TO_THE_LAST_RESULT = re.compile(rf".*(?:{_BEFORE_A_RESULT}|=)")


def _results(answer: str) -> list[str]:
    """What follows each line's last cue word (or, in the last line, equals sign); without a cue, the whole answer."""
    text = answer.strip().strip(".").lower()
    *lines, last = text.split("\n")
    cues = [*map(_UP_TO_THE_RESULT.match, lines), _UP_TO_THE_LAST_RESULT.match(last)]
    tails = [cue.string[cue.end() :].strip() for cue in cues if cue]
    return [tail for tail in tails if tail.strip(":,.!?;'")] or [text]


def mmmu_match(answer: str, references: Sequence[str]) -> bool:
    """MMMU's rule: a result holds the reference's number, to two decimals, or its words."""
    results = _results(answer)
    numbers = {round(number, 2) for result in results for number in find_numbers(result)}
    for reference in references:
        number = parse_number(reference)
        if number is not None and round(number, 2) in numbers:
            return True
        if number is None or not find_numbers(reference):
            words = reference.strip().strip(".").strip().lower() or reference
            pattern = re.compile(rf"(?<!\w){re.escape(words)}(?!\w)")
            if any(pattern.search(result) for result in results):
                return True
    return False
