"""Tensors on disk by key, within a budget that several processes share."""

import logging
import os
import re
import shutil
import uuid
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
# Only files named like this are ever deleted, wherever the user points the cache. A killed write leaves the suffix.
ENTRY = re.compile(r"([0-9a-f]{64})\.features(\.[0-9a-f]{32})?")


class FeatureCache:
    """When it is full, entries that the run has no use for make room, oldest first. Then it stops growing.

    Evicting the least recently used would be worse: an epoch larger than the budget would never hit.

    Args:
        wanted: The keys that this run will ask for.
        share: This process's number, and how many write to the folder. Each gets its part of the room.
    """

    def __init__(self, folder: Path, budget: int, wanted: Collection[str] = (), share: tuple[int, int] = (0, 1)):
        self.folder = folder / f"v{FORMAT_VERSION}"
        self.folder.mkdir(parents=True, exist_ok=True)
        entries = []
        for file in os.scandir(self.folder):
            if match := ENTRY.fullmatch(file.name):
                with suppress(FileNotFoundError):
                    spare = match[1] not in wanted or match[2] is not None
                    entries.append((not spare, file.stat().st_mtime_ns, file.stat().st_size, Path(file)))
        # Half of a disk that is nearly full stays free, for the checkpoints.
        room = min(budget - sum(size for _, _, size, _ in entries), shutil.disk_usage(self.folder).free // 2)
        self._room = room // share[1]
        own = sorted(entries, reverse=True)[share[0] :: share[1]]
        while self._room < 0 and own:  # the budget was lowered
            self._evict(*own.pop()[2:])
        self._spare = [(size, path) for needed, _, size, path in own if not needed]
        self._full = False

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.features"

    def _evict(self, size: int, path: Path) -> None:
        with suppress(FileNotFoundError):
            path.unlink()
            self._room += size

    def __contains__(self, key: str) -> bool:
        return self._path(key).exists()

    def get(self, key: str) -> torch.Tensor | None:
        """`None` too for an entry that is damaged, which is then computed again."""
        try:
            features = load(self._path(key).read_bytes())["features"]
        except OSError, SafetensorError, KeyError:
            return None
        with suppress(OSError):
            os.utime(self._path(key))
        return features

    def put(self, key: str, features: torch.Tensor) -> None:
        if self._full:
            return
        content = save({"features": features.contiguous().cpu()})
        while self._room < len(content) and self._spare:
            self._evict(*self._spare.pop())
        if self._room < len(content):
            self._stop("it has reached cache_gb, or half of the free disk")
            return
        partial = self.folder / f"{key}.features.{uuid.uuid4().hex}"
        try:
            partial.write_bytes(content)
            partial.replace(self._path(key))
            self._room -= len(content)
        except OSError as error:
            with suppress(OSError):
                partial.unlink()
            self._stop(str(error.strerror))

    def _stop(self, reason: str) -> None:
        self._full = True
        logger.warning(f"The feature cache takes no more ({reason}); other images are encoded each time they occur.")
