"""What the page is told."""

from collections import Counter
from typing import TypedDict

from ..data.review_log import Sampling
from .session import Session, Turn


class Suggestion(TypedDict):
    answer: str | None
    score: float | None
    verified: bool
    probabilities: list[float]  # in the order of the options, without those that were typed


class RowView(TypedDict):
    id: str
    sampling: Sampling
    question: str
    hint: str
    pictures: list[str]
    options: list[str]
    suggestion: Suggestion | None
    is_pending: bool
    error: str | None


class LastView(TypedDict):
    id: str
    answer: str | None


class View(TypedDict):
    row: RowView | None
    last: LastView | None
    counts: dict[str, int]


def view_of(session: Session) -> View:
    last = session.last
    return View(
        row=_row_view(session, session.turn) if session.turn else None,
        last=LastView(id=last.id, answer=last.answer) if last else None,
        counts=counts_of(session),
    )


def counts_of(session: Session) -> dict[str, int]:
    kinds = Counter("skipped" if entry.answer is None else entry.sampling for entry in session.entries.values())
    counts = {kind: kinds[kind] for kind in ("random", "chosen", "skipped")}
    return counts | {"left": len(session.items) - len(session.entries)}


def _row_view(session: Session, turn: Turn) -> RowView:
    item = session.items[turn.id]
    suggestions = session.suggestions
    # Asked first: a result that arrives in between is then fetched by the page's next look.
    is_pending = bool(suggestions and suggestions.is_pending(turn.id))
    result = suggestions.results.get(turn.id) if suggestions else None
    suggestion = None
    if result:
        suggestion = Suggestion(
            answer=result["answer"],
            score=result["score"],
            verified=result["verified"],
            probabilities=result.get("probabilities", []),
        )
    return RowView(
        id=turn.id,
        sampling=turn.sampling,
        question=item.row["question"],
        hint=item.row["hint"],
        pictures=[f"pictures/{item.number}/{position}" for position in range(len(item.row["images"]))],
        options=session.options(turn.id),
        suggestion=suggestion,
        is_pending=is_pending,
        error=suggestions.error(turn.id) if suggestions else None,
    )
