import threading
from contextlib import closing, contextmanager

import pytest
from PIL import Image

from leofusion import V3FusionPipeline, read_questions
from leofusion.reviewing.review import open_session
from leofusion.reviewing.server import listen, page_server
from tests.support.servers import wait_until


class ByWidth:
    """Takes a picture's width for the position of its option, and is less sure of taller ones."""

    name = "by width"

    def __init__(self):
        self.may_answer = threading.Event()
        self.may_answer.set()
        self.asked = 0

    def score_choices(self, questions):
        self.may_answer.wait()
        self.asked += len(questions)
        return [self.scores(*question.pictures[0].size, len(question.options)) for question in questions]

    def scores(self, width, height, count):
        return [-abs(position - width % count) * 20 / height for position in range(count)]


@pytest.fixture
def member():
    return ByWidth()


@pytest.fixture
def vqa(member):
    return V3FusionPipeline(members=[member])


@pytest.fixture
def photos(tmp_path):
    """Picture N is N + 30 pixels wide."""
    folder = tmp_path / "photos"
    folder.mkdir()
    for number in range(12):
        Image.new("RGB", (number + 30, number + 10), "tomato").save(folder / f"{number}.png")
    return folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "labels.jsonl"


@pytest.fixture
def reviewing(photos, out):
    @contextmanager
    def reviewing(vqa=None, data=photos, question="Which?", choices=None):
        table = read_questions(data, question=question, choices=choices)
        with closing(listen("127.0.0.1", 0)) as listener, open_session(table, out, vqa) as session:
            server = page_server(session, listener)
            thread = threading.Thread(target=server.run, args=([listener],))
            thread.start()
            try:
                wait_until(lambda: server.started)
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            finally:
                server.should_exit = True
                thread.join()

    return reviewing
