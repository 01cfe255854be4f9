"""Which fields a server's model takes, and how to keep it from thinking. Both are learned from its replies."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from threading import Lock
from typing import Any

from ..processing.replies import THINKING_TOKENS, THOUGHT_END, THOUGHT_START
from .endpoint import Endpoint, RefusedRequest

# Tried in turn on a model that thinks: OpenAI's and Gemini's; vLLM's, SGLang's and llama.cpp's; the first GPT-5's.
THINKING_OFF: tuple[dict[str, Any], ...] = (
    {},
    {"reasoning_effort": "none"},
    {"chat_template_kwargs": {"enable_thinking": False, "thinking": False}},
    {"reasoning_effort": "minimal"},
)
UNSUPPORTED = re.compile(r"unsupported|not (supported|enabled|allowed|available)|does not support|unknown", re.I)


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

    def fields(self, length: int, top_logprobs: int) -> dict[str, Any]:
        fields: dict[str, Any] = {self.length_field: length + THINKING_TOKENS * self.lets_it_think}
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


class Dialect:
    def __init__(self, endpoint: Endpoint, model: str) -> None:
        self.endpoint = endpoint
        self.model = model
        self.form = RequestForm()
        self.reported_model: str | None = None  # by the latest reply
        self._lock = Lock()

    def complete(self, messages: Sequence[Mapping[str, Any]], length: int) -> Any:
        """The reply's first choice. Each change of form gives something up, so the attempts are few."""
        form = self.form
        try:
            reply = self.endpoint.complete(self.model, messages, form.fields(length, self.endpoint.top_logprobs))
        except RefusedRequest as refusal:
            better = form.without(str(refusal))
            if better == form and "logprob" in str(refusal).lower():
                raise ConnectionError(f"{refusal}; lower top_logprobs, or set it to 0") from None
            if better == form:
                raise
        else:
            if form.lets_it_think or not _has_thought(reply):
                self.reported_model = reply.model
                return reply.choices[0]
            better = replace(form, switch=form.switch + 1)
        with self._lock:
            if self.form is form:  # otherwise another request has learned as much already
                self.form = better
        return self.complete(messages, length)


def ran_out(choice: Any) -> bool:
    return choice.finish_reason == "length"


def _has_thought(reply: Any) -> bool:
    choice = reply.choices[0]
    text = choice.message.content if isinstance(choice.message.content, str) else ""
    if any(str(choice.message.get(name) or "").strip() for name in ("reasoning", "reasoning_content")):
        return True
    if THOUGHT_START.match(text.lstrip()) or THOUGHT_END.search(text):
        return bool(THOUGHT_START.sub("", THOUGHT_END.split(text)[0]).strip())  # an empty thought is none
    usage = reply.usage or {}
    hidden_tokens = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
    return bool(hidden_tokens) or (ran_out(choice) and not text.strip())
