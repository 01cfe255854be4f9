"""A text classifier that decides whether an answer says what the reference says, such as Lingo-Judge."""

from collections.abc import Sequence

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from ..processing.questions import Row
from .metrics import references_of

LINGO_JUDGE = "wayveai/Lingo-Judge"
# The length at which the LingoQA benchmark cuts the judge's input.
_MAX_TOKENS = 128


class Judge:
    """A metric like those in `METRICS`: 1 if the classifier accepts the answer against any reference, else 0.

    Args:
        model: A sequence classifier with one logit, as a Hub id or a folder.
        device: Where it runs.
        batch_size: How many pairs of an answer and a reference it reads at once.

    Example:
        >>> judge = Judge("wayveai/Lingo-Judge")
        >>> row = {"question": "Why do you stop?", "answers": ["The light is red."]}
        >>> (score,) = judge.scores(["Because of the red light."], [row])  # 1.0 or 0.0
    """

    def __init__(self, model: str = LINGO_JUDGE, *, device: str | torch.device = "cpu", batch_size: int = 32) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(model)
        self.model = AutoModelForSequenceClassification.from_pretrained(model).to(device).eval()
        self.batch_size = batch_size
        if self.model.config.num_labels != 1:
            raise ValueError(f"a judge gives one logit, but {model} gives {self.model.config.num_labels}")

    def __call__(self, answer: str, row: Row) -> float:
        return self.scores([answer], [row])[0]

    def scores(self, answers: Sequence[str], rows: Sequence[Row]) -> list[float]:
        """Judge one answer for each row. Returns 1.0 for each that is accepted, and 0.0 for the others."""
        return [float(probability > 0.5) for probability in self.probabilities(answers, rows)]

    @torch.inference_mode()
    def probabilities(self, answers: Sequence[str], rows: Sequence[Row]) -> list[float]:
        """For each answer, the highest probability over its row's references that it is right; 0 if unlabelled."""
        if len(answers) != len(rows):
            raise ValueError(f"{len(answers)} answers for {len(rows)} rows")
        prompts = [
            (number, self._prompt(row["question"], reference, answers[number]))
            for number, row in enumerate(rows)
            for reference in references_of(row)
        ]
        best = [0.0] * len(rows)
        for start in range(0, len(prompts), self.batch_size):
            numbers, texts = zip(*prompts[start : start + self.batch_size], strict=True)
            batch = self.tokenizer(
                list(texts), padding=True, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt"
            )
            probabilities = self.model(**batch.to(self.model.device)).logits[:, 0].float().sigmoid()
            for number, probability in zip(numbers, probabilities.tolist(), strict=True):
                best[number] = max(best[number], probability)
        return best

    def _prompt(self, question: str, reference: str, answer: str) -> str:
        """The format and letter case in which the LingoQA benchmark calls Lingo-Judge."""
        reference = reference.strip().lower()
        answer = answer.strip().lower()
        return f"{self.tokenizer.cls_token or ''}\nQuestion: {question}\nAnswer: {reference}\nStudent: {answer}"
