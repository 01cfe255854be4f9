"""What the columns of a row come to mean."""

import base64
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from leofusion.data import read_questions
from leofusion.data.cells import as_list, as_numbers

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(200, 256))


def one(**fields):
    (row,) = read_questions([{"question": "Q", **fields}])
    return row


def indices(labels, choices, **options):
    rows = [{"question": "Q", "choices": choices, "answer": label} for label in labels]
    return [row["answer_index"] for row in read_questions(rows, **options)]


@pytest.mark.parametrize(
    ("labels", "choices", "expected"),
    [
        (["b", "(C)", "A.", "B. y"], ["x", "y", "z"], [1, 2, 0, 1]),
        ([1, "2", 0.0], ["x", "y", "z"], [1, 2, 0]),
        ([1, 3], ["x", "y", "z"], [0, 2]),
        (["Y", "x"], ["x", "y"], [1, 0]),
        (["1", "7"], ["1", "7", "9"], [0, 1]),  # "7" is no index, so "1" is text as well.
        (["A", "O"], ["O", "B", "A"], [2, 0]),
        (["A", "B"], ["A", "B"], [0, 1]),  # Two readings fit, and agree.
        (["E. coli"], ["E. coli", "b", "c", "d", "e"], [0]),
        (["B", "?", None, "", -1], ["x", "y"], [1, None, None, None, None]),
    ],
)
def test_a_label_column_has_one_reading(labels, choices, expected):
    assert indices(labels, choices) == expected


def test_numbers_that_could_count_from_0_or_from_1_are_refused_until_one_is_named():
    labels = [1, 2, 1]
    choices = ["good", "bad", "cannot tell"]
    with pytest.raises(ValueError, match="'bad' as an index from 0 and 'good' as a position from 1"):
        indices(labels, choices)
    assert indices(labels, choices, columns={"answer_index": "answer"}) == [1, 2, 1]
    assert indices(labels, choices, columns={"answer_position": "answer"}) == [0, 1, 0]


def test_two_readings_that_fit_and_differ_are_refused_until_one_is_named():
    labels = ["1", "2"]
    choices = ["1", "2", "3"]
    with pytest.raises(ValueError, match="'answer' is ambiguous: '1' is '2' as an index from 0 and '1' as an option"):
        indices(labels, choices)
    assert indices(labels, choices, columns={"answer_index": "answer"}) == [1, 2]
    assert indices(labels, choices, columns={"answer_text": "answer"}) == [0, 1]


def test_a_limit_does_not_change_the_reading():
    assert indices(["1", "7"], ["1", "7", "9"], limit=1) == [0]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"question": " "}, "the question is empty"),
        ({"question": ["Q"]}, "question: expected text, found a list"),
        ({"choices": ["x", ""]}, "only one choice, 'x'"),
        ({"choices": "['x', 'y]"}, "check its quotes"),
        ({"choices": ["x", "", "z"], "answer": "B"}, "'B', read as a letter, is none of the choices"),
        ({"choices": ["x", "y"], "answer_index": 2}, "'2', read as an index from 0"),
        ({"answers": ["x"], "answer_scores": [1, 1]}, "2 answer_scores for 1 answers"),
        ({"answers": ["x"], "answer_scores": [3]}, "between 0 and 1"),
        ({"image": "data:image/png;base64,!!"}, "base64 is damaged"),
        ({"question": "<image 2>?", "image_1": None, "image_2": "b.png"}, "image_1 is empty"),
        ({"choices": list(range(10_001))}, "limit of 10,000"),
        ({"images": ["a.png"] * 257}, "limit of 256"),
        ({"hint": "x" * 100_000}, "limit of 100,000"),
    ],
)
def test_a_bad_row_says_why_and_the_rest_go_on(fields, cause):
    bad, good = read_questions([{"id": "bad", "question": "Q", **fields}, {"question": "Q"}])
    assert bad["id"] == "bad" and cause in bad["problem"]
    assert good["id"] == 1 and good["problem"] is None


@pytest.mark.parametrize(
    "cell",
    ["x|1,000", "x; 1,000", "x\n1,000", "x, 1,000", "[x, 1,000]", {"B": "1,000", "A": "x"}, np.array(["x", "1,000"])],
)
def test_spellings_of_choices(cell):
    assert one(choices=cell)["choices"] == ["x", "1,000"]


@pytest.mark.parametrize("names", ["ABCD", "abcd", [f"Option {n}" for n in "1234"], [f"choice_{n}" for n in "abcd"]])
def test_option_columns_keep_gaps_and_drop_the_empty_tail(names):
    row = one(**dict(zip(names, ["x", None, 3.0, ""], strict=True)), answer="C")
    assert (row["choices"], row["answer_index"]) == (["x", "", "3"], 2)


@pytest.mark.parametrize("outputs", [("cat", "cat"), ("dog", "a pet"), ([0.1, 0.9], [0.5, 0.5])])
def test_members_named_a_and_b_are_not_options(outputs):
    row = one(answer="cat", a=outputs[0], b=outputs[1])
    assert (row["choices"], row["answers"], (row["a"], row["b"])) == (None, ["cat"], outputs)


