"""Checkpoints that are more than a config and its weights."""

import shutil

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForImageTextToText

from leofusion import MemberOutput, Question, ask
from leofusion.pipelines import member_loading
from tests.support.stock_member import Stock, slot
from tests.support.tiny_families import MORE_FAMILIES
from tests.support.tiny_leo import picture, tiny_smolvlm
from tests.support.tiny_members import widened

QUESTION = Question("Which?", (picture(),), ("a", "b", "c"))


def scores(folder, *settings):
    (output,) = slot(folder, *settings).consult([QUESTION])
    assert isinstance(output, MemberOutput)
    return output.log_probs


def save_adapter(base, adapter, merged, targets):
    stock = Stock(base)
    torch.manual_seed(0)
    adapted = get_peft_model(stock.model, LoraConfig(target_modules=targets, init_lora_weights=False, lora_dropout=0.5))
    adapted.save_pretrained(adapter)
    adapted.merge_and_unload().save_pretrained(merged)
    stock.processor.save_pretrained(merged)


def test_an_adapter_s_folder_answers_as_the_merged_model(tmp_path):
    save_adapter(tiny_smolvlm(), tmp_path / "adapter", tmp_path / "merged", ["q_proj", "gate_proj"])
    expected = scores(tmp_path / "merged")
    torch.testing.assert_close(scores(tmp_path / "adapter"), expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(scores(tmp_path / "adapter", torch.bfloat16), expected, atol=0.15, rtol=0)
    assert not torch.allclose(scores(tiny_smolvlm()), expected, atol=0.01)
    assert ask(picture(), "Which?", ["a", "b"], tmp_path / "adapter")["answer"] in ("a", "b")


def test_phi4_gets_its_vision_adapter(tmp_path):
    base = shutil.copytree(MORE_FAMILIES["phi4"](), tmp_path / "phi4")
    without = scores(base)
    save_adapter(base, base / "vision-lora", tmp_path / "merged", ["qkv_proj"])
    torch.testing.assert_close(scores(base), scores(tmp_path / "merged"), atol=1e-4, rtol=0)
    assert not torch.allclose(scores(base), without, atol=0.01)


def test_a_checkpoint_that_is_stored_quantised_is_loaded_onto_the_given_device(tmp_path, monkeypatch):
    quantized = slot(widened(tiny_smolvlm(), tmp_path / "wide"), quantize="4bit")
    quantized.member.model.save_pretrained(tmp_path)
    quantized.member.prompts.processor.save_pretrained(tmp_path)
    (first,) = quantized.consult([QUESTION])
    load, maps = AutoModelForImageTextToText.from_pretrained, []

    def watched(*arguments, **settings):
        maps.append(settings.get("device_map"))
        return load(*arguments, **settings)

    monkeypatch.setattr(AutoModelForImageTextToText, "from_pretrained", watched)
    torch.testing.assert_close(scores(tmp_path), first.log_probs, atol=1e-4, rtol=0)
    assert maps == [{"": torch.device("cpu")}]
    with pytest.raises(OSError, match="stored quantised already"):
        slot(tmp_path, quantize="8bit").consult([QUESTION])


@pytest.mark.parametrize("device", ["mps", "cuda"])
@pytest.mark.parametrize(("family", "used"), [("gemma3", "bfloat16"), ("paligemma", "bfloat16"), ("llava", "float16")])
def test_gemma_is_never_run_in_float16(device, family, used, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: False)
    config = AutoConfig.for_model(family, dtype="float16")
    assert member_loading.member_dtype(torch.device(device), config) == getattr(torch, used)
