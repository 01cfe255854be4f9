"""What an ensemble's `config.json` says: its members, and how each kind of question is answered."""

import math
import os
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Literal

from transformers import PreTrainedConfig

from .manifest import Manifest
from .remote_code import SelfContained

type Kind = Literal["choice", "open"]
type ScoreForm = Literal["probabilities", "logits"]
type EncoderKind = Literal["image-text", "image"]
type Json = dict[str, Any]  # a config as it is stored; its dataclass checks it

FORMAT_VERSION = 3
TASK = "v3fusion-vqa"
KINDS: tuple[Kind, ...] = ("choice", "open")
UNFITTED_HEADS = {"choice": "mean", "open": "consensus"}

SCORINGS = ("auto", "letters", "options")
QUANTIZATIONS = ("4bit", "8bit")
RESOLUTIONS = ("auto", "processor", "native")
PRICES = ("input_price", "output_price")
WORDING = ("system", "prompt")
MAX_WORDING_CHARACTERS = 100_000
SELDOM_SET = ("quantize", "served_as", "fingerprint", "reported_as", "encoder", *PRICES, *WORDING)


@dataclass
class MemberConfig:
    """The settings that a member's outputs depend on. Ensembles, records and journals all store this.

    Attributes:
        name: The member's key in results, and its column in records.
        model: A Hub id or a folder; `None` for a member that can only be replayed until it is bound.
        revision: The Hub commit that the member is pinned to.
        scoring: Score each option's letter in one pass ("letters"), or its whole text ("options"). "auto" is by
            letters where the options are few.
        answer_prefix: What the model writes before an option's letter; found by probing when `None`.
        choice_tiles, open_tiles: Most tiles an image for each kind of question; `None` for the model's own limit.
        max_new_tokens: Longest answer to a question that asks for a short one.
        recorded_as: The form of its recorded scores, where they came from a file.
        quantize: Hold the language model in "4bit" or "8bit".
        served_as: The model's name at the endpoint that ran it. The address is the caller's to give, each time.
        resolution: "processor" is what the model's own processor gives. "auto" is that too, but enlarges a small
            picture less for SmolVLM. "native" gives no more tiles than the pixels fill.
        fingerprint: A hash of what has no revision to pin: a folder's weights, an object's code or a server's address.
        reported_as: The model that the server said it ran.
        encoder: What kind of encoder the model is; `None` for a member that reads the question.
        input_price, output_price: Money a million tokens, at an endpoint.
        system: A system message.
        prompt: A template in place of ours, with `{question}` and optionally `{hint}`, `{choices}` and `{instruction}`.
            For an image-text encoder it is the caption, with `{option}`.
    """

    name: str
    model: str | None = None
    revision: str | None = None
    scoring: str = "auto"
    answer_prefix: str | None = None
    choice_tiles: int | None = None
    open_tiles: int | None = None
    max_new_tokens: int = 64
    recorded_as: ScoreForm | None = None
    quantize: str | None = None
    served_as: str | None = None
    resolution: str = "auto"
    fingerprint: str | None = None
    reported_as: str | None = None
    encoder: EncoderKind | None = None
    input_price: float | None = None
    output_price: float | None = None
    system: str | None = None
    prompt: str | None = None

    def __post_init__(self) -> None:
        if self.scoring not in SCORINGS:
            raise ValueError(f"Member {self.name!r}: scoring is one of {SCORINGS}, not {self.scoring!r}.")
        if self.quantize not in (None, *QUANTIZATIONS):
            raise ValueError(f"Member {self.name!r}: quantize is one of {QUANTIZATIONS}, not {self.quantize!r}.")
        if self.resolution not in RESOLUTIONS:
            raise ValueError(f"Member {self.name!r}: resolution is one of {RESOLUTIONS}, not {self.resolution!r}.")
        if "://" in (self.model or ""):
            raise ValueError(f"Member {self.name!r}: its model is an address. Only the caller can bind an endpoint.")
        for setting in ("choice_tiles", "open_tiles", "max_new_tokens"):
            value = getattr(self, setting)
            if value is not None and not (isinstance(value, int) and value >= 1):
                raise ValueError(f"Member {self.name!r}: {setting} must be at least 1, not {value!r}.")
        for setting in PRICES:
            value = getattr(self, setting)
            if value is not None and not (isinstance(value, int | float) and 0 <= value < math.inf):
                raise ValueError(f"Member {self.name!r}: {setting} is money a million tokens, not {value!r}.")
        if (self.input_price is None) != (self.output_price is None):
            raise ValueError(f"Member {self.name!r}: give both input_price and output_price, or neither.")
        self._check_wording()

    def _check_wording(self) -> None:
        for setting in WORDING:
            text = getattr(self, setting)
            if text is not None and not (isinstance(text, str) and len(text) <= MAX_WORDING_CHARACTERS):
                raise ValueError(
                    f"Member {self.name!r}: {setting} is text of up to {MAX_WORDING_CHARACTERS:,} characters."
                )
            setattr(self, setting, text or None)
        if self.prompt and not any(placeholder in self.prompt for placeholder in ("{question}", "{option}")):
            raise ValueError(f"Member {self.name!r}: its prompt needs {{question}}, or for an encoder {{option}}.")

    @classmethod
    def from_dict(cls, settings: Json) -> MemberConfig:
        unknown = settings.keys() - {field.name for field in fields(cls)}
        if unknown:
            raise ValueError(f"Member {settings.get('name')!r} has unknown settings: {', '.join(sorted(unknown))}.")
        return cls(**settings)

    def to_dict(self) -> Json:
        """What few members have is left out where it is not set."""
        return {key: value for key, value in asdict(self).items() if value is not None or key not in SELDOM_SET}

    def answers(self, kind: Kind) -> bool:
        """Whether it has an answer of its own to such a question. An image encoder only has features."""
        return self.encoder is None or (self.encoder == "image-text" and kind == "choice")

    def cost_of(self, input_tokens: float, output_tokens: float) -> float | None:
        """`None` without prices."""
        if self.input_price is None or self.output_price is None:
            return None
        return (input_tokens * self.input_price + output_tokens * self.output_price) / 1e6

    def scores_as(self, other: MemberConfig) -> bool:
        """Whether both are known to give the same outputs. A folder may have moved, and a prefix be yet to find."""
        if not (self.fingerprint or self.model):
            return False
        ignored = self._unknown_to_either(other, "answer_prefix", "reported_as")
        if self.fingerprint:
            ignored.append("model")
        return self._equals_but_for(other, ignored)

    def differs_from(self, other: MemberConfig) -> bool:
        """Of recorded outputs, where what is not known of one of them has to pass for the same."""
        ignored = self._unknown_to_either(other, "answer_prefix", "reported_as", "fingerprint")
        return not self.scores_as(other) and not self._equals_but_for(other, ignored)

    def _unknown_to_either(self, other: MemberConfig, *settings: str) -> list[str]:
        return [name for name in settings if None in (getattr(self, name), getattr(other, name))]

    def _equals_but_for(self, other: MemberConfig, ignored: list[str]) -> bool:
        cleared: Json = dict.fromkeys([*ignored, "recorded_as", *PRICES])
        return replace(self, **cleared) == replace(other, **cleared)


