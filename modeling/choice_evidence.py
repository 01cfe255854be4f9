"""Members' opinions on multiple-choice questions, as padded tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from ..processing.questions import Question
from ..processing.text_keys import text_key, word_keys
from .heads import Opinions, Ranking
from .uncertainty import mutual_information

WORD_BINS = 512
LOG_FLOOR = -14.0  # a member's certainty that an option is wrong must not be a veto


@dataclass
class ChoiceEvidence:
    """
    Attributes:
        log_probs: `(rows, members, options)`, finite; 0 where no option is offered.
        offered: `(rows, options)`.
        option_keys: `(rows, options)` hashes of the options' text.
        words: `(rows, WORD_BINS)` unit-length bag of the question's hashed words.
        embeddings: By member, `(rows, width)` with NaN where a row has none, or `None`.
    """

    log_probs: torch.Tensor
    offered: torch.Tensor
    option_keys: torch.Tensor
    words: torch.Tensor
    embeddings: list[torch.Tensor | None]

    @classmethod
    def gather(cls, questions: Sequence[Question], opinions: Opinions) -> ChoiceEvidence:
        scores = torch.stack([pad_sequence([_scores(o) for o in member], True) for member in opinions], dim=1)
        width = scores.shape[2]
        keys = torch.tensor([_option_keys(question, width) for question in questions])
        bins = [(row, (key >> 1) % WORD_BINS) for row, q in enumerate(questions) for key in word_keys(q.text)]
        words = torch.zeros(len(questions), WORD_BINS)
        words[tuple(torch.tensor(bins, dtype=torch.long).reshape(-1, 2).T)] = 1
        log_probs = scores.clamp(min=LOG_FLOOR) * (keys != 0)[:, None]
        return cls(log_probs, keys != 0, keys, torch.nn.functional.normalize(words), list(map(embeddings_of, opinions)))

    def take(self, rows: Any = slice(None), members: Sequence[int] | None = None) -> ChoiceEvidence:
        members = list(range(len(self.embeddings)) if members is None else members)
        embeddings = [None if (table := self.embeddings[member]) is None else table[rows] for member in members]
        log_probs = self.log_probs[:, members][rows]
        return ChoiceEvidence(log_probs, self.offered[rows], self.option_keys[rows], self.words[rows], embeddings)

    @property
    def probs(self) -> torch.Tensor:
        return self.log_probs.exp() * self.offered[:, None]

    def ranking(self, logits: torch.Tensor | None, supported: torch.Tensor | None = None) -> Ranking:
        """From a head's `(rows, options)` logits. Without them, or where it is not `supported`, the members' mean."""
        probs = self.probs
        mean = probs.mean(1) / probs.mean(1).sum(-1, keepdim=True)
        supported = torch.ones(len(mean), dtype=torch.bool) if supported is None else supported
        fused = mean if logits is None else logits.masked_fill(~self.offered, -torch.inf).softmax(-1)
        return Ranking(torch.where(supported[:, None], fused, mean), None, mutual_information(probs), mean, supported)


def option_key(option: str) -> int:
    """0 for an empty option."""
    return text_key(" ".join(option.casefold().split())) if option.strip() else 0


def _option_keys(question: Question, width: int) -> list[int]:
    keys = [0] * width
    for position, option in zip(question.offered, question.options, strict=True):
        keys[position] = option_key(option)
    return keys


def embeddings_of(opinions: Sequence[Any]) -> torch.Tensor | None:
    if (example := next((opinion.embedding for opinion in opinions if opinion.embedding is not None), None)) is None:
        return None
    missing = torch.full_like(example, torch.nan)
    vectors = [missing if opinion.embedding is None else opinion.embedding for opinion in opinions]
    if len(widths := {tuple(vector.shape) for vector in vectors}) > 1:
        raise ValueError(f"One member's embeddings have different shapes: {sorted(widths)}.")
    return torch.stack(vectors)


def _scores(opinion: Any) -> torch.Tensor:
    return opinion.scores
