"""CPU seconds a picture: fitted encoders beside one pass of a VLM, and an encoder beside transformers' pipeline.

    OMP_NUM_THREADS=1 python benchmarks/encoder_speed.py --data DATA --records records

Models are loaded, and have answered other rows, before they are timed. So our side has encoded the options.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from outer_folds import print_row
from own_tasks import ENCODERS, ensemble, tasks
from transformers import AutoModelForImageTextToText, AutoProcessor, pipeline

import leofusion
from leofusion.pipelines.members import best_dtype
from leofusion.processing.pictures import open_picture

VLM = "HuggingFaceTB/SmolVLM-500M-Instruct"
DTYPE = best_dtype(torch.device("cpu"))

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--data", type=Path, required=True)
parser.add_argument("--records", type=Path, default=Path("records"))
parser.add_argument("--rows", type=int, default=64, help="for our side; the rivals answer the first five")
arguments = parser.parse_args()
vlm = AutoModelForImageTextToText.from_pretrained(VLM, dtype=DTYPE)
processor = AutoProcessor.from_pretrained(VLM, do_image_splitting=False)
zero_shot = pipeline("zero-shot-image-classification", ENCODERS[1], dtype=DTYPE, device="cpu")


def seconds_a_row(answer: Callable[[Sequence[dict]], object], rows: Sequence[dict], warm_up: Sequence[dict]) -> float:
    answer(warm_up)
    start = time.process_time()
    answer(rows)
    return (time.process_time() - start) / len(rows)


@torch.no_grad()
def one_pass(rows: Sequence[dict]) -> None:
    for row in rows:
        text = "\n".join([row["question"], *row["choices"]])
        content = [{"type": "image", "image": open_picture(row["images"][0])}, {"type": "text", "text": text}]
        messages = [{"role": "user", "content": content}]
        inputs = processor.apply_chat_template(messages, tokenize=True, return_dict=True, return_tensors="pt")
        vlm(**inputs.to(DTYPE), logits_to_keep=1)


def stock_pipeline(rows: Sequence[dict]) -> None:
    for row in rows:
        zero_shot(open_picture(row["images"][0]), candidate_labels=row["choices"])


print_row("Task", "Ours", "Seconds", "Rival", "Its seconds", "Times as fast")
for name, (train, _, members) in tasks(arguments.data, arguments.records).items():
    rows = list(leofusion.read_questions(arguments.data / name.replace("grocery", "grocery_test")))
    timed = rows[: arguments.rows]
    each_question = list({row["question"]: row for row in rows[arguments.rows :]}.values())
    ours = seconds_a_row(ensemble(train, members), timed, each_question)
    theirs = seconds_a_row(one_pass, timed[:5], each_question[:1])
    print_row(
        name, "fitted on all labels", f"{ours:.2f}", "one pass at one tile", f"{theirs:.2f}", f"{theirs / ours:.1f}"
    )
    if name == "grocery":
        ours = seconds_a_row(leofusion.V3FusionPipeline(members=ENCODERS[1:], device="cpu"), timed, each_question)
        theirs = seconds_a_row(stock_pipeline, timed[:5], each_question[:1])
        print_row(
            name, "SigLIP 2 alone", f"{ours:.2f}", "the zero-shot pipeline", f"{theirs:.2f}", f"{theirs / ours:.1f}"
        )
