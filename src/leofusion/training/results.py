"""Writes what a run has learned, as a full checkpoint or as an adapter."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from transformers.utils import ADAPTER_CONFIG_NAME, ADAPTER_SAFE_WEIGHTS_NAME, CONFIG_NAME

from ..composition.publishing import SHARD_SIZE, create_repository, push_leo, save_leo
from ..outputs import check_output, staged
from ..processing.processing_leo import LeoProcessor
from .record import RECORD, TrainingRecord, note_training
from .settings import TrainingSettings
from .trainable import load_leo

if TYPE_CHECKING:
    from peft import PeftModel


def check_result_folder(folder: Path, inputs: list[str], overwrite: bool) -> None:
    if folder.exists() and any(os.path.exists(source) and folder.samefile(source) for source in inputs):
        raise FileExistsError(f"{folder} is the input, which is never replaced; choose another output folder.")
    holds_adapter = (folder / ADAPTER_CONFIG_NAME).is_file() and (folder / RECORD).is_file()
    if not holds_adapter:
        check_output(folder, "leo", overwrite)
    elif not overwrite:
        raise FileExistsError(f"{folder} already holds an adapter; choose another output folder, or pass --overwrite.")


def write_result(
    source: str,
    weights: dict[str, torch.Tensor],
    processor: LeoProcessor,
    record: TrainingRecord,
    settings: TrainingSettings,
    folder: Path,
) -> list[str]:
    """Lay the trained weights over a fresh load of the input, so that all others keep every bit. Returns the files."""
    for name, weight in weights.items():
        if not weight.isfinite().all():
            raise ValueError(f"Training diverged ({name} is not finite), so nothing was written; lower learning_rate.")
    model = load_leo(source)
    note_training(model.config, record)
    if not settings.lora_rank:
        model.load_state_dict(weights, strict=False)
        return write_folder(folder, record, partial(save_leo, model, processor))

    from .adapters import add_adapters  # importing peft takes seconds

    adapted = add_adapters(model, record["trained"], settings.lora_rank)
    adapted.load_state_dict(weights, strict=False)
    if settings.merge:
        return write_folder(folder, record, partial(save_leo, adapted.merge_and_unload(), processor))
    base = os.path.abspath(source) if os.path.isdir(source) else source
    return write_folder(folder, record, partial(_save_adapter, adapted, base, processor))


def _save_adapter(model: PeftModel, base: str, processor: LeoProcessor, folder: Path) -> None:
    model.active_peft_config.base_model_name_or_path = base
    model.save_pretrained(folder, save_embedding_layers=False)
    processor.save_pretrained(folder)
    (folder / "README.md").unlink()  # peft's card is a blank form, with the base's local path in it
    model.get_base_model().write_companions(folder)


def write_folder(folder: Path, record: TrainingRecord, save: Callable[[Path], None]) -> list[str]:
    """Put the record, and what `save` writes to the path that it is given, into `folder`. Returns the files."""
    with staged(folder) as staging:
        save(staging)
        (staging / RECORD).write_text(json.dumps(record, indent=2, default=str) + "\n", encoding="utf-8")
        files = os.listdir(staging)
    # transformers tells an adapter from a full checkpoint by these.
    for name in {CONFIG_NAME, ADAPTER_CONFIG_NAME, ADAPTER_SAFE_WEIGHTS_NAME} - set(files):
        (folder / name).unlink(missing_ok=True)
    return files


def push_result(folder: Path, files: list[str], name: str, private: bool) -> None:
    """An adapter whose base is only on this machine takes it along, or nobody else could load it."""
    adapter = json.loads((folder / ADAPTER_CONFIG_NAME).read_bytes()) if ADAPTER_CONFIG_NAME in files else {}
    base = adapter.get("base_model_name_or_path", "")
    if not os.path.isdir(base):
        push_leo(folder, files, name, private)
        return
    with tempfile.TemporaryDirectory(dir=folder) as both:
        load_leo(base).save_pretrained(both, max_shard_size=SHARD_SIZE)
        for file in files:
            shutil.copy(folder / file, both)
        adapter["base_model_name_or_path"] = create_repository(name, private)
        Path(both, ADAPTER_CONFIG_NAME).write_text(json.dumps(adapter, indent=2), encoding="utf-8")
        push_leo(Path(both), os.listdir(both), name, private)
