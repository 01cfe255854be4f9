"""How the caller wants members run."""

from dataclasses import dataclass
from typing import Any

import torch


@dataclass
class Runtime:
    """The caller's choices for running a member. None of them is ever saved, or read from a checkpoint."""

    device: Any = None
    dtype: Any = None
    batch_size: int = 8
    trust_remote_code: bool = False
    token: str | bool | None = None
    local_files_only: bool = False

    def __post_init__(self) -> None:
        if self.batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {self.batch_size}.")
        if isinstance(self.dtype, str) and self.dtype not in ("auto", "float32", "bfloat16", "float16"):
            raise ValueError(f"dtype is auto, float32, bfloat16 or float16, not {self.dtype!r}.")
        self.first_device()

    def first_device(self) -> torch.device:
        """Where the member runs; with "auto", which spreads it over all devices, where it begins."""
        best = torch.accelerator.current_accelerator(check_available=True) or "cpu"
        try:
            return torch.device(best if self.device in (None, "auto") else self.device)
        except RuntimeError, TypeError:
            raise ValueError(f"Unknown device {self.device!r}: try cpu, cuda:0, mps or auto.") from None