def member_from_format_1(stored: Json) -> Json:
    """Format 1 had one resolution, and so named none. There, a Hub id without a revision was only a column's name."""
    settings = {"resolution": "native", **stored}
    settings["answer_prefix"] = settings.pop("opening", None)
    if not settings.get("revision") and not os.path.isabs(settings.get("model") or ""):
        settings["model"] = None
    return settings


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
class TaskConfig:
    """How one kind of question is answered.

    Attributes:
        team: Members' names, in the order that they are consulted.
        heads: Each head's config: one for the whole team, or one for each length of its prefix.
        policies: From the cheapest to the one that consults every member.
        default_policy: Position in `policies`.
        rule: What `verified` means.
        max_error: Of the error bound.
        uncertainty_threshold: Algorithm 1's. Answers above it are rectified, and under that rule not verified.
        best_member: Whose answer stands where the head cannot be trusted.
        novelty: The config of the test that an image is like the fitted ones.
        wording: The same for a question and its options.
        general: Whether the heads know nothing of the task, and so also answer rows out of distribution.
        stale: Whether a member has changed since the calibration, which then holds for no row.
        metric: What an open answer was scored by.
        protected: By a hash of a recurring question or set of options, whether each of its classes had labels enough
            to be protected; if not, it is never verified. Empty where all had.
        stop_gates: By the number of members consulted, the config of a `StopGate`, to which that stop then applies.
        teacher: The member whose answers the heads were fitted to, and which answers all that is not verified.
    """

    team: list[str]
    heads: list[Json]
    policies: list[Policy]
    default_policy: int = -1
    rule: Literal["error_bound", "uncertainty"] | None = None
    max_error: float | None = None
    uncertainty_threshold: float | None = None
    best_member: str | None = None
    novelty: Json | None = None
    wording: Json | None = None
    general: bool = False
    stale: bool = False
    metric: str | None = None
    protected: dict[str, bool] = field(default_factory=dict)
    stop_gates: dict[str, Json] = field(default_factory=dict)
    teacher: str | None = None

    @classmethod
    def unfitted(cls, kind: Kind, team: list[str]) -> TaskConfig:
        whole_team = Policy(stops=[None] * (len(team) - 1), cost=len(team))
        return cls(team, heads=[{"kind": UNFITTED_HEADS[kind]}], policies=[whole_team])

    @classmethod
    def from_dict(cls, stored: Json) -> TaskConfig:
        policies = [Policy(**policy) for policy in stored["policies"]]
        return replace(cls(**stored), policies=policies)

    def to_dict(self) -> Json:
        return asdict(self)

    @property
    def members(self) -> list[str]:
        """The team, and any teacher."""
        return [*self.team, self.teacher] if self.teacher else self.team

    def policy(self, cascade: bool = True, budget: float | None = None) -> Policy:
        """The default policy, the whole team's, or the dearest within a budget."""
        if budget is None:
            return self.policies[self.default_policy if cascade else -1]
        if not cascade:
            raise ValueError("Give a budget, or ask for every member with cascade=False, but not both.")
        affordable = [policy for policy in self.policies if policy.cost <= budget]
        if not affordable:
            raise ValueError(f"A budget of {budget} is too small: the cheapest policy costs {self.policies[0].cost:g}.")
        return affordable[-1]


