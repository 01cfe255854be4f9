"""Requests to an OpenAI-compatible server: they outlast a passing fault, and take the form that its model takes."""

import json
import os
import random
import re
import time
from dataclasses import dataclass, replace
from email.utils import mktime_tz, parsedate_tz
from itertools import count
from threading import Lock
from typing import Any, NamedTuple
from urllib.parse import urlsplit, urlunsplit

from huggingface_hub import ChatCompletionOutput, ChatCompletionOutputComplete, InferenceClient
from huggingface_hub.errors import HfHubHTTPError, InferenceTimeoutError, OfflineModeIsEnabled
from huggingface_hub.utils import httpx

from ..configuration.configuration_v3fusion import MemberConfig
from ..processing.answer_text import THINKING_TOKENS, THOUGHT_END, THOUGHT_START
from ..processing.member_outputs import Usage
from .member_fingerprints import short_hash
from .spending import Ledger

type RequestJson = dict[str, Any]  # a message, or a request's other fields

# Given no key, huggingface-hub's client would send the caller's Hub token.
NO_KEY = "no-key"
PASSING = (408, 429, 500, 502, 503, 504)
REFUSED_INPUT = (400, 413, 422)
FIRST_WAIT = 0.5  # seconds
LONGEST_WAIT = 60
# Tried in turn on a model that thinks: OpenAI's and Gemini's; vLLM's, SGLang's and llama.cpp's; the first GPT-5's.
THINKING_OFF: tuple[RequestJson, ...] = (
    {},
    {"reasoning_effort": "none"},
    {"chat_template_kwargs": {"enable_thinking": False, "thinking": False}},
    {"reasoning_effort": "minimal"},
)
LENGTH_FIELDS = ("max_tokens", "max_completion_tokens")
OUR_FIELDS = ("model", "messages", "stream", "n")
UNSUPPORTED = re.compile(r"unsupported|not (supported|enabled|allowed|available)|does not support|unknown", re.I)


class RefusedRequest(ValueError):
    """The server will not take this request."""


