"""From a head's verdict to the dict that users get."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..configuration.configuration_v3fusion import Policy, Track
from ..modeling.heads import Ranking
from ..processing.opinions import Opinion
from ..processing.questions import Question
from ..processing.replies import without_full_stop

CONFIDENCE_MARGIN = 1e-6
UNVERIFIABLE = -1.0  # below any threshold


@dataclass
class Verdict:
    """Row `row` of `ranking` is about `question`; `familiar` and `assurance` are as in `Judgement`.

    `opinions` leaves out the members that `failed`. There is no ranking if all did.
    """

    question: Question
    opinions: dict[str, Opinion]
    ranking: Ranking | None
    row: int
    familiar: bool = False
    assurance: float = UNVERIFIABLE
    failed: dict[str, Exception] = field(default_factory=dict)


class TeamFailure(ValueError):
    """No member could answer, through no fault of the question."""

    is_outage = True  # to tell by, as a remote copy of this class is another class


def failure_of(failed: Mapping[str, Exception]) -> ValueError:
    """For a question that is left without an answer. A member refuses a question with a `ValueError`."""
    reasons = " ".join(f"Member {name!r} failed: {reason_of(error)}." for name, error in failed.items())
    refused = all(isinstance(error, ValueError) for error in failed.values())
    failure = (ValueError if refused else TeamFailure)(reasons)
    failure.__cause__ = next(iter(failed.values()))
    return failure


def reason_of(error: Exception) -> str:
    text = " ".join(str(error).split()).removesuffix(".")[:400]
    return text if text and isinstance(error, ValueError | OSError) else f"{type(error).__name__}: {text}"


def calibrated(confidence: float, slope: float, intercept: float) -> float:
    confidence = min(max(confidence, CONFIDENCE_MARGIN), 1 - CONFIDENCE_MARGIN)
    return 0.5 + 0.5 * math.tanh((slope * math.log(confidence / (1 - confidence)) + intercept) / 2)


def result_of(verdict: Verdict, track: Track, policy: Policy, coverage: float | None) -> dict[str, Any] | ValueError:
    if verdict.ranking is None:
        return failure_of(verdict.failed)
    ranking, row, choices = verdict.ranking, verdict.row, verdict.question.choices
    values, uncertainty = ranking.values[row].tolist(), ranking.uncertainty[row].item()
    confidence = max(values)
    index, supported = values.index(confidence), bool(ranking.supported[row]) and not verdict.failed
    answer = ranking.texts[row][index] if ranking.texts is not None else (choices or ())[index]
    if choices is None and track.best_member in verdict.opinions and not supported:
        # The head cuts spans to the shape of the answers that it was fitted on, which may not be this one's.
        answer = verdict.opinions[track.best_member or ""].text or answer
    if choices is None:
        answer = without_full_stop(answer)
    is_answered = choices is None or any(_pick(opinion) is not None for opinion in verdict.opinions.values())
    is_calibrated = supported and is_answered and verdict.familiar
    if track.rule == "uncertainty":
        passes = track.uncertainty_threshold is not None and uncertainty <= track.uncertainty_threshold
    else:
        passes = policy.threshold is not None and verdict.assurance >= policy.threshold
    result: dict[str, Any] = {
        "answer": answer if is_answered else None,
        "answer_index": index if choices is not None and is_answered else None,
        "score": calibrated(confidence, *policy.calibration) if policy.calibration and is_calibrated else None,
        "uncertainty": uncertainty if len(verdict.opinions) > 1 else None,
        "verified": passes and is_calibrated,
        "members": {name: _member_result(opinion, choices) for name, opinion in verdict.opinions.items()},
    }
    if verdict.failed:
        result["failed"] = {name: reason_of(error) for name, error in verdict.failed.items()}
    if choices is not None:
        result["probabilities"] = values[: len(choices)]
        if coverage is not None:
            floor = set_floor(policy, coverage) if verdict.familiar else 0.0
            result["answer_set"] = [choices[i] for i in verdict.question.offered if values[i] >= floor or i == index]
    return result


def _member_result(opinion: Opinion, choices: tuple[str, ...] | None) -> dict[str, Any]:
    if choices is None or opinion.scores is None:
        return {"answer": opinion.text, "log_likelihood": opinion.log_likelihood}
    index = _pick(opinion)
    answer = None if index is None else choices[index]
    return {"answer": answer, "answer_index": index, "probabilities": opinion.scores.exp().tolist()}


def _pick(opinion: Opinion) -> int | None:
    """`None` where all options are alike to a member, as they are when its reply names none."""
    scores = [] if opinion.scores is None else opinion.scores.tolist()
    return scores.index(max(scores)) if len(set(scores) - {-math.inf}) > 1 or scores.count(0) == 1 else None


def set_floor(policy: Policy, coverage: float) -> float:
    if not (levels := sorted(level for level in policy.answer_sets if float(level) >= coverage)):
        highest = max(policy.answer_sets, default="none")
        raise ValueError(f"No answer set with coverage {coverage} was calibrated; the highest is {highest}.")
    return policy.answer_sets[levels[0]]
