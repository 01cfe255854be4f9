import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from scipy import special

from leofusion import Question, V3FusionPipeline, read_questions, record
from leofusion.data.row_fingerprints import content_key, row_fingerprint
from leofusion_cli.main import main
from tests.support.synthetic_records import written
from tests.support.tiny_leo import picture, tiny_leo, tiny_smolvlm
from tests.support.watched_member import Watched, questions


def stored(folder):
    return pq.read_table(folder / "records.parquet").to_pylist()


def test_records_hold_the_questions_and_each_member_s_outputs_but_no_image(tmp_path):
    rows, member = questions(tmp_path, 3), Watched()
    rows[2] |= {"choices": None, "answer_index": None, "answer": "about 3"}
    assert not record([member], rows, tmp_path / "out").failures
    records, asked = stored(tmp_path / "out"), [Question.from_row(row) for row in rows]
    assert [(r["id"], r["answer_index"], r["answers"]) for r in records] == [
        ("q0", 0, []),
        ("q1", 1, []),
        ("q2", None, ["about 3"]),
    ]
    assert np.allclose([r["watched"] for r in records[:2]], special.log_softmax(member.score_choices(asked[:2]), 1))
    assert [records[2]["watched::text"]] == member.answer(asked[2:])
    assert np.allclose([r["watched::embedding"] for r in records], member.embed(asked))
    assert all(r["watched::seconds"] > 0 and not r.keys() & {"image", "images"} for r in records)
    assert list(map(content_key, read_questions(tmp_path / "out"))) == list(map(content_key, read_questions(rows)))


def test_stored_fingerprints_keep_their_values(tmp_path):
    """Journals and published ensembles hold them."""
    picture(4, 4).save(tmp_path / "a.bmp")
    (row,) = read_questions([{"image": tmp_path / "a.bmp", "question": "Which?", "choices": ["a", "b"]}])
    assert (row_fingerprint(row), content_key(row)) == ("348d0db2c18baf94", 7094665154116054114)


def test_replaying_real_members_gives_their_live_answers(tmp_path):
    models = {"leo": tiny_leo(), "smol": tiny_smolvlm()}
    members = {name: {"model": str(folder), "max_new_tokens": 3} for name, folder in models.items()}
    rows = questions(tmp_path, 2) + [{"image": picture(), "question": "What?"}]
    record(members, rows, tmp_path / "out", dtype="float32")
    live = V3FusionPipeline(members=members, dtype="float32")(rows)
    records = list(read_questions(tmp_path / "out"))
    replayed = V3FusionPipeline(members=[{"name": name} for name in members])(records)
    assert [result["answer"] for result in replayed] == [result["answer"] for result in live]
    assert replayed[0]["probabilities"] == pytest.approx(live[0]["probabilities"], abs=1e-5)
    assert records[2]["smol::text"] in json.loads(records[2]["leo::ratings"])


def test_more_rows_and_more_members_cost_only_what_is_new(tmp_path):
    rows, first, second = questions(tmp_path, 5), Watched("first"), Watched("second")
    record([first], rows, tmp_path / "out", limit=2)
    record([first], [row | {"answer_index": 0} for row in rows], tmp_path / "out")
    record([second], rows, tmp_path / "out")
    assert first.asked == second.asked == [0, 1, 2, 3, 4]
    assert [(r["answer_index"], len(r["first"]), len(r["second"])) for r in stored(tmp_path / "out")] == [
        (number % 3, 3, 3) for number in range(5)
    ]


def test_the_command_reports_bad_rows_goes_on_and_retries_them(tmp_path, capsys):
    rows = questions(tmp_path, 4)
    rows[1]["choices"], intact = ["only"], (tmp_path / "2.png").read_bytes()
    (tmp_path / "2.png").write_bytes(intact[:60])
    command = ["record", "--members", str(tiny_smolvlm()), "--data", str(tmp_path / "q.jsonl")]
    written(tmp_path / "q.jsonl", rows)
    assert main([*command, "--out", str(tmp_path / "out")]) == 3
    shown = capsys.readouterr().err
    assert "Row q1: only one choice" in shown and "Row q2: Cannot read image" in shown and "2 of 4 rows failed" in shown
    before = {r["id"]: r[str(tiny_smolvlm())] for r in stored(tmp_path / "out")}
    assert {key: bool(scores) for key, scores in before.items()} == {"q0": True, "q2": False, "q3": True}
    written(tmp_path / "q.jsonl", questions(tmp_path, 4))
    assert main([*command, "--out", str(tmp_path / "out")]) == 0
    assert all(r[str(tiny_smolvlm())] for r in stored(tmp_path / "out")) and len(stored(tmp_path / "out")) == 4


