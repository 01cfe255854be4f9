"""SmolVLM-256M behind servers that others wrote, beside the same weights in this process."""

import shutil
import sys
from pathlib import Path

import pytest

from benchmarks.speed.smolvlm_to_gguf import export
from leofusion import V3FusionPipeline
from leofusion.pipelines.answer_position import probes
from tests.support.servers import running

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
ROW = {"image": probes()[0].pictures[0], "question": "What colour is the shape?"}
pytestmark = pytest.mark.pretrained


def here_and_there(url, row):
    members = {
        "here": {"model": SMOLVLM, "answer_prefix": " Answer:", "choice_tiles": 1},
        "there": {"model": SMOLVLM, "endpoint": f"{url}/v1"},
    }
    result = V3FusionPipeline(members=members)(row)
    assert "failed" not in result
    return result["members"].values()


@pytest.mark.skipif(not shutil.which("llama-server"), reason="no llama-server on the PATH")
def test_llama_cpp_gives_log_probabilities(tmp_path):
    model, tower = export(SMOLVLM, tmp_path, "Q8_0")
    with running("llama-server", "-m", model, "--mmproj", tower, "-c", 1024, "-t", 1) as url:
        here, there = here_and_there(url, ROW | {"choices": ["green", "orange", "red", "pink"]})
    assert there["answer"] == "red" and there["probabilities"] == pytest.approx(here["probabilities"], abs=0.1)
    assert len(set(there["probabilities"])) > 2  # from text alone, the other three would be alike


def test_transformers_serve_gives_text(tmp_path):
    # A copy that does not cut a small image into 17 tiles.
    member = V3FusionPipeline(members=[SMOLVLM], dtype="float32").slots[SMOLVLM].member
    member.prompts.processor.image_processor.do_image_splitting = False
    member.prompts.processor.save_pretrained(tmp_path)
    member.model.save_pretrained(tmp_path)
    with running(Path(sys.executable).with_name("transformers"), "serve", tmp_path) as url:
        vqa = V3FusionPipeline(members={"there": {"model": str(tmp_path), "endpoint": url}})
        chosen, written = vqa([ROW | {"choices": ["green", "red"]}, ROW])
    assert chosen["answer"] == "red" and chosen["probabilities"] == pytest.approx([0.05, 0.95])
    assert "red" in written["answer"].lower()
