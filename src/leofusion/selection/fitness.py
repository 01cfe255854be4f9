"""What the paper's pruning maximises: a weighted sum of a team's diversity and voting accuracy."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from ..evaluation.metrics import LONG_ANSWER_METRICS, RIGHT
from ..modeling.heads import by_question, embeddings_of, responses_of
from ..processing.answer_text import normalize_answer
from ..records.baselines import plurality_scores
from ..records.record_set import RecordSet
from .cka import focal_cka, focal_similarities
from .diversity import RIVAL_MEASURES, cofailure_counts, focal_diversity

PRESETS = {
    "focal": {"focal_diversity": 0.5, "focal_cka": 0.5},  # section 5
    "appendix": {"focal_diversity": 0.25, "focal_cka": 0.25, "fleiss_kappa": 0.25, "voting": 0.25},  # appendix A
}
TERMS = ("focal_diversity", "focal_cka", "voting", *RIVAL_MEASURES)
TEAMS_AT_ONCE = 256


@dataclass
class TeamFitness:
    """Scores any team of the members in `records`. Teams are rows of 0 and 1, `(teams, members)`.

    Attributes:
        member_scores: `(rows, members)`; by default those of the members' own answers.
    """

    records: RecordSet
    member_scores: np.ndarray | None = None

    @cached_property
    def failed_rows(self) -> torch.Tensor:
        scores = self.records.member_scores if self.member_scores is None else self.member_scores
        return torch.from_numpy(scores < RIGHT).float()

    @cached_property
    def failures(self) -> torch.Tensor:
        """`(episodes, members)`. For long answers an episode is a word of the reference, failed by leaving it out."""
        if self.records.metric not in LONG_ANSWER_METRICS:
            return self.failed_rows
        missed = []
        for row, outputs in zip(self.records.rows, by_question(self.records.outputs), strict=True):
            said = [set(normalize_answer(response).split()) for response in responses_of(outputs)]
            reference = dict.fromkeys(normalize_answer(row["answers"][0]).split())
            missed += [[word not in words for words in said] for word in reference]
        return torch.tensor(missed).float()

    @cached_property
    def counts(self) -> torch.Tensor:
        return cofailure_counts(self.failures)

    @cached_property
    def similarities(self) -> torch.Tensor | None:
        """Focal CKA of each pair, over the rows that all members embedded; `None` without such rows."""
        tables = [table for table in map(embeddings_of, self.records.outputs) if table is not None]
        if len(tables) < len(self.records.names):
            return None
        rows = torch.stack([table.isfinite().all(1) for table in tables]).all(0)
        if rows.sum() <= 2:
            return None
        return focal_similarities([table[rows] for table in tables], self.failed_rows[rows])

    def term(self, name: str, teams: torch.Tensor) -> torch.Tensor:
        """`(teams,)` one of `TERMS`."""
        if name == "focal_diversity":
            return focal_diversity(self.counts, teams)
        if name == "focal_cka" and self.similarities is not None:
            return focal_cka(self.similarities, teams)
        if name == "voting":
            return plurality_scores(self.records.votes, self.records.vote_scores, teams).mean(1)
        return RIVAL_MEASURES[name](self.failures, teams)

    def weights(self, fitness: str | Mapping[str, float]) -> dict[str, float]:
        """A preset's or one term's weights. Without embeddings, error diversity takes Focal-CKA's share."""
        weights = dict(PRESETS.get(fitness, {fitness: 1.0}) if isinstance(fitness, str) else fitness)
        unknown = weights.keys() - set(TERMS)
        if unknown:
            raise ValueError(f"Unknown fitness {min(unknown)!r}; use one of {', '.join((*PRESETS, *TERMS))}.")
        if "focal_cka" in weights and self.similarities is None:
            weights["focal_diversity"] = weights.get("focal_diversity", 0) + weights.pop("focal_cka")
        return weights

    def fitness(self, weights: Mapping[str, float], teams: torch.Tensor) -> torch.Tensor:
        """`(teams,)`."""
        batches = teams.split(TEAMS_AT_ONCE)
        parts = [sum(weight * self.term(name, batch) for name, weight in weights.items()) for batch in batches]
        return torch.cat([torch.as_tensor(part) for part in parts])
