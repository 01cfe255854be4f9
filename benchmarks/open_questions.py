"""The default recipe against the best member, on pools of recorded responses.

python benchmarks/open_questions.py DATA/pool_okvqa_text DATA/pool_aokvqa_text DATA/pool_mathvista_text RECORDS
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from outer_folds import answered, best_member, fitted, in_row_order, load_pools, outer_folds, print_row
from sklearn.metrics import roc_auc_score

from leofusion.configuration.ensemble_card import percent
from leofusion.evaluation.intervals import paired_gain, share
from leofusion.evaluation.metrics import RIGHT
from leofusion.records.record_set import RecordSet


def by_fold(pool: RecordSet) -> Iterator[dict[str, np.ndarray]]:
    for train_rows, test_rows in outer_folds(pool):
        train, test, start = pool.take(train_rows), pool.take(test_rows), time.process_time()
        vqa, seconds = fitted(train), time.process_time() - start
        # The member that does best once the head extracts its answer, which need not be the best as it stands.
        candidates = vqa.model.config.manifest[pool.kind]["candidates"]
        alone = next((own["member"] for own in candidates if "member" in own), pool.names[best_member(train)])
        yield answered(vqa, test) | {
            "best": test.member_scores[:, best_member(train)],
            "extracted": answered(fitted(train.take(names=[alone])), test)["scores"],
            "seconds": np.full(len(test), seconds),
            "untuned": np.isin(test_rows, outer_folds(pool)[0][1]),
            "groups": test.groups,
        }


def report(name: str, run: dict[str, np.ndarray]) -> None:
    scores, groups, verified, untuned = run["scores"], run["groups"], run["verified"], run["untuned"]
    print_row(
        name,
        len(scores),
        percent(share(scores, groups)),
        *(f"{100 * run[rival].mean():.1f}" for rival in ("best", "extracted")),
        *(percent(paired_gain(scores, run[rival], groups), "+") for rival in ("best", "extracted")),
        percent(paired_gain(scores[untuned], run["best"][untuned], groups[untuned]), "+"),
        f"{roc_auc_score(scores >= RIGHT, run['score']):.3f}",
        f"{run['consulted'].mean():.2f}",
        f"{100 * verified.mean():.1f}",
        f"{run['seconds'].max():.0f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pools", nargs="+", type=Path)
    parser.add_argument("--tuning", action="store_true", help="leave out the fifth that defaults are never tuned on")
    arguments = parser.parse_args()
    print_row(
        *("Pool", "Rows", "Ensemble", "Best member", "Extracted", "Gain", "Gain over extracted"),
        *("Gain, untuned fifth", "AUROC", "Consulted", "Verified", "CPU seconds a fit"),
    )
    for path in arguments.pools:
        runs = []
        for kind, pool in load_pools(path).items():
            pool = pool.take(outer_folds(pool)[0][0]) if arguments.tuning else pool
            runs.append(in_row_order(pool, by_fold(pool)))
            report(f"{path.name}, {kind}, {pool.metric}", runs[-1])
        if len(runs) > 1:
            report(f"{path.name}, both", {key: np.concatenate([run[key] for run in runs]) for key in runs[0]})


if __name__ == "__main__":
    main()
