"""Live members against the stock model, run one prompt at a time with nothing cached."""

import pytest
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from leofusion import Question
from leofusion.pipelines.answer_position import find_opening, letter_tokens
from leofusion.pipelines.runtime import Runtime
from leofusion.pipelines.seating import seat_members
from leofusion.processing.prompts import prompt_text
from leofusion.processing.tile_budget import within_budget
from tests.support.tiny_leo import picture, tiny_smolvlm, tiny_tokenizer
from tests.support.tiny_members import FAMILIES, tiny_git

each_family = pytest.mark.parametrize("family", FAMILIES)


def seat(folder, dtype=torch.float32, **settings):
    (only,) = seat_members([folder], Runtime("cpu", dtype), **{"opening": "", "max_new_tokens": 5, **settings}).values()
    return only


def questions(choices):
    return [
        Question("Which?", (picture(40, 24),), choices),
        Question("Which of these, after a far longer look, is it?", (picture(70, 66, 1),), choices),
        Question("No picture here?", (), choices),
        Question("And of two?", (picture(seed=2), picture(24, 50, 3)), choices),
        Question("The first again?", (picture(40, 24),), choices),
    ]


class Stock:
    def __init__(self, folder):
        self.model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
        self.processor = AutoProcessor.from_pretrained(folder)

    def inputs(self, question, text):
        content = [*({"type": "image"} for _ in question.images), {"type": "text", "text": text}]
        if self.processor.chat_template:
            text = self.processor.apply_chat_template(
                [{"role": "user", "content": content}], add_generation_prompt=True
            )
        settings = within_budget(self.processor.image_processor, question.images, None)[1] if question.images else {}
        bos = self.processor.tokenizer.bos_token
        settings["add_special_tokens"] = not (bos and text.startswith(bos))
        return self.processor(text=[text], images=list(question.images) or None, return_tensors="pt", **settings)

    @torch.no_grad()
    def log_probs(self, question, text, forced=()):
        inputs = self.inputs(question, text)
        for name, tail in (
            ("input_ids", forced),
            ("attention_mask", [1] * len(forced)),
            ("mm_token_type_ids", [0] * len(forced)),
        ):
            if name in inputs:
                inputs[name] = torch.cat([inputs[name], torch.tensor([tail], dtype=torch.long)], dim=1)
        return self.model(**inputs).logits[0, -len(forced) - 1 :].log_softmax(-1)

    def likelihood(self, member, question, text, answer):
        totals = []
        for spelling in {answer.capitalize(), answer.lower()}:
            tokens = member.prompts.continuation(spelling)
            assert self.processor.tokenizer.decode(tokens).strip() == spelling
            steps = self.log_probs(question, text, tokens)
            totals.append(sum(steps[i, token] for i, token in enumerate(tokens)) + steps[-1, member.stops].logsumexp(0))
        return torch.stack(totals).logsumexp(0)


@each_family
def test_batched_letter_scores_equal_the_stock_model_s(family):
    stock, asked = Stock(FAMILIES[family]()), questions(("red", "green", "blue"))
    spellings = letter_tokens(stock.processor.tokenizer)
    for question, opinion in zip(asked, seat(FAMILIES[family]()).consult(asked), strict=True):
        last = stock.log_probs(question, prompt_text(question))[-1]
        expected = torch.stack([last[tokens].logsumexp(0) for tokens in spellings[:3]]).log_softmax(0)
        torch.testing.assert_close(opinion.scores, expected, atol=1e-4, rtol=0)


@each_family
def test_whole_option_scores_equal_the_stock_model_s(family):
    stock, own = Stock(FAMILIES[family]()), seat(FAMILIES[family](), scoring="options")
    asked = questions(("red", "a longer one", "20"))[:3]
    for question, opinion in zip(asked, own.consult(asked), strict=True):
        text = prompt_text(question, lettered=False)
        expected = torch.stack([stock.likelihood(own.member, question, text, option) for option in question.choices])
        torch.testing.assert_close(opinion.scores, expected.log_softmax(0), atol=1e-3, rtol=0)


@each_family
def test_batched_answers_equal_stock_generate(family):
    stock, asked = Stock(FAMILIES[family]()), questions(None)
    for question, opinion in zip(asked, seat(FAMILIES[family]()).consult(asked), strict=True):
        inputs = stock.inputs(question, prompt_text(question))
        ends = stock.processor.tokenizer.eos_token_id
        output = stock.model.generate(
            **inputs, max_new_tokens=5, eos_token_id=ends, output_scores=True, return_dict_in_generate=True
        )
        tokens = output.sequences[0, inputs["input_ids"].shape[1] :]
        assert opinion.text == stock.processor.tokenizer.decode(tokens, skip_special_tokens=True).strip()
        steps = stock.model.compute_transition_scores(output.sequences, output.scores, normalize_logits=True)
        assert opinion.log_likelihood == pytest.approx(steps.sum().item(), abs=1e-3)


@each_family
@pytest.mark.parametrize("scoring", ["letters", "options"])
def test_batching_as_on_a_gpu_gives_the_same_opinions(family, scoring, monkeypatch):
    asked = [Question("Which?", (picture(seed=seed),), ("a", "b c")) for seed in range(3)] + questions(None)
    expected = seat(FAMILIES[family](), scoring=scoring).consult(asked)
    monkeypatch.setattr("leofusion.pipelines.vlm_member.can_pack", lambda _: False)
    batched = seat(FAMILIES[family](), scoring=scoring)
    batched.member.runner.on_cpu = False
    for one, other in zip(expected, batched.consult(asked), strict=True):
        assert one.text == other.text and other.error is None
        torch.testing.assert_close([one.scores, one.embedding], [other.scores, other.embedding], atol=1e-3, rtol=0)


