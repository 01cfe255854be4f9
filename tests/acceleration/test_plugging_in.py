import re
import subprocess
import sys

import pytest

from leofusion import V3FusionPipeline
from leofusion.configuration.remote_code import installed_acceleration
from tests.support.tiny_leo import load, tiny_leo, tiny_smolvlm

REMOTE_CODE_ALONE = """
import sys
from transformers import AutoModel, pipeline
ensemble, leo = sys.argv[1:]
vqa = pipeline("v3fusion-vqa", model=ensemble, trust_remote_code=True)
model = AutoModel.from_pretrained(leo, trust_remote_code=True)
print(type(vqa).__module__.split(".")[0], type(vqa.slots["smol"].member.runner).__name__)
print(type(model).__module__.split(".")[0], model.first_tower.config._attn_implementation)
print(vqa(images=[], question="Which?", choices=["a", "b"])["answer"])
"""


@pytest.fixture
def checkpoints(tmp_path):
    V3FusionPipeline(members={"smol": tiny_smolvlm()}).save_pretrained(tmp_path / "ensemble")
    for part in load(tiny_leo()):
        part.save_pretrained(tmp_path / "leo")
    return tmp_path / "ensemble", tmp_path / "leo"


def test_a_checkpoint_carries_no_fast_code_and_calls_no_private_operator(checkpoints):
    for folder, most_files in zip(checkpoints, (45, 20), strict=True):
        files = list(folder.glob("*.py"))
        code = "".join(file.read_text(encoding="utf-8") for file in files)
        assert 5 < len(files) <= most_files
        assert not re.search(r"torch\.ops|torch\._|_attn_implementation\(|class \w*(Packing|Batching)Runner", code)


def test_remote_code_finds_the_installed_package_by_itself(checkpoints, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    command = [sys.executable, "-c", REMOTE_CODE_ALONE, *checkpoints]
    ensemble, leo, answer = subprocess.check_output(command, text=True, cwd=tmp_path).splitlines()[-3:]
    assert ensemble == "transformers_modules PackingRunner" and answer in ("a", "b")
    assert leo == f"transformers_modules {load(tiny_leo())[0].first_tower.config._attn_implementation}"


def test_it_stays_out_when_switched_off_or_of_another_interface(monkeypatch):
    assert installed_acceleration() is not None
    with monkeypatch.context() as patch:
        patch.setenv("LEOFUSION_ACCELERATION", "0")
        assert installed_acceleration() is None
        assert load(tiny_leo())[0].first_tower.config._attn_implementation == "sdpa"
    monkeypatch.setattr("leofusion.acceleration.INTERFACE", 2)
    assert installed_acceleration() is None
