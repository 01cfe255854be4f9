"""Predictions for rows that the heads did not learn from, on which stops and scores are set."""

from dataclasses import dataclass

import numpy as np
import torch


@dataclass
class OutOfFold:
    """
    Attributes:
        rows: Which of the development rows.
        values: For each length of the team's prefix that has a head, `(rows, candidates)` as in `Ranking`.
        candidate_scores: `(rows, candidates)` what each would score.
    """

    rows: np.ndarray
    values: dict[int, torch.Tensor]
    candidate_scores: torch.Tensor

    def scores(self, consulted: int) -> np.ndarray:
        """`(rows,)` once so many members are consulted."""
        return top_scores(self.values[consulted], self.candidate_scores)


def top_scores(values: torch.Tensor, candidate_scores: torch.Tensor) -> np.ndarray:
    """`(rows,)` the score of the candidate with the highest value."""
    return candidate_scores.gather(1, values.argmax(1, keepdim=True))[:, 0].double().numpy()