@dataclass(frozen=True)
class Endpoint:
    """Only ever made from the caller's own arguments.

    Attributes:
        url: The server's base address, such as `http://localhost:8000/v1`.
        api_key_env: The environment variable that holds its key.
        concurrency: Requests under way at once.
        timeout: Seconds to wait for a response.
        retries: Further attempts after a time-out, a broken connection or a status that says "later".
        top_logprobs: How many likeliest tokens to ask for; 0 for a server that refuses the question.
        version: The caller's name for what is served. It stands in for the address, which may then change.
        extra_body: Further fields for each request, which win over ours.
    """

    url: str
    api_key_env: str | None = None
    concurrency: int = 8
    timeout: float = 120
    retries: int = 3
    top_logprobs: int = 20  # the most that OpenAI allows, and vLLM by default
    version: str | None = None
    extra_body: RequestJson | None = None

    def __post_init__(self) -> None:
        address = urlsplit(self.url)
        if not self.url.startswith(("http://", "https://")) or not address.hostname:
            raise ValueError("An endpoint is an address such as http://localhost:8000/v1.")
        if "@" in address.netloc:
            raise ValueError("An endpoint's address cannot hold a password; name a variable with api_key_env.")
        for name, least in (("concurrency", 1), ("timeout", 0.001), ("retries", 0), ("top_logprobs", 0)):
            value = getattr(self, name)
            if not isinstance(value, int | float) or value < least:
                raise ValueError(f"An endpoint's {name} must be a number from {least}, not {value!r}.")
        if not isinstance(self.extra_body, dict | None) or any(name in (self.extra_body or ()) for name in OUR_FIELDS):
            raise ValueError(f"An endpoint's extra_body is a JSON object without {', '.join(OUR_FIELDS)}.")

    def key(self) -> str:
        if self.api_key_env is None:
            return NO_KEY
        key = os.environ.get(self.api_key_env, "").strip()
        if not key:
            # The setting is not quoted: it may be the key itself, put there by mistake.
            raise ValueError("The environment variable that api_key_env names is not set.")
        return key

    @property
    def fingerprint(self) -> str:
        extra = [json.dumps(self.extra_body, sort_keys=True)] if self.extra_body else []
        return short_hash([self.version or self.completions_url, self.top_logprobs, *extra])

    @property
    def completions_url(self) -> str:
        """A base address with a path of its own, such as Gemini's, is taken as it is, as OpenAI's client takes it."""
        address = urlsplit(self.url)
        base = address.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        return urlunsplit(address._replace(path=f"{base}/chat/completions"))

    def complete(self, model: str, messages: list[RequestJson], fields: RequestJson) -> ChatCompletionOutput:
        """The completion, with at least one choice. `fields` are the rest of the request.

        Raises `RefusedRequest` if the server refuses this input, and `OSError` for any other failure: `ConnectionError`
        where the next request would fare no better. No message holds the address or the key.
        """
        key = self.key()
        client = InferenceClient(base_url=self.completions_url, api_key=key, timeout=self.timeout)
        for attempt in count():
            wait = FIRST_WAIT * 2**attempt * random.uniform(0.75, 1.25)
            failure: OSError
            try:
                reply = client.chat_completion(messages, model=model, extra_body=fields)
                if reply.choices[0].message is None:
                    raise LookupError
                return reply
            except HfHubHTTPError as error:
                status = error.response.status_code
                said = self._without_secrets(_message_of(error), key)
                reason = f"its endpoint answered {status} {said}".strip()
                # OpenAI answers 403 where a model may not give log-probabilities.
                if status in REFUSED_INPUT or (status == 403 and "logprob" in said.lower()):
                    raise RefusedRequest(reason) from None
                if status not in PASSING:
                    raise ConnectionError(reason) from None
                failure = OSError(reason) if status == 500 else ConnectionError(reason)
                wait = max(wait, retry_after(error.response.headers.get("Retry-After", "")))
            except InferenceTimeoutError:
                failure = ConnectionError(f"its endpoint gave no answer in {self.timeout:g} seconds")
            except httpx.HTTPError as error:
                failure = ConnectionError(f"its endpoint is out of reach ({type(error).__name__})")
            except OfflineModeIsEnabled:
                raise ConnectionError("HF_HUB_OFFLINE bars endpoints too; use local_files_only instead") from None
            except ValueError, TypeError, LookupError, AttributeError, RecursionError:
                failure = OSError("its endpoint's reply is no chat completion")
            if attempt >= self.retries or wait > LONGEST_WAIT:
                break
            time.sleep(wait)
        raise failure

    def _without_secrets(self, message: str, key: str) -> str:
        """A server may repeat them, and its words end up in results."""
        host = re.escape(urlsplit(self.url).hostname or "")
        return " ".join(re.sub(rf"{re.escape(key)}|\w+://\S+|\b{host}\b(:\d+)?", "***", message[:2000]).split())[:300]


def _message_of(error: HfHubHTTPError) -> str:
    return str(error.server_message or error.response.text)


def retry_after(header: str) -> float:
    """Seconds from now. The header holds either that number or a date."""
    if date := parsedate_tz(header):
        return mktime_tz(date) - time.time()
    return float(header) if header.replace(".", "", 1).isdecimal() else 0


@dataclass(frozen=True)
class RequestForm:
    """`switch` is a position in `THINKING_OFF`. Past its end, the model is left to think."""

    length_field: str = "max_tokens"
    temperature: bool = True
    logprobs: bool = True
    switch: int = 0

    @property
    def lets_it_think(self) -> bool:
        return self.switch == len(THINKING_OFF)

    def fields(self, length: int, top_logprobs: int) -> RequestJson:
        fields: RequestJson = {self.length_field: length + THINKING_TOKENS * self.lets_it_think}
        if self.temperature:
            fields["temperature"] = 0
        if self.logprobs and top_logprobs:
            fields |= {"logprobs": True, "top_logprobs": top_logprobs}
        return fields if self.lets_it_think else fields | THINKING_OFF[self.switch]

    def without(self, refusal: str) -> RequestForm:
        """Without what the server's message objects to; the same form if that is none of ours."""
        if "max_completion_tokens" in refusal and self.length_field == "max_tokens":
            return replace(self, length_field="max_completion_tokens")
        if "temperature" in refusal and self.temperature:
            return replace(self, temperature=False)
        if "logprob" in refusal.lower() and UNSUPPORTED.search(refusal) and self.logprobs:
            return replace(self, logprobs=False)
        if self.switch and not self.lets_it_think and re.search("reasoning|think|chat_template", refusal, re.I):
            return replace(self, switch=self.switch + 1)
        return self


