"""One member in other engines. Needs `pip install openvino gguf`, and `llama-server` on the PATH."""

import subprocess
import tempfile
import time
from itertools import chain
from pathlib import Path
from statistics import median

import torch
from answers import score, unseen_rows
from commands import MEMBER
from huggingface_hub.utils import httpx
from timing import in_turns, print_row
from transformers import AutoModelForImageTextToText

from leofusion import V3FusionPipeline
from leofusion.inference.asking import load_pipeline

LOCAL = {"model": MEMBER, "answer_prefix": " Answer:", "choice_tiles": 1}
PORT = 8931


def llama_cpp(arguments) -> None:
    from smolvlm_to_gguf import export

    rows = unseen_rows(arguments.data, "choice", load_pipeline(), 5, seed=4)
    teams = {
        "Ours": LOCAL,
        "llama.cpp, Q8_0": {"model": MEMBER, "endpoint": f"http://127.0.0.1:{PORT}/v1", "concurrency": 1},
    }
    with tempfile.TemporaryDirectory() as folder:
        model, tower = export(MEMBER, Path(folder), "Q8_0")
        command = ["llama-server", "-m", model, "--mmproj", tower, "-c", "4096", "--port", str(PORT)]
        with subprocess.Popen([*command, "-t", str(torch.get_num_threads())], stderr=subprocess.DEVNULL) as server:
            try:
                while server.poll() is None and not _is_up():
                    time.sleep(0.2)
                seconds, said = in_turns(
                    {name: V3FusionPipeline(members=[m]) for name, m in teams.items()}, [[row] for row in rows]
                )
            finally:
                server.kill()
    print_row("One member", "Seconds a row", f"Right, of {len(rows)}")
    for name, times in seconds.items():
        print_row(
            name,
            median(times[1:]),
            sum(map(score, (result["answer"] for result in chain(*said[name])), rows, strict=True)),
        )


def _is_up() -> bool:
    try:
        return httpx.get(f"http://127.0.0.1:{PORT}/health").is_success
    except httpx.TransportError:
        return False


class Layers(torch.nn.Module):
    """A tower's layers alone, which are all but 1% of its work."""

    def __init__(self, model) -> None:
        super().__init__()
        self.encoder = model.model.vision_model.encoder

    def forward(self, patches: torch.Tensor) -> torch.Tensor:
        return self.encoder(patches).last_hidden_state


@torch.no_grad()
def openvino(arguments) -> None:
    """The tower, which takes two thirds of a question's time."""
    import openvino as ov

    exact = AutoModelForImageTextToText.from_pretrained(MEMBER, dtype=torch.float32)
    member = V3FusionPipeline(members=[LOCAL], device="cpu").slots[MEMBER].member
    pixels = member.prompts.processor.image_processor(
        str(arguments.image), do_image_splitting=False, return_tensors="pt"
    )
    embed = exact.model.vision_model.embeddings
    patches = embed(pixels.pixel_values[0], torch.ones(1, 32, 32, dtype=torch.bool)).contiguous()
    compiled = ov.compile_model(ov.convert_model(Layers(exact), example_input=patches, input=patches.shape), "CPU")
    rivals = {
        "Ours": lambda patches: Layers(member.model)(patches.to(member.model.dtype)),
        f"OpenVINO, {compiled.get_property('INFERENCE_PRECISION_HINT').get_type_name()}": lambda patches: torch.tensor(
            compiled(patches)[0]
        ),
    }
    seconds, outputs = in_turns(rivals, [patches] * 8)
    expected = Layers(exact)(patches).flatten().double()
    print_row("One tile through the tower", "Seconds", "Cosine to float32")
    for name, times in seconds.items():
        print_row(
            name, median(times), f"{torch.cosine_similarity(outputs[name][0].flatten().double(), expected, dim=0):.5f}"
        )
