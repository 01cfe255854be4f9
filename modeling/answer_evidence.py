"""What is known of each candidate answer, as tensors with one entry a candidate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from ..processing.answer_text import find_numbers, normalize_answer
from ..processing.candidates import FUNCTION_WORDS, read_response, stem
from ..processing.opinions import Opinion
from ..processing.questions import Question
from ..processing.text_keys import text_key
from .heads import Opinions

QUESTION_WORDS = 8
SAID, WHOLE, LOG_WORDS = 0, 1, 11  # positions in `by_member`
RATED = slice(14, 16)


@dataclass
class AnswerEvidence:
    """A member's entries depend on its own response alone, so masking it is the same as never asking it.

    Attributes:
        rows: `(candidates,)` which question each belongs to, ascending.
        forms: Each candidate's normal form.
        by_member: `(candidates, members, 16)` whether and how each member said it.
        neighbour_keys: `(candidates, members, 2)` hashes of the words beside it there.
        shape: `(candidates, 11)` what it looks like, and how much of it repeats the question.
        lexical_keys: `(candidates, keys)` see `lexical_keys`.
    """

    rows: torch.Tensor
    forms: Any
    by_member: torch.Tensor
    neighbour_keys: torch.Tensor
    shape: torch.Tensor
    lexical_keys: torch.Tensor

    @classmethod
    def gather(cls, questions: Sequence[Question], opinions: Opinions) -> AnswerEvidence:
        forms, columns = [], []
        for question, row in zip(questions, zip(*opinions, strict=True), strict=True):
            found = list(dict.fromkeys(form for o in row for form in read_response(o.text or "").mentions))
            by_member, neighbours = zip(*(_member_entries(opinion, found) for opinion in row), strict=True)
            asked = set(map(stem, normalize_answer(question.text).split()))
            shape = np.array([_shape(form, asked) for form in found], dtype=np.float32)
            forms.append(found)
            columns.append((np.stack(by_member, 1), np.stack(neighbours, 1), shape, lexical_keys(question.text, found)))
        rows = torch.arange(len(forms)).repeat_interleave(torch.tensor([len(found) for found in forms]))
        tensors = [torch.from_numpy(np.concatenate(column)) for column in zip(*columns, strict=True)]
        return cls(rows, np.array([form for found in forms for form in found], dtype=object), *tensors)


@lru_cache(maxsize=2**17)
def _parts(form: str) -> tuple[frozenset[str], float | None, tuple[int, ...]]:
    """A candidate's stems, its value if it is one quantity, and its own keys."""
    words = form.split() or [""]
    numbers = find_numbers(words[0])
    look = f"{min(len(words), 4)} {bool(numbers)} {'.' in form} {form in ('yes', 'no')} {form.endswith('ing')}"
    texts = (f"={form}", f"~{' '.join(map(stem, words))}", f"^{words[0]}", f"${words[-1]}", f"#{look}")
    return frozenset(map(stem, words)), numbers[0] if numbers and len(words) < 3 else None, tuple(map(text_key, texts))


def _shape(form: str, asked: set[str]) -> list[float]:
    (stems, number, _), words = _parts(form), form.split() or [""]
    echo = len(stems & asked) / len(stems)
    length = [len(words) == 1, len(words) == 2, math.log(len(words)), min(len(form), 30) / 15]
    # "Street signs" says no more than "street" about signs; but "day or night?" must be answered with an echo.
    echoes = [echo, echo == 1, stem(words[0]) in asked, stem(words[-1]) in asked, echo * ("or" in asked)]
    return [*length, *echoes, number is not None, form.endswith("s")]


def _member_entries(opinion: Opinion, forms: Sequence[str]) -> tuple[Any, Any]:
    reading = read_response(opinion.text or "")
    numbers = [number for form in reading.mentions if (number := _parts(form)[1]) is not None]
    ratings = {normalize_answer(text): rating for text, rating in opinion.ratings.items()}
    entries, neighbours = np.zeros((len(forms), 16), np.float32), np.zeros((len(forms), 2), np.int64)
    entries[:, 10:13] = 1, math.log1p(reading.words) / 2, math.exp((opinion.log_likelihood or 0) / 2)
    for index, form in enumerate(forms):
        stems, number, _ = _parts(form)
        rating = ratings.get(form)
        if mention := reading.mentions.get(form):
            share = min(1, len(stems) / max(1, reading.words))
            edges = not mention.before, not mention.after, 1 - mention.start, mention.end
            entries[index, :8] = 1, mention.whole, *edges, share, math.log(mention.count)
            neighbours[index] = text_key(f"<{mention.before}"), text_key(f">{mention.after}")
            rating = opinion.log_likelihood if mention.whole else rating
        if shared := len(stems & reading.stems):
            entries[index, 8] = shared / len(stems)
        if number is not None:
            entries[index, 9] = any(abs(number - other) <= 0.05 * abs(other) for other in numbers)
            entries[index, 13] = number == reading.conclusion
        if rating is not None:
            entries[index, RATED] = math.exp(rating / 2), 1 + max(rating, -12) / 12
    return entries, neighbours


def lexical_keys(question: str, forms: Sequence[str]) -> Any:
    """`(forms, 7 + 2 * QUESTION_WORDS)` hashes under which a fit counts how often a candidate was right.

    Four are of the candidate alone and three pair it with the question's opening. Then it is paired with each of
    the question's words, and last come those words alone; 0 where the question has no more.
    """
    own = np.array([_parts(form)[2] for form in forms], dtype=np.int64)
    words = normalize_answer(question).split()
    openings = np.array([text_key("?" + " ".join(words[:length])) for length in (2, 2, 3)], dtype=np.int64)
    topics = list(dict.fromkeys(text_key(f"@{stem(word)}") for word in words if word not in FUNCTION_WORDS))
    topic_keys = np.array([*topics, *[0] * QUESTION_WORDS][:QUESTION_WORDS], dtype=np.int64)
    # Products wrap around, and those of odd numbers are odd, so only a missing word gives 0.
    paired = [own[:, [4, 1, 1]] * openings, own[:, 1:2] * topic_keys, np.tile(topic_keys, (len(forms), 1))]
    return np.concatenate([own[:, :4], *paired], axis=1)
