"""`train`: one stage of LEO's training, from a checkpoint and data to a checkpoint."""

import logging
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from transformers import TrainingArguments, set_seed

from ..composition.publishing import create_repository
from ..data import QuestionTable, Source, read_questions
from ..modeling.modeling_leo import LeoForConditionalGeneration
from ..processing.processing_leo import LeoProcessor
from .batches import Collator
from .feature_keys import digest_of
from .frozen_towers import FrozenTowers
from .record import FORMAT_VERSION, TrainingRecord
from .results import check_result_folder, push_result, write_result
from .resuming import WORK_FOLDER, RunIdentity, SaveEvery, last_checkpoint
from .sample_table import SampleTable, write_share
from .samples import SampleEncoder
from .settings import TrainingSettings, resolve_settings
from .trainable import load_for_training, make_trainable, read_leo_config, trained_parts
from .trainer import LeoTrainer, training_arguments

logger = logging.getLogger(__name__)


def train(
    model: str | os.PathLike[str],
    data: Source,
    stage: str,
    out: str | os.PathLike[str],
    max_steps: int | None = None,
    *,
    recipe: str | os.PathLike[str] | None = None,
    columns: Mapping[str, str] | None = None,
    limit: int | None = None,
    question: str | None = None,
    choices: Sequence[str] | None = None,
    image_root: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    push_to_hub: str | None = None,
    private: bool = False,
    **overrides: object,
) -> Path:
    """Train one stage, or go on with it where it was stopped.

    Args:
        model: A LEO, as a folder or a Hub id. It is never changed.
        data: Anything that `read_questions` reads, with its `columns`, `limit`, `question`, `choices` and `image_root`.
        stage: "align" trains the untrained projectors; "instruct" every projector and the language model.
        out: The folder to write.
        max_steps: Make exactly this many updates, in place of whole epochs.
        recipe: A YAML file of settings, or the preset "paper".
        overwrite: Replace the result that `out` holds, or an unfinished run of other settings.
        push_to_hub: A Hub repository to upload the result to.
        private: Make that repository private, if it is new.
        overrides: Fields of `TrainingSettings`, such as `batch_size`. They win over the recipe's.

    Returns:
        The folder that holds the result: a full checkpoint, or with `lora_rank` an adapter.

    Example:
        >>> aligned = train("leo", "captions.json", "align", "leo-aligned", batch_size=8)
        >>> train(aligned, "chats.json", "instruct", "leo-instruct")
        PosixPath('leo-instruct')
    """
    settings = resolve_settings(stage, recipe, overrides | {"max_steps": max_steps})
    source = os.path.expanduser(model)
    folder = Path(out).expanduser()
    check_result_folder(folder, [source], overwrite)
    parts = trained_parts(read_leo_config(source), settings)
    rows = read_questions(data, columns=columns, limit=limit, question=question, choices=choices, image_root=image_root)
    processor = LeoProcessor.from_pretrained(source)
    processor.image_processor.max_tiles = settings.max_tiles or processor.image_processor.max_tiles
    arguments, dtype = training_arguments(settings, folder / WORK_FOLDER)
    is_main = arguments.process_index == 0
    if push_to_hub and is_main:
        create_repository(push_to_hub, private)  # a missing login is better found now than after the run

    with _working_in(folder / WORK_FOLDER) if is_main else nullcontext():
        weights, record = _run(source, rows, processor, parts, settings, arguments, dtype, overwrite)
        files = write_result(source, weights, processor, record, settings, folder) if is_main else []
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
    work = Path(arguments.output_dir)
    processes = arguments.distributed_state
    processes.wait_for_everyone()
    if not work.is_dir():
        raise ValueError(f"Every machine must see the output folder, and this one has no {work.parent}.")
    write_share(rows, encode, work, processes.process_index, processes.num_processes)
    processes.wait_for_everyone()
    samples = SampleTable(work, processes.num_processes)
    if processes.is_main_process:
        for warning in samples.warnings:
            logger.warning(f"{warning}.")
    return samples


def _context(model: LeoForConditionalGeneration, settings: TrainingSettings) -> int:
    """The most tokens in a sample."""
    positions = getattr(model.config.text_config, "max_position_embeddings", None)
    return min(settings.context, positions) if positions else settings.context


def _checkpoint_to_resume(run: RunIdentity, arguments: TrainingArguments, overwrite: bool) -> str | None:
    checkpoint = last_checkpoint(Path(arguments.output_dir), run, overwrite)
    if checkpoint is None:
        return None
    if arguments.should_log:
        logger.info(f"Going on from step {checkpoint.name.removeprefix('checkpoint-')}.")
    return str(checkpoint)


def _run(
    source: str,
    rows: QuestionTable,
    processor: LeoProcessor,
    parts: list[str],
    settings: TrainingSettings,
    arguments: TrainingArguments,
    dtype: torch.dtype,
    overwrite: bool,
) -> tuple[dict[str, torch.Tensor], TrainingRecord]:
    """The trained weights, and the record of the run."""
    model = load_for_training(source, settings, arguments.device, dtype)
    processor.image_seq_length = model.config.tokens_per_tile
    context = _context(model, settings)
    samples = _read_samples(rows, SampleEncoder(processor, context), arguments)
    images = set(samples.images())
    if not images and settings.stage == "align":
        raise ValueError(
            f"A projector learns only from images, and no usable row has one. {' '.join(samples.warnings)}"
        )

    towers = FrozenTowers(model, settings.unfreeze, processor.image_processor, arguments.device, dtype)
    towers.open_cache(settings.cache_dir, settings.cache_gb, images, (arguments.process_index, arguments.world_size))
    run = settings.outcome_settings() | {
        "model": digest_of(towers.keys.tower_digests, model.named_parameters()),
        "data": samples.fingerprint,
        "number of processes": arguments.world_size,
    }
    checkpoint = _checkpoint_to_resume(run, arguments, overwrite)

    set_seed(settings.seed)  # for the adapters' first weights
    trainer = LeoTrainer(
        settings,
        towers,
        model=make_trainable(model, parts, settings, dtype),
        args=arguments,
        train_dataset=samples,
        data_collator=Collator.for_leo(processor, towers.needs_pixels(), settings.sparse_logits, context),
    )
    trainer.add_callback(SaveEvery(settings.save_minutes, run, trainer.accelerator))
    trainer.train(resume_from_checkpoint=checkpoint)
    weights = trainer.trained_weights()
    record = TrainingRecord(
        format_version=FORMAT_VERSION,
        stage=settings.stage,
        trained=parts,
        rows=len(samples),
        images=len(images),
        skipped=samples.skipped,
        steps=trainer.state.global_step,
        mean_loss=trainer.mean_loss(),
        losses=trainer.losses(),
        settings=settings.outcome_settings(),
    )
    return weights, record
