"""Reads other people's checkpoints: never their code, and never with weights missing."""

import json
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from transformers import PreTrainedModel
from transformers.utils import cached_file, logging

from ..configuration.configuration_v3fusion import Json
from .parts import Weights


def find_file(source: str, name: str) -> str | None:
    """The local path of one file of a folder or a Hub repository, if it has that file."""
    return cached_file(source, name, _raise_exceptions_for_missing_entries=False)


def read_json(source: str, name: str) -> Json:
    path = find_file(source, name)
    return json.loads(Path(path).read_text(encoding="utf-8")) if path else {}


def read_config(source: str) -> Json:
    if (source.startswith(".") or Path(source).is_absolute()) and not Path(source).is_dir():
        raise ValueError(f"Cannot read the model {source!r}: there is no such folder.")
    try:
        config = read_json(source, "config.json")
    except (OSError, ValueError) as error:
        raise ValueError(f"Cannot read the model {source!r}: {str(error).splitlines()[0]}") from error
    if "model_type" not in config:
        raise ValueError(f"Cannot read the model {source!r}: it has no config.json with a model_type.")
    return config


def read_weights(source: str) -> Weights:
    """Every tensor, mapped from its file and not copied into memory."""
    shards = read_json(source, "model.safetensors.index.json").get("weight_map", {}).values()
    weights: Weights = {}
    for name in sorted(set(shards)) or ["model.safetensors"]:
        path = find_file(source, name)
        if path is None:
            raise ValueError(f"{source!r} has no {name}; its layout is read from safetensors only.")
        weights |= load_file(path)
    return weights


def load_complete(model_class: type[PreTrainedModel], source: str, **kwargs: Any) -> PreTrainedModel:
    """`from_pretrained`, which would fill a gap with random weights. A `state_dict` stands in for the files."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()  # else it lists every weight of the parts that we leave behind
    try:
        model, report = model_class.from_pretrained(
            None if "state_dict" in kwargs else source,
            trust_remote_code=False,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **kwargs,
        )
    finally:
        logging.set_verbosity(verbosity)
    mismatched = [name for name, *_ in report["mismatched_keys"]]
    gaps = sorted([*report["missing_keys"], *mismatched])
    if gaps:
        raise ValueError(
            f"{source!r} lacks {len(gaps)} weights of a {type(model).__name__} as configured, such as {gaps[0]}."
        )
    model.config.name_or_path = ""  # a local path has no place in a checkpoint that may be published
    return model
