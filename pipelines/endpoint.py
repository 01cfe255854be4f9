"""An OpenAI-compatible server: its address, its key, and requests that outlast a passing fault."""

import os
import random
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from itertools import count
from typing import Any
from urllib.parse import urlsplit, urlunsplit

from huggingface_hub import InferenceClient
from huggingface_hub.errors import HfHubHTTPError, InferenceTimeoutError, OfflineModeIsEnabled
from huggingface_hub.utils import httpx

from .member_fingerprints import short_hash

# Given no key, huggingface-hub's client would send the caller's Hub token.
NO_KEY = "no-key"
PASSING = (408, 429, 500, 502, 503, 504)
REFUSED_INPUT = (400, 413, 422)
FIRST_WAIT, LONGEST_WAIT = 0.5, 60  # seconds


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
    """

    url: str
    api_key_env: str | None = None
    concurrency: int = 8
    timeout: float = 120
    retries: int = 3
    top_logprobs: int = 20  # the most that OpenAI allows, and vLLM by default
    version: str | None = None

    def __post_init__(self) -> None:
        address = urlsplit(self.url)
        if not self.url.startswith(("http://", "https://")) or not address.hostname:
            raise ValueError("An endpoint is an address such as http://localhost:8000/v1.")
        if "@" in address.netloc:
            raise ValueError("An endpoint's address cannot hold a password; name a variable with api_key_env.")
        for name, least in (("concurrency", 1), ("timeout", 0.001), ("retries", 0), ("top_logprobs", 0)):
            if not isinstance(value := getattr(self, name), int | float) or value < least:
                raise ValueError(f"An endpoint's {name} must be a number from {least}, not {value!r}.")

    def key(self) -> str:
        if self.api_key_env is None:
            return NO_KEY
        # The setting is not quoted: it may be the key itself, put there by mistake.
        if not (key := os.environ.get(self.api_key_env, "").strip()):
            raise ValueError("The environment variable that api_key_env names is not set.")
        return key

    @property
    def fingerprint(self) -> str:
        return short_hash([self.version or self.completions_url, self.top_logprobs])

    @property
    def completions_url(self) -> str:
        """A base address with a path of its own, such as Gemini's, is taken as it is, as OpenAI's client takes it."""
        address = urlsplit(self.url)
        base = address.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
        return urlunsplit(address._replace(path=f"{base}/chat/completions"))

    def complete(self, model: str, messages: Sequence[Mapping[str, Any]], fields: Mapping[str, Any]) -> Any:
        """The completion, with at least one choice. `fields` are the rest of the request.

        Raises `RefusedRequest` if the server refuses this input, and `OSError` for any other failure: `ConnectionError`
        where the next request would fare no better. No message holds the address or the key.
        """
        key = self.key()
        client: Any = InferenceClient(base_url=self.completions_url, api_key=key, timeout=self.timeout)
        for attempt in count():
            wait = FIRST_WAIT * 2**attempt * random.uniform(0.75, 1.25)
            failure: OSError
            try:
                reply = client.chat_completion(messages, model=model, extra_body=dict(fields))
                if reply.choices[0].message is None:
                    raise LookupError
                return reply
            except HfHubHTTPError as error:
                status, said = error.response.status_code, self._without_secrets(_message_of(error), key)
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
