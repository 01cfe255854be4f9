"""What members say, in the form that heads fuse."""

from dataclasses import dataclass, field

import torch

from .questions import Question


@dataclass
class Opinion:
    """What one member says about one question.

    Attributes:
        scores: Multiple choice: `(choices,)` log-probabilities, -inf for an empty option.
        text: Open question: the response.
        log_likelihood: Of that response, where the member knows it.
        ratings: Log-likelihood that this member gives to each other member's response, by the response's text.
        embedding: `(width,)` mean of the projected visual tokens.
        error: Why the member has nothing to say.
    """

    scores: torch.Tensor | None = None
    text: str | None = None
    log_likelihood: float | None = None
    ratings: dict[str, float] = field(default_factory=dict)
    embedding: torch.Tensor | None = None
    error: Exception | None = None


def over_all_choices(question: Question, scores: torch.Tensor) -> torch.Tensor:
    """Log-probabilities `(choices,)` from logits `(offered options,)`."""
    full = torch.full((len(question.choices or ()),), -torch.inf)
    full[question.offered] = scores.float().cpu().log_softmax(-1)
    return full
