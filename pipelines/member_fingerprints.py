"""Recognises the members that have no Hub revision to pin: a local checkpoint, and an object of the user's."""

import hashlib
import inspect
import os
from pathlib import Path
from types import CodeType
from typing import Any

CHECKPOINT_FILES = ("*.safetensors", "*model*.bin", "*config.json", "*.jinja")
BLOCK, BLOCKS = 4096, 1024  # what is read of each checkpoint file


def short_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def weights_digest(model: str | None) -> str | None:
    """Blocks spread over each file stand for its gigabytes. `None` for anything but a folder."""
    if model is None or not os.path.isdir(model):
        return None
    digest = hashlib.sha256()
    for path in sorted(path for pattern in CHECKPOINT_FILES for path in Path(model).glob(pattern)):
        size = path.stat().st_size
        with path.open("rb") as file:
            for offset in range(0, size, max(BLOCK, size // BLOCKS)):
                file.seek(offset)
                digest.update(file.read(BLOCK))
    return digest.hexdigest()[:16]


def object_fingerprint(member: Any) -> str:
    """Of its `version`; without one, of its methods and of its attributes that are text or fractions.

    Whole numbers and containers are left out, since they are often counters and caches.
    """
    if (version := getattr(member, "version", None)) is not None:
        return short_hash(version)
    attributes = {name: inspect.getattr_static(member, name, None) for name in dir(member) if name != "device"}
    public = {name: value for name, value in attributes.items() if not name.startswith("_")}
    settings = {name: value for name, value in public.items() if isinstance(value, str | float)}
    # Those of a library's base class, such as `nn.Module`, change with each of its releases.
    own = [value for value in attributes.values() if inspect.isfunction(value) and not _is_torch_s(value)]
    return short_hash([settings, [_outline(method.__code__) for method in own]])


def _is_torch_s(function: Any) -> bool:
    return (function.__module__ or "").startswith("torch.")


def _outline(code: CodeType) -> list[Any]:
    """What a function does, whatever its comments, its file and its line."""
    constants = [_outline(value) if isinstance(value, CodeType) else _steady(value) for value in code.co_consts]
    return [code.co_code, code.co_names, constants]


def _steady(constant: Any) -> Any:
    """A set's order differs from one process to the next."""
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant
