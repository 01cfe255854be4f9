"""Keeps the state of an unfinished run inside its output folder, so that the same command goes on with it."""

import json
import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..outputs import STAGING_PREFIX

FORMAT_VERSION = 1
WORK_FOLDER = f"{STAGING_PREFIX}training"
# Written last, so a checkpoint that has it is whole.
SEAL = "run.json"

type RunIdentity = Mapping[str, object]  # all that decides a run's outcome, by the names that a refusal shows


def last_checkpoint(work: Path, run: RunIdentity, overwrite: bool) -> Path | None:
    """The newest whole checkpoint, if it is of this `run`. Another run's is given up only with `overwrite`."""
    seals = sorted(work.glob(f"checkpoint-*/{SEAL}"), key=lambda seal: seal.stat().st_mtime_ns)
    if not seals:
        return None
    earlier = json.loads(seals[-1].read_text(encoding="utf-8"))
    current = json.loads(_seal_text(run))
    changed = [name for name in current if earlier.get(name) != current[name]]
    if not changed:
        return seals[-1].parent
    if overwrite:
        return None
    raise FileExistsError(
        f"{work.parent} holds an unfinished run with another {', '.join(changed)}; "
        "run it as before to go on, or pass --overwrite to start afresh."
    )


def _seal_text(run: RunIdentity) -> str:
    return json.dumps({"format_version": FORMAT_VERSION, **run}, default=str)


class SaveEvery(TrainerCallback):
    """Saves by the clock, as a step takes a second on one machine and minutes on another. Keeps one checkpoint."""

    def __init__(self, minutes: float, run: RunIdentity, accelerator: Accelerator) -> None:
        self.seconds = 60 * minutes
        self.run = run
        self.accelerator = accelerator
        self.saved_at = time.monotonic()

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        is_due = time.monotonic() - self.saved_at >= self.seconds
        # The processes save together or hang, and their clocks differ.
        is_due_anywhere = bool(self.accelerator.reduce(torch.tensor(float(is_due), device=args.device)))
        is_last = state.global_step == state.max_steps
        control.should_save = is_due_anywhere and not is_last
        # Only a logged loss is gathered from every process, and outlives a kill.
        control.should_log = control.should_log or control.should_save or is_last
        if control.should_save and args.should_save:
            (self._folder(args, state) / SEAL).unlink(missing_ok=True)  # of a run that this one replaces

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self.accelerator.wait_for_everyone()
        if args.should_save:
            folder = self._folder(args, state)
            (folder / "sealing").write_text(_seal_text(self.run), encoding="utf-8")
            (folder / "sealing").replace(folder / SEAL)
            for older in set(folder.parent.glob("checkpoint-*")) - {folder}:
                (older / SEAL).unlink(missing_ok=True)
                shutil.rmtree(older)
        self.saved_at = time.monotonic()

    def _folder(self, args: TrainingArguments, state: TrainerState) -> Path:
        return Path(args.output_dir, f"checkpoint-{state.global_step}")
