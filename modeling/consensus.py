"""Free-text answers from heads without weights, which give one member's response whole."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch.nn.utils.rnn import pad_sequence

from ..processing.answer_length import answer_length
from ..processing.answer_text import normalize_answer, yes_or_no
from ..processing.opinions import Opinion
from ..processing.questions import Question
from .heads import Head, Opinions, Ranking
from .uncertainty import mutual_information


def gist(answer: str) -> str:
    """ "Yes, there is a bus" agrees with "Yes", not with "No, there is no bus"."""
    return yes_or_no(answer) or normalize_answer(answer)


def overlap(first: Counter[str], second: Counter[str]) -> float:
    """F1 of two bags of words."""
    return 2 * (first & second).total() / (first.total() + second.total() or 1)


def answer_uncertainty(opinions: Sequence[Opinion], answers: Sequence[str]) -> float:
    """Eq. 6 over the distinct `answers`, one a member.

    A member that rated the others' responses spreads its probability by them; any other is sure of its own.
    """
    forms = list(map(gist, answers))
    distinct = list(dict.fromkeys(forms))
    logits = torch.full((len(opinions), len(distinct)), -torch.inf)
    for member, opinion in enumerate(opinions):
        for other, form in zip(opinions, forms, strict=True):
            if opinion.log_likelihood is not None and other.text in opinion.ratings:
                logits[member, distinct.index(form)] = opinion.ratings[other.text]
        logits[member, distinct.index(forms[member])] = opinion.log_likelihood or 0.0
    return mutual_information(logits.softmax(-1)[None]).item()


class ConsensusHead(Head):
    """The response that the others agree with most. Ties go to the likeliest, then to the earlier member."""

    def rank(self, questions: Sequence[Question], opinions: Opinions) -> Ranking:
        texts, values, uncertainty = [], [], []
        for row in zip(*opinions, strict=True):
            responses = [opinion.text or "" for opinion in row]
            uncertainty.append(answer_uncertainty(row, responses))
            if all(opinion.log_likelihood is not None for opinion in row):
                responses = [o.text or "" for o in sorted(row, key=lambda o: -(o.log_likelihood or 0))]
            bags = [Counter(gist(text).split()) for text in responses]
            texts.append(responses)
            values.append(torch.tensor([sum(overlap(bag, other) for other in bags) / len(bags) for bag in bags]))
        padded = pad_sequence(values, batch_first=True)
        return Ranking(padded, texts, torch.tensor(uncertainty), padded, torch.ones(len(texts), dtype=torch.bool))


class LikelihoodHead(Head):
    """For a team of one: its response, as likely to be right as it found it likely."""

    def rank(self, questions: Sequence[Question], opinions: Opinions) -> Ranking:
        (own,) = opinions
        values = torch.tensor([[opinion.log_likelihood or 0.0] for opinion in own]).exp()
        # A long response is unlikely whether or not it is right.
        supported = [
            opinion.log_likelihood is not None and answer_length(question) == "short"
            for question, opinion in zip(questions, own, strict=True)
        ]
        texts = [[opinion.text or ""] for opinion in own]
        return Ranking(values, texts, torch.zeros(len(own)), values, torch.tensor(supported))
