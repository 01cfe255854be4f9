"""The light head for open questions: a small network that ranks the candidates in the members' responses."""

import math
from collections.abc import Sequence

import torch
from torch.nn.functional import dropout, linear, pad
from torch.nn.utils.rnn import pad_sequence

from ..processing.candidates import read_response
from ..processing.questions import Question
from ..processing.text_keys import text_key
from .answer_evidence import LOG_WORDS, QUESTION_WORDS, RATED, SAID, WHOLE, AnswerEvidence
from .consensus import answer_uncertainty
from .heads import Head, Opinions, Ranking, look_up

SHORTEST_SENTENCE = 6  # words
# Words before a span that make it mean something else, as `AnswerEvidence.neighbour_keys` holds them.
QUALIFIERS = ("not", "no", "never", "without", "don't", "doesn't", "isn't", "aren't", "can't", "cannot", "than")
QUALIFIER_KEYS = torch.tensor([text_key(f"<{word}") for word in QUALIFIERS], device="cpu")


def count_features(
    evidence: AnswerEvidence, lexical: torch.Tensor, neighbours: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each candidate's own features and its features by member, given the counts under its keys.

    Counts are `(..., 3)`: how often a candidate had the key, the credit that those earned, and the credit of the
    reference answers that had it.
    """
    seen, earned, reference = lexical[:, : 7 + QUESTION_WORDS].unbind(-1)
    rate = ((earned + 0.05) / (seen + 1)).sqrt()
    given_word = (reference[:, 7:] / (lexical[:, 7 + QUESTION_WORDS :, 2] + 3)).sqrt()
    alone = [rate[:, :7], seen[:, :7].log1p() / 4, reference[:, :7].log1p() / 2]
    paired = [
        pooled
        for values in (rate[:, 7:], given_word, reference[:, 7:].log1p())
        for pooled in (values.amax(1, keepdim=True), values.mean(1, keepdim=True))
    ]
    beside = (neighbours[..., 1] / (neighbours[..., 0] + 5)).sqrt()
    return torch.cat([evidence.shape, *alone, *paired], dim=1), torch.cat([evidence.by_member, beside], dim=2)


def row_max(values: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """`(candidates, ...)`: for each candidate, the maximum over its row."""
    index = rows.reshape(-1, *[1] * (values.ndim - 1)).expand_as(values)
    pooled = values.new_zeros(int(rows[-1]) + 1, *values.shape[1:])
    return pooled.scatter_reduce(0, index, values, "amax", include_self=False)[rows]


def may_answer(evidence: AnswerEvidence, heard: Sequence[int], is_whole_team: bool) -> torch.Tensor:
    """`(candidates,)` whether each may be the answer once the members at the positions `heard` have replied.

    A reply that most of them gave is not cut: "table tennis" is no "tennis", whatever the fitted labels prefer.
    Only a team of one has its sentences cut, since nobody could confirm them. No span drops a "not" or a "than".
    """
    said, whole, words = (evidence.by_member[:, heard, entry] for entry in (SAID, WHOLE, LOG_WORDS))
    is_majority = whole.sum(1, keepdim=True) > len(heard) / 2
    in_majority = row_max(whole * is_majority, evidence.rows)
    if is_whole_team and len(heard) == 1:
        in_majority = in_majority * (words < math.log1p(SHORTEST_SENTENCE - 0.5) / 2)
    is_qualified = torch.isin(evidence.neighbour_keys[:, heard, 0], QUALIFIER_KEYS)
    is_fair_cut = ~(said * in_majority).any(1) & (said * ~is_qualified).any(1)
    return (whole.any(1) | is_fair_cut) & torch.from_numpy(evidence.forms != "")


class AnswerRanker(Head):
    """One network serves every prefix of the team: members that were not consulted are zeros.

    `rescale` holds a scale and a shift of the logits for each length of the prefix.
    """

    def logits(self, own: torch.Tensor, by_member: torch.Tensor, rows: torch.Tensor, drop: float = 0.0) -> torch.Tensor:
        """`(candidates,)` log-odds of earning the credit. `by_member` is `(candidates, team, features)`."""
        t = self.tensors
        # A rating exists only of what a consulted member gave as its whole response.
        rated = by_member[..., RATED] * by_member[..., WHOLE].amax(1)[:, None, None] * self.uses_ratings
        by_member = torch.cat([by_member[..., : RATED.start], rated, by_member[..., RATED.stop :]], dim=2)
        inputs = torch.cat([own, by_member.flatten(1), by_member.sum(1) / by_member.shape[1] ** 0.5], dim=1)
        hidden = dropout(linear(inputs, t["weight_0"], t["bias_0"]).relu(), drop)
        rivals = row_max(hidden[:, : t["rivals"].shape[1]], rows)
        hidden = (linear(hidden, t["weight_1"], t["bias_1"]) + linear(rivals, t["rivals"])).relu()
        return hidden @ t["weight_2"] + inputs @ t["direct"] + t["bias_2"]

    def features(self, evidence: AnswerEvidence) -> tuple[torch.Tensor, torch.Tensor]:
        table = self.tensors["count_keys"], self.tensors["counts"]
        return count_features(
            evidence, look_up(evidence.lexical_keys, *table), look_up(evidence.neighbour_keys, *table)
        )

    def rank(self, questions: Sequence[Question], opinions: Opinions) -> Ranking:
        evidence = AnswerEvidence.gather(questions, opinions)
        own, by_member = self.features(evidence)
        by_member = pad(by_member, (0, 0, 0, self.settings["members"] - len(opinions)))
        scale, shift = self.tensors["rescale"][len(opinions) - 1]
        values = (self.logits(own, by_member, evidence.rows) * scale + shift).sigmoid()
        values *= may_answer(evidence, list(range(len(opinions))), is_whole_team=self.settings["members"] == 1)
        sizes = evidence.rows.bincount().tolist()
        # Each member's own answer is the best candidate that it said.
        said = pad_sequence(((values + 1)[:, None] * evidence.by_member[..., SAID]).split(sizes), True).argmax(1)
        texts, uncertainty, start = [], [], 0
        for row, size, picks in zip(zip(*opinions, strict=True), sizes, said.tolist(), strict=True):
            texts.append(as_written(evidence.forms[start : start + size], [opinion.text or "" for opinion in row]))
            uncertainty.append(answer_uncertainty(row, [texts[-1][pick] for pick in picks]))
            start += size
        padded = pad_sequence(values.split(sizes), batch_first=True)
        best = min(self.settings["best"], len(opinions) - 1)
        rectified = torch.zeros_like(padded).scatter(1, said[:, best, None], padded.gather(1, said[:, best, None]))
        return Ranking(padded, texts, torch.tensor(uncertainty), rectified, self.was_fitted_for(questions))


def as_written(forms: Sequence[str], responses: Sequence[str]) -> list[str]:
    """Each candidate in the words of the first member that gave it as its whole response, or else that said it."""
    spellings: dict[str, str] = {}
    mentions = [item for response in responses for item in read_response(response).mentions.items()]
    for form, mention in sorted(mentions, key=lambda item: not item[1].whole):
        spellings.setdefault(form, mention.text)
    return [spellings[form] for form in forms]
