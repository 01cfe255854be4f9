"""Each format is read back by a library that did not write it, or by its own reader with none of our code."""

import csv
import json
import sys

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import leofusion
from leofusion import V3FusionPipeline, evaluate, predict
from leofusion.data.sources import open_source
from leofusion.inference.answer_columns import AnsweredRow
from leofusion.inference.answer_files import write_answers
from leofusion_cli.main import main
from tests.support.watched_member import Watched, questions

each_table = pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
FORMULA = '=HYPERLINK("x", "Grüße")'


def read(path):
    """As text, with "" for an empty cell."""
    if path.suffix == ".csv":
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))
    frame = pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_excel(path, dtype=object)
    return frame.astype(object).where(frame.notna(), "").map(str).to_dict("records")


class Unnumbered(Watched):
    def score_choices(self, questions):
        return [[0.0, 0.0, 5.0] if question.text == "Which?" else None for question in questions]


@each_table
def test_a_table_has_the_own_columns_and_the_results(tmp_path, suffix):
    rows = questions(tmp_path, 3)
    results = V3FusionPipeline(members=[Watched()])(rows)
    for row in rows:
        row |= {"sku": "007", "score": "mine", "response": "red", "image": (tmp_path / row["image"]).read_bytes()}
        row |= {"watched::seconds": 1.0}
    rows[1]["image"] = b"broken"
    predict(Watched(), rows, out := tmp_path / f"answers{suffix}")
    first, failed, last = read(out)
    own = ["id", "question", "choices", "data_answer_index", "sku", "data_score", "data_response"]
    assert list(first)[:8] == [*own, "answer"]
    assert (first["sku"], first["data_score"], first["verified"], first["error"]) == ("007", "mine", "False", "")
    assert (last["answer"], last["watched_answer"]) == (results[2]["answer"],) * 2
    assert (failed["id"], failed["answer"]) == ("q1", "") and "not in a known image format" in failed["error"]
    right = [results[number]["answer_index"] == rows[number]["answer_index"] for number in (0, 2)]
    assert evaluate(answers=out, data=rows)["score"]["value"] == pytest.approx(sum(right) / 3)


@each_table
def test_a_table_is_resumed_but_never_shrunk_or_written_over_once_edited(tmp_path, suffix):
    rows, member, out = questions(tmp_path, 4), Watched(), tmp_path / f"answers{suffix}"
    predict(member, rows, out, limit=2)
    predict(member, rows, out, limit=3)
    predict(member, rows, out, limit=1)
    assert member.asked == [0, 1, 2] and len(read(out)) == 3
    out.write_bytes(edited := out.read_bytes() + b"mine")
    with pytest.raises(FileExistsError, match="has been edited"):
        predict(member, rows, out)
    assert out.read_bytes() == edited


def test_an_unknown_extension_gets_json_lines(tmp_path, caplog):
    predict(Watched(), questions(tmp_path, 1), tmp_path / "answers.xls")
    assert json.loads((tmp_path / "answers.xls").read_text())["id"] == "q0"
    assert "will hold JSON Lines" in caplog.text


def written(path, own, result):
    write_answers(path, path.suffix, lambda: [AnsweredRow("-a.png", own, result)])
    return path


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    own = {"=note": "#N/A", "bell": "a\x07", "code": 10**17 + 1, "change": "-5.5"}
    result = {"answer": FORMULA, "verified": True}
    header, row = openpyxl.load_workbook(written(tmp_path / "a.xlsx", own, result)).active.iter_rows()
    assert [cell.value for cell in row] == ["-a.png", "#N/A", "a_x0007_", "100000000000000001", "-5.5", FORMULA, True]
    assert {cell.data_type for cell in (*header, *row[:-1])} == {"s"}
    (line,) = read(written(tmp_path / "a.csv", own, result))
    assert (line["id"], line["'=note"], line["change"], line["answer"]) == ("'-a.png", "#N/A", "-5.5", f"'{FORMULA}")


@settings(max_examples=40, derandomize=True)
@given(st.text("=+-@'\"1aä,\n", min_size=1, max_size=5))
def test_our_reader_gets_back_the_text_that_a_csv_guards(tmp_path_factory, text):
    path = written(tmp_path_factory.getbasetemp() / "guarded.csv", {}, {"answer": text, "verified": True})
    assert [record["answer"] for record in open_source(path, ()).scan(["answer"])] == [text]
    assert not read(path)[0]["answer"].startswith(("=", "+", "@"))


def test_each_field_gets_columns_of_its_name(tmp_path):
    total = {"answer": "RM 5", "value": 5.0, "score": 0.9, "verified": True, "members": {"m": {"answer": "5"}}}
    fields = {"total": total, "cost": {"answer": "low"}, "date": {"answer": "?", "value": None}}
    frame = pd.read_parquet(written(tmp_path / "a.parquet", {"Total": "mine"}, {"fields": fields, "cost": 0.25}))
    assert list(frame)[:6] == ["id", "data_Total", "total", "total_score", "total_verified", "cost"]
    expected = {"total": 5.0, "total_answer": "RM 5", "total_m_answer": "5", "cost": "low", "cost_": 0.25, "date": None}
    assert frame.iloc[0][list(expected)].to_dict() == expected


def test_an_ensemble_s_own_question_serves_folders(tmp_path):
    for row, name in zip(questions(tmp_path, 2), ("Blue", "red"), strict=True):
        (tmp_path / "photos" / name).mkdir(parents=True)
        (tmp_path / row["image"]).rename(tmp_path / "photos" / name / "1.png")
    vqa, photos, out = V3FusionPipeline(members=[Unnumbered()]), tmp_path / "photos", tmp_path / "answers.csv"
    with pytest.raises(ValueError, match="The data has no question.*--question"):
        predict(vqa, photos, out)
    vqa.model.config.question, vqa.model.config.choices = "Which?", ["red", "green", "blue"]
    assert evaluate(vqa, photos)["score"]["value"] == 0.5
    (tmp_path / "labels.csv").write_text("id,answer\nred/1.png,blue\n")
    assert evaluate(vqa, photos, labels=tmp_path / "labels.csv")["score"]["value"] == 1
    (photos / "red").rename(photos / "2024")
    predict(vqa, photos, out)
    assert [list(row.values())[:2] for row in read(out)] == [["2024/1.png", "blue"], ["Blue/1.png", "blue"]]


def test_members_take_the_place_of_a_model(tmp_path):
    rows = questions(tmp_path, 1)
    result = leofusion.ask(rows[0]["image"], "Question 0", ["a", "b", "c"], members=[Watched("x"), Watched("y")])
    assert list(result["members"]) == ["x", "y"]
    with pytest.raises(ValueError, match="a model or members, not both"):
        predict(Watched(), rows, tmp_path / "a.csv", members=[Watched()])


def test_ask_prints_lines_on_a_terminal_and_otherwise_json(monkeypatch, capsys):
    members = {"a": {"answer": "2021"}, "long": {"answer": None}}
    result = {"answer": "2021", "score": 0.934, "verified": True, "members": members}
    monkeypatch.setattr(leofusion, "ask", lambda **_: result)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    main(["ask", "chart.png"])
    assert capsys.readouterr().out == "2021\n\nScore 0.93, verified\n  a     2021\n  long  (no answer)\n"
    main(["ask", "chart.png", "--json"])
    assert json.loads(capsys.readouterr().out) == result
