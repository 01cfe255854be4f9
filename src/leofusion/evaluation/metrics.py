"""Scores of one answer against one row of the reader, each between 0 and 1.

A row with several references gives the best score over them, and an unlabelled row gives 0. On a multiple-choice
row the reference is the right option's text. Fitting scores hundreds of candidates against each row, so whatever
depends only on the references is cached.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import lru_cache, wraps
from statistics import fmean

from rapidfuzz.distance import Levenshtein

from ..processing.answer_text import final_answer, final_number, normalize_answer, parse_choice, parse_number, yes_or_no
from ..processing.answer_values import ABSENT, canonical_text, type_in
from ..processing.questions import Row, right_option
from .wordy_answers import mmmu_match

type Metric = Callable[[str, Row], float]

RIGHT = 0.5  # the score from which an answer counts as right
LONG_ANSWER_METRICS = ("token_f1", "bleu1")

_CHARTQA_PARTS = {"human", "augmented", "human_test", "augmented_test"}

_CODE = re.compile(r"0\d+|\d{9,}")
_DECIMALS = re.compile(r"\.(\d+)(?![\deE])")
_YEAR = re.compile(r"1[5-9]\d\d|2[01]\d\d")
_ASKS_FOR_A_CODE = re.compile(
    r"\b(?:which|what) (?:\w+ )?year\b|^when\b|\b(?:code|id|zip|serial)\b|(?<!\bthe )(?<=\w )number\b(?! of)",
    re.IGNORECASE,
)

_normal = lru_cache(maxsize=2**16)(normalize_answer)
_number = lru_cache(maxsize=2**16)(parse_number)


def references_of(row: Row) -> tuple[str, ...]:
    option = right_option(row)
    return tuple(row.get("answers") or ()) if option is None else (option,)


@lru_cache(maxsize=2**14)
def _word_counts(text: str) -> Counter[str]:
    return Counter(_normal(text).split())


def accuracy(answer: str, row: Row) -> float:
    """Whether the answer picks the right option; for an open question, MMMU's matching."""
    choices = row.get("choices")
    if choices:
        picked = parse_choice(answer, choices)
        # By text, because two options can be the same.
        return float(picked is not None and choices[picked] in references_of(row))
    return float(mmmu_match(answer, references_of(row)))


def exact_match(answer: str, row: Row) -> float:
    return float(_normal(answer) in map(_normal, references_of(row)))


def token_f1(answer: str, row: Row) -> float:
    """SQuAD's F1 over bags of normalised words."""
    words = _word_counts(answer)
    bags = map(_word_counts, references_of(row))
    return max((2 * (words & bag).total() / (words.total() + bag.total() or 1) for bag in bags), default=0.0)


def bleu1(answer: str, row: Row) -> float:
    """Clipped unigram precision, times the brevity penalty against the reference that is closest in length."""
    words = _word_counts(answer)
    bags = [_word_counts(text) for text in references_of(row)]
    if not words or not bags:
        return 0.0
    length = words.total()
    matched = sum(min(count, max(bag[word] for bag in bags)) for word, count in words.items())
    closest = min((bag.total() for bag in bags), key=lambda other: (abs(other - length), other))
    brevity_penalty = math.exp(min(0.0, 1 - closest / length))
    return matched / length * brevity_penalty


@lru_cache(maxsize=2**14)
def _soft_scores(references: tuple[str, ...], scores: tuple[float, ...]) -> dict[str, float]:
    """By normal form."""
    forms = [_normal(text) for text in references]
    total = len(forms)
    if scores:  # in rising order, so that a form that repeats keeps its highest
        return dict(sorted(zip(forms, scores, strict=True), key=lambda pair: pair[1]))
    # Fewer than four references are alternatives, not votes: under the rule even unanimity would score below 1.
    if total < 4:
        return dict.fromkeys(forms, 1.0)
    return {
        form: (votes * min(1, (votes - 1) / 3) + (total - votes) * min(1, votes / 3)) / total
        for form, votes in Counter(forms).items()
    }


def soft_accuracy(answer: str, row: Row) -> float:
    """The row's `answer_scores`, or else VQA's min(1, votes / 3), averaged over leaving out each annotator."""
    scores = _soft_scores(references_of(row), tuple(row.get("answer_scores") or ()))
    return scores.get(_normal(answer), 0.0)


def _values(text: str) -> tuple[float, ...]:
    number = _number(text)
    if number is None:
        return ()
    return (number, number / 100) if "%" in text else (number,)


def relaxed_accuracy(answer: str, row: Row) -> float:
    """ChartQA's rule: a number within 5% of the reference, or the same words. "45%" is both 45 and 0.45."""
    for reference in references_of(row):
        given = _values(answer)
        wanted = _values(reference)
        if given and wanted:
            if len(given) == len(wanted):  # two percentages are compared as they are written
                given = given[:1]
                wanted = wanted[:1]
            # The margin keeps an error of exactly 5% right in binary floating point.
            if any(abs(value - target) <= (0.05 + 1e-12) * abs(target) for value in given for target in wanted):
                return 1.0
        elif _normal(answer) == _normal(reference):
            return 1.0
    return 0.0


def numeric_match(answer: str, row: Row) -> float:
    """Whether the answer's final number is the reference, to the reference's decimals; other references as words."""
    for reference in references_of(row):
        if _states_the_number(answer, reference):
            return 1.0
    return 0.0


