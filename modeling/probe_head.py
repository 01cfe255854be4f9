"""The head for options that recur: linear probes on the members' features, which correct what the members say."""

import torch

from .choice_heads import ChoiceFeatures, ChoiceHead
from .heads import Ranking, frozen
from .text_hashes import look_up


def paired_keys(features: ChoiceFeatures) -> torch.Tensor:
    """`(rows, options)` keys of each option as an answer to its own question."""
    return features.option_keys ^ (features.question_keys[:, None] >> 1 << 1)


def class_numbers(features: ChoiceFeatures, class_keys: torch.Tensor) -> torch.Tensor:
    """`(rows, options)` each option's position in the sorted `class_keys`, or -1. Its own question's class is first."""
    numbers = torch.arange(1, len(class_keys) + 1)
    own = look_up(paired_keys(features), class_keys, numbers)
    shared = look_up(features.option_keys, class_keys, numbers)
    return torch.where(own > 0, own, shared).masked_fill(~features.offered, 0) - 1


def pooled(features: ChoiceFeatures, weights: torch.Tensor) -> torch.Tensor:
    """`(rows, options)` probabilities by log-linear pooling."""
    return (weights @ features.log_probs).masked_fill(~features.offered, -torch.inf).softmax(-1)


class ProbeHead(ChoiceHead):
    """An option that it was not fitted on keeps the probability that the members give it.

    Args:
        class_keys: Sorted hashes of the fitted options; of the question too, where several questions share them.
        probe_weight, probe_bias: `(classes, width)` and `(classes,)`, over the probed members' embeddings side by side.
        pool_weights: `(members,)` of the pooled probabilities, whose errors the probes predict.
        weights: `(members + 1,)` of the members' log-probabilities, and of those pooled probabilities.
        question_keys: Hashes of the fitted questions that recur.
        widths: Each member's share of that width; 0 where it is not probed.
        scorers: The positions of the members that tell options apart by themselves.
        any_wording: Whether no member reads the question, and the options say what is asked.
    """

    type_name = "probe"
    setting_names = ("widths", "scorers", "any_wording")

    def __init__(
        self,
        class_keys: torch.Tensor,
        probe_weight: torch.Tensor,
        probe_bias: torch.Tensor,
        pool_weights: torch.Tensor,
        weights: torch.Tensor,
        question_keys: torch.Tensor,
        widths: list[int],
        scorers: list[int],
        any_wording: bool,
    ) -> None:
        super().__init__()
        self.class_keys = frozen(class_keys)
        self.probe_weight = frozen(probe_weight)
        self.probe_bias = frozen(probe_bias)
        self.pool_weights = frozen(pool_weights)
        self.weights = frozen(weights)
        self.question_keys = frozen(question_keys)
        self.widths = widths
        self.scorers = scorers
        self.any_wording = any_wording

    def forward(self, features: ChoiceFeatures) -> Ranking:
        classes = class_numbers(features, self.class_keys)
        is_fitted = classes >= 0
        embeddings = self._embeddings(features)
        corrections = (embeddings.nan_to_num() @ self.probe_weight.T + self.probe_bias).gather(1, classes.clamp(min=0))
        said = torch.cat([features.log_probs, pooled(features, self.pool_weights)[:, None]], dim=1)
        logits = self.weights @ said + corrections
        fitted = logits.masked_fill(~is_fitted, -torch.inf).softmax(-1).nan_to_num()

        supported = embeddings.isfinite().all(1) & (is_fitted.sum(1) > 1)
        ranking = features.take(members=self.scorers or None).ranking(None, supported)
        unseen = ranking.values * ~is_fitted
        values = unseen + fitted * (1 - unseen.sum(1, keepdim=True))
        ranking.values = torch.where(supported[:, None], values, ranking.values)
        ranking.from_features = torch.isin(features.question_keys, self.question_keys) | self.any_wording
        return ranking

    def _embeddings(self, features: ChoiceFeatures) -> torch.Tensor:
        """`(rows, width)`, with NaN where a member gave none of the fitted size."""
        rows = len(features.offered)
        tables = [torch.zeros(rows, 0)]
        for table, width in zip(features.embeddings, self.widths, strict=True):
            is_usable = table is not None and table.shape[1:] == (width,)
            tables.append(table if table is not None and is_usable else torch.full((rows, width), torch.nan))
        return torch.cat(tables, dim=1)
