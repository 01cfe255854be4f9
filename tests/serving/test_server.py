"""The plain endpoint, the queue, and what a request may not do."""

import io
import json
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from huggingface_hub.utils import httpx

from leofusion import V3FusionPipeline
from leofusion.pipelines.member_endpoint import data_url
from leofusion.serving.server import prepare_server
from tests.support.servers import mock, running, serving, wait_until
from tests.support.tiny_leo import picture, tiny_leo

IMAGE = data_url(picture(), None)


class Echo:
    """Answers with the question and the image's width, once `gate` is open."""

    def __init__(self):
        self.batches, self.gate = [], threading.Event()
        self.gate.set()

    def answer(self, questions):
        self.batches.append([question.text for question in questions])
        self.gate.wait(60)
        if any(question.text == "crash" for question in questions):
            raise RuntimeError("CUDA error")
        return [f"{question.text} {question.pictures[0].width}" for question in questions]


def echoing(member=None, **settings):
    return serving(V3FusionPipeline(members=[member or Echo()]), **settings)


def post(url, headers=None, **body):
    return httpx.post(
        f"{url}/v1/answer", json={"question": "What?", "image": IMAGE} | body, headers=headers, timeout=60
    )


def refusal(response):
    return response.status_code, response.json()["error"]["message"]


def waiting(url):
    return httpx.get(f"{url}/health").json()["waiting"]


@pytest.fixture(scope="module")
def url():
    with echoing(max_request_mb=0.1) as url:
        yield url


def test_the_command_serves_the_pipeline_s_own_result_with_a_leo_s_tiles():
    row = {"question": "Which?", "choices": ["cat", 7]}
    expected = V3FusionPipeline(members=[tiny_leo()], dtype="float32")(row | {"image": picture(100, 66)})
    with running(Path(sys.executable).with_name("leofusion"), "serve", tiny_leo(), "--dtype", "float32") as url:
        result = post(url, image=data_url(picture(100, 66), None), **row).json()
    assert result.pop("probabilities") == pytest.approx(expected.pop("probabilities"), abs=1e-5)
    assert result | {"members": None} == expected | {"members": None, "skipped": [], "tiles": [[2, 3]]}


def test_the_port_is_on_loopback_and_opens_only_when_the_server_is_ready():
    _, listener = prepare_server(V3FusionPipeline(members=[Echo()]), 0)
    with listener, pytest.raises(ConnectionRefusedError):
        assert listener.getsockname()[0] == "127.0.0.1"
        socket.create_connection(listener.getsockname())


def test_a_taken_port_or_an_unbound_member_stops_the_start(url):
    with pytest.raises(OSError, match="Cannot serve on 127.0.0.1, port"):
        prepare_server("no-such-model", int(url.rpartition(":")[2]))
    with pytest.raises(ValueError, match="bind it"):
        prepare_server(V3FusionPipeline(members=[{"name": "recorded"}]), 0)


def test_waiting_requests_form_one_batch_a_full_queue_answers_429_and_who_left_is_dropped():
    (member := Echo()).gate.clear()
    with echoing(member, max_queue=7) as url, ThreadPoolExecutor(6) as pool:
        replies = [pool.submit(post, url, question="q0", image=data_url(picture(10), None))]
        wait_until(lambda: member.batches)
        images = [data_url(picture(10 + number), None) for number in range(1, 5)] + [IMAGE[:202]]
        replies += [pool.submit(post, url, question=f"q{n}", image=image) for n, image in enumerate(images, 1)]
        body = json.dumps({"question": "leaver", "image": IMAGE})
        with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as leaver:
            head = f"POST /v1/answer HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
            leaver.sendall(f"{head}Content-Type: application/json\r\n\r\n{body}".encode())
            wait_until(lambda: waiting(url) == 6)
            assert (full := post(url)).status_code == 429 and "Retry-After" in full.headers
        wait_until(lambda: waiting(url) == 5)
        member.gate.set()
        *good, damaged = (reply.result() for reply in replies)
    assert [reply.json()["answer"] for reply in good] == [f"q{n} {10 + n}" for n in range(5)]
    assert damaged.status_code == 400 and list(map(sorted, member.batches)) == [["q0"], ["q1", "q2", "q3", "q4"]]


