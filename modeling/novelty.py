"""Tells images and questions that are like the fitted ones from those that are not."""

import re
from array import array
from collections.abc import Sequence
from itertools import chain, pairwise

import numpy as np
import torch
from numpy.typing import NDArray

from ..processing.questions import Question
from ..processing.text_keys import WORD, text_key
from .heads import Fitted

NUMBER = re.compile(r"\d+")
VIEWS = ("words", "word pairs", "options' words", "set of options")


class Novelty(Fitted):
    """A Gaussian over one member's visual embeddings: `mean`, whitened principal `axes`, and `limits`."""

    @property
    def member(self) -> int:
        """Its position in the team."""
        return self.settings.get("member", 0)

    def distances(self, embeddings: torch.Tensor) -> torch.Tensor:
        """`(rows, width)` to `(rows, 2)`: the Mahalanobis distance along the axes, and the distance off them."""
        centred, axes = embeddings - self.tensors["mean"], self.tensors["axes"]
        along = centred @ axes
        off = centred - along @ (axes / axes.square().sum(0)).T
        return torch.stack([along.norm(dim=1), off.norm(dim=1)], dim=1)

    def familiar(self, embeddings: torch.Tensor | None, rows: int) -> torch.Tensor:
        """`(rows,)`. A row without an embedding cannot be shown to be familiar."""
        if embeddings is None or embeddings.shape[1:] != self.tensors["mean"].shape:
            return torch.zeros(rows, dtype=torch.bool)
        return (self.distances(embeddings) <= self.tensors["limits"]).all(1)


class Wording(Fitted):
    """The sorted `term_keys` that fitted groups share, and `limits` on the share of new terms in each of `VIEWS`."""

    def familiar(self, questions: Sequence[Question]) -> torch.Tensor:
        """`(rows,)`."""
        keys, owners = terms_of(questions)
        known = self.tensors["term_keys"].numpy()
        is_new = known[known.searchsorted(keys).clip(max=len(known) - 1)] != keys
        return (shares(is_new, owners, len(questions)) <= self.tensors["limits"]).all(1)


def terms_of(questions: Sequence[Question]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each term's key, and its owner: `row * len(VIEWS) + view`."""
    keys, counts = array("q"), []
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
        {"|" + "|".join(option_set(question.options))},
    ]


def option_set(options: Sequence[str]) -> tuple[str, ...]:
    """The same in any order, case and spacing."""
    return tuple(sorted({" ".join(option.casefold().split()) for option in options} - {""}))


def words_of(text: str) -> list[str]:
    """Numbers are all one word, since "shelf 12" asks what "shelf 7" asks."""
    return WORD.findall(NUMBER.sub("0", text.casefold()))