class V3FusionConfig(SelfContained, PreTrainedConfig):
    """The configuration of a `V3FusionModel`.

    Args:
        members: Each member's `MemberConfig`, as a dict.
        tasks: A `TaskConfig`, as a dict, for each kind of question that was fitted.
        question, choices: Those of the fitted rows, if all had the same. They stand in for a missing question.
        fields: Those of the fitted rows, as `checked_fields` gives them. They stand in for a missing question too.
        locale: How the fitted rows wrote dates and numbers: a stated locale, or the order that their labels showed.
        namer: An image-text encoder that answers, in place of the team, when the question is what a picture shows.
        fitted_rows: How many rows' fingerprints the weights hold.
        fitted_pictures: The config of those rows' sketches.
        manifest: How the ensemble came about: its data, pool, search, scores and held-out figures.

    Example:
        >>> config = AutoConfig.from_pretrained("my-ensemble")
        >>> config.task("choice").team
        ['llava', 'qwen']
    """

    model_type = "v3fusion"
    source_file = __file__

    members: list[Json] = field(default_factory=list)
    tasks: dict[Kind, Json] = field(default_factory=dict)
    question: str | None = None
    choices: list[str] | None = None
    fields: Json | None = None
    locale: str | None = None
    namer: str | None = None
    fitted_rows: int = 0
    fitted_pictures: Json | None = None
    manifest: Manifest = field(default_factory=Manifest)
    format_version: int = FORMAT_VERSION

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version > FORMAT_VERSION:
            raise ValueError(
                f"This ensemble has format {self.format_version}, and this code reads up to {FORMAT_VERSION}: "
                "upgrade leofusion."
            )
        if self.format_version == 1:
            self.members = [member_from_format_1(member) for member in self.members]
            self.tasks = kwargs.pop("tracks", {})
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
    def _custom_pipelines() -> Json:
        return {TASK: {"impl": "pipeline_v3fusion.V3FusionPipeline", "pt": ["AutoModel"]}}

    def to_diff_dict(self) -> Json:
        """What is saved."""
        return {**self.to_dict(), "custom_pipelines": self._custom_pipelines()}

    @property
    def member_configs(self) -> list[MemberConfig]:
        return [MemberConfig.from_dict(member) for member in self.members]

    @property
    def pruned(self) -> dict[str, str]:
        """Why each member of the pool that is in no team was left out."""
        kept = {member["name"] for member in self.members}
        dropped = [self.manifest[kind].get("dropped", {}) for kind in KINDS if kind in self.manifest]
        return {name: why for reasons in dropped for name, why in reasons.items() if name not in kept}

    def task(self, kind: Kind) -> TaskConfig:
        """How that kind of question is answered: as it was fitted, or else by all who can, unfitted."""
        if kind in self.tasks:
            return TaskConfig.from_dict(self.tasks[kind])
        return TaskConfig.unfitted(kind, [member.name for member in self.member_configs if member.answers(kind)])
