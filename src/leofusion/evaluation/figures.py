"""What `evaluate` returns. docs/evaluation.md says what each key means."""

from typing import NotRequired, TypedDict

from ..configuration.manifest import Interval, Rival


class ClassFigures(TypedDict):
    rows: int
    recall: Interval
    verified_misses: Interval
    answered_as: dict[str, int]


class CategoryFigures(TypedDict):
    rows: int
    score: Interval


class ScoreFigures(TypedDict):
    metric: str
    rows: int
    groups: int
    score: Interval
    unanswered: int
    unparsed: int


class FurtherFigures(TypedDict, total=False):
    """Each is there only where it applies."""

    driving: dict[str, float]
    judge: Interval
    members_consulted: float
    coverage: Interval
    verified_error: Interval | None
    members: dict[str, Rival]
    baselines: dict[str, Rival]
    seconds: float
    cost: float
    classes: dict[str, ClassFigures]


class KindFigures(ScoreFigures, FurtherFigures):
    """For one kind of question."""


class Evaluation(ScoreFigures):
    format_version: int
    left_out: dict[str, int]
    failures: list[str]
    categories: dict[str, CategoryFigures]
    choice: NotRequired[KindFigures]
    open: NotRequired[KindFigures]
