"""The V3Fusion paper's Tables 5, 6 and 8, with its recipe, on random pools of six as its own pool is.

python benchmarks/ablations.py DATA/pool_mmbench_logits DATA/pool_oodcv_logits
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from outer_folds import best_member, load_pools, outer_folds, print_row

from leofusion.configuration.ensemble_card import percent
from leofusion.data.splits import split_off
from leofusion.evaluation.intervals import paired_gain
from leofusion.fitting.recipe import FitSettings, FittedTeam
from leofusion.fitting.recipe_choice import ChoiceSearch
from leofusion.fitting.recipe_paper import fuse_team
from leofusion.fitting.task_fitting import seeded
from leofusion.records.baselines import baseline_scores
from leofusion.records.record_set import RecordSet
from leofusion.selection.diversity import RIVAL_MEASURES
from leofusion.selection.fitness import TeamFitness
from leofusion.selection.pruning import prune

SHARES = (0.01, 0.05, 0.1, 0.3, 0.5, 0.75)


def scored(fitted: FittedTeam, test: RecordSet, rectify: bool = True) -> np.ndarray:
    team = test.take(names=fitted.names)
    ranking = fitted.heads[-1].rank(team.questions, team.outputs)
    return team.score_ranking(ranking.rectify(fitted.uncertainty_threshold if rectify else None))


def variants(train: RecordSet, test: RecordSet) -> Iterator[tuple[str, np.ndarray]]:
    heads: dict[tuple[object, ...], FittedTeam] = {}

    def paper(fitness: str | None, rows: RecordSet = train) -> FittedTeam:
        team = prune(TeamFitness(rows), fitness, len(rows.names))[0] if fitness else rows.names
        if (key := (len(rows), *team)) not in heads:
            heads[key] = fuse_team(rows.take(names=team), FitSettings(), led=False)
        return heads[key]

    yield "5: pruning, then voting", baseline_scores(test.take(names=paper("appendix").names))["voting"]
    yield "5: the MLP on all six", scored(paper(None), test, rectify=False)
    yield "5: pruning and the MLP", scored(paper("appendix"), test, rectify=False)
    yield "5: pruning, the MLP and rectification", scored(paper("appendix"), test)
    for measure in ("focal_diversity", *RIVAL_MEASURES):
        yield f"6: pruned by {measure} alone", scored(paper(measure), test)
    for share in SHARES:
        some = train.take(split_off(train.groups, share, 0))
        yield f"8: {share:.0%} of the training rows", scored(paper("appendix", some), test)
    yield "The default recipe, whole team", scored(ChoiceSearch(train, FitSettings()).fit(), test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pools", nargs="+", type=Path)
    parser.add_argument("--random-pools", type=int, default=5, help="each is tested on the next outer fold")
    arguments, table = parser.parse_args(), defaultdict(list)
    for path in arguments.pools:
        pool, random = load_pools(path)["choice"], np.random.default_rng(7)
        scores, best, groups, splits = defaultdict(list), [], [], outer_folds(pool)
        for number in range(arguments.random_pools):
            six = pool.take(names=list(random.choice(pool.names, 6, replace=False)))
            train, test = map(six.take, splits[number % len(splits)])
            best.append(test.member_scores[:, best_member(train)])
            groups.append(test.groups)
            with seeded(0):
                for name, own in variants(train, test):
                    scores[name].append(own)
        for name, own in scores.items():
            table[name].append(percent(paired_gain(*map(np.concatenate, (own, best, groups))), "+"))
    print_row("Gain over the best member", *(path.name for path in arguments.pools))
    for name, cells in table.items():
        print_row(name, *cells)


if __name__ == "__main__":
    main()
