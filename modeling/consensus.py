"""Free-text answers from heads without weights, which give one member's response whole."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch.nn.utils.rnn import pad_sequence

from ..processing.answer_text import normalize_answer, yes_or_no
from ..processing.member_outputs import MemberOutput
from ..processing.prompts import answer_length
from ..processing.questions import Question
from .heads import Head, Ranking, TeamOutputs, by_question, mutual_information, responses_of

SHORT_WORDS = 2  # a longer response loses support in proportion
PHRASE_WORDS = 4  # where no response is longer, none is wordy


def gist(answer: str) -> str:
    """What two answers must share to agree: "Yes, there is a bus" agrees with "Yes", not with "No, there is no bus"."""
    return yes_or_no(answer) or normalize_answer(answer)


def overlap(first: Counter[str], second: Counter[str]) -> float:
    """F1 of two bags of words."""
    return 2 * (first & second).total() / (first.total() + second.total() or 1)


def answer_uncertainty(outputs: Sequence[MemberOutput], answers: Sequence[str]) -> float:
    """Eq. 6 over the distinct `answers`, one a member.

    A member that rated the others' responses spreads its probability by them; any other is sure of its own.
    """
    forms = [gist(answer) for answer in answers]
    distinct = list(dict.fromkeys(forms))
    logits = torch.full((len(outputs), len(distinct)), -torch.inf)
    for member, output in enumerate(outputs):
        for other, form in zip(outputs, forms, strict=True):
            if output.log_likelihood is not None and other.text in output.cross_likelihoods:
                logits[member, distinct.index(form)] = output.cross_likelihoods[other.text]
        logits[member, distinct.index(forms[member])] = output.log_likelihood or 0.0
    return mutual_information(logits.softmax(-1)[None]).item()


class ConsensusHead(Head):
    """The response that the others agree with most. Ties go to the likeliest, then to the earlier member."""

    type_name = "consensus"

    def rank(self, questions: Sequence[Question], outputs: TeamOutputs) -> Ranking:
        rows = by_question(outputs)
        texts = [responses_of(_likeliest_first(row)) for row in rows]
        values = pad_sequence(list(map(_agreement, questions, texts, strict=True)), batch_first=True)
        uncertainty = torch.tensor([answer_uncertainty(row, responses_of(row)) for row in rows])
        return Ranking(values, texts, uncertainty, rectified=values, supported=torch.ones(len(rows), dtype=torch.bool))


def _likeliest_first(outputs: Sequence[MemberOutput]) -> Sequence[MemberOutput]:
    if any(output.log_likelihood is None for output in outputs):
        return outputs
    return sorted(outputs, key=lambda output: -(output.log_likelihood or 0))


def _agreement(question: Question, responses: Sequence[str]) -> torch.Tensor:
    """`(responses,)` each one's mean overlap with all of them.

    Sentences overlap by repeating the question. So where a word or phrase is wanted, a response counts by how much
    of it the others contain, and by its brevity, unless most members gave the same.
    """
    if question.answer_type not in (None, "text"):  # values are the same or not
        return torch.tensor([responses.count(response) / len(responses) for response in responses])
    gists = list(map(gist, responses))
    bags = [Counter(text.split()) for text in gists]
    if answer_length(question) != "short" or max(bag.total() for bag in bags) <= PHRASE_WORDS:
        return torch.tensor([sum(overlap(bag, other) for other in bags) / len(bags) for bag in bags])
    is_majority = [bool(text) and gists.count(text) > len(gists) / 2 for text in gists]
    if any(is_majority):
        return torch.tensor(is_majority).float()
    asked = set(gist(question.text).split())
    news = [Counter({word: count for word, count in bag.items() if word not in asked}) or bag for bag in bags]
    support = [sum((own & other).total() for other in news) / (len(news) * own.total() or 1) for own in news]
    return torch.tensor([own / max(1, bag.total() / SHORT_WORDS) for own, bag in zip(support, bags, strict=True)])


class LikelihoodHead(Head):
    """For a team of one: its response, as likely to be right as it found it likely."""

    type_name = "likelihood"

    def rank(self, questions: Sequence[Question], outputs: TeamOutputs) -> Ranking:
        (own,) = outputs
        values = torch.tensor([[output.log_likelihood or 0.0] for output in own]).exp()
        texts = [[response] for response in responses_of(own)]
        # A long response is unlikely whether or not it is right.
        supported = [
            output.log_likelihood is not None and answer_length(question) == "short"
            for question, output in zip(questions, own, strict=True)
        ]
        return Ranking(values, texts, torch.zeros(len(own)), rectified=values, supported=torch.tensor(supported))