def _states_the_number(answer: str, reference: str) -> bool:
    if _CODE.fullmatch(reference):  # as a number it would lose its leading zeros, or its last digits
        return reference in _normal(answer).split()[-1:]
    target = _number(reference)
    if target is None:
        return _normal(answer) == _normal(reference)
    value = final_number(answer)
    if value is None:
        return False
    if match := _DECIMALS.search(reference):
        value = round(value, len(match[1]))
    return math.isclose(value, target, rel_tol=1e-12)


def anls(answer: str, row: Row) -> float:
    """DocVQA's normalised Levenshtein similarity, which is 0 below one half. Only case and spacing are ignored."""
    given, *wanted = (" ".join(text.lower().split()) for text in (answer, *references_of(row)))
    best = max((Levenshtein.normalized_similarity(given, text) for text in wanted), default=0.0)
    return best if best >= 0.5 else 0.0


def _names_a_year_or_code(row: Row) -> bool:
    references = references_of(row)
    if any(_CODE.fullmatch(text) or _YEAR.fullmatch(text) for text in references):
        return True
    return any(map(str.isdigit, references)) and _ASKS_FOR_A_CODE.search(row.get("question") or "") is not None


def chart_accuracy(answer: str, row: Row) -> float:
    """`relaxed_accuracy`, but a year or a code that is nearly right is wrong."""
    return numeric_match(answer, row) if _names_a_year_or_code(row) else relaxed_accuracy(answer, row)


def document_accuracy(answer: str, row: Row) -> float:
    """`anls`, but a reference with a digit in it has to be met exactly."""
    has_digits = any(re.search(r"\d", text) for text in references_of(row))
    return exact_match(answer, row) if has_digits else anls(answer, row)


def value_match(answer: str, row: Row) -> float:
    """Whether it is the same value as a reference, under the row's `answer_type`; without one, the same words."""
    answer_type = type_in(row.get("answer_type")) or "text"
    given, *wanted = (canonical_text(text, answer_type, row.get("locale")) for text in (answer, *references_of(row)))
    return float(_normal(given) in map(_normal, wanted) if answer_type == "text" else given in wanted)


def _is_scored_as_a_value(answer: str, row: Row) -> bool:
    """A number or a date is right or wrong under every metric, and so is an absent text."""
    answer_type = type_in(row.get("answer_type"))
    if answer_type is None or row.get("choices"):
        return False
    return answer_type != "text" or any(
        canonical_text(text, "text") == ABSENT for text in (answer, *references_of(row))
    )


def _on_the_final_answer(metric: Metric) -> Metric:
    """Thoughts are not scored. Where the reference is yes or no, neither is what follows that word."""

    @wraps(metric)
    def scored(reply: str, row: Row) -> float:
        answer, polarity = _read(reply)
        if _is_scored_as_a_value(answer, row):
            return value_match(answer, row)
        if polarity and not row.get("choices") and any(map(_is_yes_or_no, references_of(row))):
            return metric(polarity, row)
        return metric(answer, row)

    return scored


@lru_cache(maxsize=2**16)
def _read(reply: str) -> tuple[str, str | None]:
    answer = final_answer(reply)
    return answer, yes_or_no(answer)


def _is_yes_or_no(reference: str) -> bool:
    return yes_or_no(reference) == reference.strip(" .").casefold()


METRICS: dict[str, Metric] = {
    metric.__name__: _on_the_final_answer(metric)
    for metric in (
        accuracy,
        exact_match,
        token_f1,
        bleu1,
        soft_accuracy,
        numeric_match,
        relaxed_accuracy,
        chart_accuracy,
        anls,
        document_accuracy,
        value_match,
    )
}
"""The metrics by name. Each takes a reply's text and its row, and returns a score from 0 to 1.

Example:
    >>> METRICS["relaxed_accuracy"]("46%", {"answers": ["45"]})
    1.0
"""


def _benchmark_metric(row: Row) -> str | None:
    """The metric of a benchmark that the row's own fields give away."""
    if type_in(row.get("answer_type")):
        return "value_match"
    if row.get("answer_scores") or len(row["answers"]) >= 5:
        return "soft_accuracy"
    if "topic_difficulty" in row or row.get("question_type") == "short-answer":  # MMMU, and its answer key
        return "accuracy"
    if "human_or_machine" in row or {row.get("category"), str(row.get("type"))} & _CHARTQA_PARTS:
        return "chart_accuracy"
    return "document_accuracy" if "docId" in row else None


def default_metric(rows: Iterable[Row]) -> str:
    """Choose the metric that suits some rows.

    Args:
        rows: Only the labelled open questions among them count.

    Returns:
        A name in `METRICS`; `accuracy` if no row counts.

    Example:
        >>> default_metric([{"answers": ["45"]}])
        'numeric_match'
    """
    benchmarks: Counter[str | None] = Counter()
    references = []
    for row in rows:
        if row.get("answers") and not row.get("choices"):
            benchmarks[_benchmark_metric(row)] += 1
            references.append(row["answers"][0])
    if not references:
        return "accuracy"
    benchmark, _ = benchmarks.most_common(1)[0]
    mean_words = fmean(len(text.split()) for text in references)
    if mean_words > 5 and benchmark in (None, "soft_accuracy"):
        return "token_f1"
    if benchmark:
        return benchmark
    numeric_share = fmean(_number(text) is not None for text in references)
    return "numeric_match" if numeric_share >= 0.5 else "exact_match"
