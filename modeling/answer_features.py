"""What the ranker knows of each candidate answer, as tensors with one entry a candidate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..processing.answer_text import find_numbers, normalize_answer
from ..processing.candidates import FUNCTION_WORDS, read_output, stem
from ..processing.member_outputs import MemberOutput
from ..processing.questions import Question
from .heads import TeamOutputs, by_question
from .text_hashes import text_key

CANDIDATE_KEYS = 7  # of a candidate's lexical keys, those that do not involve one of the question's words
QUESTION_WORDS = 8


class MemberFeature(IntEnum):
    """Whether and how one member said a candidate. Each is a position on the last axis of `by_member`."""

    SAID = 0
    IS_WHOLE_RESPONSE = 1
    FOLLOWS_A_BREAK = 2
    PRECEDES_A_BREAK = 3
    EARLINESS = 4  # of its first mention
    LATENESS = 5  # of its last
    SHARE_OF_RESPONSE = 6
    LOG_MENTIONS = 7
    SHARED_STEMS = 8
    SAID_A_NEAR_NUMBER = 9
    WAS_CONSULTED = 10
    LOG_RESPONSE_WORDS = 11
    RESPONSE_LIKELIHOOD = 12
    IS_ITS_CONCLUSION = 13
    CROSS_LIKELIHOOD = 14
    CROSS_LOG_LIKELIHOOD = 15


CROSS_FEATURES = slice(MemberFeature.CROSS_LIKELIHOOD, MemberFeature.CROSS_LOG_LIKELIHOOD + 1)


class ShapeFeatures(NamedTuple):
    """What a candidate looks like, and how much of it echoes the question."""

    is_one_word: bool
    is_two_words: bool
    log_words: float
    characters: float
    echo: float  # "street signs" says no more than "street" about signs
    is_all_echo: bool
    starts_with_echo: bool
    ends_with_echo: bool
    echo_of_alternatives: float  # but "day or night?" must be answered with an echo
    is_number: bool
    is_plural: bool


@dataclass
class AnswerFeatures:
    """A member's entries depend on its own response alone, so masking it is the same as never asking it.

    Attributes:
        rows: `(candidates,)` which question each belongs to, ascending.
        forms: `(candidates,)` each one's normal form.
        by_member: `(candidates, members, len(MemberFeature))`.
        neighbour_keys: `(candidates, members, 2)` hashes of the words before and after it in each response.
        shape: `(candidates, 11)` its `ShapeFeatures`.
        lexical_keys: `(candidates, keys)` see `lexical_keys`.
    """

    rows: torch.Tensor
    forms: NDArray[np.object_]
    by_member: torch.Tensor
    neighbour_keys: torch.Tensor
    shape: torch.Tensor
    lexical_keys: torch.Tensor

    @classmethod
    def gather(cls, questions: Sequence[Question], outputs: TeamOutputs) -> AnswerFeatures:
        rows = by_question(outputs)
        forms = [_candidate_forms(row) for row in rows]
        by_member = []
        neighbours = []
        shapes = []
        keys = []
        for question, row, found in zip(questions, rows, forms, strict=True):
            asked = set(map(stem, normalize_answer(question.text).split()))
            by_member.append(np.stack([_member_features(output, found) for output in row], axis=1))
            neighbours.append(np.stack([_neighbour_keys(output, found) for output in row], axis=1))
            shapes.append(np.array([_shape_features(form, asked) for form in found], dtype=np.float32))
            keys.append(lexical_keys(question.text, found))
        counts = torch.tensor([len(found) for found in forms])
        return cls(
            rows=torch.arange(len(forms)).repeat_interleave(counts),
            forms=np.array([form for found in forms for form in found], dtype=object),
            by_member=torch.from_numpy(np.concatenate(by_member)),
            neighbour_keys=torch.from_numpy(np.concatenate(neighbours)),
            shape=torch.from_numpy(np.concatenate(shapes)),
            lexical_keys=torch.from_numpy(np.concatenate(keys)),
        )


class _Parts(NamedTuple):
    stems: frozenset[str]
    number: float | None  # if the candidate is one quantity
    keys: tuple[int, ...]  # of its form, its stems, its first word, its last word and its look


@lru_cache(maxsize=2**17)
def _parts(form: str) -> _Parts:
    words = form.split() or [""]
    stems = [stem(word) for word in words]
    numbers = find_numbers(words[0])
    look = f"{min(len(words), 4)} {bool(numbers)} {'.' in form} {form in ('yes', 'no')} {form.endswith('ing')}"
    texts = (f"={form}", f"~{' '.join(stems)}", f"^{words[0]}", f"${words[-1]}", f"#{look}")
    number = numbers[0] if numbers and len(words) < 3 else None
    return _Parts(frozenset(stems), number, tuple(map(text_key, texts)))


def _candidate_forms(outputs: Sequence[MemberOutput]) -> list[str]:
    forms = (form for output in outputs for form in read_output(output).mentions)
    return list(dict.fromkeys(forms))


def _shape_features(form: str, asked: set[str]) -> ShapeFeatures:
    parts = _parts(form)
    words = form.split() or [""]
    echo = len(parts.stems & asked) / len(parts.stems)
    return ShapeFeatures(
        is_one_word=len(words) == 1,
        is_two_words=len(words) == 2,
        log_words=math.log(len(words)),
        characters=min(len(form), 30) / 15,
        echo=echo,
        is_all_echo=echo == 1,
        starts_with_echo=stem(words[0]) in asked,
        ends_with_echo=stem(words[-1]) in asked,
        echo_of_alternatives=echo * ("or" in asked),
        is_number=parts.number is not None,
        is_plural=form.endswith("s"),
    )


def _member_features(output: MemberOutput, forms: Sequence[str]) -> NDArray[np.float32]:
    """`(forms, len(MemberFeature))`."""
    reading = read_output(output)
    numbers = [parts.number for parts in map(_parts, reading.mentions) if parts.number is not None]
    cross_likelihoods = {normalize_answer(text): value for text, value in output.cross_likelihoods.items()}
    table = np.zeros((len(forms), len(MemberFeature)), np.float32)
    table[:, MemberFeature.WAS_CONSULTED] = 1
    table[:, MemberFeature.LOG_RESPONSE_WORDS] = math.log1p(reading.words) / 2
    table[:, MemberFeature.RESPONSE_LIKELIHOOD] = math.exp((output.log_likelihood or 0) / 2)
    for index, form in enumerate(forms):
        stems, number, _ = _parts(form)
        log_likelihood = cross_likelihoods.get(form)
        mention = reading.mentions.get(form)
        if mention:
            features = table[index]
            features[MemberFeature.SAID] = 1
            features[MemberFeature.IS_WHOLE_RESPONSE] = mention.whole
            features[MemberFeature.FOLLOWS_A_BREAK] = not mention.before
            features[MemberFeature.PRECEDES_A_BREAK] = not mention.after
            features[MemberFeature.EARLINESS] = 1 - mention.start
            features[MemberFeature.LATENESS] = mention.end
            features[MemberFeature.SHARE_OF_RESPONSE] = min(1, len(stems) / max(1, reading.words))
            features[MemberFeature.LOG_MENTIONS] = math.log(mention.count)
            if mention.whole:
                log_likelihood = output.log_likelihood
        shared_stems = stems & reading.stems
        if shared_stems:
            table[index, MemberFeature.SHARED_STEMS] = len(shared_stems) / len(stems)
        if number is not None:
            is_near = any(abs(number - other) <= 0.05 * abs(other) for other in numbers)
            table[index, MemberFeature.SAID_A_NEAR_NUMBER] = is_near
            table[index, MemberFeature.IS_ITS_CONCLUSION] = number == reading.conclusion
        if log_likelihood is not None:
            table[index, MemberFeature.CROSS_LIKELIHOOD] = math.exp(log_likelihood / 2)
            table[index, MemberFeature.CROSS_LOG_LIKELIHOOD] = 1 + max(log_likelihood, -12) / 12
    return table


def _neighbour_keys(output: MemberOutput, forms: Sequence[str]) -> NDArray[np.int64]:
    """`(forms, 2)`; 0 for a candidate that the member did not say."""
    mentions = read_output(output).mentions
    keys = np.zeros((len(forms), 2), np.int64)
    for index, form in enumerate(forms):
        if form in mentions:
            keys[index, 0] = text_key(f"<{mentions[form].before}")
            keys[index, 1] = text_key(f">{mentions[form].after}")
    return keys


def lexical_keys(question: str, forms: Sequence[str]) -> NDArray[np.int64]:
    """`(forms, CANDIDATE_KEYS + 2 * QUESTION_WORDS)` hashes under which a fit counts how often a candidate was right.

    Four are of the candidate alone and three pair it with the question's first words. Then it is paired with each of
    the question's words, and last come those words alone; 0 where the question has no more.
    """
    own = np.array([_parts(form).keys for form in forms], dtype=np.int64)
    words = normalize_answer(question).split()
    starts = np.array([text_key("?" + " ".join(words[:length])) for length in (2, 2, 3)], dtype=np.int64)
    topics = list(dict.fromkeys(text_key(f"@{stem(word)}") for word in words if word not in FUNCTION_WORDS))
    topic_keys = np.array([*topics, *[0] * QUESTION_WORDS][:QUESTION_WORDS], dtype=np.int64)
    # Products wrap around, and those of odd numbers are odd, so only a missing word gives 0.
    with_start = own[:, [4, 1, 1]] * starts
    with_topics = own[:, 1:2] * topic_keys
    topics_alone = np.tile(topic_keys, (len(forms), 1))
    return np.concatenate([own[:, :4], with_start, with_topics, topics_alone], axis=1)
