"""Predictions for rows that the heads did not learn from, on which stops and scores are set."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from ..modeling.heads import Head


@dataclass
class OutOfFold:
    """
    Attributes:
        rows: Which of the development rows.
        values: For each length of the team's prefix that has a head, `(rows, candidates)` as in `Ranking`.
        candidate_scores: `(rows, candidates)` what each would score.
        gated: By length of the prefix, `(rows,)` a stop gate's output, where there is one.
    """

    rows: np.ndarray
    values: dict[int, torch.Tensor]
    candidate_scores: torch.Tensor
    gated: dict[int, torch.Tensor] = field(default_factory=dict)

    def stop_confidence(self, consulted: int) -> torch.Tensor:
        return self.gated.get(consulted, self.values[consulted].amax(1))

    def scores(self, consulted: int) -> np.ndarray:
        """`(rows,)` once so many members are consulted."""
        return top_scores(self.values[consulted], self.candidate_scores)


class FoldTeam(NamedTuple):
    """A team that was picked, and its heads for each length of its prefix trained, without these rows."""

    rows: np.ndarray
    names: list[str]
    heads: list[Head]
    uncertainty_threshold: float | None


def top_scores(values: torch.Tensor, candidate_scores: torch.Tensor) -> np.ndarray:
    """`(rows,)` the score of the candidate with the highest value."""
    return candidate_scores.gather(1, values.argmax(1, keepdim=True))[:, 0].double().numpy()