@pytest.mark.parametrize("family", ["smolvlm", "internvl", "leo"])
def test_the_language_model_reads_an_image_once_and_a_long_prompt_in_pieces(family):
    own, stock, lengths = seat(FAMILIES[family]()), Stock(FAMILIES[family]()), []
    own.member.model.get_decoder().norm.register_forward_hook(lambda _, __, states: lengths.append(states.shape[1]))
    short, long = (Question(text, (picture(96, 64),), None) for text in ("Why?", "x y " * 350))
    (first,), (again,) = own.consult([short]), own.consult([short])
    assert lengths[5] < lengths[0] - 16 and (first.text, again.error) == (again.text, None)
    ((rated,),) = own.member.rate([long], [["it is"]])
    assert rated == pytest.approx(stock.likelihood(own.member, long, prompt_text(long), "it is").item(), abs=1e-3)
    assert max(lengths) < 1100 < sum(lengths)


@each_family
@pytest.mark.parametrize("size", [(1, 1), (1, 900), (5000, 1), (3, 3)])
def test_slivers_get_an_answer(family, size):
    (opinion,) = seat(FAMILIES[family]()).consult([Question("What?", (Image.new("RGB", size, "red"),), ("a", "b"))])
    assert opinion.scores.exp().sum() == pytest.approx(1, abs=1e-5)


@each_family
def test_special_tokens_in_a_question_stay_text(family):
    member = seat(FAMILIES[family]()).member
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
    stock, own = Stock(tiny_git()), seat(tiny_git(), scoring="options")
    question = Question("Which?", (picture(),), ("red", "green"))
    text = prompt_text(question, lettered=False)
    scores, answer = own.consult([question, Question("What?", (picture(),))])
    expected = torch.stack([stock.likelihood(own.member, question, text, option) for option in question.choices])
    torch.testing.assert_close(scores.scores, expected.log_softmax(0), atol=1e-3, rtol=0)
    assert answer.log_likelihood < 0 and scores.embedding is None


def test_one_pass_a_batch_and_one_encoding_an_image():
    own, calls = seat(tiny_smolvlm()), {"tower": 0, "logits": []}
    model = own.member.model
    model.model.vision_model.register_forward_hook(lambda *_: calls.update(tower=calls["tower"] + 1))
    model.lm_head.register_forward_hook(lambda _, __, logits: calls["logits"].append(logits.shape[:-1].numel()))
    first = own.consult([Question(f"Question {n}?", (picture(),), ("a", "b")) for n in range(5)])[0]
    own.consult([Question("Later?", (picture(),), ("a", "b"))])
    assert calls == {"tower": 1, "logits": [5, 1]}
    stock = Stock(tiny_smolvlm())
    pixels = stock.inputs(Question("?", (picture(),)), "?")["pixel_values"]
    torch.testing.assert_close(first.embedding, stock.model.get_image_features(pixels).pooler_output[0].mean(0))


@pytest.mark.parametrize("family", ["smolvlm", "internvl", "leo"])
def test_no_more_tiles_than_the_pixels_fill_or_the_budget_allows(family):
    member = seat(FAMILIES[family]()).member
    side = member.prompts.encode(Question("?", (picture(),)), "?", 1).vision["pixel_values"].shape[-1]

    def tiles(width, height, budget=None):
        prompt = member.prompts.encode(Question("?", (picture(width, height),)), "?", budget)
        return prompt.vision["pixel_values"].shape[:-3].numel()

    assert tiles(side // 2, side // 3) == tiles(side, side // 2) == tiles(3 * side, 2 * side, budget=1) == 1
    assert tiles(2 * side, 2 * side) == 4 + 1


@pytest.mark.parametrize("count", [2, 10, 26, 30])
def test_any_number_of_options_with_empty_ones_masked(count):
    choices = ("", *(f"option {number}" for number in range(count)))
    (opinion,) = seat(tiny_smolvlm()).consult([Question("Which?", (picture(),), choices)])
    assert opinion.scores[0] == -torch.inf and opinion.scores[1:].isfinite().all() and len(opinion.scores) == count + 1


def test_a_prompt_beyond_the_context_names_both_lengths():
    with pytest.raises(ValueError, match=r"prompt has [\d,]+ tokens; the model's context is 2,048"):
        seat(tiny_smolvlm()).member.score_choices([Question("x y " * 2000, (picture(),), ("a", "b"))])


@pytest.mark.parametrize("opening", ["", " Answer:", "The correct option is ("])
def test_the_opening_is_the_model_s_own(opening):
    tokenizer = tiny_tokenizer()
    response = tokenizer.encode(opening, add_special_tokens=False) + tokenizer.encode("B", add_special_tokens=False)
    assert find_opening(tokenizer, [response], letter_tokens(tokenizer), lambda text: float(text == opening)) == opening


@each_family
def test_bfloat16_with_the_cpu_kernels_sees_what_float32_sees(family):
    asked = questions(("a", "b"))[:2]
    exact, fast = (seat(FAMILIES[family](), dtype).consult(asked) for dtype in (torch.float32, torch.bfloat16))
    for one, other in zip(exact, fast, strict=True):
        assert torch.cosine_similarity(one.embedding, other.embedding, dim=0) > 0.999


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@each_family
def test_a_gpu_gives_the_cpu_s_scores(family):
    asked, on_gpu = questions(("a", "b")), seat(FAMILIES[family]())
    on_gpu.runtime.device = "cuda"
    for one, other in zip(seat(FAMILIES[family]()).consult(asked), on_gpu.consult(asked), strict=True):
        torch.testing.assert_close(one.scores, other.scores, atol=1e-2, rtol=0)
