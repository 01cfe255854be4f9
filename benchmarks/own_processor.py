"""The rival of the default ensemble: one model in plain transformers, with its processor's own settings.

    python benchmarks/own_processor.py DATA/chartqa --rows 100 --out plain.jsonl
    leofusion evaluate --answers plain.jsonl --data DATA/chartqa --limit 100

It uses nothing of leofusion, and goes on where it stopped.
"""

import argparse
import io
import json
import time
from pathlib import Path
from string import ascii_uppercase

import pyarrow.parquet as pq
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor


def prompt_of(row: dict) -> str:
    if not row.get("choices"):
        return f"{row['question']}\nAnswer the question using a single word or phrase."
    hint = [f"Hint: {row['hint']}"] if row.get("hint") else []
    options = [f"{letter}. {option}" for letter, option in zip(ascii_uppercase, row["choices"], strict=False)]
    return "\n".join([f"Question: {row['question']}", *hint, "Choices:", *options, "Answer with the letter."])


def answer(model, processor, row: dict) -> str:
    picture = Image.open(io.BytesIO(row["image"]["bytes"])).convert("RGB")
    content = [{"type": "image", "image": picture}, {"type": "text", "text": prompt_of(row)}]
    inputs = processor.apply_chat_template(
        [{"role": "user", "content": content}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )
    tokens = model.generate(**inputs.to(model.dtype), max_new_tokens=32, do_sample=False)
    return processor.decode(tokens[0, inputs.input_ids.shape[1] :], skip_special_tokens=True).strip()


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("data", type=Path, help="a folder with data.parquet")
parser.add_argument("--rows", type=int, default=100)
parser.add_argument("--out", type=Path, required=True)
parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-500M-Instruct")
parser.add_argument("--dtype", default="bfloat16")
arguments = parser.parse_args()

rows = pq.read_table(arguments.data / "data.parquet").slice(0, arguments.rows).to_pylist()
model = AutoModelForImageTextToText.from_pretrained(arguments.model, dtype=getattr(torch, arguments.dtype))
processor = AutoProcessor.from_pretrained(arguments.model)
finished = len(arguments.out.read_text().splitlines()) if arguments.out.exists() else 0
with arguments.out.open("a") as file:
    for row in rows[finished:]:
        start = time.process_time()
        text = answer(model, processor, row)
        line = {"id": row["id"], "answer": text, "cpu_seconds": round(time.process_time() - start, 2)}
        print(json.dumps(line), file=file, flush=True)
