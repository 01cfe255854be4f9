"""Local models that think before they answer."""

from itertools import pairwise

import pytest
import torch
import transformers as hf

from leofusion import Question
from tests.support.stock_member import slot
from tests.support.tiny_families import VISION
from tests.support.tiny_leo import llama_config, picture, tiny_tokenizer
from tests.support.tiny_members import template

CHOICE, OPEN = Question("Which?", (picture(),), ("A", "B", "C")), Question("What?", (picture(),))


def thinker(folder, prompt_end="", after_x="</think>"):
    """A LLaVA whose next token depends on its last alone: it thinks "x", then says "B". Unthinking, it prefers "A"."""
    tokenizer = tiny_tokenizer(["<image>", "<think>", "</think>"])
    chat = template("<image>") + prompt_end
    config = hf.LlavaConfig(
        vision_config=hf.CLIPVisionConfig(**VISION),
        text_config=llama_config(tokenizer),
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
    )
    model = hf.LlavaForConditionalGeneration(config)
    for weight in model.parameters():
        weight.data.zero_()
    model.get_decoder().norm.weight.data.fill_(1)
    steps = [*pairwise(["\n", "<think>", "x", after_x]), *pairwise(["</think>", "B", "<|im_end|>"])]
    for axis, pair in enumerate(steps):
        (last,), (following,) = (tokenizer.encode(text) for text in pair)
        model.get_input_embeddings().weight.data[last, axis] = 1
        model.lm_head.weight.data[following, axis] = 4
    model.lm_head.weight.data[tokenizer.encode("A"), 0] = 2
    model.save_pretrained(folder)
    images = hf.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=16)
    hf.LlavaProcessor(images, tokenizer, 4, "default", chat, num_additional_image_tokens=1).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("prompt_end", ["", "<think>"], ids=["it opens the thought", "its template does"])
def test_it_is_read_after_its_thoughts(tmp_path, prompt_end):
    folder = thinker(tmp_path, prompt_end)
    for scoring in ("letters", "options"):
        (output,) = slot(folder, answer_prefix=None, scoring=scoring).consult([CHOICE])
        assert output.log_probs.exp().tolist() == pytest.approx([0, 1, 0], abs=1e-3)
    (output,) = slot(folder, max_new_tokens=2).consult([OPEN])
    assert (output.text, output.log_likelihood) == ("B", pytest.approx(0, abs=1e-3))
    (ratings,) = slot(folder, answer_prefix=None).cross_likelihoods([OPEN], [["A", "B"]])
    assert ratings["B"] > -0.01 > -5 > ratings["A"]


def test_a_stored_answer_prefix_says_that_it_thinks(tmp_path):
    first = slot(thinker(tmp_path), answer_prefix=None)
    (expected,) = first.consult([CHOICE])
    (output,) = slot(tmp_path, answer_prefix=first.config.answer_prefix).consult([CHOICE])
    assert first.config.answer_prefix == "</think>" and torch.equal(output.log_probs, expected.log_probs)


def test_thoughts_that_never_end_are_closed(tmp_path, monkeypatch):
    monkeypatch.setattr("leofusion.pipelines.answer_position.THINKING_TOKENS", 4)
    member = slot(thinker(tmp_path, "<think>", after_x="x")).member
    assert member.thinking.thoughts([member.prompts.encode(OPEN, "?", None)]) == ["xxxx\n</think>\n\n"]


@pytest.mark.parametrize("switch", ["enable_thinking", "thinking"])
def test_a_template_s_switch_turns_thinking_off(tmp_path, switch):
    ending = f"{{% if {switch} is defined and not {switch} %}}<think></think>{{% else %}}<think>{{% endif %}}"
    own = slot(thinker(tmp_path, ending), answer_prefix=None)
    (output,) = own.consult([CHOICE])
    assert output.log_probs.argmax() == 1 and own.config.answer_prefix == ""
