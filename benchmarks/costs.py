"""`--max-cost` and `--teacher` on MMBench, where a member costs its billions of parameters.

python benchmarks/costs.py DATA/pool_mmbench_logits
"""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from outer_folds import fitted, in_row_order, load_pools, outer_folds, print_row

from leofusion.configuration.ensemble_card import percent
from leofusion.evaluation.intervals import paired_gain, share

LARGEST = "llava-v1.6-34b"
# Where the name does not say. A mixture of experts counts those that a token uses.
UNNAMED_SIZES = {"Monkey": 9.8, "Qwen-VL": 9.6, "cogagent": 18, "cogvlm": 17}
MIXTURE_SIZES = {"Phi2": 3.6, "Qwen": 2.2, "StableLM": 2.0}


def billions(name: str) -> float:
    if name.startswith("MoE"):
        return MIXTURE_SIZES[name.split("-")[2]]
    stated = re.search(r"([\d.]+)b$", name, re.IGNORECASE)
    return float(stated[1]) if stated else next(size for start, size in UNNAMED_SIZES.items() if name.startswith(start))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("pool", type=Path)
arguments = parser.parse_args()

pool = load_pools(arguments.pool)["choice"]
for name, outputs in zip(pool.names, pool.outputs, strict=True):
    for row, output in zip(pool.rows, outputs, strict=True):
        row[f"{name}::cost"] = output.cost = billions(name)
largest = pool.names.index(LARGEST)
untuned = outer_folds(pool)[0][1]


def by_fold(settings: dict) -> Iterator[dict[str, np.ndarray]]:
    for train, test in (map(pool.take, fold) for fold in outer_folds(pool)):
        results = fitted(train, **settings)(test.rows)
        picks = [result["answer_index"] for result in results]
        yield {
            "cost": np.array([result["cost"] for result in results]),
            "scores": test.option_scores[range(len(test)), picks].numpy(),
            "agrees": test.votes[range(len(test)), largest, picks].numpy(),
        }


print_row("Fit", "Rows", "Cost", "Accuracy", f"Gain over {LARGEST}", "Agreement with it")
for settings in ({"max_cost": 17}, {"teacher": LARGEST}):
    run = in_row_order(pool, by_fold(settings))
    for label, rows in {"all": np.arange(len(pool)), "the untuned fifth": untuned}.items():
        groups = pool.groups[rows]
        print_row(
            settings,
            label,
            f"{run['cost'][rows].mean():.1f}",
            percent(share(run["scores"][rows], groups)),
            percent(paired_gain(run["scores"][rows], pool.member_scores[rows, largest], groups), "+"),
            percent(share(run["agrees"][rows], groups)),
        )
