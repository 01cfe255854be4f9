"""A member's `system` and `prompt`, and the files that an endpoint is sent."""

import base64
import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms

from leofusion import V3FusionPipeline
from leofusion.inference.asking import load_pipeline
from leofusion.processing.prompts import prompt_parts, prompt_text
from leofusion.processing.questions import Question
from leofusion_cli.values import member
from tests.support.servers import completion, mock
from tests.support.stock_member import slot
from tests.support.tiny_leo import encode, load, picture, tiny_leo, user


def request(image, member_settings=(), pipeline_settings=(), **asked):
    with mock(lambda _: completion("A")) as (url, seen):
        vqa = V3FusionPipeline(members={"far": {"endpoint": url, **dict(member_settings)}}, **dict(pipeline_settings))
        vqa(image, **{"question": "What is it?"} | asked)
    return seen[-1][1]


def saved(image, kind="JPEG", **settings):
    image.save(file := io.BytesIO(), kind, **settings)
    return file.getvalue()


def sent_file(image, **settings):
    url = request(image, settings)["messages"][0]["content"][0]["image_url"]["url"]
    return base64.b64decode(url.partition(",")[2])


def test_a_template_replaces_ours_loses_nothing_and_leaves_other_braces_alone():
    question = Question("Is {hint} {0} set?", choices=("on", "off"), hint="Look left.")
    whole = prompt_text(question, template='{hint} {question} As {"a": 1}.\n{choices}')
    assert whole == 'Look left. Is {hint} {0} set? As {"a": 1}.\nA. on\nB. off'
    least = prompt_text(question, template="Q: {question}")
    assert least == "Hint: Look left.\nQ: Is {hint} {0} set?\nChoices:\nA. on\nB. off\nAnswer with the letter."


def test_a_local_member_answers_as_generate_does_under_the_same_messages():
    own = slot(tiny_leo(), system="Be exact.", prompt="Read: {question}")
    image = picture()
    model, processor = load(tiny_leo(), dtype=torch.float32)
    inputs = encode(processor, [{"role": "system", "content": "Be exact."}, user(image, "Read: Sum?")])
    seen = []
    own.member.runner.responses = lambda prompts, limit: seen.extend(prompts) or [(0, [], 0.0, None)]
    own.consult([Question("Sum?", (image,))])
    assert seen[0].tokens["input_ids"].tolist() == inputs.input_ids.tolist()


def test_an_endpoint_gets_the_system_message_the_prompt_and_extra_fields():
    settings = member('m,system=Own, brief.,extra_body={"seed": 1, "temperature": 0.5}')
    body = request(picture(), settings, {"system": "All.", "prompt": "Say: {question}"})
    system, asked = body["messages"]
    assert (system, asked["content"][1]["text"]) == ({"role": "system", "content": "Own, brief."}, "Say: What is it?")
    assert (body["seed"], body["temperature"]) == (1, 0.5)
    assert request(picture(), settings, system="This row's.")["messages"][0]["content"] == "This row's."


def test_another_prompt_makes_a_fitted_ensemble_stale_and_is_saved_with_it(tmp_path):
    assert not load_pipeline().tasks["open"].stale
    load_pipeline(prompt="Bitte: {question}").save_pretrained(tmp_path)
    again = load_pipeline(tmp_path)
    assert again.tasks["open"].stale
    assert {own.config.prompt for own in again.slots.values() if not own.config.encoder} == {"Bitte: {question}"}
    with pytest.raises(ValueError, match="needs {question}"):
        load_pipeline(prompt="Bitte.")


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_is_sent_as_it_is_but_for_its_metadata(tmp_path, progressive):
    exif = Image.Exif()
    exif[0x013B] = "secret artist"
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    settings = {"progressive": progressive, "restart_marker_rows": 1}
    content = saved(picture(90, 60), exif=exif, comment="secret \xff\xd9", icc_profile=profile, **settings) + b"secret"
    (tmp_path / "a.jpg").write_bytes(content)
    assert sent_file(content) == sent_file(tmp_path / "a.jpg") == saved(picture(90, 60), **settings)


def test_a_jpeg_that_had_to_change_is_sent_as_it_is_shown():
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = saved(picture(90, 60), exif=exif)
    assert np.array_equal(Image.open(io.BytesIO(sent_file(turned))), np.rot90(Image.open(io.BytesIO(turned)), -1))
    assert Image.open(io.BytesIO(sent_file(saved(picture(896, 896)), open_tiles=1))).size == (448, 448)
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    other = srgb.replace("sRGB".encode("utf-16-be"), "Wide".encode("utf-16-be"))
    for content in (saved(picture(), icc_profile=other), saved(picture().convert("CMYK"))):
        assert sent_file(content).startswith(b"\x89PNG")


def test_an_image_marker_counts_files_not_pages():
    two_pages = saved(picture(), "TIFF", save_all=True, append_images=[picture(seed=1)])
    question = Question("<image 2> or <image 1>?", (two_pages, picture(seed=2)))
    assert prompt_parts(question, question.text) == ["image 2", 2, " or image 1", 0, 1, "?"]
