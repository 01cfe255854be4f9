"""The processes that a launcher such as `accelerate launch` or `torchrun` started, or this one alone."""

import math
import os
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object

PATIENCE = timedelta(hours=6)  # one machine may still be downloading a member when the others are done


class Processes:
    """All of them must call `from_main` and `gather` in the same order."""

    def __init__(self, join: bool = True) -> None:
        self.index, self.count, self.device = 0, 1, None
        if join and int(os.environ.get("WORLD_SIZE", 1)) > 1:
            state = PartialState(cpu=not torch.accelerator.is_available(), timeout=PATIENCE)
            self.index, self.count, self.device = state.process_index, state.num_processes, state.device

    @property
    def is_main(self) -> bool:
        return self.index == 0

    def from_main(self, value: Any) -> Any:
        return broadcast_object_list([value])[0] if self.count > 1 else value

    def gather[T](self, values: list[T]) -> list[T]:
        return gather_object(values) if self.count > 1 else values

    def share[T](self, items: Sequence[T], run: int) -> list[T]:
        """This process's items, dealt out in runs of up to `run`: neighbours often share an image."""
        run = min(run, math.ceil(len(items) / self.count))
        return [item for position, item in enumerate(items) if position // run % self.count == self.index]
