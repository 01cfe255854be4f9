"""What a member says about a question: from a live model, from plain values, or from its columns in records."""

import json
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch

from ..configuration.configuration_v3fusion import ScoreForm
from .answer_text import final_answer, parse_choice
from .answer_values import canonical_text
from .questions import Question, cells

type Scores = Collection[float | None]  # one an option: a list, an array or a tensor
type PlainOutput = Scores | str | float

TEXT_DOUBT = 0.1  # probability spread over all options when a member names one in words
ROUNDING = 0.005  # admits probabilities that were rounded to two decimals


class Usage(NamedTuple):
    input_tokens: int
    output_tokens: int


@dataclass
class MemberOutput:
    """What one member says about one question.

    Attributes:
        log_probs: Multiple choice: `(choices,)`, -inf for an empty option.
        text: Open question: the response.
        log_likelihood: Of that response, where the member knows it.
        cross_likelihoods: The log-likelihood that this member gives each other member's response, by its text.
        embedding: `(width,)` mean of the projected visual tokens, or an encoder's features.
        usage, cost: The tokens that an endpoint counted, and what they cost.
        response: Its own words, where `text` has become the canonical form of a typed value.

    Example:
        >>> MemberOutput(text="Paris", log_likelihood=-0.2)
    """

    log_probs: torch.Tensor | None = None
    text: str | None = None
    log_likelihood: float | None = None
    cross_likelihoods: dict[str, float] = field(default_factory=dict)
    embedding: torch.Tensor | None = None
    usage: Usage | None = None
    cost: float | None = None
    response: str | None = None

    @property
    def words(self) -> str:
        """What the member wrote."""
        return (self.text if self.response is None else self.response) or ""


def as_value(output: MemberOutput, question: Question) -> MemberOutput:
    """For a typed question, with each text in its canonical form, so that heads compare values."""
    answer_type = question.value_type
    if answer_type is None or output.text is None:
        return output
    # In rising order, so that a value that was rated in two spellings keeps the likelier.
    rated = sorted(output.cross_likelihoods.items(), key=lambda item: item[1])
    return replace(
        output,
        text=canonical_text(output.words, answer_type, question.locale),
        response=output.words,
        cross_likelihoods={canonical_text(text, answer_type, question.locale): value for text, value in rated},
    )


def over_all_choices(question: Question, logits: torch.Tensor) -> torch.Tensor:
    """Log-probabilities `(choices,)` from logits `(offered options,)`."""
    log_probs = torch.full((len(question.choices or ()),), -torch.inf)
    log_probs[question.offered] = logits.float().cpu().log_softmax(-1)
    return log_probs


def named_probabilities(named: int | None, options: int) -> list[float]:
    """Of a member that names an option in words; all alike if it names none."""
    return [TEXT_DOUBT / options + (1 - TEXT_DOUBT) * (option == named) for option in range(options)]


def could_be_probabilities(values: Sequence[float]) -> bool:
    """A sum below one admits those that were never renormalised."""
    return min(values) >= 0 and max(values) <= 1 and sum(values) <= 1 + ROUNDING * len(values)


def form_of(outputs: Iterable[object]) -> ScoreForm | None:
    """What some of a member's outputs hold, where the rest are unknown.

    Small logits can pass for probabilities, so those have to sum to one. Outputs without a score say nothing.
    """
    rows = [row for row in map(_numbers, outputs) if any(row)]
    if not rows:
        return None
    sum_to_one = all(could_be_probabilities(row) and abs(sum(row) - 1) <= ROUNDING * len(row) for row in rows)
    return "probabilities" if sum_to_one else "logits"


def _numbers(cell: object) -> list[float]:
    if isinstance(cell, str) or not isinstance(cell, Collection):
        return []
    try:
        values = [float(value) for value in cell if value is not None]
    except TypeError, ValueError:  # the row itself reports it
        return []
    return [] if any(map(math.isnan, values)) else values


