import base64

import pytest

from leofusion.data import read_questions

PNG = b"\x89PNG\r\n\x1a\n" + bytes(40)


def only(row, **arguments):
    (read,) = read_questions([row], image_root="/", **arguments)
    return read


@pytest.mark.parametrize(
    ("cells", "images"),
    [
        ({"image_name": "red.png"}, ["/red.png"]),
        ({"Bild": "a b.JPG", "note": "see the png"}, ["/a b.JPG"]),
        ({"scans": ["1.pdf", "2.pdf"]}, ["/1.pdf", "/2.pdf"]),
        ({"Photo URL": "https://example.com/7"}, ["https://example.com/7"]),
        ({"photo": "a.png", "source": "b.png"}, ["/a.png"]),
        ({"jpg": {"bytes": PNG, "path": None}}, [PNG]),
        ({"data": base64.b64encode(PNG).decode()}, [PNG]),
        ({"image": "a.png", "photo": "b.png"}, ["/a.png"]),
        ({"id": "a.png", "url": "https://example.com/7"}, []),
    ],
)
def test_images_are_found_under_any_name(cells, images):
    assert only({"question": "What?", **cells})["images"] == images


def test_two_columns_of_images_are_refused_until_one_is_named():
    row = {"question": "What?", "front": "a.png", "back": "b.png"}
    with pytest.raises(ValueError, match="'front' and 'back' both seem to name images; pass --columns image=front"):
        only(row)
    assert only(row, columns={"image": "back"})["images"] == ["/b.png"]
    assert only(row, columns={"image": ""})["images"] == []


def test_tags_name_the_images_of_a_row_that_has_no_other():
    row = only({"question": 'Is <img>a.png</img> like <img alt="" src="b.png"/>?'})
    assert (row["question"], row["images"]) == ("Is <image 1> like <image 2>?", ["/a.png", "/b.png"])
    code = 'What does <img src="b.png"> do?'
    assert only({"question": code, "image": "a.png"})["question"] == code


@pytest.mark.parametrize(
    ("content", "images"),
    [
        ("<image>Which?", ["red.png"]),
        ("Picture 1: <img>red.png</img>\nWhich?", None),
        ([{"type": "image", "text": None}, {"type": "text", "text": "Which?"}], ["red.png"]),
        ([{"type": "image", "image": "red.png"}, {"type": "text", "text": "Which?"}], None),
        ([{"type": "text", "text": "Which?"}, {"type": "image_url", "image_url": {"url": "red.png"}}], None),
    ],
)
def test_messages_are_conversations(content, images):
    messages = [{"role": "user", "content": content}, {"role": "assistant", "content": [{"text": "Red."}]}]
    row = only({"messages": messages, **({"images": images} if images else {})})
    assert (row["question"], row["answers"], row["images"], row["problem"]) == ("Which?", ["Red."], ["/red.png"], None)


def test_a_system_message_and_an_answer_type_stay_on_the_row():
    row = only({"question": "Sum?", "System": "Be brief.", "kind": " number"}, columns={"answer_type": "kind"})
    assert (row["system"], row["answer_type"]) == ("Be brief.", "number")


def test_a_stray_quote_that_a_later_cell_closes_is_refused(tmp_path):
    (path := tmp_path / "q.csv").write_text('id,question,answer\n1,"Wide?,no\n2,Red?,yes\n3,Is it 2",yes\n')
    with pytest.raises(ValueError, match="line 2 has a stray quote, which runs on to line 4"):
        read_questions(path)
