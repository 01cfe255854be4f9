"""A member behind an OpenAI-compatible server."""

import base64
import io
import math
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from string import ascii_uppercase as LETTERS
from threading import Thread
from typing import NamedTuple

import torch
from huggingface_hub import ChatCompletionOutputLogprob as Token
from PIL import Image

from ..configuration.configuration_v3fusion import MemberConfig
from ..processing.answer_text import THOUGHT_END, final_answer, parse_choice
from ..processing.member_outputs import MemberOutput, Usage, named_probabilities, over_all_choices
from ..processing.pictures import bare_jpeg
from ..processing.plain_text import split_markup
from ..processing.prompts import choice_scoring, prompt_parts, prompt_text, token_limit
from ..processing.questions import Question, RowError
from ..processing.tile_budget import NOMINAL_TILE, shrunk
from .endpoint_client import Dialect, Endpoint, RequestJson, ran_out
from .spending import Ledger

MOST_TILES = 20  # 4 megapixels, where the member sets no limit: servers refuse very large requests
LEAST_PROBABILITY = 1e-9
SCOUT_SECONDS = 30
TEMPLATE_TOKENS = 50
PIXELS_A_TOKEN = 28 * 28  # as Qwen counts, and more tokens than most do
IMAGE_TOKENS = 1200  # besides those, for servers that enlarge a small picture
LONGEST_END_TOKEN = 24  # characters; some servers list it among the tokens
LETTER_TOKEN = re.compile(r"[\s(\[*\"'`▁Ġ]*([A-Z])[\s)\].:*\"'`]*")

type Ask = Callable[[Question], MemberOutput]


class Completion(NamedTuple):
    text: str
    tokens: list[Token]
    usage: Usage | None


class EndpointMember:
    def __init__(self, config: MemberConfig, endpoint: Endpoint, ledger: Ledger) -> None:
        endpoint.key()  # a missing key is the caller's to mend, and no failure to pool around
        self.config = config
        self.endpoint = endpoint
        self.dialect = Dialect(endpoint, config, ledger)
        self._outage: RowError | None = None
        self._scout: Thread | None = None
        self._answered = 0

    def score_choices(self, questions: Sequence[Question]) -> list[MemberOutput | RowError]:
        return self._each(self._score, questions)

    def answer(self, questions: Sequence[Question]) -> list[MemberOutput | RowError]:
        return self._each(self._answer, questions)

    def reported_model(self) -> str | None:
        """The model that the server says it runs under this member's name; `None` if it cannot be asked."""
        with suppress(OSError, ValueError):
            self.dialect.complete(
                [{"role": "user", "content": [{"type": "text", "text": "Say yes."}]}], TEMPLATE_TOKENS, 16
            )
        return self.dialect.reported_model

    def _each(self, ask: Ask, questions: Sequence[Question]) -> list[MemberOutput | RowError]:
        """While the server is down, questions fail at once, and one goes out in the background to see if it is back."""
        if self._outage and not (self._scout and self._scout.is_alive()):
            self._scout = Thread(target=self._try, args=(ask, questions[0]), daemon=True)
            self._scout.start()
            self._scout.join(SCOUT_SECONDS)
        with ThreadPoolExecutor(int(self.endpoint.concurrency)) as threads:
            return list(threads.map(lambda question: self._outage or self._try(ask, question), questions))

    def _try(self, ask: Ask, question: Question) -> MemberOutput | RowError:
        answered_before = self._answered
        output: MemberOutput | RowError
        try:
            output = ask(question)
            output.cost = self.config.cost_of(*output.usage) if output.usage else None
        except ConnectionError as error:
            output = RowError.of_member(error)
            if answered_before == self._answered:  # otherwise the server is up, and this question was too slow for it
                self._outage = output
            return output
        except (OSError, ValueError) as error:
            output = RowError.of_member(error)
        self._outage = None
        self._answered += 1
        return output

    def _score(self, question: Question) -> MemberOutput:
        options = question.options
        # A server cannot score texts, so it is always shown the options.
        scoring = choice_scoring(question, "options" if self.config.scoring == "options" else "letters")
        prompt = prompt_text(question, scoring, self.config.prompt)
        text, tokens, usage = self._complete(question, prompt, self.config.choice_tiles, self.config.max_new_tokens)
        named = parse_choice(text, options)
        if named is None:
            raise OSError(f"its response names no option: {text[:100]!r}")
        probabilities = named_probabilities(named, len(options))
        token = _deciding_token(tokens, LETTERS[named], options) if scoring == "letters" else None
        if token:
            listed = [(entry.token, entry.logprob) for entry in token.top_logprobs]
            if token.token not in dict(listed):
                listed.append((token.token, token.logprob))
            probabilities = letter_probabilities(listed, len(options))
        return MemberOutput(over_all_choices(question, torch.tensor(probabilities).log()), usage=usage)

    def _answer(self, question: Question) -> MemberOutput:
        length = token_limit(question, self.config.max_new_tokens, bool(self.config.prompt or self.config.system))
        prompt = prompt_text(question, template=self.config.prompt)
        text, tokens, usage = self._complete(question, prompt, self.config.open_tiles, length)
        likelihood = sum(math.nan if token.logprob is None else token.logprob for token in tokens)
        is_known = tokens and math.isfinite(likelihood)
        return MemberOutput(text=text, log_likelihood=likelihood if is_known else None, usage=usage)

    def _complete(self, question: Question, prompt: str, max_tiles: int | None, length: int) -> Completion:
        pages = [(page, document.jpeg) for document in question.documents for page in document.pages]
        urls = [data_url(page, max_tiles, jpeg) for page, jpeg in pages]
        content = [
            {"type": "text", "text": split_markup(part)}
            if isinstance(part, str)
            else {"type": "image_url", "image_url": {"url": urls[part]}}
            for part in prompt_parts(question, prompt)
        ]
        messages: list[RequestJson] = [{"role": "user", "content": content}]
        system = question.system or self.config.system or ""
        if system:
            messages.insert(0, {"role": "system", "content": split_markup(system)})
        guess = _guess_tokens(system + prompt, question.pictures, max_tiles)
        choice, usage = self.dialect.complete(messages, guess, length)
        text = choice.message.content
        if not isinstance(text, str) or not final_answer(text):
            raise OSError("its endpoint's reply holds no text" + (": it ran out of tokens" * ran_out(choice)))
        tokens = list(getattr(choice.logprobs, "content", None) or ())
        return Completion(final_answer(text), _after_thoughts(tokens, text), usage)


