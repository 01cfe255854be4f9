"""Reads a member's columns in records, and the plain values that users' own members return."""

import json
import math
from collections.abc import Sequence
from typing import Any

import torch

from ..processing.answer_text import parse_choice
from ..processing.opinions import Opinion
from ..processing.questions import Question
from ..processing.replies import final_answer

# Columns beside a member's own, named "<member>::<suffix>". "text" holds responses where its own holds scores.
SUFFIXES = ("text", "log_likelihood", "ratings", "embedding", "seconds")
TEXT_DOUBT = 0.1  # probability spread over all options when a member names one in words


def could_be_probabilities(values: Sequence[float]) -> bool:
    """The slack admits probabilities rounded to two decimals; a sum below one, those never renormalised."""
    return min(values) >= 0 and max(values) <= 1 and sum(values) <= 1 + 0.005 * len(values)


def named_probabilities(named: int | None, options: int) -> list[float]:
    """Of a member that names an option in words; all alike if it names none."""
    return [TEXT_DOUBT / options + (1 - TEXT_DOUBT) * (option == named) for option in range(options)]


def form_of(cells: Sequence[Any]) -> str | None:
    """Whether some cells of one member hold "probabilities" or "logits", where the rest of its column is unknown.

    Small logits can pass for probabilities, so those have to sum to one. Cells without a score say nothing.
    """
    rows = [_numbers(cell) for cell in cells if hasattr(cell, "__len__") and not isinstance(cell, str)]
    if not (rows := [row for row in rows if any(row)]):
        return None
    fits = all(could_be_probabilities(row) and abs(sum(row) - 1) <= 0.005 * len(row) for row in rows)
    return "probabilities" if fits else "logits"


def _numbers(cell: Any) -> list[float]:
    try:
        values = [float(value) for value in cell if value is not None]
    except TypeError, ValueError:  # the row itself reports it
        return []
    return [] if any(map(math.isnan, values)) else values


def choice_scores(output: Any, question: Question, form: str | None) -> list[float]:
    """Log-probabilities, one a choice, from a response's text or from numbers of that `form`."""
    choices, offered = question.choices or (), question.offered
    if isinstance(output, str):
        named = parse_choice(output, choices)
        place = None if named is None else offered.index(question.first_like(named))
        output, form = named_probabilities(place, len(offered)), "probabilities"
    if not hasattr(output, "__len__"):
        raise ValueError(f"expected one score a choice, got {output!r}")
    filled = [position for position, choice in enumerate(choices) if choice.strip()]
    if len(output) in (len(filled), len(offered)):
        positions, values = filled if len(output) == len(filled) else offered, list(output)
    elif len(output) >= len(choices):  # longer where every row was padded to one width
        positions, values = filled, [output[position] for position in filled]
    else:
        raise ValueError(f"it has {len(output)} scores for {len(choices)} choices")
    values = [math.nan if value is None else float(value) for value in values]
    if any(math.isnan(value) for value in values) or math.isinf(max(values)):
        raise ValueError(f"its scores are not all numbers: {values}")
    if form == "probabilities" and not could_be_probabilities(values):
        raise ValueError(f"it was fitted on probabilities, and these are none: {values}")
    if form == "probabilities" and any(values):
        values = [math.log(value) if value else -math.inf for value in values]
    total = _log_sum(values)
    scores = [-math.inf] * len(choices)
    for position, value in zip(positions, values, strict=True):
        first = question.first_like(position)
        scores[first] = value - total if first == position else _log_sum([scores[first], value - total])
    return scores


def _log_sum(values: Sequence[float]) -> float:
    top = max(values)
    return top if math.isinf(top) else top + math.log(sum(math.exp(value - top) for value in values))


def as_opinion(output: Any, question: Question, name: str, form: str | None) -> Opinion:
    try:
        if hasattr(output, "ratings"):
            if output.scores is not None and len(set(question.choices or ())) < len(question.choices or ()):
                output.scores = torch.tensor(choice_scores(output.scores, question, "logits"))
            return output
        if question.choices is not None:
            return Opinion(scores=torch.tensor(choice_scores(output, question, form)))
        if not isinstance(output, str | int | float):
            raise ValueError("an open question needs a response in text")
        return Opinion(text=final_answer(str(output)))
    except ValueError as error:
        raise ValueError(f"Member {name!r}: {error}.") from error


def recorded_output(question: Question, name: str) -> Any:
    """The cell that holds this member's scores or response; `None` where the row has none."""
    for column in (name, f"{name}::text"):
        cell = question.row.get(column)
        if cell is not None and not (isinstance(cell, float) and math.isnan(cell)):
            return cell
    return None


def replay(question: Question, name: str, form: str | None) -> Opinion:
    opinion = as_opinion(recorded_output(question, name), question, name, form)
    likelihood, ratings, embedding = (question.row.get(f"{name}::{suffix}") for suffix in SUFFIXES[1:4])
    opinion.log_likelihood = None if likelihood in (None, "") else float(likelihood)
    opinion.ratings = json.loads(ratings) if ratings else {}
    opinion.embedding = torch.tensor(embedding, dtype=torch.float32) if embedding is not None else None
    return opinion
