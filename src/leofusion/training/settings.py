"""The settings of one stage of training, from defaults, a recipe file and the caller."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

import yaml

from ..configuration.configuration_leo import TOWERS
from ..configuration.configuration_v3fusion import QUANTIZATIONS, Json

FORMAT_VERSION = 1
LEARNING_RATES = {"align": 4e-4, "instruct": 4e-5}
PRESETS = {path.stem: path for path in Path(__file__).with_name("recipes").glob("*.yaml")}
CHOICES = {
    "precision": ("auto", "float32", "bfloat16", "float16"),
    "quantize": (None, *QUANTIZATIONS),
}
LEAST = {
    **dict.fromkeys(("batch_size", "micro_batch_size", "context", "max_steps", "max_tiles", "lora_rank"), 1),
    **dict.fromkeys(("weight_decay", "warmup", "cache_gb", "save_minutes", "workers", "seed"), 0),
}
# A run may go on with other values of these: they change what it costs, and not what it learns.
RESOURCES = ("cache_dir", "cache_gb", "save_minutes", "workers", "micro_batch_size", "gradient_checkpointing", "merge")


@dataclass(frozen=True)
class TrainingSettings:
    """How one stage trains. A recipe is a YAML file of these.

    Attributes:
        stage: "align" trains the untrained projectors; "instruct" every projector and the language model.
        learning_rate: AdamW's peak. By default 4e-4 to align and 4e-5 to instruct.
        warmup: The share of the steps over which it rises, before it falls along a cosine.
        max_steps: Make exactly this many updates, in place of `epochs`.
        batch_size: Rows in an update, over all processes.
        micro_batch_size: The most rows that one process holds at once. It does not change the update.
        context: The most tokens in a sample. A longer one gets fewer tiles, or is skipped.
        max_tiles: The most tiles an image, in training and in the result. By default the model's own.
        projectors: The towers whose projectors train, in place of the stage's choice.
        unfreeze: The towers that train too.
        lora_rank: Train LoRA adapters of this rank in place of the language model, and write an adapter.
        merge: With `lora_rank`, write a full checkpoint after all.
        quantize: Hold the frozen language model in "4bit" or "8bit".
        precision: What the passes compute in. Weights that train are held in float32.
        attention: transformers' `attn_implementation` for the language model.
        cache_dir, cache_gb: Where the frozen towers' features are kept, and in how much room; 0 keeps none.
        group_by_length: Put an update's rows of like length in the same pass.
        sparse_logits: Compute logits only where there is a label.
        save_minutes: How much work a kill may cost.
        workers: Processes that decode images beside each training process.
        trainer: Further `TrainingArguments`, such as `report_to`.
    """

    stage: str
    learning_rate: float
    weight_decay: float = 0.01
    warmup: float = 0.03
    epochs: float = 1
    max_steps: int | None = None
    batch_size: int = 16
    micro_batch_size: int = 2
    context: int = 8192
    max_tiles: int | None = None
    projectors: list[str] | None = None
    unfreeze: list[str] = field(default_factory=list)
    lora_rank: int | None = None
    merge: bool = False
    quantize: str | None = None
    precision: str = "auto"
    gradient_checkpointing: bool = False
    attention: str | None = None
    cache_dir: str | os.PathLike[str] | None = None
    cache_gb: float = 20
    group_by_length: bool = True
    sparse_logits: bool = True
    save_minutes: float = 5
    workers: int = 0
    seed: int = 0
    trainer: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._check_values()
        self._check_adapters()

    def _check_values(self) -> None:
        for name, allowed in CHOICES.items():
            value = getattr(self, name)
            if value not in allowed:
                raise ValueError(f"{name} must be one of {', '.join(filter(None, allowed))}, not {value!r}.")
        for name, least in LEAST.items():
            value = getattr(self, name)
            if value is not None and not value >= least:
                raise ValueError(f"{name} must be at least {least}, not {value}.")
        for name in ("learning_rate", "epochs"):
            value = getattr(self, name)
            if not 0 < value < float("inf"):
                raise ValueError(f"{name} must be above 0, not {value}.")
        if self.warmup >= 1:
            raise ValueError(f"warmup is a share of the steps, below 1, not {self.warmup}.")
        for name in ("projectors", "unfreeze"):
            value = getattr(self, name) or ()
            if not set(value) <= set(TOWERS):
                raise ValueError(f"{name} lists towers, out of {' and '.join(TOWERS)}, not {value!r}.")

    def _check_adapters(self) -> None:
        if self.lora_rank and self.stage == "align":
            raise ValueError("The align stage leaves the language model alone; lora_rank belongs to instruct.")
        if self.quantize and self.stage == "instruct" and not self.lora_rank:
            raise ValueError("A quantised language model trains only through adapters; give lora_rank too.")
        if self.merge and not self.lora_rank:
            raise ValueError("There are no adapters to merge; give lora_rank too.")

    def outcome_settings(self) -> Json:
        """Those that decide what is learned."""
        return {name: value for name, value in asdict(self).items() if name not in RESOURCES}


def resolve_settings(
    stage: str, recipe: str | os.PathLike[str] | None, overrides: Mapping[str, object]
) -> TrainingSettings:
    """`overrides` win over the recipe's section for the stage, and that over its top level. `None` sets nothing."""
    if stage not in LEARNING_RATES:
        raise ValueError(f"stage must be {' or '.join(LEARNING_RATES)}, not {stage!r}.")
    given = _read_recipe(recipe, stage) if recipe else {}
    for name, value in overrides.items():
        if value is not None:
            given[name] = list(value) if isinstance(value, tuple) else value
    types = {setting.name: setting.type for setting in fields(TrainingSettings) if setting.name != "stage"}
    for name, value in given.items():
        if name not in types:
            raise ValueError(f"Unknown setting {name!r}; the settings are {', '.join(types)}.")
        given[name] = _typed(name, value, types[name])
    given.setdefault("learning_rate", LEARNING_RATES[stage])
    return TrainingSettings(stage, **given)


def _typed(name: str, value: object, annotation: object) -> object:
    if annotation is float and isinstance(value, int | str):
        with suppress(ValueError):
            return float(value)  # YAML reads 4e-4 as text
    options = get_args(annotation) if isinstance(annotation, UnionType) else [annotation]
    classes = [get_origin(option) or option for option in options]
    if not any(isinstance(kind, type) and isinstance(value, kind) for kind in classes):
        raise ValueError(f"{name} must be of type {getattr(annotation, '__name__', annotation)}, not {value!r}.")
    return value


def _read_recipe(source: str | os.PathLike[str], stage: str) -> Json:
    path = PRESETS.get(os.fspath(source), Path(source).expanduser())
    if not path.is_file():
        raise ValueError(f"The recipe {os.fspath(source)!r} is neither a file nor a preset ({', '.join(PRESETS)}).")
    try:
        content = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"The recipe {path} is not YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict) or not isinstance(content.get(stage) or {}, dict):
        raise ValueError(f"The recipe {path} must map settings to values, at its top level and under `{stage}`.")
    version = content.pop("format_version", FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise ValueError(f"The recipe {path} has format {version}, and this code reads {FORMAT_VERSION}.")
    top_level = {name: value for name, value in content.items() if name not in LEARNING_RATES}
    return top_level | (content.get(stage) or {})
