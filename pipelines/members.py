"""The interface between an ensemble and its members."""

from collections.abc import Sequence
from typing import Any, Protocol

from ..processing.questions import Question


class Member(Protocol):
    """A member of your own needs only the method for the kind of question that you ask it.

    It may also have a `name`; `embed(questions)`, giving one vector a question; and `rate(questions, answers)`,
    giving the log-likelihood of each of each question's answers.
    """

    def score_choices(self, questions: Sequence[Question]) -> Sequence[Any]:
        """For each question, an `Opinion`, or one logit or probability for each of `question.choices`."""

    def answer(self, questions: Sequence[Question]) -> Sequence[Any]:
        """For each question, an `Opinion` or the answer's text."""
