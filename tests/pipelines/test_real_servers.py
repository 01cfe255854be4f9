"""A member behind servers that others wrote."""

import shutil
import sys
from pathlib import Path

import pytest

from benchmarks.smolvlm_to_gguf import export
from leofusion import V3FusionPipeline
from tests.support.servers import running

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
pytestmark = pytest.mark.pretrained


def here_and_there(url, rows):
    members = {"here": {"model": SMOLVLM, "opening": " Answer:"}, "there": {"model": SMOLVLM, "endpoint": f"{url}/v1"}}
    return [result["members"].values() for result in V3FusionPipeline(members=members)(rows)]


@pytest.mark.skipif(not shutil.which("llama-server"), reason="no llama-server on the PATH")
def test_llama_cpp_gives_the_probabilities_of_the_same_weights_here(tmp_path):
    from leofusion.pipelines.answer_position import probes

    model, tower = export(SMOLVLM, tmp_path, "Q8_0")
    image = probes()[0].pictures[0]
    rows = [{"image": image, "question": "What is this?", "choices": ["a pen", "the sun", "a red ball", "a flag"]}]
    with running("llama-server", "-m", model, "--mmproj", tower, "-c", 2048, "-t", 1) as url:
        ((here, there),) = here_and_there(url, rows)
    print(here, there)
    assert there["probabilities"] == pytest.approx(here["probabilities"], abs=0.1)
    assert len(set(there["probabilities"])) == 4


def test_transformers_serve_gives_text():
    from leofusion.pipelines.answer_position import probes

    row = {"images": [], "question": "What colour is grass?"}
    with running(Path(sys.executable).with_name("transformers"), "serve", SMOLVLM) as url:
        chosen, written = here_and_there(url, [row | {"choices": ["blue", "green"]}, row])
    print(chosen,written)
    assert [said["answer"] for said in chosen] == ["green", "green"]
