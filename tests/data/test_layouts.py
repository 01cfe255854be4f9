"""Published layouts load as they are."""

import base64
import json

import pyarrow.parquet as pq
import pytest

from leofusion.data import read_questions


def pick(rows, *keys):
    return [tuple(row[key] for key in keys) for row in rows]


def conversation(*texts):
    return [{"from": ("human", "gpt")[turn % 2], "value": text} for turn, text in enumerate(texts)]


def test_llava_gives_one_row_a_turn():
    records = [
        {"id": "a", "conversations": conversation("<image>\nContext: Look.\nWhich?\nA. x\nB. y", "The answer is B.")},
        {"id": "b", "conversations": conversation("What?\n<image>", "A cat.", "Is <image> a tag?", "Yes.")},
        {"id": "c", "conversations": []},
    ]
    rows = list(read_questions(records))
    assert pick(rows[:3], "id", "question", "hint", "choices", "answer_index", "answers", "group_id") == [
        ("a", "Which?", "Look.", ["x", "y"], 1, [], None),
        ("b-0", "What?", "", None, None, ["A cat."], "b"),
        ("b-1", "Is <image> a tag?", "", None, None, ["Yes."], "b"),
    ]
    assert pick(rows[3:], "id", "problem") == [("c", "the row holds no question")]


def test_ocrvqa_gives_one_row_a_question(tmp_path):
    book = {"imageURL": "http://example.com/a.jpg", "questions": ["Who?", "New?"], "answers": ["Ann", "Yes"]}
    (tmp_path / "dataset.json").write_text(json.dumps({"7": book, "8": {**book, "answers": ["Ann"]}}))
    *rows, uneven = read_questions(tmp_path)
    assert pick(rows, "id", "question", "answers", "images", "group_id") == [
        ("7-0", "Who?", ["Ann"], [book["imageURL"]], "7"),
        ("7-1", "New?", ["Yes"], [book["imageURL"]], "7"),
    ]
    assert (uneven["id"], uneven["problem"]) == ("8", "2 questions but 1 answers")


def test_lingoqa_gathers_the_references_of_a_question():
    records = [
        {"question_id": key, "segment_id": "s", "images": [b"1", b"2"], "question": key, "answer": answer}
        for key, answer in [("a", "Stop."), ("b", "No."), ("a", "Brake.")]
    ]
    table = read_questions(records)
    assert len(table) == 2
    assert pick(table, "id", "answers", "images", "group_id") == [
        ("a", ["Stop.", "Brake."], [b"1", b"2"], "s"),
        ("b", ["No."], [b"1", b"2"], "s"),
    ]


def test_vlmevalkit_rows_borrow_an_image_by_index(tmp_path):
    image = b"\xff\xd8\xff" + bytes(200_000)
    (tmp_path / "a.tsv").write_text(f"index\tquestion\timage\n1\tQ\t2\n2\tR\t{base64.b64encode(image).decode()}\n")
    assert pick(read_questions(tmp_path), "id", "images") == [("1", [image]), ("2", [image])]


def test_mmmu_markers_keep_their_images():
    record = {"question": "<image 2>?", "options": "['<image 1>', 'b']", "answer": "A"}
    (row,) = read_questions([{**record, "image_2": b"2", "image_1": b"1", "image_3": None}])
    assert pick([row], "question", "choices", "images") == [("<image 2>?", ["<image 1>", "b"], [b"1", b"2"])]


def test_mmmu_pro_vision_has_its_question_in_the_image():
    (row,) = read_questions([{"id": "a", "image": b"1", "options": "['x', 'y']", "answer": "B", "subject": "Art"}])
    assert row["question"] and pick([row], "answer_index", "category", "problem") == [(1, "Art", None)]


def test_aokvqa_is_multiple_choice_unless_its_choices_are_set_aside():
    records = [{"question": "Q", "choices": ["x", "y"], "correct_choice_idx": 1, "direct_answers": ["y", "z"]}]
    assert pick(read_questions(records), "answer_index", "answers") == [(1, [])]
    rows = read_questions(records, columns={"choices": ""})
    assert pick(rows, "choices", "answer_index", "answers") == [(None, None, ["y", "z"])]


@pytest.mark.parametrize(
    ("name", "count", "with_images"),
    [
        ("mmmu.parquet", 5, 5),
        ("mmmu_pro.parquet", 5, 5),
        ("aokvqa.json", 5, 0),
        ("ocrvqa.json", 2, 2),
        ("llava", 5, 4),
        ("vlmevalkit.tsv", 5, 5),
    ],
)
def test_real_samples(shared_data, name, count, with_images):
    rows = list(read_questions(shared_data / "layouts" / name))
    assert (len(rows), sum(bool(row["images"]) for row in rows)) == (count, with_images)
    assert all(row["problem"] is None and (row["answers"] or row["answer_index"] is not None) for row in rows)


def test_real_letters_agree_with_the_stored_indices(shared_data):
    path = shared_data / "pool_mmbench_logits" / "data.parquet"
    stored = pq.read_table(path)
    table = read_questions(path, columns={"answer": "answer"})
    assert "answer_index" not in table.columns and len(table.extra_columns) == 26
    member = table.extra_columns[0]
    assert pick(table, "answer_index", member) == pick(stored.to_pylist(), "answer_index", member)


def test_lettered_statements_in_a_question_are_not_its_options():
    turns = [{"from": "human", "value": "Which hold?\nA. p\nB. q\nA. only A\nB. both"}, {"from": "gpt", "value": "B"}]
    (row,) = read_questions([{"conversations": turns}])
    assert (row["question"], row["choices"]) == ("Which hold?\nA. p\nB. q", ["only A", "both"])
