"""How often the promise behind `verified` fails, over many fits on made-up data. It may in a tenth of them.

python benchmarks/trust.py --fits 200
"""

import argparse
import logging
from collections import defaultdict

import numpy as np
from outer_folds import print_row
from transformers.utils.logging import disable_progress_bar
from trust_cases import SCENARIOS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--fits", type=int, default=200)
parser.add_argument("--only", choices=[scenario.__name__ for scenario in SCENARIOS])
arguments = parser.parse_args()
logging.getLogger("leofusion").setLevel(logging.ERROR)
disable_progress_bar()

print_row("Case", "Fits that break the bound, %", "Verified, %", "Mean risk, %")
for scenario in SCENARIOS:
    if arguments.only not in (None, scenario.__name__):
        continue
    by_case = defaultdict(list)
    for seed in range(arguments.fits):
        for finding in scenario(seed):
            by_case[finding.case].append((finding.risk > finding.limit, finding.coverage, finding.risk))
    for case, figures in by_case.items():
        print_row(case, *(f"{100 * mean:.1f}" for mean in np.mean(figures, axis=0)))
