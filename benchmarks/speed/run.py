"""Everything that users call, beside its strongest rival in the same run.

    python benchmarks/speed/run.py --data DATA --leo leo-small                 # all of it
    python benchmarks/speed/run.py first-token decoding --leo paper --device cuda  # offline, random weights

DATA holds `scienceqa` and `chartqa`.
"""

import argparse
from pathlib import Path

import answers
import commands
import engines
import harness
import leo
import load
import torch

JOBS = {
    "unseen": answers.all_unseen,
    "answers": answers.against_loops,
    "one-image": answers.one_image,
    "overhead": answers.overhead,
    "first-token": leo.first_token,
    "decoding": leo.decoding,
    "cold": commands.cold_ask,
    "lmms-eval": harness.against_lmms_eval,
    "llama.cpp": engines.llama_cpp,
    "openvino": engines.openvino,
    "load": load.under_load,
}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("jobs", nargs="*", default=list(JOBS), help=f"of {', '.join(JOBS)}; by default all")
parser.add_argument("--data", type=Path)
parser.add_argument("--model", help="an ensemble; by default the packaged one")
parser.add_argument("--leo", default="paper", help="a LEO, or `paper` for random weights at the paper's size")
parser.add_argument("--layers", type=int, default=32, help="of that language model; fewer fit a small machine")
parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
parser.add_argument("--kinds", nargs="+", default=list(answers.SETS), choices=answers.SETS)
parser.add_argument("--rows", type=int, default=32)
parser.add_argument("--tiles", type=int, nargs="+", default=[1, 7])
parser.add_argument("--repeats", type=int, default=3)
parser.add_argument("--minutes", type=float, default=5, help="of load")
parser.add_argument("--harness-python", help="of an environment with lmms-eval, if this one lacks it")
parser.add_argument("--image", default=Path(__file__).parents[2] / "examples" / "chart.png")
arguments = parser.parse_args()
if unknown := set(arguments.jobs) - set(JOBS):
    parser.error(f"no job named {unknown.pop()}")
print(f"{arguments.device}, {torch.get_num_threads()} threads")
for job in arguments.jobs:
    JOBS[job](arguments)
    print()
