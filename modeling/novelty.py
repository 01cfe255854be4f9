"""Tells images and questions that are like the fitted ones from those that are not."""

import re
from array import array
from collections.abc import Mapping, Sequence
from itertools import chain, pairwise

import numpy as np
import torch
from numpy.typing import NDArray

from ..processing.questions import Question
from .heads import FittedModule, TeamOutputs, embeddings_of, frozen
from .text_hashes import WORD, text_key

NUMBER = re.compile(r"\d+")
VIEWS = ("words", "word pairs", "options' words", "set of options")


class ImageNovelty(FittedModule):
    """A Gaussian over one member's visual embeddings.

    Args:
        mean, axes: Its centre, and its whitened principal axes `(width, axes)`.
        limits: `(2,)` on the two `distances`.
        member: That member's position in the team.
    """

    setting_names = ("member",)

    def __init__(self, mean: torch.Tensor, axes: torch.Tensor, limits: torch.Tensor, member: int = 0) -> None:
        super().__init__()
        self.mean = frozen(mean)
        self.axes = frozen(axes)
        self.limits = frozen(limits)
        self.member = member

    def distances(self, embeddings: torch.Tensor) -> torch.Tensor:
        """`(rows, width)` to `(rows, 2)`: the Mahalanobis distance along the axes, and the distance off them."""
        centred = embeddings - self.mean
        along = centred @ self.axes
        off = centred - along @ (self.axes / self.axes.square().sum(0)).T
        return torch.stack([along.norm(dim=1), off.norm(dim=1)], dim=1)

    def forward(self, questions: Sequence[Question], outputs: TeamOutputs) -> torch.Tensor:
        """`(rows,)` whether each is in distribution. A row without an embedding cannot be shown to be."""
        embeddings = embeddings_of(outputs[self.member]) if self.member < len(outputs) else None
        if embeddings is None or embeddings.shape[1:] != self.mean.shape:
            return torch.zeros(len(questions), dtype=torch.bool)
        return (self.distances(embeddings) <= self.limits).all(1)


class WordingNovelty(FittedModule):
    """
    Args:
        term_keys: The sorted hashes of the terms that fitted groups share.
        limits: On the share of new terms in each of `VIEWS`.
    """

    def __init__(self, term_keys: torch.Tensor, limits: torch.Tensor) -> None:
        super().__init__()
        self.term_keys = frozen(term_keys)
        self.limits = frozen(limits)

    def forward(self, questions: Sequence[Question], outputs: TeamOutputs) -> torch.Tensor:
        """`(rows,)` whether each is in distribution."""
        keys, owners = terms_of(questions)
        known = self.term_keys.numpy()
        nearest = known.searchsorted(keys).clip(max=len(known) - 1)
        new_shares = shares(known[nearest] != keys, owners, len(questions))
        return (new_shares <= self.limits).all(1)


def terms_of(questions: Sequence[Question]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each term's key, and its owner: `row * len(VIEWS) + view`."""
    keys = array("q")
    counts = []
    for terms in chain.from_iterable(map(_views, questions)):
        keys.extend(map(text_key, terms))
        counts.append(len(terms))
    return np.asarray(keys), np.repeat(np.arange(len(counts)), counts)


def shares(marked: NDArray[np.bool_], owners: NDArray[np.int64], rows: int) -> torch.Tensor:
    """`(rows, views)` the share of the terms that is `marked`."""
    cells = rows * len(VIEWS)
    totals = np.bincount(owners, minlength=cells).clip(1)
    return torch.from_numpy(np.bincount(owners, marked, cells) / totals).float().view(rows, -1)


def _views(question: Question) -> list[set[str]]:
    """A prefix keeps each view's terms apart from the others'."""
    words = words_of(question.text)
    return [
        set(words),
        set(map(" ".join, pairwise(["^", *words, "$"]))),
        {f"#{word}" for word in words_of(" ".join(question.options))},
        {"|" + "|".join(option_set(question.options)) + (question.answer_type or "") + question.system},
    ]


def option_set(options: Sequence[str]) -> tuple[str, ...]:
    """The same in any order, case and spacing."""
    return tuple(sorted({" ".join(option.casefold().split()) for option in options} - {""}))


def option_set_key(words: str, options: Sequence[str]) -> str:
    """A hash of a set of options, as asked in these `words_of` a question; "" stands for any other question."""
    without_punctuation = [" ".join(WORD.findall(option)) or option for option in options]
    return f"{text_key('|'.join([words, *option_set(without_punctuation)])):x}"


def classes_are_protected(question: Question, protected: Mapping[str, bool]) -> bool:
    """`protected` is as in `TaskConfig`. The entry for its own words counts before that for any question."""
    own = option_set_key(" ".join(words_of(question.text)), question.options)
    any_question = option_set_key("", question.options)
    return protected.get(own, protected.get(any_question, True))


def words_of(text: str) -> list[str]:
    """Numbers are all one word, since "shelf 12" asks what "shelf 7" asks."""
    return WORD.findall(NUMBER.sub("0", text.casefold()))
