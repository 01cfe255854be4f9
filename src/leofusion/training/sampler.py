"""Which rows make up each update, and which pass of which process takes them."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from .sample_table import FILLER
from .settings import TrainingSettings


class UpdateSampler:
    """The rows of an update follow from the seed alone: not from the processes, the micro batch or the grouping.

    Rows are grouped by length only within an update, which spares padding without making updates lopsided. Places
    that are left over hold `FILLER`, where accelerate would repeat rows and so change the update.

    Args:
        updates_done: Tells the epoch. accelerate does not pass it on to a sampler in a resumed distributed run.
    """

    def __init__(
        self, lengths: np.ndarray, settings: TrainingSettings, processes: int, updates_done: Callable[[], int]
    ) -> None:
        self.lengths = lengths
        self.settings = settings
        self.updates_done = updates_done
        self.passes = passes_per_update(settings, processes) * processes
        self.updates = math.ceil(len(lengths) / settings.batch_size)

    def __len__(self) -> int:
        return self.updates * self.passes * self.settings.micro_batch_size

    def __iter__(self) -> Iterator[int]:
        settings = self.settings
        epoch = self.updates_done() // self.updates
        order = np.random.default_rng([settings.seed, epoch]).permutation(len(self.lengths))
        for start in range(0, len(order), settings.batch_size):
            rows = order[start : start + settings.batch_size]
            if settings.group_by_length:
                rows = rows[np.argsort(-self.lengths[rows], kind="stable")]
            for share in np.array_split(rows, self.passes):
                yield from share.tolist() + [FILLER] * (settings.micro_batch_size - len(share))


def passes_per_update(settings: TrainingSettings, processes: int) -> int:
    """In each process."""
    return math.ceil(settings.batch_size / (settings.micro_batch_size * processes))
