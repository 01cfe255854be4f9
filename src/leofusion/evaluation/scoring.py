"""Scores answers against their rows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..data.groups import group_rows
from ..pipelines.results import Result
from ..processing.answer_text import parse_choice
from ..processing.questions import Row, right_option
from .driving import driving_scores, require_driving_metrics
from .figures import CategoryFigures, FurtherFigures, ScoreFigures
from .intervals import share
from .judge import Judge
from .metrics import METRICS, default_metric


def are_tied(probabilities: Iterable[float]) -> bool:
    """Where all options are alike a pipeline has to name one, which must not pass for a pick."""
    offered = [probability for probability in probabilities if probability]
    return len(offered) > 1 and min(offered) == max(offered)


@dataclass(slots=True)
class Answer:
    """`index` is the option's position where that was given; otherwise it is read from the text."""

    text: str
    index: int | None = None

    @classmethod
    def of(cls, result: Result) -> Answer:
        """From a pipeline's result."""
        if are_tied(result.get("probabilities") or ()):
            return cls("")
        return cls(result["answer"] or "", result["answer_index"])

    def pick(self, choices: Sequence[str]) -> int | None:
        index = parse_choice(self.text, choices) if self.index is None else self.index
        return index if index in range(len(choices)) else None


@dataclass
class Scores:
    """Some rows' scores. A missing answer, or one that names no option, scores 0 and is counted."""

    metric: str
    rows: list[Row]
    values: NDArray
    unanswered: int
    unparsed: int

    def __post_init__(self) -> None:
        self.groups = group_rows(self.rows)

    @classmethod
    def joined(cls, parts: Sequence[Scores]) -> Scores:
        return cls(
            " and ".join(dict.fromkeys(part.metric for part in parts)),
            [row for part in parts for row in part.rows],
            np.concatenate([part.values for part in parts]),
            sum(part.unanswered for part in parts),
            sum(part.unparsed for part in parts),
        )

    def figures(self) -> ScoreFigures:
        return {
            "metric": self.metric,
            "rows": len(self.rows),
            "groups": len(np.unique(self.groups)),
            "score": share(self.values, self.groups),
            "unanswered": self.unanswered,
            "unparsed": self.unparsed,
        }

    def by_category(self) -> dict[str, CategoryFigures]:
        positions = defaultdict(list)
        for position, row in enumerate(self.rows):
            if row["category"]:
                positions[row["category"]].append(position)
        return {
            name: {"rows": len(own), "score": share(self.values[own], self.groups[own])}
            for name, own in sorted(positions.items())
        }


@dataclass
class Scorer:
    metric: str
    driving: bool = False
    judge: Judge | None = None

    @classmethod
    def for_rows(cls, kind: str, rows: Iterable[Row], metric: str | None, judge: str | None) -> Scorer:
        """Whatever scoring will need is loaded now, so that a long run cannot end without it."""
        if metric not in (None, "driving", *METRICS):
            raise ValueError(f"Unknown metric {metric!r}; the metrics are {', '.join(METRICS)} and driving.")
        if kind == "choice":
            return cls("accuracy")
        driving = metric == "driving"
        if driving:
            require_driving_metrics()
            metric = "token_f1"
        return cls(metric or default_metric(rows), driving, Judge(judge) if judge else None)

    def _score(self, row: Row, answer: Answer) -> float | None:
        """`None` for an answer that names no option."""
        choices = row["choices"]
        if not choices:
            return METRICS[self.metric](answer.text, row)
        index = answer.pick(choices)
        # By text, because two options can be the same.
        return None if index is None else float(choices[index] == right_option(row))

    def score(self, rows: list[Row], answers: Sequence[Answer | None]) -> Scores:
        scored = [self._score(row, answer) if answer else 0.0 for row, answer in zip(rows, answers, strict=True)]
        values = np.array([value or 0.0 for value in scored])
        unanswered = sum(answer is None for answer in answers)
        return Scores(self.metric, rows, values, unanswered, unparsed=scored.count(None))

    def further_figures(self, scores: Scores, answers: Sequence[Answer | None]) -> FurtherFigures:
        texts = [answer.text if answer else "" for answer in answers]
        figures = FurtherFigures()
        if self.driving:
            figures["driving"] = driving_scores(texts, scores.rows)
        if self.judge:
            is_answered = [answer is not None for answer in answers]
            accepted = np.where(is_answered, self.judge.scores(texts, scores.rows), 0.0)
            figures["judge"] = share(accepted, scores.groups)
        return figures
