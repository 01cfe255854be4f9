"""Whether a cheap look at a picture is enough for a question."""

from collections.abc import Sequence

import torch

from ..processing.questions import Question
from .choice_heads import bags_of_words
from .heads import FittedModule, TeamOutputs, embeddings_of, frozen


def gate_inputs(questions: Sequence[Question], outputs: TeamOutputs, confidence: torch.Tensor) -> torch.Tensor:
    """`(rows, inputs)`: the logit of the head's confidence, the question's words and the latest view's embedding."""
    embeddings = embeddings_of(outputs[-1])
    views = [] if embeddings is None else [embeddings]
    return torch.cat([confidence.float().logit(1e-4)[:, None], bags_of_words(questions), *views], dim=1)


class StopGate(FittedModule):
    """A logistic regression. A member that cannot read a picture is often sure, so its confidence is not enough."""

    def __init__(self, weights: torch.Tensor, bias: torch.Tensor) -> None:
        super().__init__()
        self.weights = frozen(weights)
        self.bias = frozen(bias)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """`(rows,)` the probability that the whole team would give the same answer; 0 without an embedding."""
        if inputs.shape[1] != len(self.weights):
            return torch.zeros(len(inputs))
        return (inputs @ self.weights + self.bias).sigmoid().nan_to_num()
