"""The processes that a launcher such as `accelerate launch` or `torchrun` started, or this one alone."""

import math
import os
from collections.abc import Sequence
from datetime import timedelta

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object

PATIENCE = timedelta(hours=6)  # one machine may still be downloading a member when the others are done


class Processes:
    """All of them must call `from_main` and `gather` in the same order."""

    def __init__(self, join: bool = True) -> None:
        self.index = 0
        self.count = 1
        self.device: torch.device | None = None
        if join and int(os.environ.get("WORLD_SIZE", 1)) > 1:
            state = PartialState(cpu=not torch.accelerator.is_available(), timeout=PATIENCE)
            self.index = state.process_index
            self.count = state.num_processes
            self.device = state.device

    @property
    def is_main(self) -> bool:
        return self.index == 0

    def from_main[T](self, value: T) -> T:
        return broadcast_object_list([value])[0] if self.count > 1 else value

    def gather[T](self, values: list[T]) -> list[T]:
        return gather_object(values) if self.count > 1 else values

    def share[T](self, items: Sequence[T], run: int) -> list[T]:
        """This process's items, dealt out in runs of up to `run`: neighbours often share an image."""
        run = min(run, math.ceil(len(items) / self.count))
        return [item for position, item in enumerate(items) if position // run % self.count == self.index]
