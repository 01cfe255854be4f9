"""Rebuilds the ensemble that ships in the package. It resumes, and takes 35 minutes of one core with bfloat16.

    python examples/build_default_ensemble.py --data DATA --records records

DATA holds `scienceqa`, `solar_cells`, `grocery`, `receipts` and `chartqa`. The last rows of each are fitted on, so
the first ones are left to score it with.
"""

import argparse
import logging
import shutil
import tempfile
from pathlib import Path

import leofusion
from leofusion.processing.pictures import open_picture

LARGER, SMALLER = (
    {"model": f"HuggingFaceTB/SmolVLM-{size}-Instruct", "max_new_tokens": 32} for size in ("500M", "256M")
)
# The smaller model adds nothing to open answers (+0.5 on ChartQA), and would double their time.
MEMBERS = {"choice": [LARGER, SMALLER], "open": [LARGER]}
ROWS = {"choice": {"scienceqa": 24, "solar_cells": 24, "grocery": 16}, "open": {"receipts": 60, "chartqa": 30}}
THUMBNAIL_ROWS, THUMBNAIL_SIDE = 80, 170  # further ScienceQA rows, whose pictures take one tile and so cost little
SCORED_ROWS = 300
NAMER = "google/siglip2-base-patch16-224"
NOTE = (
    "Fitted on a mix of questions from ScienceQA (CC BY-NC-SA 4.0, non-commercial), the ELPV solar cells (CC BY-NC-SA "
    "4.0), the Grocery Store Dataset (MIT), ICDAR 2019 SROIE (licence of the scans not confirmed) and ChartQA "
    "(GPL-3.0), each labelled by its own authors. Its heads hold one weight a member, and know no task."
)


def rows_to_fit(folder: Path, count: int) -> list[dict]:
    rows = list(leofusion.read_questions(folder))
    scored = {row["image_id"] for row in rows[:SCORED_ROWS]} - {None}
    rows = [row for row in rows[SCORED_ROWS:] if row["image_id"] not in scored]
    chosen = rows[-count:]
    if folder.name == "scienceqa":
        small = [row for row in rows[:-count] if max(open_picture(row["images"][0]).size) <= THUMBNAIL_SIDE]
        chosen += small[-THUMBNAIL_ROWS:]
    return chosen


def add_namer(folder: Path) -> None:
    """Nothing is fitted for it."""
    model = leofusion.V3FusionModel.from_pretrained(folder)
    model.config.members += leofusion.V3FusionPipeline(members=[NAMER]).model.config.members
    model.config.namer = NAMER
    model.save_pretrained(folder)


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--data", type=Path, required=True)
parser.add_argument("--records", type=Path, default=Path("records"), help="where the members' outputs are kept")
parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "src/leofusion/default_ensemble")
arguments = parser.parse_args()
logging.basicConfig(format="%(message)s")
logging.getLogger("leofusion").setLevel(logging.INFO)

records = []
for kind, counts in ROWS.items():
    for name, count in counts.items():
        records.append(arguments.records / name)
        leofusion.record(MEMBERS[kind], rows_to_fit(arguments.data / name, count), records[-1], batch_size=4)

with tempfile.TemporaryDirectory() as folder:
    ensemble = leofusion.fit(records, Path(folder, "ensemble"), recipe="pooling", data_note=NOTE)
    add_namer(ensemble)
    # The package is the ensemble's code, so only its numbers are copied.
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in ("config.json", "model.safetensors", "README.md"):
        shutil.copyfile(ensemble / name, arguments.out / name)
