"""A review without its page: what reaches the file, and what the server refuses."""

import http.client
import inspect
import io
import json
import os

import pytest
from PIL import Image

import leofusion
from leofusion import read_questions
from leofusion.data.corrections import with_labels
from leofusion.data.review_log import read_review_log
from leofusion.processing.questions import right_option
from leofusion.reviewing.order import random_order
from leofusion.reviewing.review import open_session
from leofusion.reviewing.views import view_of
from leofusion_cli.arguments import build_parser
from tests.support.servers import wait_until

FRUIT = ["apple", "pear", "plum"]


@pytest.fixture
def table(photos):
    return read_questions(photos, question="Which?", choices=FRUIT)


def call(url, path, body=None, **headers):
    connection = http.client.HTTPConnection(url.removeprefix("http://"))
    headers = {"Content-Type": "application/json"} | headers
    connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
    response = connection.getresponse()
    content = response.read()
    connection.close()
    return response.status, json.loads(content) if content.startswith(b"{") else content


def test_a_second_run_goes_on_with_the_same_question_and_only_appends(table, photos):
    out = photos / "labels.jsonl"
    with open_session(table, out) as session:
        order = session.waiting_ids()
        session.label("Pear")
        session.label(None)
        session.label("kiwi", is_new=True)
        session.label("plum")
    before = out.read_bytes()
    out.write_bytes(before + before[:40])
    with open_session(read_questions(photos), out) as session:
        assert session.turn.id == order[4] and session.options(order[4]) == [*FRUIT, "kiwi"]
        session.undo()
        session.label("kiwi")
    assert out.read_bytes().startswith(before)
    [joined] = with_labels([read_questions(photos)], out)
    labels = {row["id"]: (right_option(row), row["sampling"]) for row in joined if "sampling" in row}
    assert labels == {order[0]: ("pear", "random"), order[2]: ("kiwi", "random"), order[3]: ("kiwi", "random")}
    out.write_bytes(out.read_bytes().rstrip())
    with open_session(table, out, ask_skipped=True) as session:
        session.label("apple")
    assert [entry.answer for entry in read_review_log(out).values()] == ["pear", "apple", "kiwi", "kiwi"]


def test_chosen_rows_become_random_when_the_sample_reaches_them(photos, out, vqa):
    vqa.model.config.question = "Which?"
    vqa.model.config.choices = FRUIT
    turns = []
    with open_session(read_questions(photos), out, vqa) as session:
        wait_until(lambda: len(session.suggestions.results) == 12)
        order = random_order(session.items)
        while session.turn:
            turns.append(session.turn)
            session.label(view_of(session)["row"]["suggestion"]["answer"])
            sample = {entry.id for entry in read_review_log(out).values() if entry.sampling == "random"}
            assert sample == set(order[: len(sample)])
    assert [turn.sampling for turn in turns] == ["random", "chosen"] * 6 and len(sample) == 12
    assert {entry.id: entry.answer for entry in read_review_log(out).values()} == {
        f"{number}.png": FRUIT[number % 3] for number in range(12)
    }


def test_the_model_stays_only_so_far_ahead(table, out, vqa, member):
    with open_session(table, out, vqa, look_ahead=4) as session:
        for _ in range(4):
            session.label("pear")
        wait_until(lambda: len(session.suggestions.results) == 8)
    assert member.asked == 8


def test_labelling_goes_on_when_the_model_fails(table, out, vqa, member):
    member.scores = None
    with open_session(table, out, vqa) as session:
        wait_until(lambda: not any(map(session.suggestions.is_pending, session.items)))
        session.label("pear")
        assert "by width" in view_of(session)["row"]["error"]
    assert len(read_review_log(out)) == 1


def test_a_label_that_cannot_be_written_is_asked_again(table, out, monkeypatch):
    def full(_):
        raise OSError(28, "full")

    with open_session(table, out) as session:
        turn = session.turn
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space left"):
            patch.setattr(os, "fsync", full)
            session.label("pear")
        assert session.turn == turn and not session.entries
        session.label("plum")
    assert [entry.answer for entry in read_review_log(out).values()] == ["plum"]


def test_what_would_lose_or_misplace_labels_is_refused_before_the_page_opens(table, photos, out):
    def refused(error, message, table, path=out):
        with pytest.raises(error, match=message), open_session(table, path):
            pass

    rows = [{"image": str(photos / f"{number}.png"), "question": "Which?"} for number in range(2)]
    refused(ValueError, "no question", read_questions(photos))
    refused(ValueError, "same id", read_questions([row | {"id": "a"} for row in rows]))
    refused(ValueError, "has a label already", read_questions([row | {"answer": "a"} for row in rows]))
    refused(ValueError, "JSON Lines", table, out.with_suffix(".csv"))
    with open_session(read_questions(rows), out) as session:
        session.label("anything")
        refused(ValueError, "Another review", table)
    refused(ValueError, "was labelled as", read_questions(rows[::-1]))
    out.write_text('{"id": 1, "answer": "mine"}')
    refused(FileExistsError, "did not write it", table)
    assert out.read_text() == '{"id": 1, "answer": "mine"}'


def test_the_server_sends_only_the_datas_pictures_and_takes_only_the_current_rows_label(reviewing, photos, out):
    (photos / "notes.png").write_text("not a picture")
    data = [{"image": (photos / "0.png").read_bytes()}, {"image": str(photos / "notes.png")}]
    with reviewing(data=data, choices=FRUIT) as url:
        assert Image.open(io.BytesIO(call(url, "/pictures/0/0")[1])).size == (30, 10)
        paths = ["/pictures/1/0", "/pictures/2/0", "/pictures/0/1", "/pictures/../labels.jsonl"]
        assert [call(url, path)[0] for path in paths] == [422, 404, 404, 404]
        assert call(url, "/state", Host="shop.example")[0] == 403
        label = {"id": call(url, "/state")[1]["row"]["id"], "answer": "pear"}
        assert call(url, "/label", label, **{"Content-Type": "text/plain"})[0] == 415
        assert call(url, "/label", label | {"answer": "x" * 2**17})[0] == 413
        assert [call(url, "/label", label | {"answer": text})[0] for text in ("peer", " ", None)] == [400] * 3
        assert call(url, "/undo", label)[0] == 409 and not out.exists()
        assert call(url, "/label", label)[0] == 200
        assert call(url, "/label", label | {"answer": "plum"})[0] == 409
    assert [entry.answer for entry in read_review_log(out).values()] == ["pear"]


def test_a_key_guards_the_pictures_too(reviewing, monkeypatch):
    monkeypatch.setenv("LEOFUSION_API_KEY", "sesame")
    with reviewing() as url:
        assert [call(url, path)[0] for path in ("/", "/state", "/pictures/0/0")] == [200, 401, 401]
        assert call(url, "/pictures/0/0", Authorization="Bearer sesame")[0] == 200


def test_beyond_this_machine_a_key_is_needed(photos, out):
    with pytest.raises(ValueError, match="LEOFUSION_API_KEY"):
        leofusion.review(data=photos, out=out, host="0.0.0.0", port=0)


def test_the_commands_own_options_are_the_functions():
    line = "review --data d --out o --question q --choices a b --ask-skipped --look-ahead 9 --port 1 --no-browser"
    arguments = vars(build_parser().parse_args(line.split()))
    assert arguments.keys() - inspect.signature(leofusion.review).parameters.keys() == {"command"}
