"""`record` and `evaluate` beside lmms-eval's own Hugging Face model: whole processes, one member, one tile."""

import json
import sys
import tempfile
from pathlib import Path

import datasets
from answers import score, unseen_rows
from commands import BIN, MEMBER, process
from huggingface_hub import hf_hub_download
from timing import in_turns, print_row
from transformers import AutoProcessor

from leofusion import Question
from leofusion.inference.asking import load_pipeline

TASK = """
task: local
dataset_path: parquet
dataset_kwargs: {{data_files: {{test: {data}}}}}
test_split: test
output_type: generate_until
doc_to_target: answer
doc_to_visual: !function lmms_eval.tasks.scienceqa.utils.sqa_doc_to_visual
doc_to_text: !function lmms_eval.tasks.scienceqa.utils.sqa_doc_to_text
process_results: !function lmms_eval.tasks.scienceqa.utils.sqa_process_results
generation_kwargs: {{max_new_tokens: 8}}
metric_list: [{{metric: exact_match, aggregation: mean, higher_is_better: true}}]
lmms_eval_specific_kwargs: {{default: {{format: default, pre_prompt: "", post_prompt: "\\nAnswer with the letter."}}}}
"""
# Its Python interface without its thousands of built-in tasks, which its command takes long to index.
SCRIPT = """
import json, sys
from lmms_eval.evaluator import simple_evaluate
from lmms_eval.tasks import TaskManager
from lmms_eval.models.chat import huggingface
from transformers import AutoModelForImageTextToText, Idefics3Processor

# Version 0.7.3 loads SmolVLM without its head, and passes lists of sounds that this transformers refuses.
huggingface.AutoModel = AutoModelForImageTextToText
call = Idefics3Processor.__call__
Idefics3Processor.__call__ = lambda self, audios=None, videos=None, **inputs: call(self, **inputs)

folder, member, device, batch_size = sys.argv[1:]
tasks = TaskManager(include_path=folder, include_defaults=False, model_name="huggingface")
model = f"pretrained={member},device={device},device_map={device}"
settings = dict(tasks=["local"], batch_size=batch_size, task_manager=tasks, bootstrap_iters=0)
run = simple_evaluate("huggingface", model, **settings)
samples = sorted(run["samples"]["local"], key=lambda sample: sample["doc_id"])
print(json.dumps([sample["filtered_resps"][0] for sample in samples]))
"""


def one_tile_copy(folder: Path) -> Path:
    settings = {"do_image_splitting": False, "size": {"longest_edge": 512}, "padding_side": "left"}
    AutoProcessor.from_pretrained(MEMBER, **settings).save_pretrained(folder)
    for name in ("config.json", "generation_config.json", "model.safetensors"):
        (folder / name).symlink_to(hf_hub_download(MEMBER, name))
    return folder


def against_lmms_eval(arguments) -> None:
    """Its responses are parsed by our parser, as its own takes "Answer: B" for wrong."""
    print_row("Rows", "", "Seconds", "lmms-eval's best, in times that", "Right")
    for count in (4, arguments.rows):
        with tempfile.TemporaryDirectory() as name:
            folder, rows = Path(name), unseen_rows(arguments.data, "choice", load_pipeline(), count, seed=3)
            member, data, device = one_tile_copy(folder / "member"), folder / "rows.parquet", arguments.device
            table = [
                {key: row[key] for key in ("question", "hint", "choices")}
                | {"image": Question.from_row(row).pictures[0], "answer": row["answer_index"]}
                for row in rows
            ]
            datasets.Dataset.from_list(table).to_parquet(data)
            (folder / "local.yaml").write_text(TASK.format(data=data))
            python, ours = arguments.harness_python or sys.executable, ["--data", data, "--device", device]
            rivals = {
                f"lmms-eval, batches of {size}": process(python, "-c", SCRIPT, folder, member, device, size)
                for size in ((1, 4) if count > 4 else (1,))
            }
            rivals["`evaluate`"] = process(BIN / "leofusion", "evaluate", member, *ours, "--json")
            rivals["`record`"] = process(
                BIN / "leofusion", "record", "--members", member, *ours, "--out", folder / "out"
            )
            seconds, printed = in_turns(rivals, [None])
        best = min(took for name, (took,) in seconds.items() if name.startswith("lmms"))
        for name, (output,) in printed.items():
            right = ""
            if name.startswith("lmms"):
                right = sum(map(score, json.loads(output.splitlines()[-1]), rows, strict=True))
            elif output:
                right = round(json.loads(output)["score"]["value"] * count)
            print_row(count, name, seconds[name][0], best / seconds[name][0], right)