@pytest.mark.parametrize(
    ("body", "status", "reason"),
    [
        ({"question": " "}, 400, "question is empty"),
        ({"question": None}, 400, "question is empty"),
        ({"image": None}, 400, "either `image` or `images`"),
        ({"image": "data:image/png;base64,AAAA"}, 400, "not one of PNG"),
        ({"image": "data:image/png;base64,A"}, 400, "Cannot use image 1"),
        ({"choices": ["one"]}, 400, "at least two choices"),
        ({"Echo": "a planted output"}, 400, "Echo: Extra"),
        ({"hint": "x" * 200_000}, 413, "limit of 0.09"),
        ({"question": "crash"}, 503, "RuntimeError: CUDA error"),
    ],
)
def test_a_bad_request_is_told_why_and_the_next_is_answered(url, body, status, reason):
    found, message = refusal(post(url, **body))
    assert found == status and reason in message
    assert post(url).json()["answer"] == "What? 32"


@pytest.mark.parametrize(
    ("content", "status"),
    [(b"{", 400), (b"\xff", 400), (b"[" * 50_000, 400), (b'"\\ud800"', 400), (None, 413)],
    ids=range(5),
)
def test_a_body_that_is_no_json_or_has_no_end_is_refused(url, content, status):
    content = content or iter([b" " * 50_000] * 3)
    response = httpx.post(f"{url}/v1/answer", content=content, headers={"Content-Type": "application/json"})
    assert refusal(response)[0] == status


def test_another_site_s_page_cannot_use_it(url):
    assert refusal(post(url, {"Content-Type": "text/plain"}))[0] == 415
    assert refusal(post(url, {"Host": "elsewhere.example"}))[0] == 403


def test_files_and_urls_are_read_only_where_the_operator_allows(url, tmp_path):
    (allowed := tmp_path / "allowed").mkdir()
    for path in (allowed / "in.png", tmp_path / "out.png"):
        picture(17).save(path)
    (allowed / "link.png").symlink_to(tmp_path / "out.png")
    picture(19).save(content := io.BytesIO(), "PNG")
    with mock(lambda _: content.getvalue()) as (address, seen):
        for image in (address, str(allowed / "in.png"), (allowed / "in.png").as_uri()):
            message = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": image}}]}
            for response in (
                post(url, image=image),
                httpx.post(f"{url}/v1/chat/completions", json={"messages": [message]}),
            ):
                assert response.status_code == 400 and "--allow-" in response.text
        assert not seen
        with echoing(allow_urls=True, allow_files=allowed) as open_url:
            images = (address, "in.png", (allowed / "in.png").as_uri())
            assert [post(open_url, image=image).json()["answer"][-2:] for image in images] == ["19", "17", "17"]
            for image in ("../out.png", str(tmp_path / "out.png"), "link.png", "missing.png"):
                assert refusal(post(open_url, image=image)) == refusal(post(open_url, image="missing.png"))
                assert post(open_url, image=image).status_code == 400


def test_a_key_guards_the_api_but_not_the_health_check(monkeypatch):
    monkeypatch.setenv("LEOFUSION_API_KEY", "sesame")
    with echoing() as url:
        keys = (None, {"Authorization": "Bearer sesam"}, {"Authorization": "Bearer sesame"})
        assert [post(url, headers).status_code for headers in keys] == [401, 401, 200]
        assert [httpx.get(f"{url}{path}").status_code for path in ("/health", "/v1/models")] == [200, 401]
    monkeypatch.setenv("LEOFUSION_API_KEY", "")
    with pytest.raises(ValueError, match="is empty"):
        prepare_server()


def test_beyond_this_machine_it_serves_only_with_a_key_or_when_told_to(monkeypatch):
    with pytest.raises(ValueError, match="set LEOFUSION_API_KEY, or pass --public"):
        prepare_server(Echo(), 0, host="0.0.0.0")
    for settings in ({"public": True}, {}):
        _, listener = prepare_server(Echo(), 0, host="0.0.0.0", **settings)
        with listener:
            assert listener.getsockname()[0] == "0.0.0.0"
        monkeypatch.setenv("LEOFUSION_API_KEY", "sesame")
