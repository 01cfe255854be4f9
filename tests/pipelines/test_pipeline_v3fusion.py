import json

import datasets
import numpy as np
import pytest
import torch
from PIL import Image
from transformers import pipeline

from leofusion import V3FusionPipeline
from tests.support.synthetic_records import Scripted, choice_ensemble, choice_rows
from tests.support.tiny_members import FAMILIES

KEYS = {"answer", "answer_index", "score", "uncertainty", "verified", "members"}
PICTURE = Image.new("RGB", (20, 20), "red")


@pytest.fixture(scope="module")
def vqa():
    members = {name: {"model": str(FAMILIES[name]()), "max_new_tokens": 3} for name in ("smolvlm", "leo")}
    return pipeline("v3fusion-vqa", members=members, dtype=torch.float32)


def scripted(outputs, choices=None):
    vqa = pipeline("v3fusion-vqa", members=[Scripted(name) for name in outputs])
    return vqa({"question": "Which?", "choices": choices, "images": [], "script": outputs})


def test_unfitted_members_average_their_probabilities():
    result = scripted({"a": [0.6, 0.0, 0.4], "b": np.log([0.1, 1e-9, 0.9]) + 5}, ["x", "", "z"])
    assert result["probabilities"] == pytest.approx([0.35, 0, 0.65])
    assert (result["answer"], result["answer_index"], result["score"], result["verified"]) == ("z", 2, None, False)
    assert {name: member["answer"] for name, member in result["members"].items()} == {"a": "x", "b": "z"}


def test_unfitted_members_give_the_answer_that_the_others_agree_with():
    result = scripted({"a": "a cat", "b": "Brown dog.", "c": "the brown dog", "d": "dog"})
    assert (result["answer"], result["answer_index"]) == ("Brown dog", None)
    assert result["uncertainty"] > scripted({"a": "Dog.", "b": "the dog"})["uncertainty"] == 0


def test_every_form_of_input_gives_the_answers_of_one_question_at_a_time(vqa):
    rows = [
        {"image": Image.new("RGB", (20 + 9 * n, 30), colour), "question": "what is it " * (n + 1), "choices": choices}
        for n, (colour, choices) in enumerate([("red", ["a", "b"]), ("blue", None), ("green", ["a", "b", "c"])])
    ]
    alone = [vqa(**row) for row in rows]
    assert all(result.keys() >= KEYS for result in alone)
    assert json.loads(json.dumps(alone, allow_nan=False)) == alone
    for given in (rows, iter(rows), datasets.Dataset.from_list(rows)):
        results = list(vqa(given, batch_size=2))
        assert [result["answer"] for result in results] == [result["answer"] for result in alone]
        assert [r["uncertainty"] for r in results] == pytest.approx([r["uncertainty"] for r in alone], abs=1e-4)
    assert vqa([]) == []


def test_a_member_is_loaded_when_first_needed(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    vqa = pipeline("v3fusion-vqa", members={"broken": tmp_path})
    assert vqa({"question": "Which?", "choices": ["x", "y"], "broken": [0.0, 2.0]})["answer"] == "y"
    with pytest.raises(OSError, match="Cannot load member 'broken'"):
        vqa(image=PICTURE, question="Which?")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"image": "nowhere.png", "question": "What?"}, "nowhere.png"),
        ({"image": __file__, "question": "What?"}, "test_pipeline_v3fusion.py"),
        ({"question": "What?"}, "no image"),
        ({"image": PICTURE, "question": "  "}, "question is empty"),
        ({"image": PICTURE}, "question is missing"),
        ({"image": PICTURE, "question": "What?", "choices": ["only"]}, "at least two choices.*only"),
        ({"image": [{"image": PICTURE, "question": "What?"}, {"image": PICTURE, "question": ""}]}, "Row 1: .*empty"),
    ],
)
def test_bad_input_gets_one_line_that_names_it(vqa, arguments, message):
    with pytest.raises(ValueError, match=message) as error:
        vqa(**arguments)
    assert "\n" not in str(error.value)


def test_an_unknown_member_is_named_at_once(hub):
    with pytest.raises(ValueError, match="Unknown member 'nobody/nothing'"):
        pipeline("v3fusion-vqa", members=["nobody/nothing"])


def test_the_members_dtype_does_not_round_the_heads(tmp_path):
    choice_ensemble().save_pretrained(tmp_path)
    rows = choice_rows(20, seed=1, embeddings=True)
    halved = pipeline("v3fusion-vqa", model=str(tmp_path), dtype=torch.bfloat16)
    assert halved(rows) == pipeline("v3fusion-vqa", model=str(tmp_path))(rows)
    torch.testing.assert_close(halved.model.state_dict(), choice_ensemble().state_dict(), atol=0, rtol=0)
    assert halved.runtime.dtype == torch.bfloat16


def test_a_replayed_reply_that_names_no_option_is_no_answer():
    vqa = V3FusionPipeline(members=[{"name": "vague"}])
    result = vqa({"question": "Which?", "choices": ["cat", "dog"], "vague": "Hard to say."})
    assert (result["answer"], result["answer_index"], result["members"]["vague"]["answer"]) == (None, None, None)


def test_an_open_answer_is_read_past_thoughts_and_sentences_that_open_with_yes_agree():
    replies = {"a": "No, there is a bus there.", "b": "<think>No?</think>Yes.", "c": "Yes, there is a bus there."}
    result = V3FusionPipeline(members=[{"name": name} for name in replies])({"question": "Is it a bus?", **replies})
    assert result["answer"] == "Yes"
