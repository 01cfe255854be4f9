"""Three rounds of 100 labels in `review`'s order, beside as many random labels. The data's labels play the user.

python benchmarks/review_loop.py --data DATA --records records
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from outer_folds import answered, print_row
from own_tasks import ensemble, tasks

from leofusion.configuration.ensemble_card import percent
from leofusion.evaluation.intervals import paired_gain
from leofusion.records.record_set import RecordSet
from leofusion.reviewing.order import RANDOM_SHARE, next_rows, promoted, random_order

ROUNDS = 3
LABELS = 100


def labelled_rows(pool: RecordSet, sampling: dict[str, str]) -> RecordSet:
    part = pool.take(np.array([int(row_id.split("-")[1]) for row_id in sampling]))
    questions = zip(part.questions, sampling.values(), strict=True)
    return replace(part, questions=[replace(own, row=own.row | {"sampling": how}) for own, how in questions])


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, required=True)
parser.add_argument("--records", type=Path, default=Path("records"))
parser.add_argument("--draws", type=int, default=5)
parser.add_argument("--random-share", type=float, default=RANDOM_SHARE)
parser.add_argument("--tuning", action="store_true", help="score a third of the training rows")
arguments = parser.parse_args()

print_row("Task", "Labels", "Accuracy", "Verified", "Wrong among those", "Gain over 300 random labels")
for name, (pool, test, members) in tasks(arguments.data, arguments.records).items():
    if arguments.tuning:
        pool, test = pool.take(pool.groups % 3 > 0), pool.take(pool.groups % 3 == 0)
    runs = defaultdict(list)
    for draw in range(arguments.draws):
        ids = [f"{draw}-{number}" for number in range(len(pool))]
        labelled, results = {}, {}
        for number in range(1, ROUNDS + 1):
            labelled |= dict(next_rows(ids, results, labelled, LABELS, arguments.random_share))
            labelled |= promoted(ids, labelled)
            vqa = ensemble(labelled_rows(pool, labelled), members)
            results = dict(zip(ids, vqa(pool.rows), strict=True))
            runs[f"round {number}"].append(answered(vqa, test))
        at_random = dict.fromkeys(random_order(ids)[: ROUNDS * LABELS], "random")
        runs["300 at random"].append(answered(ensemble(labelled_rows(pool, at_random), members), test))
    rival = np.mean([run["scores"] for run in runs["300 at random"]], axis=0)
    for label, own in runs.items():
        scores, verified = (np.array([run[key] for run in own]) for key in ("scores", "verified"))
        print_row(
            name,
            label,
            f"{100 * scores.mean():.1f}",
            f"{100 * verified.mean():.1f} {(100 * verified.mean(1)).round().astype(int).tolist()}",
            f"{100 * np.sum(verified & (scores < 1)) / max(1, verified.sum()):.1f}",
            percent(paired_gain(scores.mean(0), rival, test.groups), "+"),
        )
