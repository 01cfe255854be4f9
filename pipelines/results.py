"""From the cascade's prediction to the dict that users get."""

import math
from collections.abc import Mapping
from typing import NotRequired, TypedDict

from ..configuration.configuration_v3fusion import Policy, TaskConfig
from ..modeling.heads import Ranking
from ..processing.answer_dates import possible_dates
from ..processing.answer_text import without_full_stop
from ..processing.answer_values import ABSENT, AnswerType, Value, canonical_text, says_absent, value_of
from ..processing.member_outputs import MemberOutput
from ..processing.questions import RowError
from .cascade import Prediction

CONFIDENCE_MARGIN = 1e-6


class MemberResult(TypedDict):
    """With `answer_index` and `probabilities` for multiple choice, and otherwise `log_likelihood`."""

    answer: str | None
    answer_index: NotRequired[int | None]
    probabilities: NotRequired[list[float]]
    log_likelihood: NotRequired[float | None]


class Result(TypedDict):
    """The answer to one question, as plain JSON values."""

    answer: str | None
    answer_index: int | None
    score: float | None
    uncertainty: float | None
    verified: bool
    members: dict[str, MemberResult]
    value: NotRequired[Value]
    possible_values: NotRequired[list[str]]
    cost: NotRequired[float]
    agrees_with: NotRequired[str]
    failed: NotRequired[dict[str, str]]
    probabilities: NotRequired[list[float]]
    answer_set: NotRequired[list[str]]


class FieldsResult(TypedDict):
    """The answers to a row's fields. `cost` and `failed` are of them all."""

    fields: dict[str, Result]
    cost: NotRequired[float]
    failed: NotRequired[dict[str, str]]


def gathered(results: Mapping[str, Result | RowError]) -> FieldsResult | RowError:
    """A row fails if any of its fields does."""
    whole = FieldsResult(fields={})
    for name, result in results.items():
        if isinstance(result, RowError):
            return result
        whole["fields"][name] = result
        if "cost" in result:
            whole["cost"] = whole.get("cost", 0.0) + result["cost"]
        if "failed" in result:
            whole["failed"] = whole.get("failed", {}) | result["failed"]
    return whole


def result_of(
    prediction: Prediction, task: TaskConfig, policy: Policy, coverage: float | None, has_prices: bool
) -> Result | RowError:
    fusion = prediction.fusion
    if fusion is None:
        return RowError.of_team(prediction.failed)
    row = prediction.row
    choices = prediction.question.choices
    values = fusion.ranking.values[row].tolist()
    confidence = max(values)
    top = values.index(confidence)
    uncertainty = fusion.ranking.uncertainty[row].item()
    in_distribution = bool(fusion.in_distribution[row])
    members = {name: _member_result(output, choices) for name, output in prediction.outputs.items()}
    result = Result(
        answer=None,
        answer_index=None,
        score=None,
        uncertainty=uncertainty if len(members) > 1 and task.teacher not in members else None,
        verified=False,
        members=members,
    )
    is_taught = task.teacher in members
    if choices is None:
        result["answer"] = _open_answer(
            prediction, fusion.ranking, top, task.teacher if is_taught else task.best_member
        )
        if prediction.question.answer_type:
            in_distribution &= _is_a_members_value(prediction, (fusion.ranking.texts or [])[row][top])
    elif _has_an_answer(prediction, fusion.ranking, task.teacher if is_taught else None):
        result["answer"] = choices[top]
        result["answer_index"] = top
    if in_distribution and result["answer"] is not None:
        result["score"] = calibrated(confidence, *policy.calibration) if policy.calibration else None
        result["verified"] = _is_verified(task, policy, uncertainty, prediction)
    if task.teacher:
        result["agrees_with"] = task.teacher
    if is_taught and not task.stale and result["answer"] is not None:
        result["score"] = 1.0
        result["verified"] = True
    if prediction.question.answer_type:
        _add_value(result, prediction, prediction.question.answer_type)
    costs = [output.cost for output in prediction.outputs.values() if output.cost is not None]
    if costs or has_prices:
        result["cost"] = float(sum(costs))
    if prediction.failed:
        result["failed"] = {name: str(error) for name, error in prediction.failed.items()}
    if choices is not None:
        result["probabilities"] = values[: len(choices)]
    if choices is not None and coverage is not None:
        floor = set_floor(policy, coverage) if in_distribution else 0.0
        result["answer_set"] = [choices[i] for i in prediction.question.offered if values[i] >= floor or i == top]
    return result


