"""How far a member's log-probabilities move between float32 and bfloat16. The trust simulation adds such noise.

python benchmarks/dtype_noise.py DATA/scienceqa --rows 40
"""

import argparse
from pathlib import Path

import numpy as np

from leofusion import V3FusionPipeline, read_questions

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("--rows", type=int, default=40)
parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
arguments = parser.parse_args()

rows = list(read_questions(arguments.data, limit=arguments.rows))
member = {"name": "member", "model": arguments.model, "choice_tiles": 1}
by_dtype = []
for dtype in ("float32", "bfloat16"):
    results = V3FusionPipeline(members=[member], dtype=dtype)(rows)
    by_dtype.append([np.log(result["probabilities"]) for result in results])

pairs = list(zip(*by_dtype, strict=True))
shifts = [half - full for full, half in pairs]
# A softmax ignores what all logits share, so each row's spread about its own mean stands for the noise on a logit.
deviation = np.sqrt(np.mean([shift.var(ddof=1) for shift in shifts]))
spread = np.sqrt(np.mean([full.var(ddof=1) for full, _ in pairs]))
same = sum(full.argmax() == half.argmax() for full, half in pairs)
print(f"A logit moves by {deviation:.3f}, which is {deviation / spread:.1%} of the options' spread of {spread:.2f}.")
print(f"The same answer on {same} of {len(rows)} rows.")
