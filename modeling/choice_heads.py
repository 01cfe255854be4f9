"""Heads that fuse members' probabilities over the options of a multiple-choice question."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import nn
from torch.nn.functional import linear, normalize, pad
from torch.nn.utils.rnn import pad_sequence

from ..processing.questions import Question
from .heads import Head, Ranking, TeamOutputs, embeddings_of, frozen, mutual_information
from .novelty import words_of
from .text_hashes import look_up, option_key, text_key, word_keys

WORD_BINS = 512
LOG_FLOOR = -14.0  # a member's certainty that an option is wrong must not be a veto
INSISTENCE = 0.7  # the probability, from the members alone, at which an option that was never right is believed


@dataclass
class ChoiceFeatures:
    """What a head knows of some questions, as padded tensors.

    Attributes:
        log_probs: `(rows, members, options)`, finite; 0 where no option is offered.
        offered: `(rows, options)`.
        option_keys: `(rows, options)` hashes of the options' text.
        words: `(rows, WORD_BINS)` unit-length bag of the question's hashed words.
        question_keys: `(rows,)` hashes of the questions' words.
        embeddings: By member, as `embeddings_of` gives them.
    """

    log_probs: torch.Tensor
    offered: torch.Tensor
    option_keys: torch.Tensor
    words: torch.Tensor
    question_keys: torch.Tensor
    embeddings: list[torch.Tensor | None]

    @classmethod
    def gather(cls, questions: Sequence[Question], outputs: TeamOutputs) -> ChoiceFeatures:
        by_member = [[output.log_probs for output in member if output.log_probs is not None] for member in outputs]
        log_probs = torch.stack([pad_sequence(member, batch_first=True) for member in by_member], dim=1)
        keys = torch.tensor([_option_keys(tuple(question.choices or ()), log_probs.shape[2]) for question in questions])
        offered = keys != 0
        log_probs = log_probs.clamp(min=LOG_FLOOR) * offered[:, None]
        question_keys = torch.tensor([text_key(" ".join(words_of(question.text))) for question in questions])
        embeddings = [embeddings_of(member) for member in outputs]
        return cls(log_probs, offered, keys, bags_of_words(questions), question_keys, embeddings)

    def take(self, rows: np.ndarray | slice = slice(None), members: Sequence[int] | None = None) -> ChoiceFeatures:
        members = list(range(len(self.embeddings)) if members is None else members)
        tables = [self.embeddings[member] for member in members]
        embeddings = [None if table is None else table[rows] for table in tables]
        return ChoiceFeatures(
            log_probs=self.log_probs[:, members][rows],
            offered=self.offered[rows],
            option_keys=self.option_keys[rows],
            words=self.words[rows],
            question_keys=self.question_keys[rows],
            embeddings=embeddings,
        )

    @property
    def probs(self) -> torch.Tensor:
        return self.log_probs.exp() * self.offered[:, None]

    def ranking(self, logits: torch.Tensor | None, supported: torch.Tensor | None = None) -> Ranking:
        """From a head's `(rows, options)` logits. Without them, or where it is not `supported`, the members' mean."""
        probs = self.probs
        mean = probs.mean(1)
        mean = mean / mean.sum(-1, keepdim=True)
        if supported is None:
            supported = torch.ones(len(mean), dtype=torch.bool)
        fused = mean if logits is None else logits.masked_fill(~self.offered, -torch.inf).softmax(-1)
        values = torch.where(supported[:, None], fused, mean)
        return Ranking(values, texts=None, uncertainty=mutual_information(probs), rectified=mean, supported=supported)


@lru_cache(maxsize=4096)
def _option_keys(choices: tuple[str, ...], width: int) -> list[int]:
    question = Question("", choices=choices)
    keys = [0] * width
    for position, option in zip(question.offered, question.options, strict=True):
        keys[position] = option_key(option)
    return keys


def bags_of_words(questions: Sequence[Question]) -> torch.Tensor:
    places = [(row, (key >> 1) % WORD_BINS) for row, q in enumerate(questions) for key in word_keys(q.text)]
    rows, bins = torch.tensor(places, dtype=torch.long).reshape(-1, 2).T
    bags = torch.zeros(len(questions), WORD_BINS)
    bags[rows, bins] = 1
    return normalize(bags)


class ChoiceHead(Head):
    """A subclass gives `forward`, which training calls too."""

    def rank(self, questions: Sequence[Question], outputs: TeamOutputs) -> Ranking:
        return self(ChoiceFeatures.gather(questions, outputs))


class MeanHead(ChoiceHead):
    """The mean of the members' probabilities."""

    type_name = "mean"

    def forward(self, features: ChoiceFeatures) -> Ranking:
        return features.ranking(None)


