"""The head for typed answers: a logistic regression on who gave a value, how surely, and for which field."""

from collections.abc import Sequence

import torch

from ..processing.questions import Question
from .consensus import answer_uncertainty
from .heads import Head, Ranking, TeamOutputs, by_question, frozen, responses_of
from .text_hashes import text_key

SURENESS_LIMIT = 8.0  # on the log-odds of a response's likelihood


def field_keys_of(questions: Sequence[Question]) -> torch.Tensor:
    return torch.tensor([text_key(f"{question.answer_type} {question.text}") for question in questions])


def value_inputs(questions: Sequence[Question], outputs: TeamOutputs, field_keys: torch.Tensor) -> torch.Tensor:
    """`(rows, members, inputs)`: each member's response is a candidate."""
    rows = by_question(outputs)
    said = torch.tensor([[[own == other for other in texts] for own in texts] for texts in map(responses_of, rows)])
    known = [[torch.nan if output.log_likelihood is None else output.log_likelihood for output in row] for row in rows]
    sureness = torch.tensor(known).exp().logit().clamp(-SURENESS_LIMIT, SURENESS_LIMIT).nan_to_num() / 2
    by_member = torch.stack([said.float(), said * sureness[:, None]], dim=3)
    is_field = (field_keys_of(questions)[:, None] == field_keys).float()
    by_field = is_field[:, None, :, None] * by_member.mean(2, keepdim=True)
    return torch.cat([by_member.flatten(2), by_field.flatten(2)], dim=2)


class ValueHead(Head):
    """It has so few weights that it comes out much the same from any fold, which cross-fitting needs."""

    type_name = "value"

    def __init__(self, field_keys: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor) -> None:
        super().__init__()
        self.field_keys = frozen(field_keys)
        self.weights = frozen(weights)
        self.bias = frozen(bias)

    def rank(self, questions: Sequence[Question], outputs: TeamOutputs) -> Ranking:
        values = (value_inputs(questions, outputs, self.field_keys) @ self.weights + self.bias).sigmoid()
        rows = by_question(outputs)
        texts = list(map(responses_of, rows))
        uncertainty = torch.tensor(list(map(answer_uncertainty, rows, texts, strict=True)))
        supported = torch.isin(field_keys_of(questions), self.field_keys)
        return Ranking(values, texts, uncertainty, rectified=values, supported=supported)
