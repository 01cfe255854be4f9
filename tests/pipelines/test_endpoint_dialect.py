"""Servers that refuse some fields, and served models that think."""

import math

import pytest

from leofusion import V3FusionPipeline
from leofusion.pipelines.endpoint_client import Endpoint
from tests.support.servers import completion, mock
from tests.support.tiny_leo import picture

ROW = {"image": picture(), "question": "Which?", "choices": ["cat", "dog", "owl"]}


def remote(url):
    return V3FusionPipeline(members={"far": {"endpoint": url}})


def refusal(message, status=400):
    return status, {}, {"error": {"message": message}}


def thought(text="", **fields):
    reply = completion(text)
    reply["choices"][0]["message"] |= fields
    reply["choices"][0]["finish_reason"] = "stop" if text else "length"
    return reply


@pytest.mark.parametrize(
    ("base", "path"),
    [
        ("", "/v1/chat/completions"),
        ("/v1/", "/v1/chat/completions"),
        ("/v1beta/openai/", "/v1beta/openai/chat/completions"),
        ("/deployments/x/chat/completions?api-version=1", "/deployments/x/chat/completions?api-version=1"),
    ],
)
def test_an_address_with_a_path_keeps_it(base, path):
    assert Endpoint(f"https://example.invalid{base}").completions_url == f"https://example.invalid{path}"


@pytest.mark.parametrize("efforts", [["none"], ["minimal"], []])
def test_an_openai_reasoning_model_answers_and_is_asked_rightly_from_then_on(efforts):
    def respond(body):
        if "max_tokens" in body:
            return refusal("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        if "temperature" in body:
            return refusal("Unsupported value: 'temperature' does not support 0 with this model.")
        if "logprobs" in body:
            return refusal("You are not allowed to request logprobs from this model", 403)
        if "chat_template_kwargs" in body:
            return refusal("Unknown parameter: 'chat_template_kwargs'.")
        if "reasoning_effort" in body:
            return completion("B") if body["reasoning_effort"] in efforts else refusal("Unsupported 'reasoning_effort'")
        spent = {"usage": {"completion_tokens_details": {"reasoning_tokens": 900}}}
        return thought("B" if body["max_completion_tokens"] > 900 else "") | spent

    with mock(respond) as (url, seen):
        vqa = remote(url)
        assert [result["answer"] for result in vqa([ROW] * 5)] == ["dog"] * 5
        before = len(seen)
        assert vqa(ROW | {"choices": None})["answer"] == "B"
    assert len(seen) == before + 1 and seen[-1][1].get("reasoning_effort") == next(iter(efforts), None)


def test_a_served_template_s_switch_turns_thinking_off():
    def respond(body):
        is_off = body.get("chat_template_kwargs", {}).get("enable_thinking") is False
        return completion("C") if is_off else thought(content=None, reasoning_content="Perhaps A")

    with mock(respond) as (url, seen):
        assert remote(url)(ROW)["answer"] == "owl"
    assert seen[-1][1]["max_tokens"] == 64


@pytest.mark.parametrize("content", ["<think>So B or A</think>B", "B"], ids=["in the text", "beside it"])
def test_a_model_that_always_thinks_is_read_after_its_thoughts(content):
    early = [(token, {token: -0.1, "C": -3}) for token in ("<think>", "So", " B", " or", " A", "</think>")]
    reply = completion(content, [*early, ("B", {"B": math.log(0.7), "A": math.log(0.3)})])
    reply["choices"][0]["message"]["reasoning_content"] = "So B or A" if content == "B" else None
    with mock(lambda _: reply) as (url, seen):
        chosen, written = remote(url)([ROW, ROW | {"choices": None}])
    assert chosen["probabilities"] == pytest.approx([0.3, 0.7, 0], abs=1e-3)
    assert written["members"]["far"] == {"answer": "B", "log_likelihood": pytest.approx(math.log(0.7))}
    assert seen[-1][1]["max_tokens"] > 4000


@pytest.mark.parametrize("reply", [completion(""), completion(" \n"), thought(), thought("<think>Still")])
def test_an_empty_answer_is_a_failure(reply):
    with mock(lambda _: reply) as (url, _), pytest.raises(ValueError, match="holds no text"):
        remote(url)(ROW | {"choices": None})
