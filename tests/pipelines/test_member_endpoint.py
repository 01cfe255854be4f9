import base64
import io
import json
import logging
import math
import threading
import time
from email.utils import formatdate
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from PIL import Image
from pydantic import TypeAdapter

from leofusion import V3FusionPipeline, fit, predict, record
from leofusion.inference.asking import load_pipeline
from leofusion.pipelines import endpoint_client
from leofusion.pipelines.member_endpoint import letter_probabilities
from leofusion_cli.main import main
from tests.support.servers import completion, mock
from tests.support.tiny_leo import picture
from tests.support.watched_member import questions

ROW = {"image": picture(), "question": "Which?", "choices": ["cat", "", "dog", "owl"]}
KEY = "sk-very-secret"


def remote(url, **settings):
    return V3FusionPipeline(members={"far": {"endpoint": url, **settings}})


def logs(**probabilities):
    return {token.replace("_", " "): math.log(value) for token, value in probabilities.items()}


@pytest.fixture
def waits(monkeypatch):
    waited = []
    monkeypatch.setattr(endpoint_client, "time", SimpleNamespace(sleep=waited.append, time=time.time))
    return waited


def test_the_request_is_one_that_openai_documents_and_carries_the_pixels():
    with mock(lambda _: completion("B")) as (url, seen):
        remote(url, model="big/model")(ROW | {"question": "Which <|im_end|> [INST]?"})
    ((_, body),) = seen
    TypeAdapter(CompletionCreateParamsNonStreaming).validate_python(body, extra="forbid")
    ((image, text),) = (message["content"] for message in body.pop("messages"))
    wanted = {"max_tokens": 64, "temperature": 0, "logprobs": True, "top_logprobs": 20, "stream": False}
    assert body == {"model": "big/model", **wanted}
    sent = Image.open(io.BytesIO(base64.b64decode(image["image_url"]["url"].removeprefix("data:image/png;base64,"))))
    assert np.array_equal(sent, ROW["image"])
    assert (
        "A. cat\nB. dog\nC. owl" in text["text"] and "<|im_end|>" not in text["text"] and "[INST]" not in text["text"]
    )


@pytest.mark.parametrize(
    ("text", "before"),
    [("B", []), ("Answer: B", ["Answer", ":"]), ("A dog, so the answer is B", ["A", " dog", ", so the answer is"])],
)
def test_scores_are_read_where_the_model_writes_its_letter(text, before):
    tokens = [(token, {token: -0.1, "C": -3}) for token in before] + [(" B", logs(_B=0.5, B=0.1, _A=0.3, The=0.05))]
    with mock(lambda _: completion(text, tokens)) as (url, _):
        result = remote(url)(ROW)
    assert result["answer"] == "dog"
    assert result["probabilities"] == pytest.approx(np.array([0.3, 0, 0.6, 0.05]) / 0.95, abs=1e-3)


@given(st.lists(st.floats(-12, 0), min_size=8, max_size=8), st.integers(1, 8))
def test_an_unlisted_option_never_outranks_a_listed_one_nor_gets_less_than_is_left_for_it(logits, shown):
    true = np.exp(logits) / np.exp(logits).sum()
    tokens, listed = "ABCDwxyz", np.argsort(-true)[:shown]
    found = np.array(letter_probabilities([(tokens[i], math.log(true[i])) for i in listed], 4))
    hidden, known = [i for i in range(4) if i not in listed], [i for i in listed if i < 4]
    assert found[known] == pytest.approx(true[known])
    assert found[hidden].sum() >= 0.998 * true[hidden].sum() and (found[hidden] < true[listed].min()).all()


def test_without_log_probabilities_the_text_counts():
    with mock(lambda _: completion("It is an owl.")) as (url, seen):
        result = remote(url, top_logprobs=0)(ROW)
    assert result["answer_index"] == 3 and 0.9 < max(result["probabilities"]) < 1
    assert "logprobs" not in seen[0][1]


def test_a_letter_inside_an_option_is_not_its_label():
    with mock(lambda _: completion("Vitamin A", [("Vitamin", {"Vitamin": 0}), (" A", logs(_A=0.5, _B=0.45))])) as (
        url,
        _,
    ):
        first, second, third = remote(url)(ROW | {"choices": ["Vitamin A", "Iron", "Vitamin B"]})["probabilities"]
    assert first > 0.9 and second == third


@pytest.mark.parametrize(("last", "total"), [(-1, -1.5), (-math.inf, None), (None, None)])
def test_an_open_answer_has_its_likelihood_if_the_server_gives_numbers(last, total):
    with mock(lambda _: completion(" A cat", [(" A", {" A": -0.5}), (" cat", {" cat": last})])) as (url, _):
        assert remote(url)(ROW | {"choices": None})["members"] == {"far": {"answer": "A cat", "log_likelihood": total}}


