"""What a LEO checkpoint says about itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from transformers import AutoConfig, PreTrainedConfig
from transformers.configuration_utils import SubConfigSpec
from transformers.utils.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from .remote_code import SelfContained

FORMAT_VERSION = 2
TOWERS = ("first", "second")
FUSIONS = ("interleave", "sequence", "channel")


def side_of(size: int | Sequence[int]) -> int:
    """The side of a square that a vision config gives as one number or as a pair."""
    return size if isinstance(size, int) else size[0]


class BranchSettings(TypedDict, total=False):
    """A `Branch` without its vision config, as `LeoConfig` stores it."""

    unshuffle: int
    projector: str
    interpolation: str
    image_mean: list[float]
    image_std: list[float]


class TrainingSummary(TypedDict):
    """One run of `train`. `trained` names the model's children that learned."""

    stage: str
    rows: int
    steps: int
    trained: list[str]


@dataclass(frozen=True)
class Branch:
    """The way from a tile to one tower's tokens: resize, normalise, encode, unshuffle, project."""

    vision_config: PreTrainedConfig
    unshuffle: int
    projector: str = "mlp"
    interpolation: str = "bicubic"
    image_mean: tuple[float, ...] = tuple(IMAGENET_DEFAULT_MEAN)
    image_std: tuple[float, ...] = tuple(IMAGENET_DEFAULT_STD)

    @property
    def image_size(self) -> int:
        return side_of(self.vision_config.image_size)

    @property
    def patches_per_side(self) -> int:
        return self.image_size // side_of(self.vision_config.patch_size)

    @property
    def tokens_per_side(self) -> int:
        return self.patches_per_side // self.unshuffle

    @property
    def feature_size(self) -> int:
        """Channels after the unshuffle. SAM ends in a neck that is narrower than its layers."""
        return getattr(self.vision_config, "output_channels", self.vision_config.hidden_size) * self.unshuffle**2

    def settings(self) -> BranchSettings:
        return BranchSettings(
            unshuffle=self.unshuffle,
            projector=self.projector,
            interpolation=self.interpolation,
            image_mean=list(self.image_mean),
            image_std=list(self.image_std),
        )


class LeoConfig(SelfContained, PreTrainedConfig):
    """Two vision towers, a projector for each, and a causal language model.

    Args:
        text_config: Config of any causal language model of transformers.
        first_vision_config, second_vision_config: Configs of the towers, at the sizes that they run at.
        first_branch, second_branch: The other fields of each tower's `Branch`.
        active_towers: The towers whose tokens reach the language model. The others keep their weights.
        fusion: How a tile's two token streams are joined: the paper's "interleave", or concatenation along the
            "sequence" or the "channel" axis.
        image_token_id: The placeholder that visual tokens replace.
        untrained_projectors: The towers whose projectors still have random weights.
        sources: Where each pretrained part came from, for the model card.
        training_history: The stage, rows, steps and trained parts of each run that led to these weights.

    Example:
        >>> config = LeoConfig.from_pretrained("leo-small")
        >>> config.fusion, config.branch("second").vision_config.model_type
        ('interleave', 'sam_vision_model')
    """

    model_type = "leo"
    source_file = __file__
    keys_to_ignore_at_inference = ["cache", "image_outputs"]
    sub_configs_defaults = {
        "text_config": SubConfigSpec(config_class=AutoConfig, model_type="llama"),
        "first_vision_config": SubConfigSpec(config_class=AutoConfig, model_type="internvl_vision"),
        "second_vision_config": SubConfigSpec(config_class=AutoConfig, model_type="sam_vision_model"),
    }

    text_config: PreTrainedConfig = None
    first_vision_config: PreTrainedConfig = None
    second_vision_config: PreTrainedConfig = None
    first_branch: BranchSettings | None = None
    second_branch: BranchSettings | None = None
    active_towers: list[str] | tuple[str, ...] = TOWERS
    fusion: str = "interleave"
    image_token_id: int = 0
    untrained_projectors: list[str] | tuple[str, ...] = TOWERS
    sources: dict[str, str] | None = None
    training_history: list[TrainingSummary] | None = None
    format_version: int = FORMAT_VERSION

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version > FORMAT_VERSION:
            raise ValueError(
                f"This LEO has format {self.format_version}, and this code reads up to {FORMAT_VERSION}: "
                "upgrade leofusion."
            )
        self.first_branch = {"unshuffle": 2, **(self.first_branch or {})}
        self.second_branch = {"unshuffle": 4, **(self.second_branch or {})}
        super().__post_init__(**kwargs)
        self.auto_map = {
            "AutoConfig": "configuration_leo.LeoConfig",
            "AutoModel": "modeling_leo.LeoForConditionalGeneration",
            "AutoModelForImageTextToText": "modeling_leo.LeoForConditionalGeneration",
        }
        self.check_towers()

    def branch(self, tower: str) -> Branch:
        return Branch(getattr(self, f"{tower}_vision_config"), **getattr(self, f"{tower}_branch"))

    @property
    def joins_channels(self) -> bool:
        return self.fusion == "channel" and len(self.active_towers) > 1

    @property
    def tokens_per_tile(self) -> int:
        """Visual tokens per tile, after fusion."""
        streams = 1 if self.joins_channels else len(self.active_towers)
        return streams * self.branch("first").tokens_per_side ** 2

    def check_towers(self) -> None:
        if self.fusion not in FUSIONS:
            raise ValueError(f"fusion must be one of {', '.join(FUSIONS)}, not {self.fusion!r}.")
        if list(self.active_towers) not in (["first"], ["second"], ["first", "second"]):
            raise ValueError(
                f"active_towers must be ['first'], ['second'] or ['first', 'second'], not {self.active_towers!r}."
            )
        for tower in TOWERS:
            branch = self.branch(tower)
            if branch.unshuffle < 1 or branch.patches_per_side % branch.unshuffle:
                raise ValueError(
                    f"The {tower} tower has {branch.patches_per_side} patches a side, "
                    f"which cannot be unshuffled by {branch.unshuffle}."
                )
        first = self.branch("first").tokens_per_side ** 2
        second = self.branch("second").tokens_per_side ** 2
        if first != second:
            raise ValueError(
                f"Interleaving needs equal token counts: the first tower gives {first}, the second {second}."
            )