def _guess_tokens(prompt: str, pictures: Sequence[Image.Image], max_tiles: int | None) -> int:
    """On the high side."""
    most_pixels = (max_tiles or MOST_TILES) * NOMINAL_TILE**2
    pixels = sum(min(picture.width * picture.height, most_pixels) for picture in pictures)
    return TEMPLATE_TOKENS + len(prompt.encode()) + IMAGE_TOKENS * len(pictures) + pixels // PIXELS_A_TOKEN


def _after_thoughts(tokens: list[Token], text: str) -> list[Token]:
    """Servers list the thoughts' tokens too, even those that keep the thoughts out of the text."""
    spelt = "".join(token.token for token in tokens)
    ends = [match.end() for match in THOUGHT_END.finditer(spelt)]
    hidden = spelt.rfind(text.strip()) if len(spelt.strip()) > len(text) + LONGEST_END_TOKEN else 0
    starts = accumulate((len(token.token) for token in tokens), initial=0)
    first = max([hidden, *ends])
    return [token for token, start in zip(tokens, starts, strict=False) if start + len(token.token) > first]


def data_url(picture: Image.Image, max_tiles: int | None, jpeg: bytes | str | None = None) -> str:
    """The pixels alone: not the file's name, nor its metadata. `jpeg` is as in `Document`."""
    small = shrunk(picture, max_tiles or MOST_TILES)
    if jpeg and small is picture:
        bare = bare_jpeg(Path(jpeg).read_bytes() if isinstance(jpeg, str) else jpeg)
        if bare:
            return f"data:image/jpeg;base64,{base64.b64encode(bare).decode()}"
    file = io.BytesIO()
    small.save(file, "PNG", compress_level=1, exif=b"", icc_profile=None)
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def _deciding_token(tokens: Sequence[Token], letter: str, options: Sequence[str]) -> Token | None:
    """The first that gives the letter, as a later one only repeats it. "A dog" and "vitamin A" give none."""
    texts = ["", *(token.token for token in tokens), ""]
    for token, before, after in zip(tokens, texts, texts[2:], strict=False):
        is_article = letter in "AI" and re.match(r" (?!is\b)[a-z]", after)
        pairs = [pair.strip() for pair in (before + token.token, token.token + after) if len(pair.split()) > 1]
        is_quoted = any(pair in option for pair in pairs for option in options)
        if _letter_of(token.token) == letter and not is_article and not is_quoted:
            return token if token.top_logprobs else None
    return None


def letter_probabilities(listed: Sequence[tuple[str, float | None]], options: int) -> list[float]:
    """`(options,)` from the likeliest tokens and their log-probabilities, summing each letter's spellings.

    A letter that is not listed is no likelier than the last that is, and all such share what the list leaves over.
    It gets just under the most that both allow: a short list makes a member look no surer, and changes no pick.
    """
    masses = [(_letter_of(token), 0.0 if value is None else math.exp(min(value, 0))) for token, value in listed]
    totals = [sum(mass for spelt, mass in masses if spelt == letter) for letter in LETTERS[:options]]
    left_over = 1 - sum(mass for _, mass in masses)
    unlisted = 0.999 * min(min(mass for _, mass in masses), left_over / max(1, totals.count(0)))
    return [max(total or unlisted, LEAST_PROBABILITY) for total in totals]


def _letter_of(token: str) -> str | None:
    match = LETTER_TOKEN.fullmatch(token)
    return match[1] if match else None