class PaperMlp(ChoiceHead):
    """V3Fusion-MLP: Eq. 5, with appendix A's layers. It has an input for each position, and so a fixed width."""

    type_name = "paper_mlp"

    def __init__(
        self, input_layer: nn.Linear, hidden_layer: nn.Linear, output_weight: torch.Tensor, output_bias: torch.Tensor
    ) -> None:
        super().__init__()
        self.input_layer = input_layer
        self.hidden_layer = hidden_layer
        self.output_weight = frozen(output_weight)
        self.output_bias = frozen(output_bias)
        self.width = len(output_bias)

    def logits(self, features: ChoiceFeatures) -> torch.Tensor:
        """`(rows, options)`."""
        spare = self.width - features.offered.shape[1]
        inputs = pad(features.probs, (0, spare)).flatten(1)
        hidden = self.input_layer(inputs).relu()
        hidden = self.hidden_layer(hidden).relu()
        logits = linear(hidden, self.output_weight, self.output_bias)
        return pad(logits, (0, -spare))

    def forward(self, features: ChoiceFeatures) -> Ranking:
        too_many = features.offered[:, self.width :].any(1)
        return features.ranking(self.logits(features), supported=~too_many)


class SymmetricHead(ChoiceHead):
    """Scores each option alone, with the same weights at every position, so it takes any number of options.

    With only `weights` it is log-linear pooling. Each further argument adds a term.

    Args:
        weights: `(inputs,)` one for each of `inputs`.
        position_bias: `(members, positions)` what each member adds to a position whatever stands there.
        text_keys, text_bias: A prior on options whose text recurs, such as "I don't know". With it the inputs gain
            the members' probabilities, and a term that follows each member's entropy (stacking).
        never_right: Which of those texts no fitted row had as its answer. There the prior yields to sure members.
        word_mean, word_axes, image_mean, image_axes: Directions of the question and of the image that move each
            member's weight (gating).
        residual_layer, residual_weight: A small MLP over the same inputs.
    """

    type_name = "symmetric"

    def __init__(
        self,
        weights: torch.Tensor,
        position_bias: torch.Tensor | None = None,
        text_keys: torch.Tensor | None = None,
        text_bias: torch.Tensor | None = None,
        never_right: torch.Tensor | None = None,
        word_mean: torch.Tensor | None = None,
        word_axes: torch.Tensor | None = None,
        image_mean: torch.Tensor | None = None,
        image_axes: torch.Tensor | None = None,
        residual_layer: nn.Linear | None = None,
        residual_weight: torch.Tensor | None = None,
    ) -> None:
        super().__init__()
        self.weights = frozen(weights)
        self.position_bias = frozen(position_bias)
        self.text_keys = frozen(text_keys)
        self.text_bias = frozen(text_bias)
        self.never_right = frozen(never_right)
        self.word_mean = frozen(word_mean)
        self.word_axes = frozen(word_axes)
        self.image_mean = frozen(image_mean)
        self.image_axes = frozen(image_axes)
        self.residual_layer = residual_layer
        self.residual_weight = frozen(residual_weight)

    def inputs(self, features: ChoiceFeatures) -> torch.Tensor:
        """`(rows, options, inputs)`; the first are the members' log-probabilities."""
        offered = features.offered[:, None]
        log_probs = features.log_probs
        if self.position_bias is not None:
            unbiased = log_probs - pad(self.position_bias, (0, log_probs.shape[2] - self.position_bias.shape[1]))
            log_probs = unbiased.masked_fill(~offered, -torch.inf).log_softmax(-1).masked_fill(~offered, 0)
        terms = [log_probs]
        if self.text_keys is not None:
            probs = log_probs.exp() * offered
            relative_entropy = -(probs * log_probs).sum(-1, keepdim=True) / offered.sum(-1, keepdim=True).log()
            terms += [probs, log_probs * (relative_entropy - 0.5)]
        gates = self._gates(features)
        if gates is not None:
            terms.append((log_probs[:, :, None] * gates[:, None, :, None]).flatten(1, 2))
        return torch.cat(terms, dim=1).transpose(1, 2)

    def _gates(self, features: ChoiceFeatures) -> torch.Tensor | None:
        """`(rows, axes)`."""
        if self.word_mean is None or self.word_axes is None:
            return None
        gates = [(features.words - self.word_mean) @ self.word_axes]
        if self.image_mean is not None and self.image_axes is not None:
            embeddings = features.embeddings[0]
            if embeddings is None or embeddings.shape[1:] != self.image_mean.shape:
                embeddings = self.image_mean.expand(len(features.words), -1)
            gates.append(((embeddings - self.image_mean) @ self.image_axes).nan_to_num())
        return torch.cat(gates, dim=1).clamp(-1, 1)

    def prior(self, features: ChoiceFeatures) -> torch.Tensor:
        """`(rows, options)` logits from the options' text."""
        if self.text_keys is None or self.text_bias is None:
            return torch.zeros(features.offered.shape)
        return look_up(features.option_keys, self.text_keys, self.text_bias)

    def logits(self, features: ChoiceFeatures, inputs: torch.Tensor) -> torch.Tensor:
        logits = inputs @ self.weights + self.prior(features)
        if self.residual_layer is not None:
            logits = logits + self.residual_layer(inputs).tanh() @ self.residual_weight
        return logits

    def forward(self, features: ChoiceFeatures) -> Ranking:
        logits = self.logits(features, self.inputs(features))
        ranking = features.ranking(logits)
        if self.text_keys is None:
            return ranking
        ranking.without_prior = features.ranking(logits - self.prior(features)).values
        if self.never_right is not None:
            never_right = look_up(features.option_keys, self.text_keys, self.never_right)
            members_insist = (ranking.without_prior * never_right).amax(1, keepdim=True) >= INSISTENCE
            ranking.values = torch.where(members_insist, ranking.without_prior, ranking.values)
        return ranking
