"""How `predict`, `evaluate` and `record` scale: time with the number of replayed rows, memory with that of images.

OMP_NUM_THREADS=1 python benchmarks/long_runs.py

The data is made up and no model runs, so this measures the package's own work. Each run is a process of its own.
"""

import argparse
import io
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import leofusion

SKILLS = {"first": 2.0, "second": 1.8, "third": 1.6}
CHOICES = ["red", "green", "blue", "grey"]


class Brightness:
    def score_choices(self, questions: Any) -> list[list[float]]:
        return [[*question.pictures[0].getpixel((0, 0)), 128] for question in questions]


def recorded_rows(count: int) -> Iterator[dict[str, Any]]:
    random = np.random.default_rng(count)
    for number, label in enumerate(random.integers(4, size=count).tolist()):
        logits = {name: skill * (skill * np.eye(4)[label] + random.normal(size=4)) for name, skill in SKILLS.items()}
        yield {"question": f"Which is {count}-{number}?", "choices": CHOICES, "answer_index": label, **logits}


def pictured_rows(count: int) -> Iterator[dict[str, Any]]:
    random = np.random.default_rng(count)
    for number in range(count):
        Image.frombytes("RGB", (256, 256), random.bytes(3 * 256**2)).save(image := io.BytesIO(), "BMP")
        yield {"image": image.getvalue(), "question": "Which?", "choices": CHOICES, "answer_index": number % 4}


def saved(rows: Iterator[dict[str, Any]], path: Path) -> Path:
    """In row groups of 100, as the Hub stores images."""
    group = pa.Table.from_pylist(list(islice(rows, 100)))
    with pq.ParquetWriter(path, group.schema) as writer:
        while len(group):
            writer.write_table(group)
            group = pa.Table.from_pylist(list(islice(rows, 100)))
    return path


def measured(command: str, *arguments: Any) -> tuple[float, float]:
    """CPU seconds without the imports, and the process's peak memory in MB with them (on Linux)."""
    function, start = getattr(leofusion, command), time.process_time()
    result = function(*arguments)
    assert not (result["failures"] or result["left_out"] if command == "evaluate" else result.failures)
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[10_000, 30_000, 100_000])
    parser.add_argument("--images", type=int, nargs="*", default=[400, 4000])
    arguments, context = parser.parse_args(), multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["leofusion.inference.evaluating", "leofusion.inference.predicting"])
    with tempfile.TemporaryDirectory() as name, context.RecordSet(1, maxtasksperchild=1) as pool:
        folder = Path(name)

        def show(count: int, data: Path, command: str, model: Any, *out: Path) -> None:
            seconds, peak = pool.apply(measured, (command, model, data, *out))
            cells = f"{count:,} | {data.stat().st_size / 1e6:.0f} | {seconds:.1f} | {1000 * seconds / count:.2f}"
            print(f"| `{command}` | {cells} | {peak:.0f} |", flush=True)

        print("| Command | Rows | File, MB | CPU seconds | ms a row | Peak memory, MB |\n" + "|---" * 6 + "|")
        if arguments.rows:
            ensemble = leofusion.fit(list(recorded_rows(1500)), folder / "ensemble")
        for count in arguments.rows:
            data = saved(recorded_rows(count), folder / "records.parquet")
            show(count, data, "predict", ensemble, folder / f"replayed-{count}.jsonl")
            show(count, data, "evaluate", ensemble)
        for count in arguments.images:
            data = saved(pictured_rows(count), folder / "images.parquet")
            show(count, data, "record", [Brightness()], folder / f"records-{count}")
            show(count, data, "predict", Brightness(), folder / f"live-{count}.jsonl")
            show(count, data, "evaluate", Brightness())


if __name__ == "__main__":
    main()
