"""Cuts a stream of rows into lists that members can sort and batch, and keeps one bad row from stopping the rest."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from ..processing.questions import Question

LIVE_BATCHES = 8  # per window: enough to sort by length, and to refill the batches that a cascade thins out
REPLAYED_ROWS = 1024
WINDOW_PIXELS = 60_000_000


def windows(
    rows: Iterable[Mapping[str, Any]], is_replayed: Callable[[Question], bool], live_rows: int
) -> Iterator[list[Question | ValueError]]:
    """Each row as a question, with its images decoded if a live member will need them, or as what is wrong with it."""
    window: list[Question | ValueError] = []
    live = pixels = 0
    for row in rows:
        try:
            question = Question.from_row(row)
            if not is_replayed(question):
                pixels += sum(picture.width * picture.height for picture in question.pictures)
                live += 1
            window.append(question)
        except ValueError as error:
            window.append(error)
        if live == live_rows or pixels > WINDOW_PIXELS or len(window) == REPLAYED_ROWS:
            yield window
            window, live, pixels = [], 0, 0
    if window:
        yield window


def each_or_error(
    work: Callable[[list[Question]], Sequence[Any]],
    window: Sequence[Question | ValueError],
    caught: type[Exception] = ValueError,
) -> list[Any]:
    """`work` on the window's questions. Where it refuses some, halving finds them, and they get the error."""
    questions = [item for item in window if not isinstance(item, Exception)]
    results: Sequence[Any]
    try:
        results = work(questions) if questions else []
    except caught as error:
        traceback.clear_frames(error.__traceback__)  # they hold the tensors of the attempt
        half = len(questions) // 2
        halves = (each_or_error(work, part, caught) for part in (questions[:half], questions[half:]))
        results = list(chain.from_iterable(halves)) if half else [error]
    remaining = iter(results)
    return [item if isinstance(item, Exception) else next(remaining) for item in window]
