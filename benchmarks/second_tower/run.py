"""What a second tower earns: SmolVLM-256M alone, against a LEO of it and DINOv2-small, on the same data and steps.

    python benchmarks/second_tower/run.py DATA WORK tune [TRIAL ...]  # train each trial; its validation loss
    python benchmarks/second_tower/run.py DATA WORK test              # the best trial of each model, on the test rows

DATA holds `chartqa` and `scienceqa`. Whatever is finished in WORK is kept, so a stopped run goes on.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scoring import Scored
from splits import SETS, in_smolvlms_words, split

from leofusion import compose, train
from leofusion.data.groups import group_rows
from leofusion.evaluation.intervals import paired_gain, share

BASE, SECOND = "HuggingFaceTB/SmolVLM-256M-Instruct", "facebook/dinov2-small"
# With its second tower off, a LEO is its base. Joined by channels, it starts as its base.
MODELS = {
    "base": {"active_towers": ["first"]},
    "interleave": {"active_towers": ["first", "second"]},
    "sequence": {"active_towers": ["first", "second"], "fusion": "sequence"},
    "channel": {"active_towers": ["first", "second"], "fusion": "channel"},
}
TRIALS = [
    "base_1.5e-5",
    "base_4e-5",
    "interleave_4e-5",
    "sequence_4e-5",
    "channel_4e-5",
]  # with the instruct stage's learning rate
ALIGN_ROWS = 96  # the first training rows of each set; the instruct stage takes them all
SETTINGS = {"batch_size": 8, "micro_batch_size": 2, "precision": "bfloat16", "attention": "eager"}


def composed(work: Path, model: str) -> Path:
    if not (work / model / "config.json").exists():
        compose(BASE, SECOND, work / model, max_tiles=1, **MODELS[model])
    return work / model


def trained(start: Path, stage: str, out: Path, data: Path, limit: int | None = None, **settings) -> Path:
    if not (out / "config.json").exists():
        rows = [in_smolvlms_words(row) for name in SETS for row in split(data, name, "train")[:limit]]
        train(start, rows, stage, out, cache_dir=out.parent / "cache", **SETTINGS, **settings)
    return out


def through_both_stages(data: Path, work: Path, trial: str) -> Path:
    model, rate = trial.split("_")
    towers = MODELS[model]["active_towers"]
    aligned = trained(composed(work, model), "align", work / f"{model}_aligned", data, ALIGN_ROWS, projectors=towers)
    return trained(aligned, "instruct", work / trial, data, learning_rate=float(rate))


def measured(folder: Path, what: Callable, data: Path, part: str) -> dict[str, list[float]]:
    """By set, a value for each row."""
    path = folder.with_name(f"{folder.name}.{part}.json")
    if not path.exists():
        model = Scored(folder, folder.parent / "cache")
        path.write_text(json.dumps({name: what(model, split(data, name, part)) for name in SETS}))
    return json.loads(path.read_text())


def tune(data: Path, work: Path, trials: list[str]) -> dict[str, float]:
    """Each trial's loss on the validation rows, summed over the sets."""
    totals = {}
    for trial in trials:
        losses = measured(through_both_stages(data, work, trial), Scored.losses, data, "validation")
        print(trial, {name: round(np.mean(losses[name]).item(), 3) for name in SETS}, flush=True)
        totals[trial] = sum(np.mean(losses[name]) for name in SETS)
    return totals


def test(data: Path, work: Path, trials: list[str]) -> None:
    losses = tune(data, work, trials)
    best = {model: min((t for t in losses if t.startswith(model)), key=losses.get) for model in MODELS}
    folders = {"untrained": composed(work, "base")} | {model: work / trial for model, trial in best.items()}
    row_scores = {model: measured(folder, Scored.row_scores, data, "test") for model, folder in folders.items()}
    for name in SETS:
        groups = group_rows(split(data, name, "test"))
        figures = {model: share(values[name], groups) for model, values in row_scores.items()}
        for better, rival in [("base", "untrained"), *((model, "base") for model in MODELS if model != "base")]:
            figures[f"{better} less {rival}"] = paired_gain(row_scores[better][name], row_scores[rival][name], groups)
        print(f"{name}: {len(groups)} rows")
        for label, figure in figures.items():
            print("  {}: {:.1f} ({:.1f} to {:.1f})".format(label, *(100 * figure[k] for k in ("value", "low", "high"))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("job", choices=["tune", "test"])
    parser.add_argument("trials", nargs="*", default=TRIALS, help=f"of {', '.join(TRIALS)}; by default all")
    arguments = parser.parse_args()
    {"tune": tune, "test": test}[arguments.job](arguments.data, arguments.work, arguments.trials)
