"""V3Fusion-LED beside the light head, both fitted on four fifths of a pool and scored on the untuned fifth.

python benchmarks/led.py DATA/pool_okvqa_text --minutes 45
"""

import argparse
import logging
import time
from pathlib import Path

from outer_folds import answered, best_member, fitted, load_pools, outer_folds, print_row

from leofusion.configuration.ensemble_card import percent
from leofusion.evaluation.intervals import paired_gain, share
from leofusion.fitting.recipe import FitSettings
from leofusion.fitting.recipe_paper import fuse_team


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pool", type=Path)
    parser.add_argument("--minutes", type=float, default=45)
    arguments = parser.parse_args()
    logging.basicConfig()
    logging.getLogger("leofusion").setLevel(logging.INFO)
    pool = load_pools(arguments.pool)["open"]
    train, test = map(pool.take, outer_folds(pool)[0])
    light, start = fitted(train), time.process_time()
    team = light.tasks["open"].team
    led = fuse_team(train.take(names=team), FitSettings(led_minutes=arguments.minutes), led=True)
    print(f"{len(team)} members; {(time.process_time() - start) / 60:.0f} CPU minutes; {led.log['led']}")
    ranking = led.heads[0].rank(test.questions, test.take(names=team).outputs)
    best = test.member_scores[:, best_member(train)]
    scored = {
        "Best member": best,
        "LED": test.score_ranking(ranking),
        "LED, rectified": test.score_ranking(ranking.rectify(led.uncertainty_threshold)),
        "Light head": answered(light, test)["scores"],
    }
    print_row(f"{len(test)} rows", "Score", "Gain over the best member", "Against the light head")
    for name, scores in scored.items():
        gains = (percent(paired_gain(scores, rival, test.groups), "+") for rival in (best, scored["Light head"]))
        print_row(name, percent(share(scores, test.groups)), *gains)


if __name__ == "__main__":
    main()
