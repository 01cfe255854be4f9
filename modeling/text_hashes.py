"""Hashes text, so that heads can count it and look it up without storing it."""

import hashlib
import re
from functools import lru_cache

import torch

WORD = re.compile(r"\w+")


@lru_cache(maxsize=2**18)
def text_key(text: str) -> int:
    """A positive 63-bit hash that is the same on every machine."""
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1 | 1


def word_keys(text: str) -> list[int]:
    """The keys of a text's distinct words, in order."""
    words = WORD.findall(text.casefold())
    return [text_key(word) for word in dict.fromkeys(words)]


def option_key(option: str) -> int:
    """The same in any case and spacing; 0 for an empty option."""
    return text_key(" ".join(option.casefold().split())) if option.strip() else 0


def look_up(keys: torch.Tensor, table_keys: torch.Tensor, table: torch.Tensor) -> torch.Tensor:
    """`table`'s entry for each of `keys`, or zeros. `table_keys` is sorted."""
    if not len(table_keys):
        return table.new_zeros(*keys.shape, *table.shape[1:])
    positions = torch.searchsorted(table_keys, keys.contiguous()).clamp(max=len(table_keys) - 1)
    found = table_keys[positions] == keys
    return table[positions] * found.reshape(*found.shape, *[1] * (table.ndim - 1))
