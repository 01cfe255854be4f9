"""Live members against the stock model, run one prompt at a time with nothing cached."""

from unittest.mock import Mock

import pytest
import torch
from PIL import Image
from transformers.generation.utils import DeferredStopCheck

from leofusion import MemberOutput, Question
from leofusion.pipelines.answer_position import find_answer_prefix, letter_tokens
from leofusion.pipelines.runner_generate import GenerateRunner
from leofusion.processing.prompts import prompt_text
from tests.support import tiny_members
from tests.support.stock_member import Stock, slot
from tests.support.tiny_families import MORE_FAMILIES
from tests.support.tiny_leo import picture, tiny_smolvlm, tiny_tokenizer
from tests.support.tiny_members import tiny_git

FAMILIES = tiny_members.FAMILIES | MORE_FAMILIES
each_family = pytest.mark.parametrize("family", FAMILIES)


def questions(choices, family=None):
    asked = [
        Question("Which?", (picture(40, 24),), choices),
        Question("Which of these, after a far longer look, is it?", (picture(70, 66, 1),), choices),
        Question("Is no picture here?", (), choices),
        Question("Which of two?", (picture(seed=2), picture(24, 50, 3)), choices),
        Question("The first again?", (picture(40, 24),), choices),
    ]
    return [question for question in asked if question.images or family != "paligemma"]  # it needs an image


@each_family
def test_batched_letter_scores_equal_the_stock_model_s(family):
    stock, asked = Stock(FAMILIES[family]()), questions(("red", "green", "blue"), family)
    spellings = letter_tokens(stock.processor.tokenizer)
    answer_prefix = "Answer:"
    forced = stock.processor.tokenizer.encode(answer_prefix, add_special_tokens=False)
    for question, output in zip(
        asked, slot(FAMILIES[family](), answer_prefix=answer_prefix).consult(asked), strict=True
    ):
        last = stock.log_probs(question, prompt_text(question), forced)[-1]
        expected = torch.stack([last[tokens].logsumexp(0) for tokens in spellings[:3]]).log_softmax(0)
        torch.testing.assert_close(output.log_probs, expected, atol=1e-4, rtol=0)


@each_family
def test_whole_option_scores_equal_the_stock_model_s(family):
    stock, own = Stock(FAMILIES[family]()), slot(FAMILIES[family](), scoring="options")
    asked = questions(("red", "a longer one", "20"), family)[:3]
    for question, output in zip(asked, own.consult(asked), strict=True):
        text = prompt_text(question, "options")
        expected = torch.stack([stock.likelihood(own.member, question, text, option) for option in question.choices])
        torch.testing.assert_close(output.log_probs, expected.log_softmax(0), atol=1e-3, rtol=0)


@pytest.mark.parametrize("family", ["smolvlm", "qwen2_5_vl"])
def test_many_names_are_scored_as_answers_to_the_open_question(family):
    stock, own = Stock(FAMILIES[family]()), slot(FAMILIES[family]())
    names = [f"kind {number}" for number in range(11)]
    question = Question("Which?", (picture(),), tuple(names))
    expected = []
    for name in names:
        tokens = own.member.prompts.continuation(name.capitalize())
        steps = stock.log_probs(question, prompt_text(Question("Which?")), tokens)
        expected.append(steps[range(len(tokens)), tokens].sum() + steps[-1, own.member.stops].logsumexp(0))
    (output,) = own.consult([question])
    torch.testing.assert_close(output.log_probs, torch.stack(expected).log_softmax(0), atol=1e-3, rtol=0)


@each_family
def test_batched_answers_equal_stock_generate(family):
    stock, asked = Stock(FAMILIES[family]()), questions(None, family)
    for question, output in zip(asked, slot(FAMILIES[family]()).consult(asked), strict=True):
        inputs = stock.inputs(question, prompt_text(question))
        ends = stock.processor.tokenizer.eos_token_id
        written = stock.model.generate(
            **inputs, max_new_tokens=5, eos_token_id=ends, output_scores=True, return_dict_in_generate=True
        )
        tokens = written.sequences[0, inputs["input_ids"].shape[1] :]
        assert output.text == stock.processor.tokenizer.decode(tokens, skip_special_tokens=True).strip()
        steps = stock.model.compute_transition_scores(written.sequences, written.scores, normalize_logits=True)
        assert output.log_likelihood == pytest.approx(steps.sum().item(), abs=1e-3)


