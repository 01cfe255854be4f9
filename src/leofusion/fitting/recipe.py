"""A recipe picks a team and trains its heads. This is what each is given, and what it hands on to be calibrated."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from numpy.typing import NDArray

from ..calibration.out_of_fold import FoldTeam, OutOfFold
from ..configuration.configuration_v3fusion import MemberConfig
from ..configuration.manifest import SearchLog
from ..modeling.heads import Head
from ..records.record_set import RecordSet
from .team_by_cost import Goal

DEFAULT_TEAM_LIMIT = 6


@dataclass
class FitSettings:
    """The arguments of `fit` that recipes read, and what `build_ensemble` adds: the pool, and a teacher's cost."""

    max_members: int | None = None
    max_error: float = 0.05
    fitness: str | Mapping[str, float] | None = None
    search: str = "auto"
    led: bool | None = None
    led_base: str = "facebook/bart-base"
    led_minutes: float = 45
    seed: int = 0
    max_cost: float | None = None
    teacher: str | None = None
    teacher_cost: float | None = None
    pool: Mapping[str, MemberConfig] = field(default_factory=dict)

    @property
    def goal(self) -> Goal:
        return Goal(self.max_cost, self.teacher_cost, self.max_error)


@dataclass
class FittedTeam:
    """
    Attributes:
        names: The members, in the order that they are consulted.
        heads: One for the whole team, or one for each length of its prefix.
        log: For the manifest.
        best_member, rule, uncertainty_threshold: As in `TaskConfig`.
        refit: Trains the same heads for the same team on other rows.
        folds: Where it can be cross-fitted, what each fold's other rows made of the same recipe.
        losses: The out-of-fold log loss, by the share of the labels that the heads had.
        probed: By member, `(rows,)` out-of-fold scores under a probe of its own.
    """

    names: list[str]
    heads: list[Head]
    out_of_fold: OutOfFold
    best_member: str
    log: SearchLog = field(default_factory=SearchLog)
    rule: Literal["error_bound", "uncertainty"] = "error_bound"
    uncertainty_threshold: float | None = None
    refit: Callable[[RecordSet], list[Head]] | None = None
    folds: list[FoldTeam] = field(default_factory=list)
    losses: dict[float, float] = field(default_factory=dict)
    probed: dict[str, NDArray] = field(default_factory=dict)
