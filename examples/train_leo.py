"""From `compose` through both stages to a LEO in an ensemble, on drawn shapes. Downloads about 0.6 GB.

pip install easy-vqa
python examples/train_leo.py shapes
"""

import sys
from pathlib import Path

import easy_vqa
from transformers import pipeline

import leofusion
from leofusion.evaluation.table import format_report

BASE = "HuggingFaceTB/SmolVLM-256M-Instruct"
KINDS = [
    ["yes", "no"],
    ["circle", "rectangle", "triangle"],
    ["black", "blue", "brown", "gray", "green", "red", "teal", "yellow"],
]


def questions(pictures: range, each: int) -> list[dict]:
    """The first few questions about each picture, as multiple choice."""
    paths, rows = easy_vqa.get_train_image_paths(), {picture: [] for picture in pictures}
    for question, answer, picture in zip(*easy_vqa.get_train_questions(), strict=True):
        if picture in rows and len(rows[picture]) < each:
            choices = next(kind for kind in KINDS if answer in kind)
            row = {"image": paths[picture], "question": question, "choices": choices, "answer_text": answer}
            rows[picture].append(row)
    return [row for own in rows.values() for row in own]


folder = Path(sys.argv[1] if len(sys.argv) > 1 else "shapes")
# The ensemble is fitted on pictures that LEO has not trained on, and scored on yet others.
to_train, to_fit, to_score = questions(range(120), 4), questions(range(120, 150), 4), questions(range(150, 165), 4)

composed = leofusion.compose(BASE, "facebook/dinov2-small", folder / "composed", max_tiles=1)
aligned = leofusion.train(composed, to_train[::4], "align", folder / "aligned", batch_size=8)
leo = leofusion.train(aligned, to_train, "instruct", folder / "leo", batch_size=8, micro_batch_size=4)

leofusion.record({"leo": str(leo), "smolvlm": BASE}, to_fit, folder / "records")
ensemble = leofusion.fit(folder / "records", folder / "ensemble")
print(format_report(leofusion.evaluate(ensemble, to_score)))

vqa, row = pipeline("v3fusion-vqa", model=str(ensemble)), to_score[0]
print(row["question"], vqa(image=row["image"], question=row["question"], choices=row["choices"]))
