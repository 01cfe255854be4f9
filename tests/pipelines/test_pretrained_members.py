import pytest
from huggingface_hub import get_session
from PIL import Image, ImageDraw
from transformers import AutoModelForVisualQuestionAnswering, AutoProcessor, pipeline

import leofusion

pytestmark = pytest.mark.pretrained
BLIP, SMOL = "Salesforce/blip-vqa-base", "HuggingFaceTB/SmolVLM-500M-Instruct"
COLOURS = ["red", "green", "yellow", "black", "blue", "orange", "purple", "brown", "pink", "grey"]


@pytest.fixture(scope="module")
def picture():
    picture = Image.new("RGB", (160, 160), "white")
    ImageDraw.Draw(picture).ellipse((30, 30, 130, 130), fill="blue")
    return picture


@pytest.fixture(scope="module")
def default():
    return pipeline("v3fusion-vqa", trust_remote_code=True)


def test_the_default_ensemble_answers_both_kinds_but_vouches_for_no_stranger(default, picture):
    row = {"image": picture, "question": "What colour is the circle?"}
    chosen, written = default([row | {"choices": ["pink", "blue", "grey"]}, row])
    assert (chosen["answer"], written["answer"].lower()) == ("blue", "blue")
    assert 0.5 < chosen["score"] < 1
    assert not written["verified"]
    assert all(len(member["revision"]) == 40 for member in default.model.config.members)


def test_the_default_ensemble_describes_in_whole_sentences(default, picture):
    result = default(image=picture, question="Describe this picture in one sentence.")
    assert len(result["answer"].split()) > 4
    assert "blue" in result["answer"].lower()
    assert any(member["answer"].startswith(result["answer"]) for member in result["members"].values())
    assert not result["verified"]


@pytest.mark.parametrize("scoring", ["letters", "options"])
def test_smolvlm_is_read_where_it_answers(picture, scoring):
    result = leofusion.ask(picture, "What colour is the circle?", COLOURS, {"model": SMOL, "scoring": scoring})
    assert result["answer"] == "blue"


def test_blip_chooses_and_writes_what_the_stock_model_writes(picture):
    question = "What color is the circle?"
    rows = [{"image": picture, "question": question, "choices": choices} for choices in (COLOURS, None)]
    chosen, written = pipeline("v3fusion-vqa", members=[BLIP])(rows)
    processor, model = AutoProcessor.from_pretrained(BLIP), AutoModelForVisualQuestionAnswering.from_pretrained(BLIP)
    tokens = model.generate(**processor(picture, question, return_tensors="pt"), max_new_tokens=8)
    assert chosen["answer"] == written["answer"] == processor.decode(tokens[0], skip_special_tokens=True)


def test_a_member_that_has_loaded_before_needs_no_request_unless_a_file_is_gone(monkeypatch, tmp_path):
    monkeypatch.setattr("leofusion.pipelines.member_loading.cached_assets_path", lambda *_: tmp_path)
    requests, session = [], get_session()
    monkeypatch.setattr(session, "event_hooks", {"request": [requests.append]})

    def requests_of_a_load():
        requests.clear()
        assert pipeline("v3fusion-vqa").slots["HuggingFaceTB/SmolVLM-256M-Instruct"].member
        return len(requests)

    assert requests_of_a_load() > 0
    assert requests_of_a_load() == 0
    (note,) = tmp_path.rglob("*.json")
    note.write_text('["a file that the cache has lost"]')
    assert requests_of_a_load() > 0
