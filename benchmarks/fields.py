"""The default ensemble on receipts: typed fields against the same questions untyped, and against plain transformers.

    python benchmarks/fields.py accuracy DATA/receipts --receipts 34 --out fields.jsonl
    python benchmarks/fields.py speed DATA/receipts --receipts 3

`accuracy` goes on where it stopped.
"""

import argparse
import io
import json
import time
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from leofusion.configuration.ensemble_card import percent
from leofusion.data import read_questions
from leofusion.data.field_tables import read_fields
from leofusion.evaluation.intervals import paired_gain, share
from leofusion.evaluation.metrics import METRICS
from leofusion.inference.asking import load_pipeline
from leofusion.processing.prompts import BREVITY
from leofusion.processing.questions import Row

FIELDS = read_fields(Path(__file__).parents[1] / "examples/receipt.yaml")
LOCALE = "en_MY"
MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct"

type Receipt = tuple[Row, ...]  # its rows, one a field


def answer(receipts: list[Receipt], out: Path) -> list[dict]:
    """One line a row, with the typed result and the untyped answer."""
    vqa = load_pipeline(dtype="float32")
    finished = len(out.read_text().splitlines()) // len(FIELDS) if out.exists() else 0
    for rows in receipts[finished:]:
        images = rows[0]["images"]
        results = vqa(images=images, fields=FIELDS, locale=LOCALE)["fields"]
        untyped = vqa([{"images": images, "question": row["question"]} for row in rows])
        with out.open("a") as file:
            for row, plain in zip(rows, untyped, strict=True):
                line = {"id": row["id"], **results[row["field"]], "untyped": plain["answer"]}
                print(json.dumps(line), file=file)
    return [json.loads(line) for line in out.read_text().splitlines()]


def accuracy(receipts: list[Receipt], out: Path) -> None:
    rows = [row for receipt in receipts for row in receipt]
    pairs = list(zip(answer(receipts, out), rows, strict=False))
    groups = np.array([row["image_id"] for row in rows])
    names = np.array([row["field"] for row in rows])
    scores = {
        "typed": [METRICS["value_match"](line["answer"] or "", row) for line, row in pairs],
        "untyped, as values": [METRICS["value_match"](line["untyped"], row) for line, row in pairs],
        "untyped, as text": [
            METRICS["exact_match"](line["untyped"], {**row, "answer_type": None}) for line, row in pairs
        ],
    }
    for label, own in scores.items():
        by_field = ", ".join(f"{name} {100 * np.mean(np.array(own)[names == name]):.1f}" for name in FIELDS)
        gain = paired_gain(scores["typed"], own, groups)
        print(f"{label}: {percent(share(own, groups))}; {by_field}; typed gains {percent(gain, '+')}")


def plain_answer(model: AutoModelForImageTextToText, processor: AutoProcessor, row: Row) -> str:
    """As in own_processor.py."""
    picture = Image.open(io.BytesIO(row["images"][0])).convert("RGB")
    content = [{"type": "image", "image": picture}, {"type": "text", "text": f"{row['question']}\n{BREVITY}"}]
    inputs = processor.apply_chat_template(
        [{"role": "user", "content": content}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )
    tokens = model.generate(**inputs, max_new_tokens=32, do_sample=False)
    return processor.decode(tokens[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)


def speed(receipts: list[Receipt]) -> None:
    """CPU seconds, with both models loaded. The two take turns, so that a busy machine slows both alike."""
    vqa = load_pipeline(dtype="float32")
    vqa(images=[], question="What is the first letter?")
    model = AutoModelForImageTextToText.from_pretrained(MODEL, dtype=torch.float32)
    processor = AutoProcessor.from_pretrained(MODEL)
    ours = []
    plain = []
    for rows in receipts:
        start = time.process_time()
        vqa(images=rows[0]["images"], fields=FIELDS, locale=LOCALE)
        ours.append(time.process_time() - start)
        start = time.process_time()
        for row in rows:
            plain_answer(model, processor, row)
        plain.append(time.process_time() - start)
        print(f"receipt {rows[0]['image_id']}: {ours[-1]:.1f} against {plain[-1]:.1f} CPU seconds", flush=True)
    print(f"{sum(plain) / sum(ours):.2f} times as fast")


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("measure", choices=["accuracy", "speed"])
parser.add_argument("data", type=Path)
parser.add_argument("--receipts", type=int, default=34)
parser.add_argument("--out", type=Path, default=Path("fields.jsonl"))
arguments = parser.parse_args()

table = read_questions(arguments.data, limit=arguments.receipts * len(FIELDS), fields=FIELDS, locale=LOCALE)
first_receipts = list(batched(table, len(FIELDS), strict=True))
if arguments.measure == "accuracy":
    accuracy(first_receipts, arguments.out)
else:
    speed(first_receipts)
