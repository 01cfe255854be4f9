"""The V3Fusion paper's pool of six, with its recipe. Its largest member needs a GPU of about 32 GB.

    python examples/paper_pool.py questions.parquet

Four members load through transformers. DeepSeek-VL2 has no class there, so run its two sizes with DeepSeek's own
code or a server, and add their responses or option scores to the questions as columns: `record` replays a column
in the place of a member of that name. To answer new questions with them, bind an object (see own_member.py);
for a `score`, record with it and recalibrate.
"""

import sys

import leofusion

POOL = [
    "llava-hf/llava-v1.6-vicuna-13b-hf",
    "llava-hf/llava-v1.6-vicuna-7b-hf",
    "Qwen/Qwen2.5-VL-7B-Instruct",
    "OpenGVLab/InternVL3-8B-hf",  # for the paper's InternVL2-8B, whose chat code is not in transformers' form
]
OWN_COLUMNS = ["deepseek-vl2-tiny", "deepseek-vl2-small"]

data = sys.argv[1]
given = [{"name": name} for name in OWN_COLUMNS if name in leofusion.read_questions(data).extra_columns]
leofusion.record([*POOL, *given], data, "paper-records", scoring="options")
leofusion.fit("paper-records", "paper-ensemble", recipe="paper")