def test_a_resume_with_other_data_settings_or_weights_is_refused_and_changes_nothing(tmp_path):
    rows, out = questions(tmp_path, 3), tmp_path / "out"
    members = {"smol": {"model": str(shutil.copytree(tiny_smolvlm(), tmp_path / "smol")), "answer_prefix": ""}}
    record(members, rows, out)
    before = {path: path.read_bytes() for path in out.rglob("*.*")}

    def refused(cause, members=members, rows=rows, **settings):
        with pytest.raises(ValueError, match=cause):
            record(members, rows, out, **settings)
        assert {path: path.read_bytes() for path in before} == before

    refused("other data: row 1 differs", rows=rows[::-1])
    refused("other data: row 1 differs", members=[Watched()], rows=rows[::-1])
    refused("other data: row 3 differs", rows=[*rows[:2], rows[2] | {"image": rows[0]["image"]}])
    refused("other settings: scoring", scoring="options")
    refused("other settings: choice_tiles, open_tiles", max_tiles=1)
    refused("other settings: dtype", dtype="float16")
    refused("another answer prefix", members={"smol": members["smol"] | {"answer_prefix": "Answer:"}})
    shutil.copy(tiny_leo() / "model.safetensors", tmp_path / "smol")
    refused("other settings: .*weights")


def test_records_from_elsewhere_are_never_replaced(tmp_path):
    (tmp_path / "records.parquet").write_bytes(b"mine")
    with pytest.raises(ValueError, match="exists without its journals"):
        record([Watched()], questions(tmp_path, 1), tmp_path)
    assert (tmp_path / "records.parquet").read_bytes() == b"mine"


def test_a_member_cannot_take_a_question_s_column(tmp_path):
    with pytest.raises(ValueError, match="cannot be named 'Answer'"):
        record([Watched("Answer")], questions(tmp_path, 1), tmp_path / "out")


def test_a_member_that_gives_plain_text_but_can_rate_is_asked_to(tmp_path):
    (rater := Watched("rater")).rate = lambda questions, answers: [[-1.5] * len(texts) for texts in answers]
    rows = [row | {"choices": None, "answer_index": None} for row in questions(tmp_path, 1)]
    record([rater, Watched("another")], rows, tmp_path / "out")
    (row,) = stored(tmp_path / "out")
    assert json.loads(row["rater::ratings"])[row["another"]] == -1.5


def test_a_run_begun_in_an_automatic_dtype_does_not_go_on_in_another(tmp_path, monkeypatch):
    members, rows = [{"model": str(tiny_smolvlm()), "answer_prefix": ""}], questions(tmp_path, 3)
    monkeypatch.setattr("leofusion.records.member_journals.best_dtype", lambda _: torch.float32)
    record(members, rows, tmp_path / "out", limit=1)
    monkeypatch.setattr("leofusion.records.member_journals.best_dtype", lambda _: torch.bfloat16)
    with pytest.raises(ValueError, match=r"other settings: dtype \(float32\)"):
        record(members, rows, tmp_path / "out")
    assert not record(members, rows, tmp_path / "out", dtype="float32").failures


def test_a_smaller_limit_never_shrinks_the_records(tmp_path):
    rows, out = questions(tmp_path, 5), tmp_path / "out"
    record([Watched()], rows, out)
    before = (out / "records.parquet").read_bytes()
    assert not record([Watched()], rows, out, limit=2).failures
    with pytest.raises(ValueError, match="has 5 rows, and this run would leave 2"):
        record([Watched("another")], rows, out, limit=2)
    assert (out / "records.parquet").read_bytes() == before


def test_mended_labels_are_written_and_one_that_was_spoilt_is_reported(tmp_path):
    rows = questions(tmp_path, 3)
    record([Watched()], rows, tmp_path / "out")
    rows[0]["answer_index"], rows[1]["answer_index"] = 2, 9
    assert list(record([Watched()], rows, tmp_path / "out").failures) == [1]
    assert [row["answer_index"] for row in stored(tmp_path / "out")] == [2, 2]
