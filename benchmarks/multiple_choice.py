"""The default recipe against the best member, on pools of recorded logits: whole, and as random pools of six.

python benchmarks/multiple_choice.py DATA/pool_mmbench_logits DATA/pool_oodcv_logits
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from outer_folds import answered, best_member, fitted, in_row_order, load_pools, outer_folds, print_row

from leofusion.configuration.ensemble_card import percent
from leofusion.evaluation.intervals import paired_gain, share
from leofusion.records.record_set import RecordSet


def by_fold(pool: RecordSet) -> Iterator[dict[str, np.ndarray]]:
    first_four = pool.option_scores.gather(1, pool.choice_features.probs[..., :4].argmax(2)).numpy()
    for train_rows, test_rows in outer_folds(pool):
        train, test = pool.take(train_rows), pool.take(test_rows)
        vqa, best = fitted(train), best_member(train)
        yield answered(vqa, test) | {
            "whole team": answered(vqa, test, cascade=False)["scores"],
            "best": test.member_scores[:, best],
            "best A-D": first_four[test_rows, first_four[train_rows].mean(0).argmax()],
            "best with head": answered(fitted(train.take(names=[pool.names[best]])), test)["scores"],
        }


def calibration_error(confidence: np.ndarray, scores: np.ndarray) -> float:
    """Expected calibration error over ten equally full bins, of the rows that have a `score`."""
    scores = scores[confidence > 0]
    confidence = confidence[confidence > 0]
    return float(
        np.mean([abs((confidence - scores)[rows].mean()) for rows in np.array_split(confidence.argsort(), 10)])
    )


def report(name: str, pool: RecordSet, runs: list[dict[str, np.ndarray]]) -> float:
    mean = {key: np.mean([run[key] for run in runs], axis=0) for key in runs[0]}
    scores, groups, untuned = mean["scores"], pool.groups, outer_folds(pool)[0][1]
    wrong = sum((run["verified"] & (run["scores"] < 1)).sum() for run in runs)
    print_row(
        name,
        percent(share(scores, groups)),
        *(f"{100 * mean[rival].mean():.1f}" for rival in ("best", "best A-D", "best with head")),
        percent(paired_gain(scores, mean["best"], groups), "+"),
        percent(paired_gain(scores[untuned], mean["best"][untuned], groups[untuned]), "+"),
        f"{100 * min((run['scores'] - run['best']).mean() for run in runs):+.1f}",
        f"{mean['consulted'].mean():.2f}",
        percent(paired_gain(scores, mean["whole team"], groups), "+"),
        f"{100 * mean['verified'].mean():.1f}",
        f"{100 * wrong / max(1, sum(run['verified'].sum() for run in runs)):.1f}",
        f"{100 * np.mean([calibration_error(run['score'], run['scores']) for run in runs]):.1f}",
    )
    return float((scores - mean["best"]).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pools", nargs="+", type=Path)
    parser.add_argument("--random-pools", type=int, default=8)
    parser.add_argument("--tuning", action="store_true", help="leave out the fifth that defaults are never tuned on")
    arguments, gains = parser.parse_args(), []
    print_row(
        *("Pool", "Ensemble", "Best member", "A-D", "With a head", "Gain", "Gain, untuned fifth", "Worst pool"),
        *("Consulted", "Against whole team", "Verified", "Wrong among them", "Calibration error"),
    )
    for path in arguments.pools:
        pool, random = load_pools(path)["choice"], np.random.default_rng(7)
        pool = pool.take(outer_folds(pool)[0][0]) if arguments.tuning else pool
        gains.append(report(f"{path.name}, all {len(pool.names)}", pool, [in_row_order(pool, by_fold(pool))]))
        sixes = [
            pool.take(names=list(random.choice(pool.names, 6, replace=False))) for _ in range(arguments.random_pools)
        ]
        if sixes:
            gains.append(report(f"{path.name}, sixes", pool, [in_row_order(six, by_fold(six)) for six in sixes]))
    print(f"Mean gain: {100 * np.mean(gains):+.2f} points")


if __name__ == "__main__":
    main()
