"""What every fusion head takes and gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import nn

from ..processing.answer_length import answer_length, is_bare_question, request_key
from ..processing.opinions import Opinion
from ..processing.questions import Question

Opinions = Sequence[Sequence[Opinion]]  # by member, then by question


@dataclass
class Ranking:
    """A head's verdict on some rows.

    Attributes:
        values: `(rows, candidates)` how likely each is to be right; 0 where there is none.
        texts: For open questions, each row's candidates. For multiple choice they are the options.
        uncertainty: `(rows,)` Eq. 6 over the members.
        rectified: Like `values`, for the rows whose uncertainty is too high. For options, the members' mean.
        supported: `(rows,)` whether the head was fitted for such a row.
        without_prior: Like `values`, from the members' scores alone, where the head also has a prior on options.
    """

    values: torch.Tensor
    texts: list[list[str]] | None
    uncertainty: torch.Tensor
    rectified: torch.Tensor
    supported: torch.Tensor
    without_prior: torch.Tensor | None = None

    def rectify(self, threshold: float | None) -> Ranking:
        if threshold is not None:
            self.values = torch.where(self.uncertainty[:, None] > threshold, self.rectified, self.values)
        return self

    def restrict(self, rows: torch.Tensor) -> Ranking:
        """Take the head's word only for these `(rows,)`. The others' options get the members' mean."""
        self.supported = self.supported & rows
        if self.texts is None:
            self.values = torch.where(self.supported[:, None], self.values, self.rectified)
        return self

    @property
    def backed(self) -> torch.Tensor:
        """`(rows,)` whether the members' plain mean picks the same option."""
        if self.texts is not None:
            return torch.ones_like(self.supported)
        return self._of_pick(self.rectified) >= self.rectified.amax(1)

    @property
    def assurance(self) -> torch.Tensor:
        """`(rows,)` the confidence that `verified` goes by. A prior may lower it, but never raise it."""
        confidence = self.values.amax(1)
        return confidence if self.without_prior is None else confidence.minimum(self._of_pick(self.without_prior))

    def _of_pick(self, values: torch.Tensor) -> torch.Tensor:
        return values.gather(1, self.values.argmax(1, keepdim=True))[:, 0]


class Fitted(nn.Module):
    """Named tensors, whose shapes go in the config so that they can be loaded. `*_keys` and `*_bytes` are integers."""

    def __init__(self, tensors: Mapping[str, torch.Tensor] | None = None, **settings: Any) -> None:
        super().__init__()
        self.settings = settings
        self.tensors = nn.ParameterDict(
            {name: nn.Parameter(tensor.contiguous(), requires_grad=False) for name, tensor in (tensors or {}).items()}
        )

    def describe(self) -> dict[str, Any]:
        return {**self.settings, "shapes": {name: list(tensor.shape) for name, tensor in self.tensors.items()}}

    @classmethod
    def from_description(cls, shapes: Mapping[str, list[int]] | None = None, **settings: Any) -> Self:
        dtypes = {"keys": torch.int64, "bytes": torch.uint8}
        tensors = {
            name: torch.zeros(shape, dtype=dtypes.get(name.rpartition("_")[2], torch.float32))
            for name, shape in (shapes or {}).items()
        }
        return cls(tensors, **settings)


class Head(Fitted):
    @property
    def uses_ratings(self) -> bool:
        """Whether members are to rate each other's responses first."""
        return bool(self.settings.get("ratings"))

    def was_fitted_for(self, questions: Sequence[Question]) -> torch.Tensor:
        """`(rows,)` for open questions. A head that learned to give short answers would clip any other request's."""
        known = set(self.tensors["request_keys"].tolist()) if "request_keys" in self.tensors else None

        def is_supported(question: Question) -> bool:
            if (length := answer_length(question)) != "unknown":
                return length == "short"
            # A head of format 1 kept no note of its requests.
            return is_bare_question(question) if known is None else request_key(question) in known

        return torch.tensor([self.settings["long_answers"] or is_supported(question) for question in questions])

    def keep_requests(self, questions: Sequence[Question]) -> None:
        """Note how the fitted questions of unknown length are put. No request has the key 0."""
        keys = {request_key(question) for question in questions if answer_length(question) == "unknown"}
        self.tensors["request_keys"] = nn.Parameter(torch.tensor([0, *sorted(keys)]), requires_grad=False)

    def rank(self, questions: Sequence[Question], opinions: Opinions) -> Ranking:
        raise NotImplementedError


def look_up(keys: torch.Tensor, table_keys: torch.Tensor, table: torch.Tensor) -> torch.Tensor:
    """`table`'s entry for each of `keys`, or zeros. `table_keys` is sorted."""
    if not len(table_keys):
        return table.new_zeros(*keys.shape, *table.shape[1:])
    positions = torch.searchsorted(table_keys, keys.contiguous()).clamp(max=len(table_keys) - 1)
    found = table_keys[positions] == keys
    return table[positions] * found.reshape(*found.shape, *[1] * (table.ndim - 1))