@pytest.mark.parametrize(
    ("fields", "answers"),
    [
        ({"answer": 0}, ["0"]),
        ({"answer": "None"}, ["None"]),
        ({"answer": "[2014, 2016]"}, ["[2014, 2016]"]),
        ({"answer": "['24/7', '3.429']", "options": "[]"}, ["24/7", "3.429"]),
        ({"answer": "x", "answers": [{"answer": "x"}, {"answer": "y"}]}, ["x", "y"]),
        ({"answers": "red, white|pink"}, ["red, white", "pink"]),
        ({"answer": "?"}, []),
    ],
)
def test_references_of_an_open_question(fields, answers):
    row = one(**fields)
    assert (row["choices"], row["answer_index"], row["answers"]) == (None, None, answers)


def test_images_come_undecoded(tmp_path):
    encoded = base64.b64encode(PNG).decode()
    url = "https://example.com/a;b.png"
    cells = ["img/a.png", "img\\a.png; b.png", url, encoded, f"data:image/png;base64,{encoded}", [encoded, url], None]
    (tmp_path / "a.json").write_text(json.dumps([{"question": "Q", "image": cell} for cell in cells]))
    a = str(tmp_path / "img" / "a.png")
    b = str(tmp_path / "b.png")
    assert [row["images"] for row in read_questions(tmp_path)] == [[a], [a, b], [url], [PNG], [PNG], [PNG, url], []]
    picture = Image.new("RGB", (1, 1))
    assert one(images=[picture, {"bytes": PNG, "path": "x.png"}, tmp_path / "b.png"])["images"] == [picture, PNG, b]


def test_mapped_columns_win_and_find_the_header(tmp_path):
    (tmp_path / "a.csv").write_text("Mein Test\nFrage;question;Antwort;Notiz\nWas?;no;Das;x\n")
    table = read_questions(tmp_path, columns={"question": "frage", "answer": "Antwort"})
    assert [(row["question"], row["answers"]) for row in table] == [("Was?", ["Das"])]
    assert table.extra_columns == ["Notiz"]
    with pytest.raises(ValueError, match="no column 'Bild'"):
        read_questions(tmp_path, columns={"image": "Bild"})
    with pytest.raises(ValueError, match="cannot map a column to 'frage'"):
        read_questions(tmp_path, columns={"frage": "question"})


def test_a_members_text_stays_text_beside_its_scores(tmp_path):
    lines = ["question\tchoices\tm\tm::embedding", "Q\tx|y\t[0.5, -inf]\t[1]", "R\t\t[2014, 2016]\t[2]", "S\t\t007\t"]
    (tmp_path / "a.tsv").write_text("\n".join(lines))
    cells = [(row["m"], row["m::embedding"]) for row in read_questions(tmp_path)]
    assert cells == [([0.5, -np.inf], [1.0]), ("[2014, 2016]", [2.0]), ("007", None)]


@given(st.lists(st.text(st.characters(codec="utf-8")), max_size=6))
def test_a_list_survives_being_printed(items):
    for text in (repr(items), json.dumps(items), "[" + "\n ".join(map(repr, items)) + "]"):
        assert as_list(text) == items


@given(st.lists(st.floats(allow_nan=False), max_size=6))
def test_numbers_survive_being_printed(numbers):
    array = np.array(numbers)
    for text in (repr(numbers), json.dumps(numbers), repr(list(array)), np.array2string(array, floatmode="unique")):
        assert as_numbers(text) == numbers


CELLS = st.recursive(
    st.none() | st.floats() | st.integers() | st.text("[]{}'\",|:AB1 \\"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["text", "path", "A"]), inner),
    max_leaves=4,
)
NAMES = ["question", "choices", "answer_index", "answers", "answer_scores", "image", "hint", "group_id"]


@given(st.lists(st.fixed_dictionaries(dict.fromkeys(NAMES, CELLS)), min_size=1, max_size=5))
def test_any_cells_give_a_sound_row_or_a_problem(records):
    for row in read_questions(records, columns={"answer_text": "answers"}):
        if row["problem"] is None:
            assert row["question"] and (row["answer_index"] is None or row["choices"][row["answer_index"]])
        else:
            assert "\n" not in row["problem"]


def test_a_member_s_time_is_a_number_however_the_spreadsheet_wrote_it(tmp_path):
    cells = ["0.75", "0,75", "", "n/a", "NaN", "#DIV/0!"]
    (tmp_path / "r.csv").write_text("question;m::seconds\n" + "".join(f"Which?;{cell}\n" for cell in cells))
    rows = list(read_questions(tmp_path / "r.csv"))
    assert [row["m::seconds"] for row in rows] == [0.75, 0.75, None, None, None, None]
    assert [row["problem"] for row in rows] == [None] * 5 + ["m::seconds: '#DIV/0!' is not a number"]


def test_a_member_s_arrays_become_plain_lists():
    (row,) = read_questions([{"question": "Which?", "m": np.array([0.5, 2], "f4"), "m::seconds": np.float32(1)}])
    assert json.dumps([row["m"], row["m::seconds"]]) == "[[0.5, 2.0], 1.0]"
