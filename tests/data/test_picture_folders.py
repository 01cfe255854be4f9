import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from leofusion.data import read_questions


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def labels(table):
    return {row["id"]: None if row["answer_index"] is None else row["choices"][row["answer_index"]] for row in table}


def test_a_flat_folder_gives_its_pictures_and_no_litter(tmp_path):
    make(tmp_path, "b; 1|2.JPG", "[a].heic", "c.pdf", "._c.png", "Thumbs.db", "__MACOSX/d.png", ".git/e.png", "f.txt")
    (tmp_path / "loop").symlink_to(tmp_path)
    rows = list(read_questions(tmp_path))
    assert [row["id"] for row in rows] == ["[a].heic", "b; 1|2.JPG", "c.pdf"]
    assert [row["images"] for row in rows] == [[str(tmp_path / row["id"])] for row in rows]
    assert {(row["question"], row["choices"], row["problem"]) for row in rows} == {("", None, None)}


@pytest.mark.parametrize("wrapper", ["", "photos/", "export/train/"])
def test_class_folders_are_the_choices_and_the_labels(tmp_path, wrapper):
    expected = {"1/x.png": "1", "B/2024/x.png": "B", "cafe\u0301/x.png": "café", "loose.png": None}
    make(tmp_path, *(wrapper + name for name in expected), "empty/notes.txt")
    table = read_questions(tmp_path, question="Which?")
    assert labels(table) == {wrapper + name: label for name, label in expected.items()}
    assert {(row["question"], *row["choices"], row["problem"]) for row in table} == {("Which?", "1", "B", "café", None)}


def test_given_choices_win_and_must_name_every_folder(tmp_path):
    make(tmp_path, "Red_Apple/1.png", "pear/1.png")
    table = read_questions(tmp_path, choices=["pear", "kiwi", "red apple"])
    assert [row["answer_index"] for row in table] == [2, 0]
    with pytest.raises(ValueError, match="class folder 'pear' is none of the choices 'kiwi', 'red apple'"):
        read_questions(tmp_path, choices=["kiwi", "red apple"])
    unlabelled = read_questions(tmp_path, choices=["kiwi", "fig"], columns={"answer": ""})
    assert set(labels(unlabelled).values()) == {None}
    assert [row["answers"] for row in read_questions(tmp_path, choices=[])] == [["Red_Apple"], ["pear"]]


def test_a_lone_folder_is_a_label_only_if_it_is_a_choice(tmp_path):
    make(tmp_path, "pear/1.png")
    assert [(row["choices"], row["answers"]) for row in read_questions(tmp_path)] == [(None, [])]
    assert labels(read_questions(tmp_path, choices=["fig", "pear"])) == {"pear/1.png": "pear"}
    assert labels(read_questions(tmp_path, choices=["fig", "kiwi"])) == {"pear/1.png": None}


def test_splits_are_not_classes_but_a_train_may_be(tmp_path):
    make(tmp_path, "train/car/1.png", "train/train/1.png", "Test/car/1.png")
    with pytest.raises(ValueError, match="splits Test, train; name one"):
        read_questions(tmp_path)
    assert read_questions(tmp_path / "train").choices == ["car", "train"]


def test_metadata_describes_the_pictures(tmp_path):
    make(tmp_path, "a/1.png", "b/2.png")
    (tmp_path / "metadata.csv").write_text("file_name,shelf\n./a/1.png,07\nb\\2.png,08\n")
    table = read_questions(tmp_path)
    assert labels(table) == {"a/1.png": "a", "b/2.png": "b"}
    assert [row["shelf"] for row in table] == ["07", "08"]
    (tmp_path / "metadata.csv").write_text("file_name,label\na/1.png,fig\nb/2.png,pear\n")
    assert labels(read_questions(tmp_path, choices=["pear", "fig"])) == {"a/1.png": "fig", "b/2.png": "pear"}


def test_only_a_file_of_questions_wins_over_the_pictures_beside_it(tmp_path):
    make(tmp_path, "1.png", "2.png", "1.json", "2.png.json", "answers.csv.journal")
    (tmp_path / "answers.csv").write_text("id,image,answer\n1.png,1.png,fig\n")
    (tmp_path / "labels.jsonl").write_text('{"id": "1.png", "answer": "fig"}\n')
    assert [row["id"] for row in read_questions(tmp_path)] == ["1.png", "2.png"]
    (tmp_path / "q.csv").write_text("image,question\n2.png,Why?\n")
    assert [row["question"] for row in read_questions(tmp_path)] == ["Why?"]


def test_a_question_choices_and_a_root_serve_a_table_of_labels(tmp_path):
    rows = [{"image": "1.png", "class": "red_apple"}, {"image": "2.png", "class": "fig"}]
    first, second = read_questions(rows, question="Which?", choices=["pear", "Red apple"], image_root=tmp_path)
    assert (first["images"], first["question"], first["answer_index"]) == ([str(tmp_path / "1.png")], "Which?", 1)
    assert "'fig'" in second["problem"]
    with pytest.raises(ValueError, match="is not a folder"):
        read_questions(rows, image_root=tmp_path / "none")


def test_a_label_follows_its_text_into_the_given_choices():
    row = {"question": "Old?", "choices": ["fig", "pear"], "answer_index": 0}
    (moved,) = read_questions([row], question="New?", choices=["pear", "kiwi", "fig"])
    assert (moved["question"], moved["answer_index"], moved["problem"]) == ("New?", 2, None)
    (scored,) = read_questions([row | {"model": [0.9, 0.1]}], choices=["pear", "fig"])
    assert scored["problem"] == "model holds scores for other choices than those given"


def test_defaults_fill_in_only_what_is_missing(tmp_path):
    make(tmp_path, "fig/1.png", "pear/1.png")
    fitted = ("Which?", ["pear", "kiwi", "fig"])
    assert [row["answer_index"] for row in read_questions(tmp_path).with_defaults(*fitted)] == [2, 0]
    assert read_questions(tmp_path, question="Other?").with_defaults(*fitted).choices == ["fig", "pear"]
    assert read_questions(tmp_path, choices=["fig", "pear"]).with_defaults(*fitted).choices == ["fig", "pear"]


def test_a_class_label_gives_the_choices(tmp_path):
    features = {"kind": {"names": ["1", "0", "cat"], "_type": "ClassLabel"}}
    table = pa.table({"img": ["a.png", "b.png", "c.png"], "kind": [1, 0, -1]})
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    pq.write_table(table, tmp_path / "train.parquet")
    rows = list(read_questions(tmp_path / "train.parquet"))
    assert [row["answer_index"] for row in rows] == [1, 0, None]
    assert rows[0]["choices"] == ["1", "0", "cat"]