class Reply(NamedTuple):
    choice: ChatCompletionOutputComplete
    usage: Usage | None  # with that of the attempts before it


class Dialect:
    """Which fields a server's model takes, and how to keep it from thinking. Both are learned from its replies."""

    def __init__(self, endpoint: Endpoint, member: MemberConfig, ledger: Ledger) -> None:
        self.endpoint = endpoint
        self.member = member
        self.ledger = ledger
        self.form = RequestForm()
        self.reported_model: str | None = None  # by the latest reply
        self._lock = Lock()

    def complete(self, messages: list[RequestJson], input_tokens: int, length: int) -> Reply:
        """`input_tokens` is a guess. Each change of form gives something up, so the attempts are few."""
        form = self.form
        extra = self.endpoint.extra_body or {}
        fields = form.fields(length, self.endpoint.top_logprobs)
        if extra.keys() & LENGTH_FIELDS:
            del fields[form.length_field]
        fields |= extra
        most_tokens = max(fields.get(name) or 0 for name in LENGTH_FIELDS)
        usage = None
        try:
            with self.ledger.paying(self.member, Usage(input_tokens, most_tokens)) as bill:
                reply = self.endpoint.complete(self.member.served_as or "", messages, fields)
                bill.is_answered = True
                bill.usage = usage = _usage_of(reply)
        except RefusedRequest as refusal:
            better = form.without(str(refusal))
            if better == form and "logprob" in str(refusal).lower():
                raise ConnectionError(f"{refusal}; lower top_logprobs, or set it to 0") from None
            if better == form:
                raise
        else:
            if form.lets_it_think or not _has_thought(reply):
                self.reported_model = reply.model
                return Reply(reply.choices[0], usage)
            better = replace(form, switch=form.switch + 1)
        with self._lock:
            if self.form is form:  # otherwise another request has learned as much already
                self.form = better
        choice, later = self.complete(messages, input_tokens, length)
        if usage and later:
            later = Usage(usage.input_tokens + later.input_tokens, usage.output_tokens + later.output_tokens)
        return Reply(choice, later)


def _usage_of(reply: ChatCompletionOutput) -> Usage | None:
    """Gemini leaves its thoughts out of the completion's tokens, and bills them all the same."""
    counts: RequestJson = reply.usage if isinstance(reply.usage, dict) else {}
    prompt = counts.get("prompt_tokens")
    completion = counts.get("completion_tokens")
    if not (isinstance(prompt, int) and isinstance(completion, int)):
        return None
    total = counts.get("total_tokens")
    return Usage(prompt, max(completion, total - prompt) if isinstance(total, int) else completion)


def ran_out(choice: ChatCompletionOutputComplete) -> bool:
    return choice.finish_reason == "length"


def _has_thought(reply: ChatCompletionOutput) -> bool:
    choice = reply.choices[0]
    text = choice.message.content if isinstance(choice.message.content, str) else ""
    if any(str(choice.message.get(name) or "").strip() for name in ("reasoning", "reasoning_content")):
        return True
    if THOUGHT_START.match(text.lstrip()) or THOUGHT_END.search(text):
        return bool(THOUGHT_START.sub("", THOUGHT_END.split(text)[0]).strip())  # an empty thought is none
    usage: RequestJson = reply.usage or {}
    hidden_tokens = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
    return bool(hidden_tokens) or (ran_out(choice) and not text.strip())
