"""Heads that fuse members' probabilities over the options."""

from collections.abc import Sequence

import torch
from torch.nn.functional import linear, pad

from ..processing.questions import Question
from .choice_evidence import ChoiceEvidence
from .heads import Head, Opinions, Ranking, look_up

INSISTENCE = 0.7  # the probability, from the members alone, at which an option that was never right is believed


class ChoiceHead(Head):
    """On its own, the mean of the members' probabilities."""

    def rank(self, questions: Sequence[Question], opinions: Opinions) -> Ranking:
        return self(ChoiceEvidence.gather(questions, opinions))

    def forward(self, evidence: ChoiceEvidence) -> Ranking:
        return evidence.ranking(None)


class PaperMlp(ChoiceHead):
    """V3Fusion-MLP: Eq. 5, with appendix A's layers. It has an input for each position, and so a fixed width."""

    def logits(self, evidence: ChoiceEvidence) -> torch.Tensor:
        """`(rows, options)`."""
        t, options = self.tensors, evidence.offered.shape[1]
        width = len(t["bias_2"])
        hidden = pad(evidence.probs, (0, width - options)).flatten(1)
        for layer in range(2):
            hidden = linear(hidden, t[f"weight_{layer}"], t[f"bias_{layer}"]).relu()
        return pad(linear(hidden, t["weight_2"], t["bias_2"]), (0, options - width))

    def forward(self, evidence: ChoiceEvidence) -> Ranking:
        too_many = evidence.offered[:, len(self.tensors["bias_2"]) :].any(1)
        return evidence.ranking(self.logits(evidence), supported=~too_many)


class SymmetricHead(ChoiceHead):
    """Scores each option alone, with the same weights at every position, so it takes any number of options.

    With only `weights` it is log-linear pooling. Each further tensor adds a term:

    - `position_bias`: what each member adds to a position whatever stands there, taken off first.
    - `text_keys`, `text_bias`: a prior on options whose text recurs, such as "I don't know". With it come the
      members' probabilities and a weight that follows each member's entropy (stacking).
    - `never_right`: which of those texts no fitted row had as its answer. There the prior yields to sure members.
    - `word_axes`, `image_axes`: directions of the question and of the image that move each member's weight.
    - `hidden_*`: a small MLP over the same features.
    """

    def features(self, evidence: ChoiceEvidence) -> torch.Tensor:
        """`(rows, options, features)`; the first are the members' log-probabilities."""
        t, log_probs, offered = self.tensors, evidence.log_probs, evidence.offered[:, None]
        if "position_bias" in t:
            unbiased = log_probs - pad(t["position_bias"], (0, log_probs.shape[2] - t["position_bias"].shape[1]))
            log_probs = unbiased.masked_fill(~offered, -torch.inf).log_softmax(-1).masked_fill(~offered, 0)
        terms = [log_probs]
        if "text_keys" in t:
            probs = log_probs.exp() * offered
            doubt = -(probs * log_probs).sum(-1, keepdim=True) / offered.sum(-1, keepdim=True).log()
            terms += [probs, log_probs * (doubt - 0.5)]
        if "word_axes" in t:
            terms.append((log_probs[:, :, None] * self._context(evidence)[:, None, :, None]).flatten(1, 2))
        return torch.cat(terms, dim=1).transpose(1, 2)

    def _context(self, evidence: ChoiceEvidence) -> torch.Tensor:
        t = self.tensors
        context = [(evidence.words - t["word_mean"]) @ t["word_axes"]]
        if "image_axes" in t:
            embeddings = evidence.embeddings[0]
            if embeddings is None or embeddings.shape[1:] != t["image_mean"].shape:
                embeddings = t["image_mean"].expand(len(evidence.words), -1)
            context.append(((embeddings - t["image_mean"]) @ t["image_axes"]).nan_to_num())
        return torch.cat(context, dim=1).clamp(-1, 1)

    def logits(self, evidence: ChoiceEvidence, features: torch.Tensor) -> torch.Tensor:
        t = self.tensors
        logits = features @ t["weights"] + self._prior(evidence)
        if "hidden_in" in t:
            logits = logits + linear(features, t["hidden_in"], t["hidden_bias"]).tanh() @ t["hidden_out"]
        return logits

    def forward(self, evidence: ChoiceEvidence) -> Ranking:
        logits = self.logits(evidence, self.features(evidence))
        ranking = evidence.ranking(logits)
        if "text_keys" in self.tensors:
            ranking.without_prior = evidence.ranking(logits - self._prior(evidence)).values
        if ranking.without_prior is not None and "never_right" in self.tensors:
            never_right = look_up(evidence.option_keys, self.tensors["text_keys"], self.tensors["never_right"])
            members_insist = (ranking.without_prior * never_right).amax(1, keepdim=True) >= INSISTENCE
            ranking.values = torch.where(members_insist, ranking.without_prior, ranking.values)
        return ranking

    def _prior(self, evidence: ChoiceEvidence) -> torch.Tensor | float:
        t = self.tensors
        return look_up(evidence.option_keys, t["text_keys"], t["text_bias"]) if "text_keys" in t else 0.0
