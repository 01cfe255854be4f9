"""Whole processes, from their start to their end."""

import subprocess
import sys
from pathlib import Path
from statistics import median

from timing import in_turns, print_row

BIN = Path(sys.executable).parent
MEMBER = "HuggingFaceTB/SmolVLM-500M-Instruct"
MINIMAL_SCRIPT = f"""
import sys
from transformers import AutoModelForImageTextToText, AutoProcessor

model = AutoModelForImageTextToText.from_pretrained("{MEMBER}", dtype="bfloat16")
processor = AutoProcessor.from_pretrained("{MEMBER}")
chat = [dict(role="user", content=[dict(type="image"), dict(type="text", text=sys.argv[2])])]
text = processor.apply_chat_template(chat, add_generation_prompt=True)
inputs = processor(text=text, images=sys.argv[1], return_tensors="pt")
print(processor.decode(model.generate(**inputs.to(model.dtype), max_new_tokens=8)[0, inputs.input_ids.shape[1] :]))
"""


def process(*command):
    def run(_) -> str:
        if (done := subprocess.run(list(map(str, command)), capture_output=True, text=True)).returncode:
            sys.exit(done.stderr[-3000:])
        return done.stdout

    return run


def cold_ask(arguments) -> None:
    question, choices = "In which year were the most bicycles sold?", ["2019", "2020", "2021", "2022"]
    lettered = "\n".join([question, *map("{}. {}".format, "ABCD", choices, strict=False), "Answer with the letter."])
    ask = [BIN / "leofusion", "ask", arguments.image, question, "--choices", *choices]
    rivals = {
        "A minimal script, the best member": process(sys.executable, "-c", MINIMAL_SCRIPT, arguments.image, lettered),
        "`ask`": process(*ask),
        "`ask --every-member`": process(*ask, "--every-member"),
    }
    seconds, _ = in_turns(rivals, range(arguments.repeats))
    print_row("From a cold process", "Seconds", "Times the script's")
    for name, times in seconds.items():
        print_row(name, median(times), median(times) / median(next(iter(seconds.values()))))
