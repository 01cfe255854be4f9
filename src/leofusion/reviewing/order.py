"""Which rows to label next: a random sample, for the bound, in turns with the rows that teach most."""

import hashlib
import heapq
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import takewhile

from ..data.review_log import Sampling
from ..pipelines.results import Result

RANDOM_SHARE = 0.5
# Classes take turns only within this share of the rows, the least sure ones, so an easy class wastes no labels.
SHORTLIST_SHARE = 0.25


def random_order[Id](ids: Iterable[Id]) -> list[Id]:
    """One fixed permutation. It depends neither on the rows' order nor on any model."""
    return sorted(ids, key=lambda row_id: _hashed(str(row_id)))


@lru_cache(maxsize=2**20)
def _hashed(row_id: str) -> bytes:
    return hashlib.sha256(f"review {row_id}".encode()).digest()


def margin(result: Result) -> float:
    """Between the two likeliest options. For an open question its `score`, and without one less than any score."""
    if probabilities := result.get("probabilities"):
        first, second = heapq.nlargest(2, probabilities)
        return first - second
    score = result.get("score")
    return -(result.get("uncertainty") or 0.0) if score is None else score


def next_rows[Id](
    ids: Iterable[Id],
    results: Mapping[Id, Result],
    labelled: Mapping[Id, Sampling],
    count: int,
    random_share: float = RANDOM_SHARE,
) -> list[tuple[Id, Sampling]]:
    """The next rows to ask about, each with the reason. Once they are labelled, apply `promoted`.

    Args:
        ids: All rows that had no label at the start, with those in `labelled`.
        results: The ensemble's, for any of the rows. Only these can be chosen; without any, all rows are random.
        labelled: The rows that were labelled or skipped so far.
        count: How many to give, if so many are left.
        random_share: The share of turns that go to the random sample.

    Example:
        >>> results = {"a": {"answer": "yes", "probabilities": [0.5, 0.5]}}
        >>> next_rows("abcd", results, {}, 2)
        [('b', 'random'), ('a', 'chosen')]
    """
    waiting = dict.fromkeys(row_id for row_id in random_order(ids) if row_id not in labelled)
    candidates = sorted((row_id for row_id in waiting if row_id in results), key=lambda row_id: margin(results[row_id]))
    chosen = [row_id for row_id, sampling in labelled.items() if sampling == "chosen" and row_id in results]
    times_chosen = Counter(results[row_id]["answer"] for row_id in chosen)
    rows: list[tuple[Id, Sampling]] = []
    for turn in range(len(labelled), len(labelled) + min(count, len(waiting))):
        if _is_random_turn(turn, random_share) or not candidates:
            row_id = next(iter(waiting))
            rows.append((row_id, "random"))
        else:
            row_id = _most_instructive(candidates, results, times_chosen)
            times_chosen[results[row_id]["answer"]] += 1
            rows.append((row_id, "chosen"))
        del waiting[row_id]
        if row_id in results:
            candidates.remove(row_id)
    return rows


def _is_random_turn(turn: int, share: float) -> bool:
    return math.ceil((turn + 1) * share) > math.ceil(turn * share)


def _most_instructive[Id](candidates: Sequence[Id], results: Mapping[Id, Result], times: Counter[str | None]) -> Id:
    """Of `candidates`, least sure first, the first of the suggested class that was chosen least often."""
    shortlist = candidates[: math.ceil(len(candidates) * SHORTLIST_SHARE)]
    return min(shortlist, key=lambda row_id: times[results[row_id]["answer"]])


def promoted[Id](ids: Iterable[Id], labelled: Mapping[Id, Sampling]) -> dict[Id, Sampling]:
    """The chosen rows that the random sample has reached, which are now "random": `labelled |= promoted(...)`.

    Were they left out, the sample would lack just the hard rows, and the bound would be too hopeful.
    """
    sample = takewhile(labelled.__contains__, random_order(ids))
    return {row_id: "random" for row_id in sample if labelled[row_id] == "chosen"}
