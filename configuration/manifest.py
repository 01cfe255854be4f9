"""The manifest in an ensemble's `config.json`: how it came about, and how it did on held-out rows."""

from typing import Literal, NotRequired, TypedDict

type CostUnit = Literal["cost", "seconds", "calls"]  # "cost" is the unit of the records' `NAME::cost`


class Interval(TypedDict):
    """A figure with its 95% confidence interval."""

    value: float
    low: float
    high: float


class Rival(TypedDict):
    """A member or a baseline: its own score, and the ensemble's paired gain over it."""

    score: Interval
    gain: Interval
    seconds: NotRequired[float]
    cost: NotRequired[float]


class Comparison(TypedDict):
    members: dict[str, Rival]
    baselines: dict[str, Rival]


class Verification(TypedDict):
    """The share of rows that are verified, and the share of those that are wrong."""

    coverage: Interval
    verified_error: Interval | None


class PolicyFigures(Verification):
    score: Interval
    members_consulted: float
    cost: float
    mean_cost: NotRequired[float]  # in the manifest's `cost_unit`


class HeldOutFigures(PolicyFigures, Comparison):
    """Those of the default policy. `unverified` says why nothing is verified, if so."""

    rows: int
    groups: int
    best_member: str
    unverified: str | None
    policies: list[PolicyFigures]


class MemberFigures(TypedDict):
    score: float
    cost: float


class LedTraining(TypedDict):
    base: str
    steps: int
    validation_scores: list[float]
    score: NotRequired[float]
    light_head_score: NotRequired[float]


type Candidate = dict[str, str | float]  # a team and a head that were tried: their settings and their scores


class SearchLog(TypedDict, total=False):
    """How the team and the head were chosen. `dropped` has the reason for each member that is not in the team."""

    search: str
    chosen: Candidate
    candidates: list[Candidate]
    dropped: dict[str, str]
    led: LedTraining
    # The paper's pruning:
    weights: dict[str, float]
    teams: int
    generations: int
    scores: dict[str, float]
    fitness: float
    note: str


class TaskManifest(SearchLog):
    development_rows: int
    pool: dict[str, MemberFigures]
    held_out: HeldOutFigures
    refitted_on_all_rows: NotRequired[bool]
    recalibrated: NotRequired[bool]
    cross_fitted: NotRequired[bool]
    cost_unit: NotRequired[CostUnit]
    advice: NotRequired[str]


class Manifest(TypedDict, total=False):
    """Empty for an unfitted ensemble. `left_out` counts the unused rows by reason."""

    recipe: str
    seed: int
    data: str | None
    left_out: dict[str, int]
    choice: TaskManifest
    open: TaskManifest
