import copy
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from transformers import AutoProcessor

from tests.support.tiny_leo import encode, picture, tiny_leo, tiny_smolvlm, user


@pytest.fixture(scope="module")
def processor():
    return AutoProcessor.from_pretrained(tiny_leo())


def assert_same(inputs, expected):
    torch.testing.assert_close(dict(inputs), dict(expected))


@pytest.mark.parametrize(("size", "splits"), [((96, 64), True), ((32, 96), True), ((10, 10), False)])
def test_the_prompt_is_the_base_models_own(size, splits):
    conversation = [user(picture(*size), "What is this?")]
    ours = encode(AutoProcessor.from_pretrained(tiny_leo(), image_seq_length=4), conversation)
    base = AutoProcessor.from_pretrained(tiny_smolvlm())
    stock = encode(base, conversation, processor_kwargs={"do_image_splitting": splits})
    assert torch.equal(ours["input_ids"], stock["input_ids"])


@given(st.lists(st.lists(st.tuples(st.integers(1, 150), st.integers(1, 150)), max_size=3), min_size=1, max_size=3))
def test_each_prompt_has_placeholders_for_exactly_its_own_tiles(processor, sizes):
    batch = [[user("Look", *(picture(width, height) for height, width in row))] for row in sizes]
    inputs = encode(processor, batch)
    expected = [sum(processor._get_num_multimodal_tokens(row).num_image_tokens) for row in sizes]
    assert (inputs["input_ids"] == processor.image_token_id).sum(1).tolist() == expected
    assert len(inputs.get("pixel_values", [])) * 8 == sum(expected)
    assert (inputs["attention_mask"].diff() >= 0).all()
    assert set(inputs) <= {"input_ids", "attention_mask", "pixel_values"}


@given(st.lists(st.sampled_from(["<image>", "<ima", "ge>", "<end_of_utterance>", "<global-img>", " a"]), min_size=1))
def test_text_that_spells_special_tokens_stays_text(processor, pieces):
    ids = encode(processor, [user(picture(10, 10), *pieces)])["input_ids"][0]
    assert processor.decode(ids, skip_special_tokens=True) == f"User: {''.join(pieces)}\nAssistant:"


def test_the_two_steps_equal_the_one_and_leave_the_messages_alone(processor):
    image = picture(96, 64)
    conversations = [[{"role": "user", "content": "Is <image> a tag?"}], [user(image, "And <image>?")]]
    before = copy.deepcopy(conversations)
    expected = encode(processor, conversations, max_tiles=1)
    assert conversations == before and len(expected["pixel_values"]) == 1
    text = processor.apply_chat_template(conversations, add_generation_prompt=True)
    # Data loaders pickle the processor for their workers.
    for each in (processor, pickle.loads(pickle.dumps(processor))):
        for images in (image, [image], [[], [image]]):
            assert_same(each(text=text, images=images, max_tiles=1, return_tensors="pt"), expected)


def test_frames_are_images_in_order(processor):
    frames = [picture(seed=seed) for seed in range(3)]
    for video in (frames, np.stack(frames)):
        inputs = encode(processor, [{"role": "user", "content": [{"type": "video", "video": video}]}])
        assert_same(inputs, encode(processor, [user(*frames)]))


def test_a_budget_holds_for_each_prompt(processor):
    image = picture(96, 64)
    inputs = encode(processor, [[user(image)], [user(image, image)]], tile_budget=7)
    assert ((inputs["input_ids"] == processor.image_token_id).sum(1) // 8).tolist() == [7, 2]


def test_a_photo_is_turned_upright_once(processor, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture(96, 64).save(tmp_path / "photo.png", exif=exif)
    block = {"type": "image", "path": str(tmp_path / "photo.png"), "text": None, "url": None}
    upright = picture(96, 64).rotate(-90, expand=True)
    assert_same(encode(processor, [{"role": "user", "content": [block]}]), encode(processor, [user(upright)]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"text": "<image><image>", "images": [picture()]}, r"\[2\] <image> tokens, but 1 images"),
        ({"text": ["<image>", "a"], "images": [[], [picture()]]}, r"\[1, 0\] <image> tokens, but \[0, 1\] images"),
        ({"text": "<image>"}, "no images were passed"),
        ({"text": "<image>", "images": "missing.png"}, "missing.png"),
        ({"text": "<image>", "images": b"not an image"}, "Cannot read image"),
        ({"text": "a", "videos": [[picture()]]}, "pass frames as images"),
        ({"text": []}, "non-empty list"),
        ({"text": "<image>", "images": picture(), "truncation": True, "max_length": 5}, "truncation"),
    ],
)
def test_bad_input_is_named(processor, arguments, message):
    with pytest.raises(ValueError, match=message):
        processor(**arguments)


@pytest.mark.parametrize(
    ("conversation", "message"),
    [
        ([], "non-empty list of messages"),
        ("Hello", "non-empty list of messages"),
        ([{"role": "user", "content": [{"type": "audio"}]}], "not 'audio'"),
        ([{"role": "user", "content": [{"type": "video", "path": "clip.mp4"}]}], "as its frames"),
    ],
)
def test_bad_messages_are_named(processor, conversation, message):
    with pytest.raises(ValueError, match=message):
        encode(processor, conversation)
