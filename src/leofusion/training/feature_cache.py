"""Tensors on disk by key, within a budget that several processes share."""

import logging
import os
import re
import shutil
import uuid
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
# Only files named like this are ever deleted, wherever the user points the cache. A killed write leaves the suffix.
ENTRY = re.compile(r"([0-9a-f]{64})\.features(\.[0-9a-f]{32})?")


class Entry(NamedTuple):
    """A file of the cache. Entries sort in the order in which they give way: the unwanted first, then the oldest."""

    is_wanted: bool
    used_at: int
    size: int
    path: Path


def _entries_in(folder: Path, wanted: Collection[str]) -> list[Entry]:
    entries = []
    for file in os.scandir(folder):
        if match := ENTRY.fullmatch(file.name):
            key, unfinished = match.groups()
            with suppress(FileNotFoundError):  # another process has just evicted it
                status = file.stat()
                entries.append(Entry(key in wanted and not unfinished, status.st_mtime_ns, status.st_size, Path(file)))
    return entries


class FeatureCache:
    """When it is full, entries that the run has no use for make room, oldest first. Then it stops growing.

    Evicting the least recently used would be worse: an epoch larger than the budget would never hit.

    Args:
        wanted: The keys that this run will ask for.
        share: This process's number, and how many write to the folder. Each gets its part of the room.
    """

    def __init__(self, folder: Path, budget: int, wanted: Collection[str] = (), share: tuple[int, int] = (0, 1)):
        process, processes = share
        self.folder = folder / f"v{FORMAT_VERSION}"
        self.folder.mkdir(parents=True, exist_ok=True)
        entries = _entries_in(self.folder, wanted)
        unspent = budget - sum(entry.size for entry in entries)
        # Half of a disk that is nearly full stays free, for the checkpoints.
        room = min(unspent, shutil.disk_usage(self.folder).free // 2)
        self._room = room // processes
        own = sorted(entries, reverse=True)[process::processes]
        while self._room < 0 and own:  # the budget was lowered
            self._evict(own.pop())
        self._spare = [entry for entry in own if not entry.is_wanted]
        self._full = False

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.features"

    def _evict(self, entry: Entry) -> None:
        with suppress(FileNotFoundError):
            entry.path.unlink()
            self._room += entry.size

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
            self._evict(self._spare.pop())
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
