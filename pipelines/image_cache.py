"""Remembers encoded images, so that a member encodes each once however many questions it is asked about it."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

import torch

BUDGET_BYTES = 128 * 2**20


class ImageCache:
    """Holds nested lists and dicts of tensors, and forgets the least recently used beyond `budget` bytes."""

    def __init__(self, budget: int = BUDGET_BYTES) -> None:
        self.budget = budget
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._size = 0

    def get(self, key: Hashable) -> Any:
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def put(self, key: Hashable, features: Any) -> None:
        if (size := _bytes(features)) > self.budget:
            return
        self._size += size - self._entries.pop(key, (None, 0))[1]
        self._entries[key] = features, size
        while self._size > self.budget:
            self._size -= self._entries.popitem(last=False)[1][1]


def _bytes(features: Any) -> int:
    if torch.is_tensor(features):
        return features.nbytes
    return sum(map(_bytes, features.values() if isinstance(features, dict) else features))
