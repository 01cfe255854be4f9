"""`train`: one stage of LEO's training, from a checkpoint and data to a checkpoint."""

import logging
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from transformers import TrainingArguments, set_seed

from ..composition.publishing import create_repository
from ..data import QuestionTable, read_questions
from ..processing.processing_leo import LeoProcessor
from .batches import Collator
from .frozen_towers import FrozenTowers, digest_of
from .recipe import Recipe, make_recipe
from .results import FORMAT_VERSION, check_result_folder, push_result, write_result
from .resuming import WORK_FOLDER, SaveEvery, last_checkpoint
from .sample_table import SampleTable, write_share
from .samples import SampleEncoder
from .trainable import load_for_training, make_trainable, read_leo_config, trained_parts
from .trainer import LeoTrainer, training_arguments

logger = logging.getLogger(__name__)


def train(
    model: str | os.PathLike[str],
    data: Any,
    stage: str,
    out: str | os.PathLike[str],
    max_steps: int | None = None,
    *,
    recipe: str | os.PathLike[str] | None = None,
    columns: Mapping[str, str] | None = None,
    limit: int | None = None,
    overwrite: bool = False,
    push_to_hub: str | None = None,
    private: bool = False,
    **settings: Any,
) -> Path:
    """Train one stage, or go on with it where it was stopped, and return the folder that holds the result.

    Args:
        model: A LEO, as a folder or a Hub id. It is never changed.
        data: Anything that `read_questions` reads, with its `columns` and `limit`.
        stage: "align" or "instruct".
        out: The folder to write.
        recipe: A YAML file of settings, or the preset "paper".
        overwrite: Replace the result that `out` holds, or an unfinished run of other settings.
        push_to_hub: A Hub repository to upload the result to.
        private: Make that repository private, if it is new.
        settings: With `max_steps`, the fields of `Recipe`. They win over the file's.
    """
    plan = make_recipe(stage, recipe, settings | {"max_steps": max_steps})
    source, folder = os.path.expanduser(model), Path(out).expanduser()
    check_result_folder(folder, [source], overwrite)
    parts = trained_parts(read_leo_config(source), plan)
    rows = read_questions(data, columns=columns, limit=limit)
    processor = LeoProcessor.from_pretrained(source)
    processor.image_processor.max_tiles = plan.max_tiles or processor.image_processor.max_tiles
    arguments, dtype = training_arguments(plan, folder / WORK_FOLDER)
    is_main = arguments.process_index == 0
    if push_to_hub and is_main:
        create_repository(push_to_hub, private)  # a missing login is better found now than after the run

    with _working_in(folder / WORK_FOLDER) if is_main else nullcontext():
        weights, record = _run(source, rows, processor, parts, plan, arguments, dtype, overwrite)
        files = write_result(source, weights, processor, record, plan.merge, folder) if is_main else []
    arguments.distributed_state.wait_for_everyone()
    if push_to_hub and is_main:
        push_result(folder, files, push_to_hub, private)
    return folder


@contextmanager
def _working_in(work: Path) -> Iterator[None]:
    """The folder is this run's alone. It outlasts a failure only if it holds a checkpoint to go on from."""
    work.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(work / "lock").acquire(timeout=0)
    except Timeout:
        raise FileExistsError(f"Another run is training into {work.parent}.") from None
    finished = False
    try:
        with lock:
            yield
        finished = True
    finally:
        if finished or not any(work.glob("checkpoint-*")):
            shutil.rmtree(work, ignore_errors=True)


def _read_samples(rows: QuestionTable, encode: SampleEncoder, arguments: TrainingArguments) -> SampleTable:
    work, processes = Path(arguments.output_dir), arguments.distributed_state
    processes.wait_for_everyone()
    if not work.is_dir():
        raise ValueError(f"Every machine must see the output folder, and this one has no {work.parent}.")
    write_share(rows, encode, work, processes.process_index, processes.num_processes)
    processes.wait_for_everyone()
    samples = SampleTable(work, processes.num_processes)
    for warning in samples.warnings if processes.is_main_process else ():
        logger.warning(f"{warning}.")
    return samples


def _run(
    source: str,
    rows: QuestionTable,
    processor: Any,
    parts: list[str],
    plan: Recipe,
    arguments: TrainingArguments,
    dtype: torch.dtype,
    overwrite: bool,
) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    """The trained weights, and the record of the run."""
    model = load_for_training(source, plan, arguments.device, dtype)
    config = model.config
    processor.image_seq_length = config.tokens_per_tile
    context = min(plan.context, getattr(config.text_config, "max_position_embeddings", None) or plan.context)
    samples = _read_samples(rows, SampleEncoder(processor, context), arguments)
    images = set(samples.images())
    if not images and plan.stage == "align":
        raise ValueError(
            f"A projector learns only from images, and no usable row has one. {' '.join(samples.warnings)}"
        )

    towers = FrozenTowers(model, plan.unfreeze, processor.image_processor, arguments.device, dtype)
    towers.open_cache(plan.cache_dir, plan.cache_gb, images, (arguments.process_index, arguments.world_size))
    run = plan.outcome_settings() | {
        "model": digest_of(towers.keys.towers, model.named_parameters()),
        "data": samples.fingerprint,
        "number of processes": arguments.world_size,
    }
    checkpoint = last_checkpoint(Path(arguments.output_dir), run, overwrite)
    if checkpoint and arguments.should_log:
        logger.info(f"Going on from step {checkpoint.name.rpartition('-')[2]}.")

    set_seed(plan.seed)  # for the adapters' first weights
    trainer = LeoTrainer(
        plan,
        towers,
        model=make_trainable(model, parts, plan, dtype),
        args=arguments,
        train_dataset=samples,
        data_collator=Collator.for_leo(processor, towers.needs_pixels(), plan.sparse_logits, context),
    )
    trainer.add_callback(SaveEvery(plan.save_minutes, run, trainer.accelerator))
    trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
    return trainer.trained_weights(), {
        "format_version": FORMAT_VERSION,
        "stage": plan.stage,
        "trained": parts,
        "rows": len(samples),
        "images": len(images),
        "skipped": samples.skipped,
        **trainer.loss_record(),
        "settings": plan.outcome_settings(),
    }
