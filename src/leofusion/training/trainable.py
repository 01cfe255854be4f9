"""Loads a LEO for one stage: what trains, and in what precision the rest is held."""

from contextlib import suppress
from typing import Any

import torch
from transformers.utils import ADAPTER_CONFIG_NAME

from ..composition.checkpoints import find_file, load_complete, read_config
from ..configuration.configuration_leo import LeoConfig
from ..modeling.modeling_leo import LeoForConditionalGeneration
from ..pipelines.member_loading import quantization
from ..pipelines.members import best_dtype
from .settings import TrainingSettings


def read_leo_config(source: str) -> LeoConfig:
    adapter = None
    with suppress(OSError, ValueError):  # `read_config` says what is wrong with the source
        adapter = find_file(source, ADAPTER_CONFIG_NAME)
    if adapter:
        raise ValueError(f"{source!r} is an adapter; make a full checkpoint of it with `leofusion merge` first.")
    published = read_config(source)
    if published["model_type"] != "leo":
        raise ValueError(f"{source!r} is a {published['model_type']} model; make a LEO of it with `leofusion compose`.")
    if published.get("quantization_config"):
        raise ValueError(f"{source!r} is stored quantised; train the original, with quantize.")
    return LeoConfig.from_pretrained(source)


def trained_parts(config: LeoConfig, settings: TrainingSettings) -> list[str]:
    """The names of the model's children that learn."""
    for tower in [*settings.unfreeze, *(settings.projectors or ())]:
        if tower not in config.active_towers:
            raise ValueError(f"The {tower} tower is switched off in this LEO, so nothing of it can train.")
    projectors = settings.projectors or _stage_projectors(config, settings.stage)
    parts = [f"{tower}_projector" for tower in projectors]
    if config.joins_channels:
        parts.append("channel_projector")
    parts += [f"{tower}_tower" for tower in settings.unfreeze]
    if settings.stage == "instruct":
        parts.append("language_model")
    return list(dict.fromkeys(parts))


def _stage_projectors(config: LeoConfig, stage: str) -> list[str]:
    """To align: the untrained ones, or else those that were aligned before."""
    if stage == "instruct":
        return list(config.active_towers)
    untrained = [tower for tower in config.active_towers if tower in config.untrained_projectors]
    if untrained:
        return untrained
    alignments = [run for run in config.training_history or () if run["stage"] == "align"]
    aligned_parts = {part for run in alignments for part in run["trained"]}
    aligned = [tower for tower in config.active_towers if f"{tower}_projector" in aligned_parts]
    if not aligned:
        raise ValueError("This LEO has no untrained projector to align; use the instruct stage, or name projectors.")
    return aligned


def compute_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision == "float16" and device.type == "cpu":
        raise ValueError("float16 training needs a GPU; use bfloat16 or float32.")
    if precision != "auto":
        return getattr(torch, precision)
    return torch.float32 if device.type == "mps" else best_dtype(device)


def load_leo(source: str, **kwargs: Any) -> LeoForConditionalGeneration:
    """In the dtype that it is stored in."""
    return load_complete(LeoForConditionalGeneration, source, dtype="auto", **kwargs)


def load_for_training(
    source: str, settings: TrainingSettings, device: torch.device, dtype: torch.dtype
) -> LeoForConditionalGeneration:
    kwargs: dict[str, object] = {}
    if settings.attention:
        kwargs["attn_implementation"] = {"text_config": settings.attention}
    if settings.quantize:
        kwargs["quantization_config"] = quantization(settings.quantize, dtype)
        kwargs["device_map"] = {"": device}
    return load_leo(source, **kwargs)


def make_trainable(
    model: LeoForConditionalGeneration, parts: list[str], settings: TrainingSettings, dtype: torch.dtype
) -> torch.nn.Module:
    """The model itself, or peft's wrapper of it."""
    model.requires_grad_(False)
    if settings.lora_rank:
        from .adapters import add_adapters  # importing peft takes seconds

        model = add_adapters(model, parts, settings.lora_rank)
    else:
        for part in parts:
            getattr(model, part).requires_grad_(True)
        # Trainer refuses a quantised model without adapters, though what trains here is not quantised.
        model.is_quantized = False
    # An update of 4e-5 is lost on most bfloat16 weights. Buffers, such as rotary frequencies, keep their precision.
    for weight in model.parameters():
        if weight.is_floating_point():
            weight.data = weight.data.to(torch.float32 if weight.requires_grad else dtype)
    return model
