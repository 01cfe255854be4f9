"""Reads a member's columns in records, and the plain values that users' own members return."""

import json
import math
from collections.abc import Sequence
from typing import Any

import torch

from ..configuration.member_spec import MemberSpec
from ..processing.answer_text import parse_choice
from ..processing.opinions import Opinion
from ..processing.questions import Question
from ..processing.replies import final_answer

# Columns beside a member's own, named "<member>::<suffix>". "text" holds responses where its own holds scores.
SUFFIXES = ("text", "log_likelihood", "ratings", "embedding", "seconds")
TEXT_DOUBT = 0.1  # probability spread over all options when a member names one in words


def could_be_probabilities(values: Sequence[float]) -> bool:
    """The slack admits probabilities rounded to two decimals; a sum below one, those never renormalised."""
    return min(values) >= 0 and max(values) <= 1 and 0 < sum(values) <= 1 + 0.005 * len(values)


def named_probabilities(named: int | None, options: int) -> list[float]:
    """Of a member that names an option in words; all alike if it names none."""
    return [TEXT_DOUBT / options + (1 - TEXT_DOUBT) * (option == named) for option in range(options)]


def choice_scores(output: Any, question: Question, recorded_as: str | None = None) -> list[float]:
    """Log-probabilities, one a choice, from logits, log-probabilities, probabilities or a response's text."""
    choices, offered = question.choices or (), question.offered
    if isinstance(output, str):
        named = parse_choice(output, choices)
        output, recorded_as = named_probabilities(None if named is None else offered.index(named), len(offered)), None
    if not hasattr(output, "__len__"):
        raise ValueError(f"expected one score a choice, got {output!r}")
    if len(output) == len(offered):
        values = list(output)
    elif len(output) >= len(choices):  # longer where every row was padded to one width
        values = [output[position] for position in offered]
    else:
        raise ValueError(f"it has {len(output)} scores for {len(choices)} choices")
    values = [math.nan if value is None else float(value) for value in values]
    if any(math.isnan(value) for value in values) or math.isinf(max(values)):
        raise ValueError(f"its scores are not all numbers: {values}")
    # A few small logits can pass for probabilities, so what the whole column was counts too.
    if could_be_probabilities(values) and (recorded_as != "logits" or abs(sum(values) - 1) < 1e-6):
        values = [math.log(value) if value else -math.inf for value in values]
    top = max(values)
    total = top + math.log(sum(math.exp(value - top) for value in values))
    scores = [-math.inf] * len(choices)
    for position, value in zip(offered, values, strict=True):
        scores[position] = value - total
    return scores


def as_opinion(output: Any, question: Question, spec: MemberSpec) -> Opinion:
    if hasattr(output, "ratings"):
        return output
    try:
        if question.choices is not None:
            return Opinion(scores=torch.tensor(choice_scores(output, question, spec.recorded_as)))
        if not isinstance(output, str | int | float):
            raise ValueError("an open question needs a response in text")
        return Opinion(text=final_answer(str(output)))
    except ValueError as error:
        raise ValueError(f"Member {spec.name!r}: {error}.") from error


def recorded_output(question: Question, name: str) -> Any:
    """The cell that holds this member's scores or response; `None` where the row has none."""
    for column in (name, f"{name}::text"):
        cell = question.row.get(column)
        if cell is not None and not (isinstance(cell, float) and math.isnan(cell)):
            return cell
    return None


def replay(question: Question, spec: MemberSpec) -> Opinion:
    opinion = as_opinion(recorded_output(question, spec.name), question, spec)
    likelihood, ratings, embedding = (question.row.get(f"{spec.name}::{suffix}") for suffix in SUFFIXES[1:4])
    opinion.log_likelihood = None if likelihood in (None, "") else float(likelihood)
    opinion.ratings = json.loads(ratings) if ratings else {}
    opinion.embedding = torch.tensor(embedding, dtype=torch.float32) if embedding is not None else None
    return opinion
