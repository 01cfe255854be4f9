"""Each folder here was saved by the release that brought its format in, and is never written again."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image
from transformers import pipeline

from leofusion import V3FusionPipeline, predict, read_questions, record
from leofusion.records.record_files import recorded_members
from tests.support.tiny_leo import encode, load, picture, user
from tests.support.watched_member import Watched, questions

each_format = pytest.mark.parametrize("folder", sorted(Path(__file__).parent.glob("v*")), ids=lambda path: path.name)


@each_format
def test_a_stored_ensemble_gives_the_answers_that_it_gave(folder):
    cases = [json.loads(line) for line in (folder / "answers.jsonl").read_text(encoding="utf-8").splitlines()]
    results = pipeline("v3fusion-vqa", model=str(folder))([case["row"] for case in cases])
    for result, case in zip(results, cases, strict=True):
        assert list(result["members"]) == case["members"]
        assert {key: result[key] for key in case["result"]} == pytest.approx(case["result"], abs=1e-4)


@pytest.mark.parametrize(
    "folder", sorted(path.parent for path in Path(__file__).parent.glob("v*/leo")), ids=lambda path: path.name
)
def test_a_stored_leo_gives_the_logits_that_it_gave(folder):
    model, processor = load(folder / "leo")
    logits = model(**encode(processor, [user(picture(70, 40), "What is it?")])).logits[0, -1, 3:35]
    assert logits.tolist() == pytest.approx(json.loads((folder / "leo_logits.json").read_text()), abs=1e-3)


def bitmap_questions(folder):
    """Uncompressed, so that the files' bytes do not depend on a library's version."""
    rows = questions(folder, 4)
    for row in rows:
        Image.open(row["image"]).save(bitmap := Path(row["image"]).with_suffix(".bmp"))
        row["image"] = str(bitmap)
    rows[2] |= {"choices": None, "answer_index": None, "answer": "about 3"}
    return rows


def versioned():
    """A fingerprint of code differs from one Python to the next."""
    member = Watched()
    member.version = "1"
    return member


@each_format
def test_stored_records_replay_and_stored_runs_go_on(folder, tmp_path):
    rows, copy = bitmap_questions(tmp_path), shutil.copytree(folder, tmp_path / "copy")
    live = V3FusionPipeline(members=[Watched()])(rows)
    replayed = V3FusionPipeline(members=[{"name": "watched"}])(list(read_questions(copy / "records")))
    assert [result["answer"] for result in replayed] == [result["answer"] for result in live[:3]]
    record([recorded := versioned()], rows, copy / "records")
    predict(predicted := versioned(), rows, copy / "predicted.jsonl")
    assert recorded.asked == predicted.asked == [3] and len(read_questions(copy / "records")) == 4


def test_format_1_keeps_the_resolution_that_it_had(tmp_path):
    folder = Path(__file__).with_name("v1")
    pipeline("v3fusion-vqa", model=str(folder)).save_pretrained(tmp_path)
    configs = pipeline("v3fusion-vqa", model=str(tmp_path)).model.config.member_configs
    configs += recorded_members(read_questions(folder / "records"))
    assert {(config.resolution, config.scoring) for config in configs} == {("native", "letters")}
    assert load(folder / "leo")[1].image_processor.tiling == "native"


def test_answers_of_format_1_that_were_edited_are_kept(tmp_path):
    rows, copy = bitmap_questions(tmp_path), shutil.copytree(Path(__file__).with_name("v1"), tmp_path / "copy")
    out = copy / "predicted.jsonl"
    out.write_text(out.read_text().replace('"verified": false', '"verified": true', 1))
    with pytest.raises(FileExistsError, match="has been edited"):
        predict(Watched(), rows, out)
