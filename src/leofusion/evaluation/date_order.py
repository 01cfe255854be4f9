"""Learns from labelled dates whether the documents write the day or the month first."""

from collections.abc import Iterable, Iterator, Sequence

from ..processing.answer_dates import date_readings
from ..processing.answer_values import canonical_text, type_in
from ..processing.member_outputs import recorded_output
from ..processing.questions import Question, Row

ODDS = 4  # dates for an order, to each date against it


def infer_date_order(rows: Iterable[Row], members: Sequence[str] = ()) -> str | None:
    """Find the order that the labels show.

    A label such as "25/12/2018" shows it by itself. One such as "2018-03-05" does beside a member's "05/03/2018".

    Args:
        rows: Only labelled dates without a `locale` count.
        members: The columns that hold members' responses.

    Returns:
        "DMY", "MDY" or "YMD", which serve as a locale; `None` if the labels do not tell, or are of several minds.

    Example:
        >>> infer_date_order([{"answer_type": "date", "answers": ["2018-03-05"], "a": "3/5/18"}], ["a"])
        'MDY'
    """
    dated = (row for row in rows if type_in(row.get("answer_type")) == "date" and not row.get("locale"))
    evidence = [orders for row in dated for orders in _fitting_orders(row, members) if orders]

    def beats(order: str, other: str) -> bool:
        wins = sum(order in orders and other not in orders for orders in evidence)
        losses = sum(other in orders and order not in orders for orders in evidence)
        return wins >= max(1, ODDS * losses)

    if beats("YMD", "DMY") and beats("YMD", "MDY"):
        return "YMD"
    return "DMY" if beats("DMY", "MDY") else "MDY" if beats("MDY", "DMY") else None


def _fitting_orders(row: Row, members: Sequence[str]) -> Iterator[set[str]]:
    """For each label, the orders under which it is a date, or under which a member wrote its date."""
    responses = [recorded_output(Question("", row=row), name) for name in members]
    readings = [date_readings(text) for text in responses if isinstance(text, str)]
    for label in row.get("answers") or ():
        date = canonical_text(label, "date")
        yield set(date_readings(label)) or {order for own in readings for order in own if own[order] == date}