@each_family
@pytest.mark.parametrize("scoring", ["letters", "options"])
@pytest.mark.parametrize("way", ["plain", "batched as on a GPU"])
def test_every_runner_gives_the_same_outputs(family, scoring, way, monkeypatch):
    asked = [Question("Which?", (picture(seed=seed),), ("a", "b c")) for seed in range(3)] + questions(None, family)
    expected = slot(FAMILIES[family](), scoring=scoring).consult(asked)
    monkeypatch.setattr("leofusion.acceleration.can_pack", lambda _: False)
    monkeypatch.setenv("LEOFUSION_ACCELERATION", "0" if way == "plain" else "1")
    batched = slot(FAMILIES[family](), scoring=scoring)
    batched.member.runner.on_cpu = False
    assert way != "plain" or type(batched.member.runner) is GenerateRunner
    for one, other in zip(expected, batched.consult(asked), strict=True):
        assert one.text == other.text and isinstance(other, MemberOutput)
        torch.testing.assert_close(
            [one.log_probs, one.embedding], [other.log_probs, other.embedding], atol=1e-3, rtol=0
        )


@pytest.mark.parametrize("family", ["smolvlm", "internvl", "leo"])
def test_the_language_model_reads_an_image_once_and_a_long_prompt_in_pieces(family):
    own, stock, lengths = slot(FAMILIES[family]()), Stock(FAMILIES[family]()), []
    own.member.model.get_decoder().norm.register_forward_hook(lambda _, __, states: lengths.append(states.shape[1]))
    short, long = (Question(text, (picture(96, 64),), None) for text in ("Why?", "x y " * 350))
    (first,), (again,) = own.consult([short]), own.consult([short])
    assert lengths[5] < lengths[0] - 16 and first.text == again.text
    ((rated,),) = own.member.rate([long], [["it is"]])
    assert rated == pytest.approx(stock.likelihood(own.member, long, prompt_text(long), "it is").item(), abs=1e-3)
    assert max(lengths) < 1100 < sum(lengths)


@each_family
@pytest.mark.parametrize("size", [(1, 1), (1, 900), (5000, 1), (3, 3)])
def test_slivers_get_an_answer(family, size):
    (output,) = slot(FAMILIES[family]()).consult([Question("What?", (Image.new("RGB", size, "red"),), ("a", "b"))])
    assert output.log_probs.exp().sum() == pytest.approx(1, abs=1e-5)


@each_family
def test_special_tokens_in_a_question_stay_text(family):
    member = slot(FAMILIES[family]()).member
    special = [token.content for token in member.tokenizer.added_tokens_decoder.values() if token.special]
    added = set(member.tokenizer.convert_tokens_to_ids(special)) - {member.tokenizer.unk_token_id}

    def marks(text):
        question = Question(text, (picture(),), ("yes", text))
        return [
            t
            for t in member.prompts.encode(question, prompt_text(question), 1).tokens["input_ids"][0].tolist()
            if t in added
        ]

    assert marks("What is " + "".join(special)) == marks("What is it?")


def test_a_model_that_takes_no_encoded_image_still_scores_and_answers():
    stock, own = Stock(tiny_git()), slot(tiny_git(), scoring="options")
    question = Question("Which?", (picture(),), ("red", "green"))
    text = prompt_text(question, "options")
    scores, answer = own.consult([question, Question("What?", (picture(),))])
    expected = torch.stack([stock.likelihood(own.member, question, text, option) for option in question.choices])
    torch.testing.assert_close(scores.log_probs, expected.log_softmax(0), atol=1e-3, rtol=0)
    assert answer.log_likelihood < 0 and scores.embedding is None


