"""What a member is, and what every kind of member is given to run with."""

from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import torch

from ..processing.member_outputs import MemberOutput, PlainOutput
from ..processing.questions import Question, RowError
from .spending import Ledger

type Device = str | int | torch.device | None
type Dtype = str | torch.dtype | None
type Tensors = torch.Tensor | Sequence[Tensors] | Mapping[str, Tensors]

DTYPES = ("auto", "float32", "bfloat16", "float16")
CACHE_BYTES = 128 * 2**20


class Member(Protocol):
    """A member of your own needs only the method for the kind of question that you ask it.

    It may also have a `name`; `embed(questions)`, giving one vector a question; and `rate(questions, answers)`,
    giving the log-likelihood of each of each question's answers.

    Example:
        >>> class LongestOption:
        ...     def score_choices(self, questions):
        ...         return [[len(choice) for choice in question.choices] for question in questions]
        >>> vqa = pipeline("v3fusion-vqa", members=[LongestOption()])
    """

    def score_choices(self, questions: Sequence[Question]) -> Sequence[MemberOutput | PlainOutput | RowError]:
        """For each question, a `MemberOutput`, or one logit or probability for each of `question.choices`."""

    def answer(self, questions: Sequence[Question]) -> Sequence[MemberOutput | PlainOutput | RowError]:
        """For each question, a `MemberOutput` or the answer's text."""


@dataclass
class Runtime:
    """The caller's choices for running a member. None of them is ever saved, or read from a checkpoint."""

    device: Device = None
    dtype: Dtype = None
    batch_size: int = 8
    trust_remote_code: bool = False
    token: str | bool | None = None
    local_files_only: bool = False
    ledger: Ledger = field(default_factory=Ledger, compare=False)

    def __post_init__(self) -> None:
        if self.batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {self.batch_size}.")
        if isinstance(self.dtype, str) and self.dtype not in DTYPES:
            raise ValueError(f"dtype is auto, float32, bfloat16 or float16, not {self.dtype!r}.")
        self.first_device()

    def first_device(self) -> torch.device:
        """Where the member runs; with "auto", which spreads it over all devices, where it begins."""
        if self.device is None or self.device == "auto":
            return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
        try:
            return torch.device(self.device)
        except RuntimeError, TypeError:
            raise ValueError(f"Unknown device {self.device!r}: try cpu, cuda:0, mps or auto.") from None

    def chosen_dtype(self) -> torch.dtype | None:
        """`None` where it is left to us."""
        if self.dtype == "auto":
            return None
        return getattr(torch, self.dtype) if isinstance(self.dtype, str) else self.dtype


def cpu_has(feature: str) -> bool:
    return bool(torch.cpu.get_capabilities().get(feature))


def cpu_computes_in_bfloat16() -> bool:
    return cpu_has("avx512_bf16") or cpu_has("amx_bf16")


def best_dtype(device: torch.device) -> torch.dtype:
    """Half precision only where the hardware computes in it: emulated, it is slower than float32."""
    if device.type == "cpu":
        return torch.bfloat16 if cpu_computes_in_bfloat16() else torch.float32
    if device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.float16
    return torch.float16 if device.type == "mps" else torch.bfloat16


class ImageCache[T: Tensors]:
    """Encoded images, so that a member encodes each once. It forgets the least recently used beyond `budget` bytes."""

    def __init__(self, budget: int = CACHE_BYTES) -> None:
        self.budget = budget
        self._entries: OrderedDict[Hashable, T] = OrderedDict()
        self._size = 0

    def get(self, key: Hashable) -> T | None:
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key]

    def put(self, key: Hashable, features: T) -> None:
        size = _bytes(features)
        if size > self.budget:
            return
        if key in self._entries:
            self._size -= _bytes(self._entries.pop(key))
        self._entries[key] = features
        self._size += size
        while self._size > self.budget:
            _, oldest = self._entries.popitem(last=False)
            self._size -= _bytes(oldest)


def _bytes(features: Tensors) -> int:
    if isinstance(features, torch.Tensor):
        return features.nbytes
    parts = features.values() if isinstance(features, Mapping) else features
    return sum(map(_bytes, parts))
