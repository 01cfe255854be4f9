"""Scores answers against their rows."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.groups import group_rows
from ..processing.answer_text import parse_choice
from .driving import driving_scores, require_driving_metrics
from .intervals import share
from .judge import Judge
from .metrics import METRICS, Row, default_metric


@dataclass(slots=True)
class Answer:
    """`index` is the option's position where that was given; otherwise it is read from the text."""

    text: str
    index: int | None = None

    @classmethod
    def of(cls, result: Mapping[str, Any]) -> Answer:
        """From a pipeline's result. Where all options are alike it had to name one, which must not pass for a pick."""
        odds = [probability for probability in result.get("probabilities") or () if probability]
        if len(odds) > 1 and min(odds) == max(odds):
            return cls("")
        return cls(result["answer"] or "", result["answer_index"])

    def pick(self, choices: Sequence[str]) -> int | None:
        index = parse_choice(self.text, choices) if self.index is None else self.index
        return index if index in range(len(choices)) else None


@dataclass
class Marks:
    """What some rows earned. A missing answer, or one that names no option, earns 0 and is counted."""

    metric: str
    rows: list[Row]
    credit: NDArray
    unanswered: int
    unparsed: int

    def __post_init__(self) -> None:
        self.groups = group_rows(self.rows)

    @classmethod
    def joined(cls, parts: Sequence[Marks]) -> Marks:
        return cls(
            " and ".join(dict.fromkeys(part.metric for part in parts)),
            [row for part in parts for row in part.rows],
            np.concatenate([part.credit for part in parts]),
            sum(part.unanswered for part in parts),
            sum(part.unparsed for part in parts),
        )

    def figures(self) -> dict[str, Any]:
        return {
            "metric": self.metric,
            "rows": len(self.rows),
            "groups": len(np.unique(self.groups)),
            "score": share(self.credit, self.groups),
            "unanswered": self.unanswered,
            "unparsed": self.unparsed,
        }

    def by_category(self) -> dict[str, Any]:
        positions = defaultdict(list)
        for position, row in enumerate(self.rows):
            if row["category"]:
                positions[row["category"]].append(position)
        return {
            name: {"rows": len(own), "score": share(self.credit[own], self.groups[own])}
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
        if driving := metric == "driving":
            require_driving_metrics()
        return cls("token_f1" if driving else metric or default_metric(rows), driving, Judge(judge) if judge else None)

    def _credit(self, row: Row, answer: Answer) -> float | None:
        if not (choices := row["choices"]):
            return METRICS[self.metric](answer.text, row)
        index = answer.pick(choices)
        # By text, because two options can be the same.
        return None if index is None else float(choices[index] == choices[row["answer_index"]])

    def mark(self, rows: list[Row], answers: Sequence[Answer | None]) -> Marks:
        earned = [self._credit(row, answer) if answer else 0.0 for row, answer in zip(rows, answers, strict=True)]
        credit = np.array([value or 0.0 for value in earned])
        return Marks(self.metric, rows, credit, sum(answer is None for answer in answers), earned.count(None))

    def further_figures(self, marks: Marks, answers: Sequence[Answer | None]) -> dict[str, Any]:
        texts, figures = [answer.text if answer else "" for answer in answers], dict[str, Any]()
        if self.driving:
            figures["driving"] = driving_scores(texts, marks.rows)
        if self.judge:
            accepted = np.array(self.judge.scores(texts, marks.rows)) * [answer is not None for answer in answers]
            figures["judge"] = share(accepted, marks.groups)
        return figures