def test_one_pass_a_batch_and_one_encoding_an_image():
    own, calls = slot(tiny_smolvlm(), choice_tiles=1), {"tower": 0, "logits": []}
    model = own.member.model
    model.model.vision_model.register_forward_hook(lambda *_: calls.update(tower=calls["tower"] + 1))
    model.lm_head.register_forward_hook(lambda _, __, logits: calls["logits"].append(logits.shape[:-1].numel()))
    first = own.consult([Question(f"Question {n}?", (picture(),), ("a", "b")) for n in range(5)])[0]
    own.consult([Question("Later?", (picture(),), ("a", "b"))])
    assert calls == {"tower": 1, "logits": [5, 1]}
    stock = Stock(tiny_smolvlm())
    one_tile = {"do_image_splitting": False, "size": stock.processor.image_processor.max_image_size}
    pixels = stock.processor.image_processor([[picture()]], **one_tile, return_tensors="pt").pixel_values
    torch.testing.assert_close(first.embedding, stock.model.get_image_features(pixels).pooler_output[0].mean(0))


@each_family
def test_the_answer_prefix_is_found_on_first_use(family):
    own = slot(FAMILIES[family](), answer_prefix=None)
    (output,) = own.consult([Question("Which?", (picture(),), ("a", "b"))])
    assert isinstance(output, MemberOutput) and own.config.answer_prefix is not None


@pytest.mark.parametrize("family", ["llava_next", "phi4"])
def test_a_stop_that_is_seen_a_step_late_adds_no_token(family, monkeypatch):
    """As on MPS, and compiled on CUDA."""
    member, question = slot(FAMILIES[family]()).member, questions(None)[0]
    prompt = member.prompts.encode(question, prompt_text(question), None)
    ((_, tokens, *_),) = member.runner.responses([prompt], 8)
    member.runner.end_tokens.append(next(token for token in tokens if token != tokens[0]))
    ((_, *expected, _),) = member.runner.responses([prompt], 8)
    monkeypatch.setattr(DeferredStopCheck, "is_supported", staticmethod(lambda *_, **__: True))
    monkeypatch.setattr(torch, "Event", lambda *_, **__: Mock())  # a CPU has none
    ((_, *late, _),) = member.runner.responses([prompt], 8)
    assert 0 < len(expected[0]) < 7 and late == expected


def test_pixtral_s_tower_never_joins_the_images_of_several_prompts():
    own, patches = slot(FAMILIES["pixtral"]()), []
    own.member.runner.on_cpu = False
    own.member.model.model.vision_tower.ln_pre.register_forward_hook(lambda *call: patches.append(call[2].shape[1]))
    own.consult([Question("Which?", (picture(seed=seed),), ("a", "b")) for seed in range(4)])
    assert patches == [16] * 4


def test_scoring_options_never_fans_the_cache_out():
    own, rows = slot(FAMILIES["qwen2_5_vl"](), scoring="options"), set()
    own.member.model.get_decoder().norm.register_forward_hook(lambda *call: rows.add(len(call[2])))
    own.consult([Question("Which?", (picture(),), tuple("abcdefghij"))])
    assert rows == {1}


@pytest.mark.parametrize("family", ["smolvlm", "qwen2_5_vl", "phi4"])
def test_letters_that_tie_in_bfloat16_are_told_apart(family, tmp_path):
    stock = Stock(FAMILIES[family](), torch.bfloat16)
    first, second, *_ = letter_tokens(stock.processor.tokenizer)
    weight = stock.model.get_output_embeddings().weight.data
    weight[first + second] = weight[first[0]] * 8
    weight[second, 0] = torch.nextafter(weight[second, 0], torch.tensor(99, dtype=torch.bfloat16))
    stock.model.save_pretrained(tmp_path)
    stock.processor.save_pretrained(tmp_path)
    asked = [Question("Which?", (picture(seed=seed),), ("a", "b")) for seed in range(6)]
    assert all(output.log_probs[0] != output.log_probs[1] for output in slot(tmp_path, torch.bfloat16).consult(asked))


