"""transformers' `Trainer`, fed with the frozen towers' features."""

import os
from dataclasses import fields
from itertools import pairwise
from pathlib import Path
from typing import Any, Protocol

import torch
from safetensors.torch import save_file
from torch.optim.lr_scheduler import LRScheduler
from transformers import Trainer, TrainingArguments
from transformers.utils import SAFE_WEIGHTS_NAME

from .batches import TrainingBatch
from .frozen_towers import FrozenTowers
from .sample_table import SampleTable
from .sampler import UpdateSampler, passes_per_update
from .settings import TrainingSettings
from .trainable import compute_dtype


def _training_device(settings: TrainingSettings) -> torch.device:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    wants_cpu = settings.trainer.get("use_cpu") or os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true"
    return torch.device("cpu") if accelerator is None or wants_cpu else accelerator


def training_arguments(settings: TrainingSettings, folder: Path) -> tuple[TrainingArguments, torch.dtype]:
    """With the dtype that passes compute in. Making them joins the other processes, where a launcher started some."""
    device = _training_device(settings)
    dtype = compute_dtype(settings.precision, device)
    ours = {
        "output_dir": str(folder),
        "learning_rate": settings.learning_rate,
        "weight_decay": settings.weight_decay,
        "warmup_steps": settings.warmup,
        "num_train_epochs": settings.epochs,
        "max_steps": settings.max_steps or -1,
        "per_device_train_batch_size": settings.micro_batch_size,
        "gradient_accumulation_steps": 1,
        "bf16": dtype == torch.bfloat16,
        "fp16": dtype == torch.float16,
        "activation_checkpointing": settings.gradient_checkpointing,
        "dataloader_num_workers": settings.workers,
        "seed": settings.seed,
        "save_strategy": "no",
        "push_to_hub": False,
        "hub_token": None,  # the settings are written into the result, which may be published
        "remove_unused_columns": False,
    }
    allowed = {field.name for field in fields(TrainingArguments)} - ours.keys()
    if refused := settings.trainer.keys() - allowed:
        raise ValueError(f"trainer cannot set {', '.join(sorted(refused))}: unknown, or set by the recipe itself.")
    defaults = {
        "lr_scheduler_type": "cosine",
        "use_cpu": device.type == "cpu",
        # Towers have weights that their patch features do not depend on.
        "ddp_find_unused_parameters": bool(settings.unfreeze),
        "logging_steps": 10,
        "logging_nan_inf_filter": False,
        "disable_tqdm": False,
    }
    arguments = TrainingArguments(**(defaults | settings.trainer | ours))
    arguments.gradient_accumulation_steps = passes_per_update(settings, arguments.world_size)
    # With several GPUs and no launcher Trainer would use DataParallel, which cuts tiles from their prompts.
    arguments._n_gpu = min(arguments.n_gpu, 1)
    return arguments, dtype


class LoadResult(Protocol):
    """What `load_state_dict` returns; torch keeps its class private."""

    missing_keys: list[str]


class LeoTrainer(Trainer):
    def __init__(self, settings: TrainingSettings, towers: FrozenTowers, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.settings = settings
        self.towers = towers
        self.trained_names = [name for name, weight in self.model.named_parameters() if weight.requires_grad]

    def _get_train_sampler(self, train_dataset: SampleTable | None = None) -> UpdateSampler:
        lengths = self.train_dataset.lengths
        return UpdateSampler(lengths, self.settings, self.args.world_size, lambda: self.state.global_step)

    def create_scheduler(self, num_training_steps: int, optimizer: torch.optim.Optimizer | None = None) -> LRScheduler:
        # A warm-up starts at a rate of 0, so a run that is all warm-up would learn nothing.
        self.args.warmup_steps = min(self.args.get_warmup_steps(num_training_steps), num_training_steps - 1)
        return super().create_scheduler(num_training_steps, optimizer)

    def _prepare_inputs(self, inputs: TrainingBatch) -> dict[str, object]:
        text = {name: value for name, value in inputs.items() if name != "images"}
        vision = self.towers.model_inputs(inputs["images"])
        return super()._prepare_inputs({**text, **vision, "use_cache": False})

    def losses(self) -> dict[int, float]:
        """By step, the mean loss since the step that is listed before it."""
        return {entry["step"]: entry["loss"] for entry in self.state.log_history if "loss" in entry}

    def mean_loss(self) -> float:
        losses = self.losses()
        total = sum((step - before) * losses[step] for before, step in pairwise([0, *losses]))
        return total / self.state.global_step

    def trained_weights(self) -> dict[str, torch.Tensor]:
        """Every process must call it, as the weights may be sharded. The main one gets them."""
        state = self.accelerator.get_state_dict(self.model_wrapped)
        if not self.args.should_save:
            return {}
        return {name: state[name].cpu().contiguous() for name in self.trained_names}

    def save_model(self, output_dir: str, _internal_call: bool = False) -> None:
        """A checkpoint holds only what trains: to align the paper's model, 34M of its 8 billion weights."""
        os.makedirs(output_dir, exist_ok=True)
        if weights := self.trained_weights():
            save_file(weights, Path(output_dir, SAFE_WEIGHTS_NAME))

    def _issue_warnings_after_load(self, load_result: LoadResult) -> None:
        if missing := set(self.trained_names) & set(load_result.missing_keys):
            raise ValueError(f"The saved state lacks {min(missing)}; pass --overwrite to start afresh.")