def calibrated(confidence: float, slope: float, intercept: float) -> float:
    """Platt scaling."""
    confidence = min(max(confidence, CONFIDENCE_MARGIN), 1 - CONFIDENCE_MARGIN)
    logit = slope * math.log(confidence / (1 - confidence)) + intercept
    return 0.5 + 0.5 * math.tanh(logit / 2)


def set_floor(policy: Policy, coverage: float) -> float:
    """The lowest probability that keeps an option in an answer set of at least that coverage."""
    levels = sorted(level for level in policy.answer_sets if float(level) >= coverage)
    if not levels:
        highest = max(policy.answer_sets, default="none")
        raise ValueError(f"No answer set with coverage {coverage} was calibrated; the highest is {highest}.")
    return policy.answer_sets[levels[0]]


def _is_verified(task: TaskConfig, policy: Policy, uncertainty: float, prediction: Prediction) -> bool:
    if task.rule == "uncertainty":
        return task.uncertainty_threshold is not None and uncertainty <= task.uncertainty_threshold
    return prediction.passes(policy.threshold)


def _has_an_answer(prediction: Prediction, ranking: Ranking, only: str | None) -> bool:
    """We never guess for members that name no option. With `only`, the other members do not count."""
    outputs = [prediction.outputs[only]] if only else prediction.outputs.values()
    scores = [output.log_probs.tolist() for output in outputs if output.log_probs is not None]
    return any(_pick(own) is not None for own in scores) or bool(ranking.stands_alone[prediction.row])


def _open_answer(prediction: Prediction, ranking: Ranking, top: int, best_member: str | None) -> str:
    answer = (ranking.texts or [])[prediction.row][top]
    is_supported = ranking.supported[prediction.row] and not prediction.failed
    if prediction.question.answer_type:
        is_supported = is_supported and _is_a_members_value(prediction, answer)
    if not is_supported and best_member is not None and best_member in prediction.outputs:
        # The head cuts spans to the shape of the answers that it was fitted on, which may not be this one's.
        answer = prediction.outputs[best_member].text or answer
    return answer if prediction.question.answer_type else without_full_stop(answer)


def _is_a_members_value(prediction: Prediction, text: str) -> bool:
    """A head that writes may write anything."""
    return any(output.text == text for output in prediction.outputs.values())


def _add_value(result: Result, prediction: Prediction, answer_type: AnswerType) -> None:
    """`answer` comes as an option or a canonical text, and leaves in the words of a member that gave that value."""
    answer = result["answer"]
    if answer is None or (prediction.question.choices and answer_type == "text"):
        result["value"] = answer
        return
    if prediction.question.choices:
        result["value"] = value_of(canonical_text(answer, answer_type, prediction.question.locale), answer_type)
        return
    outputs = list(prediction.outputs.values())
    source = next((output for output in outputs if output.text == answer), outputs[0])
    canonical = source.text or ABSENT
    result["answer"] = None if says_absent(source.words, answer_type) else without_full_stop(source.words)
    result["value"] = value_of(canonical, answer_type)
    if result["value"] is None and canonical != ABSENT:
        result["possible_values"] = possible_dates(canonical)
        result["verified"] = False


def _member_result(output: MemberOutput, choices: tuple[str, ...] | None) -> MemberResult:
    if choices is None or output.log_probs is None:
        return MemberResult(answer=output.words, log_likelihood=output.log_likelihood)
    index = _pick(output.log_probs.tolist())
    answer = None if index is None else choices[index]
    return MemberResult(answer=answer, answer_index=index, probabilities=output.log_probs.exp().tolist())


def _pick(log_probs: list[float]) -> int | None:
    """`None` where all options are alike to a member, as they are when its reply names none."""
    tells_apart = len(set(log_probs) - {-math.inf}) > 1 or log_probs.count(0) == 1
    return log_probs.index(max(log_probs)) if tells_apart else None