def test_prompts_are_made_a_few_pictures_at_a_time(monkeypatch):
    asked, own, sizes = questions(("a", "b")), slot(tiny_smolvlm()), []
    expected = own.consult(asked)
    monkeypatch.setattr("leofusion.pipelines.member_vlm.PIXEL_BYTES", 1)
    run = own.member.runner.first_tokens
    monkeypatch.setattr(own.member.runner, "first_tokens", lambda prompts: sizes.append(len(prompts)) or run(prompts))
    torch.testing.assert_close(
        [o.log_probs for o in own.consult(asked)], [o.log_probs for o in expected], atol=1e-4, rtol=0
    )
    assert max(sizes) <= 3 and sum(sizes) == 5


@pytest.mark.parametrize("count", [2, 10, 26, 30])
def test_any_number_of_options_with_empty_ones_masked(count):
    choices = ("", *(f"option {number}" for number in range(count)))
    (output,) = slot(tiny_smolvlm()).consult([Question("Which?", (picture(),), choices)])
    assert (
        output.log_probs[0] == -torch.inf
        and output.log_probs[1:].isfinite().all()
        and len(output.log_probs) == count + 1
    )


def test_a_prompt_beyond_the_context_names_both_lengths():
    with pytest.raises(ValueError, match=r"prompt has [\d,]+ tokens; the model's context is 2,048"):
        slot(tiny_smolvlm()).member.score_choices([Question("x y " * 2000, (picture(),), ("a", "b"))])


@pytest.mark.parametrize("answer_prefix", ["", " Answer:", "The correct option is ("])
def test_the_answer_prefix_is_the_model_s_own(answer_prefix):
    tokenizer = tiny_tokenizer()
    response = tokenizer.encode(answer_prefix, add_special_tokens=False) + tokenizer.encode(
        "B", add_special_tokens=False
    )
    assert (
        find_answer_prefix(tokenizer, [response], letter_tokens(tokenizer), lambda text: float(text == answer_prefix))
        == answer_prefix
    )


@each_family
def test_bfloat16_with_the_cpu_kernels_sees_what_float32_sees(family):
    asked = questions(("a", "b"))[:2]
    exact, fast = (slot(FAMILIES[family](), dtype).consult(asked) for dtype in (torch.float32, torch.bfloat16))
    for one, other in zip(exact, fast, strict=True):
        assert isinstance(other, MemberOutput)
        torch.testing.assert_close(other.log_probs.exp(), one.log_probs.exp(), atol=0.1, rtol=0)
        assert (one.embedding is None) == (other.embedding is None) == (family == "phi4")
        if one.embedding is not None:
            assert torch.cosine_similarity(one.embedding, other.embedding, dim=0) > 0.999


needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@needs_a_gpu
@each_family
@pytest.mark.parametrize("scoring", ["letters", "options"])
def test_a_gpu_gives_the_cpu_s_scores_and_answers(family, scoring, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    asked = questions(("a", "b c"), family) + questions(None, family)
    on_cpu, on_gpu = (slot(FAMILIES[family](), device=device, scoring=scoring) for device in ("cpu", "cuda"))
    for one, other in zip(on_cpu.consult(asked), on_gpu.consult(asked), strict=True):
        assert one.text == other.text
        torch.testing.assert_close(one.log_probs, other.log_probs, atol=1e-2, rtol=0)


@needs_a_gpu
@each_family
def test_a_gpu_answers_in_its_default_dtype(family):
    asked = questions(("a", "b c"), family) + questions(None, family)
    assert all(isinstance(output, MemberOutput) for output in slot(FAMILIES[family](), "auto", "cuda").consult(asked))


@needs_a_gpu
def test_a_model_that_is_compiled_on_a_gpu_writes_no_token_too_many():
    own, asked = slot(FAMILIES["llava_next"](), device="cuda"), questions(None)[:1]
    prompt = own.member.prompts.encode(asked[0], prompt_text(asked[0]), None)
    ((_, tokens, *_),) = own.member.runner.responses([prompt], 5)
    own.member.runner.end_tokens.append(tokens[2])
    own.member.model.generation_config.cache_implementation = "static"
    ((_, compiled, *_),) = own.member.runner.responses([prompt], 5)
    assert compiled == tokens[: tokens.index(tokens[2])]
