"""Labels from a file of their own, joined to the data's rows."""

import json

import openpyxl
import pytest

from leofusion.data import QuestionTable, read_questions
from leofusion.data.corrections import with_labels
from leofusion.data.review_log import Entry, entry_line, undo_line
from leofusion.processing.questions import right_option

FRUIT = ["apple", "pear", "plum"]


def table(*ids, **more):
    return read_questions([{"id": i, "image": f"{i}.jpg", "question": "Which?", "choices": FRUIT} | more for i in ids])


@pytest.fixture
def join(tmp_path):
    def join(tables, content, name="labels.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return with_labels(tables, path)

    return join


def labels_of(tables):
    rows = [row for table in tables for row in table if "sampling" in row]
    return {row["id"]: (right_option(row) or row["answers"][0], row["sampling"]) for row in rows}


def reviewed(row_id, answer, sampling="random", choices=FRUIT):
    return entry_line(Entry(row_id, answer, sampling, f"{row_id}.jpg", "Which?", choices))


def test_corrections_win_and_keep_their_rows_standing(join):
    data = table("a", "b", answer="apple")
    [joined] = join([data], "\ufeffID;Answer\r\nb; Pear \r\nb;pear\r\na;\r\n")
    assert labels_of([joined]) == labels_of([joined]) == {"a": ("apple", "random"), "b": ("pear", "random")}
    assert isinstance(joined, QuestionTable) and len(joined) == 2 and joined.states_images
    assert [right_option(row) for row in data] == ["apple", "apple"]


def test_a_correction_mends_a_label_that_was_no_option(join):
    rows = [{"id": i, "question": "Which?", "choices": FRUIT, "answer": a} for i, a in enumerate(["pear", "aple"])]
    [joined] = join([read_questions(rows)], "id,answer\n1,apple")
    assert [(right_option(row), row["problem"]) for row in joined] == [("pear", None), ("apple", None)]


def test_labels_for_only_some_rows_are_chosen_unless_the_file_says_otherwise(join, caplog):
    assert labels_of(join([table("a", "b")], "id,answer\na,B\nb,C")) == {
        "a": ("pear", "random"),
        "b": ("plum", "random"),
    }
    assert labels_of(join([table("a", "b")], "id,answer,sampling\na,pear,Random")) == {"a": ("pear", "random")}
    assert not caplog.text
    assert labels_of(join([table("a", "b")], "id,answer\na,pear")) == {"a": ("pear", "chosen")}
    assert "`sampling`" in caplog.text


def test_a_corrected_output_of_predict_is_read_by_its_answer_and_proves_no_bound(join):
    lines = [
        {"id": "a", "answer": "plum", "answer_index": 0, "verified": False, "members": {"m": {"answer": "apple"}}},
        {"id": "b", "answer": "pear", "answer_index": 1, "verified": True, "members": {}},
    ]
    joined = join([table("a", "b")], "\n".join(map(json.dumps, lines)), "answers.jsonl")
    assert labels_of(joined) == {"a": ("plum", "chosen"), "b": ("pear", "chosen")}


def test_a_workbooks_numbers_are_ids_and_option_texts(tmp_path):
    book = openpyxl.Workbook()
    for cells in (["My labels"], ["id", "label"], [7, 1], [8, 2]):
        book.active.append(cells)
    book.save(tmp_path / "labels.xlsx")
    joined = with_labels([table(7, 8, choices=["1", "2", "3"])], tmp_path / "labels.xlsx")
    assert labels_of(joined) == {7: ("1", "random"), 8: ("2", "random")}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,answer\nz,pear", "id 'z' is not in the data"),
        ("id,answer\nb,pear", "id 'b' is ambiguous"),
        ("id,answer\na,pear\na,plum", "id 'a' has two labels, 'pear' and 'plum'"),
        ("id,answer\na,peer", "id 'a': 'peer' is none of its options; did you mean 'pear'"),
        ("id,answer\na,1", "id 'a': '1' is none of its options"),
        ("id,answer,sampling\na,pear,yes", "id 'a': `sampling` is"),
        ("id,answer,correction\na,pear,plum", "could both hold the labels"),
        ("id,note\na,pear", "no `answer` column"),
        ("answer,note\npear,a", "no `id` column"),
        ("id,answer\n,pear", "has no id"),
        ("id,answer\na,", "there are no labels"),
        (reviewed("a", "kiwi", choices=["kiwi", "fig"]), "id 'a': 'kiwi' is none of its options"),
        (reviewed("a", "pear").replace(b"a.jpg", b"x.jpg"), "id 'a' was labelled as 'x.jpg'"),
        (reviewed("a", "pear").replace(b": 1,", b": 2,"), "newer leofusion"),
        (reviewed("a", "pear") + b"{oops\n", "line 2 is not valid JSON"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(join, content, message):
    with pytest.raises(ValueError, match=f"labels.csv: .*{message}"):
        join([table("a", "b"), table("b")], content)


def test_in_reviews_file_a_rows_last_whole_line_counts(join):
    lines = [
        reviewed("a", "pear", "chosen"),
        reviewed("b", "pear"),
        undo_line("b"),
        reviewed("c", None),
        reviewed("d", "apple", "chosen"),
        reviewed("a", "plum"),
        reviewed("b", "plum")[:50],
    ]
    joined = join([table(*"abcd")], b"".join(lines), "labels.jsonl")
    assert labels_of(joined) == {"a": ("plum", "random"), "d": ("apple", "chosen")}


def test_rows_take_reviews_question_and_all_like_lists_take_its_typed_options(join):
    bare = read_questions([{"id": i, "image": f"{i}.jpg"} for i in "bcdf"])
    other = table("e", choices=["yes", "no"])
    second_round = reviewed("d", "fig", choices=[*FRUIT, "kiwi"])
    content = reviewed("b", "kiwi") + reviewed("c", "Kiwi") + second_round
    joined = join([table("a", answer="plum"), bare, other], content, "labels.jsonl")
    rows = [row for table in joined for row in table]
    assert [row["choices"] for row in rows] == [[*FRUIT, "kiwi", "fig"]] * 5 + [["yes", "no"]]
    assert [right_option(row) for row in rows] == ["plum", "kiwi", "kiwi", "fig", None, None]
    assert {row["question"] for row in rows} == {"Which?"}


def test_labels_outlast_an_ensembles_question_and_options(join):
    [joined] = join([read_questions([{"id": i, "image": f"{i}.jpg"} for i in "ab"])], "id,answer\na,Pear\nb,fig")
    rows = list(joined.with_defaults("Which?", FRUIT))
    assert [(right_option(row), row["problem"]) for row in rows] == [
        ("pear", None),
        (None, "the answer 'fig' is none of the choices"),
    ]


def task(data, *answers, cancelled=False):
    results = [[{"type": "choices", "from_name": "choice", "value": {"choices": [answer]}}] for answer in answers]
    return {"id": 1, "data": data, "annotations": [{"result": r, "was_cancelled": cancelled} for r in results]}


def test_label_studios_full_export(join):
    tasks = [
        task({"id": "a", "image": "elsewhere.jpg"}, "pear", "pear"),
        task({"image": "/data/upload/3/0a1b2c3d-my_fig_2.jpg"}, "plum"),
        task({"image": "/data/local-files/?d=photos/new/c.jpg"}, "apple"),
        task({"image": "s3://bucket/old/c.jpg"}, "apple", cancelled=True),
        task({"image": "never-labelled.jpg"}),
    ]
    data = [table("a", "my fig (2)", "old/c", "new/c")]
    expected = {"a": ("pear", "chosen"), "my fig (2)": ("plum", "chosen"), "new/c": ("apple", "chosen")}
    assert labels_of(join(data, json.dumps(tasks), "export.json")) == expected
    with pytest.raises(ValueError, match="image 'c.jpg' is ambiguous"):
        join(data, json.dumps([task({"image": "/data/upload/3/0a1b2c3d-c.jpg"}, "pear")]), "export.json")
    with pytest.raises(ValueError, match="id 'a' has two labels"):
        join(data, json.dumps([task({"id": "a"}, "pear", "plum")]), "export.json")


def test_label_studios_short_export_is_not_joined_by_its_task_numbers(join):
    noted = {"annotator": 1, "annotation_id": 5, "lead_time": 2.5}
    records = [
        {"image": "/data/upload/1/0a1b2c3d-2.jpg", "id": 1, "fruit": "a ripe one", **noted},
        {"image": "/data/upload/1/ffffffff-1.jpg", "id": 2, "fruit": "green", **noted},
    ]
    joined = join([table(1, 2, choices=None)], json.dumps(records), "export.json")
    assert labels_of(joined) == {1: ("green", "random"), 2: ("a ripe one", "random")}
