"""The light head for open questions: a small network that ranks the candidates in the members' responses."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import nn
from torch.nn.functional import dropout, pad
from torch.nn.utils.rnn import pad_sequence

from ..processing.candidates import read_response
from ..processing.questions import Question
from .answer_features import CANDIDATE_KEYS, CROSS_FEATURES, QUESTION_WORDS, AnswerFeatures, MemberFeature
from .consensus import answer_uncertainty
from .heads import FittedOpenHead, Ranking, TeamOutputs, by_question, frozen, responses_of
from .text_hashes import look_up, text_key

SHORTEST_SENTENCE = 6  # words
# Words before a span that make it mean something else, as `AnswerFeatures.neighbour_keys` holds them.
QUALIFIERS = ("not", "no", "never", "without", "don't", "doesn't", "isn't", "aren't", "can't", "cannot", "than")
QUALIFIER_KEYS = torch.tensor([text_key(f"<{word}") for word in QUALIFIERS], device="cpu")


class RankerInputs(NamedTuple):
    own: torch.Tensor  # (candidates, features)
    by_member: torch.Tensor  # (candidates, members, features)


def ranker_inputs(features: AnswerFeatures, lexical: torch.Tensor, neighbours: torch.Tensor) -> RankerInputs:
    """The features, with what the fitted rows' counts say under each candidate's lexical and neighbour keys.

    Counts are `(..., 3)`: how often a candidate had the key, the sum of those candidates' scores, and the sum of the
    scores of the reference answers that had it.
    """
    alone = slice(0, CANDIDATE_KEYS)
    paired = slice(CANDIDATE_KEYS, CANDIDATE_KEYS + QUESTION_WORDS)
    seen, scored, reference = lexical[:, : paired.stop].unbind(-1)
    reference_with_word = lexical[:, paired.stop :, 2]
    rate = ((scored + 0.05) / (seen + 1)).sqrt()
    given_word = (reference[:, paired] / (reference_with_word + 3)).sqrt()
    own = [features.shape, rate[:, alone], seen[:, alone].log1p() / 4, reference[:, alone].log1p() / 2]
    for by_word in (rate[:, paired], given_word, reference[:, paired].log1p()):
        own += [by_word.amax(1, keepdim=True), by_word.mean(1, keepdim=True)]
    neighbour_rate = (neighbours[..., 1] / (neighbours[..., 0] + 5)).sqrt()
    return RankerInputs(torch.cat(own, dim=1), torch.cat([features.by_member, neighbour_rate], dim=2))


def row_max(values: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """`(candidates, ...)`: for each candidate, the maximum over its row."""
    index = rows.reshape(-1, *[1] * (values.ndim - 1)).expand_as(values)
    pooled = values.new_zeros(int(rows[-1]) + 1, *values.shape[1:])
    return pooled.scatter_reduce(0, index, values, "amax", include_self=False)[rows]


def may_answer(features: AnswerFeatures, consulted: Sequence[int], is_whole_team: bool) -> torch.Tensor:
    """`(candidates,)` whether each may be the answer once the members at those positions have replied.

    A reply that most of them gave is not cut: "table tennis" is no "tennis", whatever the fitted labels prefer.
    Only a team of one has its sentences cut, since nobody could confirm them. No span drops a "not" or a "than".
    """
    said = features.by_member[:, consulted, MemberFeature.SAID]
    whole = features.by_member[:, consulted, MemberFeature.IS_WHOLE_RESPONSE]
    is_majority = whole.sum(1, keepdim=True) > len(consulted) / 2
    in_majority = row_max(whole * is_majority, features.rows)
    if is_whole_team and len(consulted) == 1:
        log_words = features.by_member[:, consulted, MemberFeature.LOG_RESPONSE_WORDS]
        in_majority = in_majority * (log_words < math.log1p(SHORTEST_SENTENCE - 0.5) / 2)
    is_qualified = torch.isin(features.neighbour_keys[:, consulted, 0], QUALIFIER_KEYS)
    is_fair_cut = ~(said * in_majority).any(1) & (said * ~is_qualified).any(1)
    return (whole.any(1) | is_fair_cut) & torch.from_numpy(features.forms != "")


class AnswerRanker(FittedOpenHead):
    """One network serves every prefix of the team: members that were not consulted are zeros.

    Args:
        input_layer, hidden_layer: An MLP over each candidate's inputs.
        rival_layer: Lets a candidate see the largest of some hidden units over its row.
        output_weight, skip_weight, output_bias: To the logit, from the MLP and straight from the inputs.
        count_keys, counts: The fitted rows' counts; see `ranker_inputs`.
        rescale: `(members, 2)` a scale and a shift of the logits for each length of the prefix.
        members: The size of the team.
        ratings: Whether it was fitted with cross-likelihoods.
    """

    type_name = "ranker"
    setting_names = ("members", "ratings", "best", "long_answers")

    def __init__(
        self,
        input_layer: nn.Linear,
        hidden_layer: nn.Linear,
        rival_layer: nn.Linear,
        output_weight: torch.Tensor,
        skip_weight: torch.Tensor,
        output_bias: torch.Tensor,
        count_keys: torch.Tensor,
        counts: torch.Tensor,
        rescale: torch.Tensor,
        members: int,
        ratings: bool,
        best: int,
        long_answers: bool,
        request_keys: torch.Tensor | None = None,
    ) -> None:
        super().__init__(best, long_answers, request_keys)
        self.input_layer = input_layer
        self.hidden_layer = hidden_layer
        self.rival_layer = rival_layer
        self.output_weight = frozen(output_weight)
        self.skip_weight = frozen(skip_weight)
        self.output_bias = frozen(output_bias)
        self.count_keys = frozen(count_keys)
        self.counts = frozen(counts)
        self.rescale = frozen(rescale)
        self.members = members
        self.ratings = ratings

    @property
    def needs_cross_likelihoods(self) -> bool:
        return self.ratings

    def inputs(self, features: AnswerFeatures) -> RankerInputs:
        lexical = look_up(features.lexical_keys, self.count_keys, self.counts)
        neighbours = look_up(features.neighbour_keys, self.count_keys, self.counts)
        return ranker_inputs(features, lexical, neighbours)

    def forward(self, own: torch.Tensor, by_member: torch.Tensor, rows: torch.Tensor, drop: float = 0) -> torch.Tensor:
        """`(candidates,)` log-odds of being right. `by_member` is `(candidates, team, features)`."""
        # A cross-likelihood exists only of what a consulted member gave as its whole response.
        was_rated = by_member[..., MemberFeature.IS_WHOLE_RESPONSE].amax(1)
        cross = by_member[..., CROSS_FEATURES] * was_rated[:, None, None] * self.ratings
        by_member = by_member.slice_scatter(cross, 2, CROSS_FEATURES.start, CROSS_FEATURES.stop)
        over_members = by_member.sum(1) / by_member.shape[1] ** 0.5
        inputs = torch.cat([own, by_member.flatten(1), over_members], dim=1)
        hidden = dropout(self.input_layer(inputs).relu(), drop)
        rivals = row_max(hidden[:, : self.rival_layer.in_features], rows)
        hidden = (self.hidden_layer(hidden) + self.rival_layer(rivals)).relu()
        return hidden @ self.output_weight + inputs @ self.skip_weight + self.output_bias

    def rank(self, questions: Sequence[Question], outputs: TeamOutputs) -> Ranking:
        features = AnswerFeatures.gather(questions, outputs)
        flat_values = self._values(features, consulted=len(outputs))
        sizes = features.rows.bincount().tolist()
        values = pad_sequence(flat_values.split(sizes), batch_first=True)
        # Each member's own answer is the best candidate that it said.
        if_said = (flat_values + 1)[:, None] * features.by_member[..., MemberFeature.SAID]
        own_answers = pad_sequence(if_said.split(sizes), batch_first=True).argmax(1)
        texts = []
        uncertainty = []
        start = 0
        for row, size, picks in zip(by_question(outputs), sizes, own_answers.tolist(), strict=True):
            candidates = as_written(list(features.forms[start : start + size]), responses_of(row))
            texts.append(candidates)
            uncertainty.append(answer_uncertainty(row, [candidates[pick] for pick in picks]))
            start += size
        best_answer = own_answers[:, min(self.best, len(outputs) - 1), None]
        rectified = torch.zeros_like(values).scatter(1, best_answer, values.gather(1, best_answer))
        return Ranking(values, texts, torch.tensor(uncertainty), rectified, self.was_fitted_for(questions))

    def _values(self, features: AnswerFeatures, consulted: int) -> torch.Tensor:
        """`(candidates,)`."""
        own, by_member = self.inputs(features)
        by_member = pad(by_member, (0, 0, 0, self.members - consulted))
        scale, shift = self.rescale[consulted - 1]
        values = (self(own, by_member, features.rows) * scale + shift).sigmoid()
        return values * may_answer(features, list(range(consulted)), is_whole_team=self.members == 1)


def as_written(forms: Sequence[str], responses: Sequence[str]) -> list[str]:
    """Each candidate in the words of the first member that gave it as its whole response, or else that said it."""
    spellings: dict[str, str] = {}
    mentions = [item for response in responses for item in read_response(response).mentions.items()]
    for form, mention in sorted(mentions, key=lambda item: not item[1].whole):
        spellings.setdefault(form, mention.text)
    return [spellings[form] for form in forms]