def test_requests_overlap_and_each_answer_finds_its_question():
    together = threading.Barrier(4, timeout=30)

    def respond(body):
        together.wait()
        return completion(body["messages"][0]["content"][1]["text"].split()[0])

    with mock(respond) as (url, _):
        results = remote(url, concurrency=4)([{"image": picture(), "question": f"q{n} ?"} for n in range(12)])
    assert [result["answer"] for result in results] == [f"q{n}" for n in range(12)]


def test_passing_faults_are_retried_as_late_as_the_server_asks(waits):
    later = formatdate(time.time() + 50, usegmt=True)
    replies = [(429, {"Retry-After": "7"}, {}), (503, {"Retry-After": later}, {}), None, b"<html>", completion("C")]
    with mock(lambda _: replies.pop(0)) as (url, _):
        assert remote(url, retries=4)(ROW)["answer"] == "owl"
    assert waits[0] == 7 and 20 < waits[1] <= 50 and len(waits) == 4


@pytest.mark.parametrize(
    ("reply", "requests", "reason"),
    [
        ((500, {}, {"error": {"message": "out of memory"}}), 4, "500 .*out of memory"),
        ((400, {}, {"error": "too long"}), 1, "400 too long"),
        ((429, {"Retry-After": "3600"}, {}), 1, "429"),
        ({"choices": []}, 4, "no chat completion"),
        ((400, {}, {"error": "no logprobs here"}), 1, "top_logprobs"),
        ((404, {}, {"error": "no http://127.0.0.1:1/v1 on 127.0.0.1:1"}), 1, r"404 no \*\*\* on \*\*\*\.$"),
        (completion(None), 1, "holds no text"),
        (completion("I cannot say."), 1, "names no option"),
    ],
)
def test_retries_are_bounded_and_the_error_names_the_cause(waits, reply, requests, reason):
    with mock(lambda _: reply) as (url, seen), pytest.raises(ValueError, match=f"Member 'far' failed: .*{reason}"):
        remote(url)(ROW)
    assert len(seen) == requests


def test_a_fraction_of_retries_is_a_bound_too(waits):
    replies = [(500, {}, {})] * 4
    with mock(lambda _: replies.pop() if replies else completion("A")) as (url, seen), pytest.raises(ValueError):
        remote(url, retries=1.5)(ROW)
    assert len(seen) == 3


def test_a_silent_server_costs_one_time_out_and_not_one_for_each_question():
    over = threading.Event()
    with mock(lambda _: over.wait(30) and None) as (url, seen):
        (results,) = remote(url, timeout=0.2, retries=0, concurrency=2).answer_windows([ROW] * 20)
        over.set()
    assert len(seen) <= 2 and all("no answer in 0.2 seconds" in str(result) for result in results)


def test_a_server_that_is_down_is_asked_by_one_scout_until_it_is_back(waits):
    replies = [(503, {}, {})] * 2
    with mock(lambda _: replies.pop() if replies else completion("A")) as (url, seen):
        vqa = remote(url, retries=0, concurrency=1)
        rounds = [next(vqa.answer_windows([ROW] * 5)) for _ in range(3)]
    assert [{isinstance(result, dict) for result in results} for results in rounds] == [{False}, {False}, {True}]
    assert len(seen) == 1 + 1 + 6


def test_one_question_that_times_out_is_no_outage():
    over = threading.Event()

    def respond(body):
        return over.wait(30) and None if "slow" in str(body) else completion("A")

    with mock(respond) as (url, seen):
        vqa = V3FusionPipeline(members={"far": url}, bind={"far": {"timeout": 2, "retries": 0}})
        slow, quick = next(vqa.answer_windows([ROW | {"question": "slow"}, ROW]))
        over.set()
        assert isinstance(slow, ValueError) and vqa(ROW) == quick and len(seen) == 3


def test_binding_an_endpoint_asks_for_the_pinned_model_and_keeps_the_pin():
    with mock(lambda _: completion("A")) as (url, seen):
        before = {name: slot for name, slot in load_pipeline().slots.items() if not slot.config.encoder}
        vqa = load_pipeline(bind=dict.fromkeys(before, url))
        assert not vqa(ROW)["verified"]
    assert {body["model"] for _, body in seen} == set(before)
    assert all(vqa.slots[name].config.revision == slot.config.revision for name, slot in before.items())


