"""Writes what a run has learned, as a full checkpoint or as an adapter."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformers.utils import ADAPTER_CONFIG_NAME, ADAPTER_SAFE_WEIGHTS_NAME, CONFIG_NAME

from ..composition.publishing import SHARD_SIZE, create_repository, push_leo, save_leo
from ..outputs import check_output, staged
from .trainable import load_leo

FORMAT_VERSION = 1
RECORD = "training.json"


def check_result_folder(folder: Path, inputs: list[str], overwrite: bool) -> None:
    if folder.exists() and any(os.path.exists(source) and folder.samefile(source) for source in inputs):
        raise FileExistsError(f"{folder} is the input, which is never replaced; choose another output folder.")
    if not (folder / ADAPTER_CONFIG_NAME).is_file() or not (folder / RECORD).is_file():
        check_output(folder, "leo", overwrite)
    elif not overwrite:
        raise FileExistsError(f"{folder} already holds an adapter; choose another output folder, or pass --overwrite.")


def note_training(config: Any, record: dict[str, Any]) -> None:
    """Bring a config, and so its model card, up to date with a run."""
    summary = {name: record[name] for name in ("stage", "rows", "steps", "trained")}
    config.training_history = [*(config.training_history or ()), summary]
    if record["images"]:
        learned = record["trained"]
        config.untrained_projectors = [
            name for name in config.untrained_projectors if f"{name}_projector" not in learned
        ]


def write_result(
    source: str, weights: dict[str, torch.Tensor], processor: Any, record: dict[str, Any], merge: bool, folder: Path
) -> list[str]:
    """Lay the trained weights over a fresh load of the input, so that all others keep every bit. Returns the files."""
    if broken := next((name for name, weight in weights.items() if not weight.isfinite().all()), None):
        raise ValueError(f"Training diverged ({broken} is not finite), so nothing was written; lower learning_rate.")
    model = load_leo(source)
    note_training(model.config, record)
    if rank := record["settings"]["lora_rank"]:
        from .adapters import add_adapters  # importing peft takes seconds

        model = add_adapters(model, record["trained"], rank)
    model.load_state_dict(weights, strict=False)
    with result_folder(folder, record) as (staging, files):
        if rank and not merge:
            _save_adapter(model, os.path.abspath(source) if os.path.isdir(source) else source, processor, staging)
        else:
            save_leo(model.merge_and_unload() if rank else model, processor, staging)
    return files


def _save_adapter(model: Any, base: str, processor: Any, folder: Path) -> None:
    model.active_peft_config.base_model_name_or_path = base
    model.save_pretrained(folder, save_embedding_layers=False)
    processor.save_pretrained(folder)
    (folder / "README.md").unlink()  # peft's card is a blank form, with the base's local path in it
    model.get_base_model().write_companions(folder)


@contextmanager
def result_folder(folder: Path, record: dict[str, Any]) -> Iterator[tuple[Path, list[str]]]:
    """A folder to save into, and a list that afterwards names the files."""
    files: list[str] = []
    with staged(folder) as staging:
        yield staging, files
        (staging / RECORD).write_text(json.dumps(record, indent=2, default=str) + "\n", encoding="utf-8")
        files += os.listdir(staging)
    # transformers tells an adapter from a full checkpoint by these.
    for name in {CONFIG_NAME, ADAPTER_CONFIG_NAME, ADAPTER_SAFE_WEIGHTS_NAME} - set(files):
        (folder / name).unlink(missing_ok=True)


def push_result(folder: Path, files: list[str], name: str, private: bool) -> None:
    """An adapter whose base is only on this machine takes it along, or nobody else could load it."""
    adapter = json.loads((folder / ADAPTER_CONFIG_NAME).read_bytes()) if ADAPTER_CONFIG_NAME in files else {}
    if not os.path.isdir(base := adapter.get("base_model_name_or_path", "")):
        push_leo(folder, files, name, private)
        return
    with tempfile.TemporaryDirectory(dir=folder) as both:
        load_leo(base).save_pretrained(both, max_shard_size=SHARD_SIZE)
        for file in files:
            shutil.copy(folder / file, both)
        adapter["base_model_name_or_path"] = create_repository(name, private)
        Path(both, ADAPTER_CONFIG_NAME).write_text(json.dumps(adapter, indent=2), encoding="utf-8")
        push_leo(Path(both), os.listdir(both), name, private)
