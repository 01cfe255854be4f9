"""Times rivals in turns, so that a machine's drift falls on all alike."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter() - start, result


def in_turns(rivals: Mapping[str, Callable[[Any], Any]], inputs: Sequence[Any]) -> tuple[dict, dict]:
    """By name, the seconds and the result for each input."""
    seconds, results = defaultdict(list), defaultdict(list)
    for given in inputs:
        for name, work in rivals.items():
            took, result = timed(lambda work=work, given=given: work(given))
            seconds[name].append(took)
            results[name].append(result)
    return seconds, results


def print_row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)
