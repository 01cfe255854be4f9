"""What 100 and 300 labels buy on pools of six, with one row a group. The rows are scored that no default was tuned on.

python benchmarks/few_labels.py DATA/pool_mmbench_logits
"""

import argparse
import re
from pathlib import Path

import numpy as np
from outer_folds import answered, fitted, load_pools, outer_folds, print_row

from leofusion.configuration.ensemble_card import percent
from leofusion.data.splits import one_per_group
from leofusion.evaluation.intervals import paired_gain
from leofusion.records.baselines import baseline_scores

STRONG = 10  # the most accurate members

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("pool", type=Path)
parser.add_argument("--fits", type=int, default=20)
arguments = parser.parse_args()

pool = load_pools(arguments.pool)["choice"]
train, test = map(pool.take, outer_folds(pool)[0])
strong = [pool.names[member] for member in np.argsort(-train.member_scores.mean(0))[:STRONG]]
random = np.random.default_rng(5)

print_row("Labels", "Members", "Gain over the mean", "Verified", "Fits that verify none", "Wrong among verified")
for labels, kind, among in ((100, "any", pool.names), (300, "strong", strong)):
    runs = []
    for seed in range(arguments.fits):
        names = list(random.choice(among, 6, replace=False))
        rows = random.permutation(one_per_group(train.groups, seed))[:labels]
        six = test.take(names=names)
        runs.append(answered(fitted(train.take(rows, names)), six) | {"mean": baseline_scores(six)["mean"]})
    scores, mean, verified = (np.array([run[key] for run in runs]) for key in ("scores", "mean", "verified"))
    print_row(
        labels,
        kind,
        percent(paired_gain(scores.mean(0), mean.mean(0), test.groups), "+"),
        f"{100 * verified.mean():.1f}",
        f"{np.sum(~verified.any(1))} of {len(runs)}",
        f"{100 * np.sum(verified & (scores < 1)) / max(1, verified.sum()):.1f}",
    )

same_rows = train.take(random.permutation(one_per_group(train.groups, 0))[:100], strong[:6])
advice = [fitted(same_rows, seed=seed).model.config.manifest["choice"]["advice"] for seed in range(6)]
print("The advice on one set of 100 labels, by seed:", [re.findall(r"[\d,.]+\d", line) for line in advice])
