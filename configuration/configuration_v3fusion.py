"""What an ensemble's `config.json` says."""

from dataclasses import asdict, dataclass, field
from typing import Any

from transformers import PreTrainedConfig

from .member_spec import MemberSpec, from_format_1
from .self_contained import SelfContained

FORMAT_VERSION = 2
TASK = "v3fusion-vqa"
KINDS = ("choice", "open")
UNFITTED_HEADS = {"choice": "mean", "open": "consensus"}


@dataclass
class Policy:
    """One way to consult a team, with the calibration that holds for it.

    Attributes:
        stops: After each member but the last, the head's confidence at which to stop; `None` never stops there.
        cost: Mean cost of a question, where the team's average member costs 1.
        calibration: Slope and intercept from the logit of the head's confidence to that of `score`.
        threshold: Under the error bound, the lowest confidence that is verified; `None` verifies nothing.
        answer_sets: By coverage, the lowest probability that keeps an option in the conformal set.
    """

    stops: list[float | None]
    cost: float
    calibration: list[float] | None = None
    threshold: float | None = None
    answer_sets: dict[str, float] = field(default_factory=dict)


@dataclass
class Track:
    """How one kind of question is answered.

    Attributes:
        team: Members' names, in the order that they are consulted.
        heads: Each head's kind and tensor shapes: one for the whole team, or one for each length of its prefix.
        policies: From the cheapest to the one that consults every member.
        default_policy: Position in `policies`.
        rule: What `verified` means: "error_bound", "uncertainty" or `None`.
        max_error: Of the error bound.
        uncertainty_threshold: Algorithm 1's. Answers above it are rectified, and under that rule not verified.
        best_member: Whose answer stands where the head cannot be trusted.
        novelty: Tensor shapes of the test that an image is like the fitted ones.
        wording: The same for a question and its options.
        general: Whether the heads know nothing of the task, and so also answer unfamiliar rows, with no score.
        stale: Whether a member has changed since the calibration, which then holds for no row.
        metric: What an open answer's credit was measured with.
    """

    team: list[str]
    heads: list[dict[str, Any]]
    policies: list[Policy]
    default_policy: int = -1
    rule: str | None = None
    max_error: float | None = None
    uncertainty_threshold: float | None = None
    best_member: str | None = None
    novelty: dict[str, Any] | None = None
    wording: dict[str, Any] | None = None
    general: bool = False
    stale: bool = False
    metric: str | None = None

    @classmethod
    def unfitted(cls, kind: str, team: list[str]) -> Track:
        return cls(team, [{"kind": UNFITTED_HEADS[kind]}], [Policy([None] * (len(team) - 1), len(team))])

    @classmethod
    def from_dict(cls, track: dict[str, Any]) -> Track:
        return cls(**{**track, "policies": [Policy(**policy) for policy in track["policies"]]})

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def policy(self, cascade: bool = True, budget: float | None = None) -> Policy:
        if budget is None:
            return self.policies[self.default_policy if cascade else -1]
        if not cascade:
            raise ValueError("Give a budget, or ask for every member with cascade=False, but not both.")
        if not (affordable := [policy for policy in self.policies if policy.cost <= budget]):
            raise ValueError(f"A budget of {budget} is too small: the cheapest policy costs {self.policies[0].cost:g}.")
        return affordable[-1]


class V3FusionConfig(SelfContained, PreTrainedConfig):
    """
    Args:
        members: Each member's `MemberSpec`, as a dict.
        tracks: A `Track`, as a dict, for each kind of question that was fitted.
        fitted_rows: How many rows' fingerprints the weights hold.
        fitted_pictures: Tensor shapes of those rows' sketches.
        manifest: How the ensemble came about: its data, pool, search, scores and held-out figures.
    """

    model_type = "v3fusion"
    source_file = __file__

    members: list[dict[str, Any]] | None = None
    tracks: dict[str, Any] | None = None
    fitted_rows: int = 0
    fitted_pictures: dict[str, Any] | None = None
    manifest: dict[str, Any] | None = None
    format_version: int = FORMAT_VERSION

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version > FORMAT_VERSION:
            raise ValueError(
                f"This ensemble has format {self.format_version}, and this code reads up to {FORMAT_VERSION}: "
                "upgrade leofusion."
            )
        self.members, self.tracks, self.manifest = self.members or [], self.tracks or {}, self.manifest or {}
        if self.format_version == 1:
            self.members = list(map(from_format_1, self.members))
        self.format_version = FORMAT_VERSION
        # Where the package is installed, `pipeline` must find its class, not ask to run the checkpoint's copy.
        kwargs.pop("custom_pipelines", None)
        super().__post_init__(**kwargs)
        self.auto_map = {
            "AutoConfig": "configuration_v3fusion.V3FusionConfig",
            "AutoModel": "modeling_v3fusion.V3FusionModel",
        }
        if not __name__.startswith("leofusion."):
            self.custom_pipelines = self._custom_pipelines()

    @staticmethod
    def _custom_pipelines() -> dict[str, Any]:
        return {TASK: {"impl": "pipeline_v3fusion.V3FusionPipeline", "pt": ["AutoModel"]}}

    def to_diff_dict(self) -> dict[str, Any]:
        """What is saved."""
        return {**self.to_dict(), "custom_pipelines": self._custom_pipelines()}

    @property
    def member_specs(self) -> list[MemberSpec]:
        return [MemberSpec.from_dict(member) for member in self.members or ()]

    def track(self, kind: str) -> Track:
        if self.tracks and kind in self.tracks:
            return Track.from_dict(self.tracks[kind])
        return Track.unfitted(kind, [spec.name for spec in self.member_specs])