def as_member_output(
    given: MemberOutput | PlainOutput | None, question: Question, name: str, form: ScoreForm | None
) -> MemberOutput:
    """From what a member returned, or from its cell in records. Numbers are taken to be of that `form`."""
    try:
        # Not `isinstance`: a checkpoint's copy of the class is another class.
        if hasattr(given, "cross_likelihoods"):
            return _without_repeats(given, question)  # type: ignore[arg-type]
        if question.choices is not None:
            return MemberOutput(torch.tensor(_log_probs(given, question, form)))
        if not isinstance(given, str | int | float):
            raise ValueError("an open question needs a response in text")
        return MemberOutput(text=final_answer(str(given)))
    except ValueError as error:
        raise ValueError(f"Member {name!r}: {error}.") from error


def _without_repeats(output: MemberOutput, question: Question) -> MemberOutput:
    choices = question.choices or ()
    if output.log_probs is not None and len(set(choices)) < len(choices):
        output.log_probs = torch.tensor(_log_probs(output.log_probs, question, "logits"))
    return output


def _log_probs(given: object, question: Question, form: ScoreForm | None) -> list[float]:
    """One a choice, from a response's text or from numbers of that `form`."""
    choices = question.choices or ()
    if isinstance(given, str):
        named = parse_choice(given, choices)
        place = None if named is None else question.offered.index(question.first_like(named))
        given = named_probabilities(place, len(question.offered))
        form = "probabilities"
    if not isinstance(given, Collection):
        raise ValueError(f"expected one score a choice, got {given!r}")
    by_position = _by_position(list(given), question)
    logits = _as_logits(by_position.values(), form)
    total = _log_sum(logits)
    log_probs = [-math.inf] * len(choices)
    for position, logit in zip(by_position, logits, strict=True):
        first = question.first_like(position)
        log_probs[first] = logit - total if first == position else _log_sum([log_probs[first], logit - total])
    return log_probs


def _by_position(scores: list[float | None], question: Question) -> dict[int, float | None]:
    """A list may skip empty options or repeated ones, or be padded to the width of other rows."""
    choices = question.choices or ()
    filled = [position for position, choice in enumerate(choices) if choice.strip()]
    for positions in (filled, question.offered):
        if len(scores) == len(positions):
            return dict(zip(positions, scores, strict=True))
    if len(scores) < len(choices):
        raise ValueError(f"it has {len(scores)} scores for {len(choices)} choices")
    return {position: scores[position] for position in filled}


def _as_logits(scores: Scores, form: ScoreForm | None) -> list[float]:
    values = [math.nan if score is None else float(score) for score in scores]
    if any(map(math.isnan, values)) or math.isinf(max(values)):
        raise ValueError(f"its scores are not all numbers: {values}")
    if form == "probabilities" and not could_be_probabilities(values):
        raise ValueError(f"it was fitted on probabilities, and these are none: {values}")
    if form == "probabilities" and any(values):
        return [math.log(value) if value else -math.inf for value in values]
    return values


def _log_sum(values: Sequence[float]) -> float:
    top = max(values)
    return top if math.isinf(top) else top + math.log(sum(math.exp(value - top) for value in values))


def recorded_output(question: Question, name: str) -> PlainOutput | None:
    """The cell that holds this member's scores or response; `None` where the row has none."""
    row = cells(question.row)
    for column in (name, f"{name}::text"):
        cell = row.get(column)
        if cell is not None and not (isinstance(cell, float) and math.isnan(cell)):
            return cell
    return None


def replay(question: Question, name: str, form: ScoreForm | None) -> MemberOutput:
    """The member's output, from its columns in the question's row."""
    output = as_member_output(recorded_output(question, name), question, name, form)
    row = cells(question.row)
    log_likelihood = row.get(f"{name}::log_likelihood")
    if log_likelihood is not None and log_likelihood != "":
        output.log_likelihood = float(log_likelihood)
    cross_likelihoods = row.get(f"{name}::ratings")
    if cross_likelihoods:
        output.cross_likelihoods = json.loads(cross_likelihoods)
    embedding = row.get(f"{name}::embedding")
    if embedding is not None:
        output.embedding = torch.tensor(embedding, dtype=torch.float32)
    cost = row.get(f"{name}::cost")
    if cost not in (None, "") and not math.isnan(float(cost)):
        output.cost = float(cost)
        if not 0 <= output.cost < math.inf:
            raise ValueError(f"Member {name!r}: its cost is {cost!r}, and must be a number from 0.")
    return as_value(output, question)
