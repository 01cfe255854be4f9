"""An ensemble's `score` and `verified` hold only for the members that it was calibrated with."""

import re
import shutil

import numpy as np
import pytest

from leofusion import V3FusionPipeline, evaluate, fit, predict, recalibrate, record
from leofusion.fitting.building import build_ensemble
from leofusion.fitting.recipe import FitSettings
from leofusion.inference.asking import load_pipeline
from leofusion.pipelines.member_fingerprints import object_fingerprint
from tests.support.servers import completion, mock
from tests.support.synthetic_records import choice_rows, fitted, record_set_of
from tests.support.tiny_leo import tiny_leo, tiny_smolvlm


class Reader:
    """Reads the label out of the hint, through noise."""

    name = "reader"

    def __init__(self, noise):
        self.noise = noise

    def score_choices(self, questions):
        hints = [map(int, question.hint.split()) for question in questions]
        return [5 * np.eye(3)[label] + np.random.default_rng(n).normal(0, self.noise, 3) for label, n in hints]


def rows_from(start, count=400):
    asked = {"question": "Which?", "choices": ["x", "y", "z"], "images": []}
    return [asked | {"id": n, "hint": f"{n % 3} {n}", "answer_index": n % 3} for n in range(start, start + count)]


def trusts(vqa, rows):
    results = vqa(rows)
    return any(result["score"] is not None for result in results), any(result["verified"] for result in results)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("bound")
    record([Reader(1.0)], rows_from(0), root / "records")
    return fit(root / "records", root / "ensemble")


def test_another_member_has_no_score_until_recalibrated_and_the_old_one_has_none_after(folder, tmp_path, caplog):
    rows = rows_from(5000, 50)
    assert trusts(load_pipeline(folder, bind={"reader": Reader(1.0)}), rows) == (True, True)
    changed = load_pipeline(folder, bind={"reader": Reader(1.5)})
    assert trusts(changed, rows) == (False, False) and "recalibrate" in caplog.text
    assert evaluate(changed, rows)["choice"]["coverage"]["value"] == 0
    changed.save_pretrained(tmp_path / "saved")
    assert trusts(load_pipeline(tmp_path / "saved", bind={"reader": Reader(1.5)}), rows) == (False, False)

    record([Reader(1.5)], rows_from(1000), tmp_path / "records")
    for source in (folder, tmp_path / "saved"):
        new = recalibrate(source, tmp_path / "records", tmp_path / "new", overwrite=True)
        assert trusts(load_pipeline(new, bind={"reader": Reader(1.5)}), rows) == (True, True)
        assert trusts(load_pipeline(new, bind={"reader": Reader(1.0)}), rows) == (False, False)


def test_records_of_another_member_are_not_verified(folder, tmp_path):
    vqa = load_pipeline(folder)
    for noise, is_verified in ((1.5, False), (1.0, True)):
        record([Reader(noise)], rows_from(5000, 20), records := tmp_path / str(noise))
        predict(vqa, records, records / "answers.jsonl")
        assert ('"verified": true' in (records / "answers.jsonl").read_text()) == is_verified


@pytest.fixture
def local(tmp_path):
    """An ensemble whose one member is a folder."""
    weights = shutil.copytree(tiny_smolvlm(), tmp_path / "weights")
    (slot,) = V3FusionPipeline(members={"ace": str(weights)}).slots.values()
    pool = record_set_of(choice_rows(400, skills={"ace": 4.0}))
    build_ensemble({"choice": pool}, [slot.config], "default", FitSettings())[0].save_pretrained(tmp_path / "ensemble")
    return tmp_path / "ensemble"


@pytest.mark.parametrize(
    ("binding", "is_same"),
    [
        (lambda _: {"device": "cpu", "dtype": "bfloat16"}, True),
        (lambda root: str(shutil.copytree(root / "weights", root / "moved")), True),
        (lambda _: str(tiny_leo()), False),
        (lambda _: {"quantize": "8bit"}, False),
        (lambda _: {"scoring": "options"}, False),
        (lambda _: {"choice_tiles": 1}, False),
        (lambda _: {"endpoint": "http://127.0.0.1:9"}, False),
    ],
)
def test_only_a_binding_that_moves_a_member_keeps_the_calibration(local, binding, is_same):
    vqa = load_pipeline(local, bind={"ace": binding(local.parent)})
    assert trusts(vqa, choice_rows(20, seed=1, skills={"ace": 4.0})) == (is_same, is_same)


def test_a_folder_that_was_trained_on_since_is_another_member(local):
    shutil.copy(tiny_leo() / "model.safetensors", local.parent / "weights")
    assert trusts(load_pipeline(local), choice_rows(20, seed=1, skills={"ace": 4.0})) == (False, False)


def test_a_column_s_name_is_never_taken_for_a_model_to_download():
    model = fitted(choice_rows(40, skills={"someone/model": 2.0}))
    with pytest.raises(ValueError, match="no recorded output for this question and no model"):
        V3FusionPipeline(model)({"question": "Which?", "choices": ["x", "y"], "images": []})


MEMBER_SOURCE = """
import torch

PROMPT = "Which?"

def scale():
    return 2

class Member:
    def __init__(self):
        self._tiles, self.layer, self.asked = 4, torch.nn.Linear(1, 1), []
        torch.nn.init.constant_(self.layer.weight, 0.5)
        torch.nn.init.zeros_(self.layer.bias)

    @staticmethod
    def offset(by=3):
        return by

    @torch.no_grad()
    def answer(self, questions):
        return [f"{PROMPT} {scale()} {self.offset()} first" for _ in questions]
"""


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("first", "second", False),
        ("Which?", "What?", False),
        ("return 2", "return 5", False),
        ("by=3", "by=6", False),
        ("= 4,", "= 7,", False),
        ("0.5", "0.25", False),
        ("class Member:", "# A comment.\n\nclass Member:", True),
    ],
)
def test_an_object_s_fingerprint_follows_its_code_settings_and_weights(old, new, is_same):
    def fingerprint(source):
        exec(source, module := {"__name__": "mine"})
        return object_fingerprint(module["Member"]())

    assert old in MEMBER_SOURCE
    assert (fingerprint(MEMBER_SOURCE) == fingerprint(MEMBER_SOURCE.replace(old, new))) == is_same


def test_an_endpoint_is_the_same_only_with_the_same_model_behind_it_and_the_same_scores(tmp_path):
    served = {"model": "old"}

    def reply(body):
        label = re.search(r"Hint: (\d)", str(body))
        return completion("ABC"[int(label[1]) if label else 0]) | served

    with mock(reply) as (url, _):
        record({"far": url}, rows_from(0, 200), tmp_path / "records")
        folder, rows = fit(tmp_path / "records", tmp_path / "ensemble"), rows_from(5000, 5)
        vqa = load_pipeline(folder, bind={"far": url})
        assert trusts(vqa, rows) == (True, True)
        assert trusts(load_pipeline(folder, bind={"far": {"endpoint": url, "top_logprobs": 0}}), rows) == (False, False)
        served["model"] = "new"
        assert trusts(vqa, rows) == (False, False)