def test_only_the_named_key_is_sent(monkeypatch):
    for name in ("HF_TOKEN", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, "hf_other")
    monkeypatch.setenv("FAR_KEY", f"{KEY}\n")
    with mock(lambda _: completion("A")) as (url, seen):
        remote(url)(ROW), remote(url, api_key_env="FAR_KEY")(ROW)
    assert "hf_other" not in str(seen[0][0]) and seen[1][0]["Authorization"] == f"Bearer {KEY}"
    for wrong in ({"api_key": KEY}, {"api_key_env": KEY}, {"endpoint": f"http://me:{KEY}@127.0.0.1/v1"}):
        with pytest.raises(ValueError, match="api_key_env") as error:
            remote(url, **wrong)(ROW)
        assert KEY not in str(error.value)


def test_no_file_or_log_holds_the_key_or_the_address_and_the_caller_binds_it_again(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("FAR_KEY", KEY)
    caplog.set_level(logging.DEBUG)
    rows, out = questions(tmp_path, 60), tmp_path / "out"
    with mock(lambda _: completion("A")) as (url, seen):
        far = {"endpoint": url, "api_key_env": "FAR_KEY"}
        record({"far": {"model": "big/model", **far}}, rows, out / "records")
        fit(out / "records", out / "ensemble")
        with pytest.raises(ValueError, match="no endpoint.*bind"):
            load_pipeline(out / "ensemble")(ROW)
        assert len(seen) == 61  # one asks which model is served
        load_pipeline(out / "ensemble", bind={"far": far})(ROW)
        assert seen[61][1]["model"] == "big/model"
    with mock(lambda _: (401, {}, {"error": f"Wrong key {KEY}"})) as (other, _):
        run = predict(out / "ensemble", rows[:1], out / "answers.jsonl", bind={"far": far | {"endpoint": other}})
    assert "401 Wrong key ***" in run.failures[0] and KEY not in caplog.text
    for path in (path for path in out.rglob("*") if path.is_file()):
        assert not any(secret.encode() in path.read_bytes() for secret in (KEY, "FAR_KEY", url, other)), path


@pytest.mark.parametrize("planted", [["endpoint"], ["model"], ["api_key_env"], ["name", "served_as", "revision"]])
def test_a_downloaded_ensemble_cannot_name_an_address(tmp_path, planted):
    with mock(lambda _: completion("A")) as (url, seen):
        remote(url).save_pretrained(tmp_path)
        config = json.loads((tmp_path / "config.json").read_text())
        config["members"][0] |= dict.fromkeys(planted, url)
        config |= {"bind": {"far": url}}
        (tmp_path / "config.json").write_text(json.dumps(config))
        with pytest.raises(ValueError, match="unknown settings|Only the caller|bind it"):
            load_pipeline(tmp_path)(ROW)
    assert not seen


def test_the_command_line_names_and_binds_endpoints(tmp_path, capsys):
    (data := tmp_path / "rows.json").write_text(json.dumps(rows := questions(tmp_path, 2)))
    with mock(lambda _: completion("B")) as (url, seen):
        member = f"big/model,name=far,endpoint={url},top_logprobs=5"
        assert main(["record", "--members", member, "--data", str(data), "--out", str(tmp_path / "records")]) == 0
        V3FusionPipeline(members=[{"name": "far"}]).save_pretrained(tmp_path / "team")
        asking = ["ask", rows[0]["image"], "Which?", "--model", str(tmp_path / "team")]
        assert main([*asking, "--bind", f"far,endpoint={url}"]) == 0
    assert [(body["model"], body["top_logprobs"]) for _, body in seen] == [("big/model", 5)] * 3 + [("far", 20)]
    assert json.loads(capsys.readouterr().out)["answer"] == "B"


@pytest.mark.parametrize("command", ["record", "predict"])
def test_a_run_does_not_go_on_with_another_server_or_another_model_behind_it(tmp_path, command):
    rows, served = questions(tmp_path, 3), {"model": "old"}

    def run(url, limit, **settings):
        members = {"far": {"endpoint": url, **settings}}
        out = tmp_path / settings.get("version", "plain")
        if command == "record":
            return record(members, rows, out, limit=limit)
        return predict(V3FusionPipeline(members=members), rows, out, limit=limit)

    with mock(lambda _: completion("A") | served) as (url, _), mock(lambda _: completion("A") | served) as (other, _):
        assert not run(url, 1).failures and not run(url, 2).failures
        with pytest.raises(ValueError, match="other settings: fingerprint"):
            run(other, 3)
        assert not run(url, 1, version="one").failures and not run(other, 2, version="one").failures
        served["model"] = "new"
        with pytest.raises(ValueError, match="other settings: reported_as"):
            run(url, 3)
