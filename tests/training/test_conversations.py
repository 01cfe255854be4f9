"""From rows to tokens: where images go, what carries loss, and what gives way to the context."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoProcessor

from leofusion import Question
from leofusion.composition import compose
from leofusion.data import read_questions
from leofusion.pipelines.prompt_encoder import PromptEncoder
from leofusion.processing.prompts import choice_scoring, prompt_text
from leofusion.training.batches import IGNORED, Collator
from leofusion.training.conversations import conversation_of, whole_conversations
from leofusion.training.samples import SampleEncoder, TooLong
from tests.support.tiny_leo import CHATML_TEMPLATE, load, picture, tiny_language_model, tiny_leo, tiny_tower, user
from tests.support.tiny_training import chat, mixed_chats, run


@pytest.fixture(scope="module")
def processor():
    return AutoProcessor.from_pretrained(tiny_leo())


def conversation(row):
    return conversation_of(next(iter(read_questions([row]))))


def batch_of(processor, row, context=8192):
    sample = SampleEncoder(processor, context)(conversation(row))
    return Collator.for_leo(processor, lambda image: True, sparse_logits=False, context=context)([sample])


def supervised(processor, row):
    labels = batch_of(processor, row)["labels"]
    return processor.decode(labels[labels != IGNORED])


@pytest.mark.parametrize(
    ("text", "count", "parts"),
    [
        ("<image>\nWhat?", 1, [0, "What?"]),
        ("What?\n<image>", 1, ["What?", 0]),
        ("What?", 2, [0, 1, "What?"]),
        ("Is <image> like <image>?", 2, ["Is ", 0, " like ", 1, "?"]),
        ("<video>\nSafe to go?", 3, [0, 1, 2, "Safe to go?"]),
        ("<image1><image2>Safe?", 2, ["image 1", 0, "image 2", 1, "Safe?"]),
        ("<image>\nIs <image> a tag?", 1, [0, "Is <image> a tag?"]),
        ("Is <image> a tag?", 0, ["Is <image> a tag?"]),
    ],
)
def test_images_go_where_the_markers_are(text, count, parts):
    assert conversation(chat(text, "Yes", images=[picture()] * count)).turns[0] == ("user", parts)


def test_a_later_turn_takes_the_next_image():
    turns = conversation(chat("<image>\nA?", "a", "<image>\nB?", "b", images=[picture()] * 2)).turns
    assert turns[2] == ("user", [1, "B?"])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (chat("<image>\nWhat?", "A cat"), "1 image markers, but 0 images"),
        (chat("<image>\n<image>\nWhat?", "A cat", images=[picture()] * 3), "2 image markers, but 3 images"),
        (chat("What?"), "answer is missing"),
        (chat("What?", "", "And?", "That"), "answer is missing"),
        ({"conversations": [{"from": "robot", "value": "Beep"}]}, "'robot'"),
    ],
)
def test_a_broken_conversation_is_named(row, message):
    with pytest.raises(ValueError, match=message):
        conversation(row)


def test_each_conversation_counts_once_even_if_another_is_just_like_it():
    assert len(list(whole_conversations(read_questions(mixed_chats())))) == 7
    twins = [chat("A?", "a", "B?", "b", id="same")] * 2 + [chat("A?", "a", id=f"x-{n}", group_id="g") for n in (1, 2)]
    assert len(list(whole_conversations(read_questions(twins)))) == 4


def test_llavas_own_file_is_read_whole(processor, shared_data):
    rows = list(read_questions(shared_data / "layouts/llava/conversations.json"))
    samples = [SampleEncoder(processor, 8192)(conversation_of(row)) for row in whole_conversations(rows)]
    assert sorted(len(sample.images) for sample in samples) == [0, 1, 1, 1, 1]


@given(st.lists(st.text(st.sampled_from("ab <>.é\n"), min_size=1).map(str.strip).filter(bool), min_size=1, max_size=3))
def test_the_loss_covers_every_answer_and_its_end_token_and_nothing_else(processor, answers):
    texts = [text for answer in answers for text in (f"Say {answer}", answer)]
    expected = "".join(f" {answer}<end_of_utterance>" for answer in answers)
    assert supervised(processor, chat(*texts, image=picture(64, 32))) == expected


def test_special_tokens_in_the_data_stay_text(processor):
    batch = batch_of(processor, chat("<image>\nIs <image> or <end_of_utterance> a tag?", "<image> is", image=picture()))
    assert (batch["input_ids"] == processor.image_token_id).sum() == len(
        batch["images"][0][1]
    ) * processor.image_seq_length
    assert (batch["input_ids"] == processor.tokenizer.eos_token_id).sum() == 2
    assert processor.decode(batch["labels"][batch["labels"] != IGNORED]) == " <image> is<end_of_utterance>"


@pytest.mark.parametrize(
    ("row", "target"),
    [
        ({"question": "Which?", "hint": "Look", "choices": ["x", "", "z"], "answer_index": 2}, "B"),
        ({"question": "Which?", "choices": [f"Kind {n}" for n in range(12)], "answer_index": 3}, "Kind 3"),
        ({"question": "Is <image 2> first?", "answers": ["no", "yes", "yes"]}, "yes"),
        ({"question": "Who?", "answers": ["Ann", "Bo"], "answer_scores": [0.3, 1.0]}, "Bo"),
    ],
)
def test_a_question_is_trained_as_a_member_is_asked_it(processor, row, target):
    row = row | {"images": [picture(64, 32), picture(30, 70, seed=1)]}
    question = Question.from_row(row)
    text = prompt_text(question, choice_scoring(question, "auto"))
    asked = PromptEncoder(processor, load(tiny_leo())[0].config, "auto").encode(question, text, None)
    batch = batch_of(processor, row)
    assert torch.equal(batch["input_ids"][:, : len(asked)], asked.tokens["input_ids"])
    assert torch.equal(torch.cat([pixels for _, pixels in batch["images"]]), asked.vision["pixel_values"])
    assert supervised(processor, row) == f" {target}<end_of_utterance>"


@given(context=st.integers(30, 200))
def test_a_long_sample_loses_tiles_or_is_skipped_and_is_never_cut(processor, context):
    row = chat("<image>\n<image>\nWhich?", "That", images=[picture(96, 64), picture(64, 32)])
    shortest = processor.apply_chat_template(
        [user(*row["images"], "Which?"), {"role": "assistant", "content": "That"}], tokenize=True, max_tiles=1
    )
    if context < len(shortest[0]):
        with pytest.raises(TooLong):
            batch_of(processor, row, context)
        return
    batch = batch_of(processor, row, context)
    tiles = sum(len(pixels) for _, pixels in batch["images"])
    length = batch["input_ids"].shape[1]
    whole = batch_of(processor, row, 10_000)["input_ids"].shape[1]
    assert length <= context and (length == whole) == (context >= whole)
    assert (batch["input_ids"] == processor.image_token_id).sum() == tiles * processor.image_seq_length
    assert processor.decode(batch["labels"][batch["labels"] != IGNORED]) == " That<end_of_utterance>"


def composed_with(template, folder):
    language_model = tiny_language_model("llama", template)
    return compose(first=tiny_tower("dinov2"), second=tiny_tower("sam"), language_model=language_model, out=folder)


def test_chatml_supervises_up_to_its_end_token(tmp_path):
    processor = AutoProcessor.from_pretrained(composed_with(CHATML_TEMPLATE, tmp_path))
    row = chat("<image>\nA?", "a", "B?", "b", image=picture())
    row["conversations"].insert(0, {"from": "system", "value": "Be brief"})
    assert supervised(processor, row) == "a<|im_end|>b<|im_end|>"


def test_a_template_that_never_ends_a_turn_is_refused(tmp_path):
    model = composed_with("{% for message in messages %}{{ message.content }}\n\n{% endfor %}", tmp_path / "leo")
    with pytest.raises(ValueError, match="^The chat template must end an assistant turn"):
        run(tmp_path / "out", model=model)


def test_the_processors_assistant_masks_mark_the_answers_in_a_padded_batch(processor):
    def said(text):
        return {"role": "assistant", "content": text}

    chats = [[user(picture(64, 32), "A?"), said("a"), user(picture(), "<image>?"), said("b")], [user("C?"), said("c")]]
    settings = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}
    inputs = processor.apply_chat_template(chats, return_assistant_tokens_mask=True, **settings)
    assert torch.equal(inputs["input_ids"], processor.apply_chat_template(chats, **settings)["input_ids"])
    marked = [ids[mask.bool()] for ids, mask in zip(inputs["input_ids"], inputs["assistant_masks"], strict=True)]
    assert processor.batch_decode(marked) == [" a<end_of_utterance> b<end_of_utterance>", " c<end_of_utterance>"]


def test_a_system_key_opens_the_conversation():
    turns = conversation(chat("What?", "Rot.") | {"system": "Answer in German."}).turns
    assert turns == [("system", ["Answer in German."]), ("user", ["What?"]), ("assistant", ["Rot."])]


def test_a_document_is_learned_from_as_its_pages_would_be(processor, tmp_path):
    pages = [picture(20, 30), picture(40, 20), picture(25, 25)]
    pages[0].save(path := tmp_path / "scan.tiff", save_all=True, append_images=pages[1:2])
    whole = batch_of(processor, chat("<image>\nA?", "a", "<image>\nB?", "b", images=[str(path), pages[2]]))
    apart = batch_of(processor, chat("<image><image>\nA?", "a", "<image>\nB?", "b", images=pages))
    assert torch.equal(whole["input_ids"], apart["input_ids"])
    assert [image.image.digest for image in whole["images"]] == [image.image.digest for image in apart["images"]]
