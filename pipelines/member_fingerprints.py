"""Recognises the members that have no Hub revision to pin: a local checkpoint, and an object of the user's."""

import hashlib
import inspect
import os
from collections.abc import Mapping
from pathlib import Path
from types import CodeType, FunctionType

import torch

CHECKPOINT_FILES = ("*.safetensors", "*model*.bin", "*config.json", "*.jinja")
BLOCK = 4096  # bytes
BLOCKS = 1024  # read of each checkpoint file
IGNORED = ("device", "training", "__doc__", "__module__", "__firstlineno__", "__annotate_func__")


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


def object_fingerprint(member: object) -> str:
    """Of its `version`; without one, of its settings, its weights, its methods and what they use of their module.

    Lists and dicts are left out, since they are often logs and caches.
    """
    version = getattr(member, "version", None)
    if version is not None:
        return short_hash(version)
    seen: set[int] = set()
    code = _outline(type(member), seen)
    settings = _outlines(getattr(member, "__dict__", {}), seen)
    return short_hash([code, settings, _weights(member)])


def _outlines(namespace: Mapping[str, object], seen: set[int]) -> list[object]:
    outlines = {name: _outline(namespace[name], seen) for name in sorted(namespace) if name not in IGNORED}
    return [(name, outline) for name, outline in outlines.items() if outline is not None]


def _outline(value: object, seen: set[int]) -> object:
    """What a value is or does, whatever its comments, its file and its line; `None` if that cannot be told."""
    if isinstance(value, str | bytes | int | float | os.PathLike):
        return str(value)
    if isinstance(value, tuple | frozenset):
        parts = [repr(_outline(part, seen)) for part in value]
        return parts if isinstance(value, tuple) else sorted(parts)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, _outline(value.co_consts, seen)]
    if isinstance(value, torch.nn.Module | torch.Tensor):
        return _weights(value)
    if id(value) in seen:
        return None
    if isinstance(value, type):
        seen.add(id(value))
        return [_outlines(vars(own), seen) for own in value.__mro__ if own not in torch.nn.Module.__mro__]
    if isinstance(value, FunctionType | staticmethod | classmethod):
        seen.add(id(value))
        return _function_outline(inspect.unwrap(value if isinstance(value, FunctionType) else value.__func__), seen)
    return None


def _function_outline(function: object, seen: set[int]) -> object:
    if not isinstance(function, FunctionType):
        return None
    used = {name: function.__globals__.get(name) for name in _names(function.__code__)}
    # Imported code belongs to a library, and changes with each of its releases.
    own = {name: value for name, value in used.items() if getattr(value, "__module__", None) == function.__module__}
    constants = {name: value for name, value in used.items() if not callable(value)}
    defaults = function.__defaults__ or (), tuple((function.__kwdefaults__ or {}).items())
    return [_outline((function.__code__, defaults), seen), _outlines(own | constants, seen)]


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _weights(value: object) -> list[object] | None:
    """The first few of each tensor, rounded to bfloat16."""
    tensors = value.parameters() if isinstance(value, torch.nn.Module) else [value] if torch.is_tensor(value) else []
    return [tensor.detach().flatten()[:8].bfloat16().tolist() for tensor in tensors if not tensor.is_meta] or None
