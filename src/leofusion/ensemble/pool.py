"""Records as the fit sees them: labelled questions of one kind, with every member's opinion of each."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..configuration.configuration_v3fusion import KINDS
from ..configuration.member_spec import MemberSpec
from ..data.groups import group_rows
from ..evaluation.metrics import METRICS, default_metric
from ..modeling.choice_evidence import ChoiceEvidence, option_key
from ..modeling.heads import Ranking
from ..pipelines.recorded_outputs import recorded_output, replay
from ..processing.opinions import Opinion
from ..processing.questions import Question

RIGHT = 0.5  # the credit from which an answer counts as right

logger = logging.getLogger("leofusion")


@dataclass
class Pool:
    """`opinions[member][row]`, with members in the order of `names`."""

    kind: str
    questions: list[Question]
    names: list[str]
    opinions: list[list[Opinion]]
    groups: NDArray[np.int64]
    metric: str

    def __len__(self) -> int:
        return len(self.questions)

    def take(self, rows: Any = None, names: Sequence[str] | None = None) -> Pool:
        rows, names = np.arange(len(self))[slice(None) if rows is None else rows], list(names or self.names)
        opinions = [[member[row] for row in rows] for member in (self.opinions[self.names.index(n)] for n in names)]
        questions = [self.questions[row] for row in rows]
        return replace(self, questions=questions, names=names, opinions=opinions, groups=self.groups[rows])

    @cached_property
    def evidence(self) -> ChoiceEvidence:
        return ChoiceEvidence.gather(self.questions, self.opinions)

    @cached_property
    def labels(self) -> torch.Tensor:
        return torch.tensor([question.first_like(question.row["answer_index"]) for question in self.questions])

    @cached_property
    def option_credit(self) -> torch.Tensor:
        """`(rows, options)`: 1 for the right option, and for any other with the same text."""
        credit = torch.zeros(len(self), max(len(question.choices or ()) for question in self.questions))
        for row, (question, label) in enumerate(zip(self.questions, self.labels.tolist(), strict=True)):
            choices = question.choices or ()
            credit[row, [index for index, choice in enumerate(choices) if choice == choices[label]]] = 1
        return credit

    def credit_of(self, answers: Sequence[str]) -> NDArray[np.float64]:
        metric = METRICS[self.metric]
        return np.array([metric(answer, q.row) for answer, q in zip(answers, self.questions, strict=True)])

    def credit(self, ranking: Ranking) -> NDArray[np.float64]:
        """`(rows,)` what each row's top candidate earns."""
        picks = ranking.values.argmax(1)
        if ranking.texts is None:
            return self.option_credit[range(len(self)), picks].double().numpy()
        return self.credit_of([texts[pick] for texts, pick in zip(ranking.texts, picks.tolist(), strict=True)])

    @cached_property
    def member_credit(self) -> NDArray[np.float64]:
        """`(rows, members)`. A member that singles out no option earns nothing: we never guess for it."""
        if self.kind == "open":
            return np.stack([self.credit_of([o.text or "" for o in member]) for member in self.opinions], axis=1)
        return (self.votes * self.option_credit[:, None]).sum(2).double().numpy()

    @cached_property
    def votes(self) -> torch.Tensor:
        """`(rows, members, options)` one-hot; zeros where a member finds all options alike."""
        probs, offered = self.evidence.probs, self.evidence.offered[:, None]
        decided = probs.amax(2) > probs.masked_fill(~offered, 1).amin(2)
        return torch.nn.functional.one_hot(probs.argmax(2), probs.shape[2]).float() * decided[..., None]

    @cached_property
    def _seconds(self) -> list[list[float]]:
        return [[float(s) for q in self.questions if (s := q.row.get(f"{name}::seconds"))] for name in self.names]

    @property
    def is_timed(self) -> bool:
        return all(self._seconds)

    @property
    def costs(self) -> NDArray[np.float64]:
        """Seconds a question, by member; equal unless all were timed. A median, since a machine may sleep mid-run."""
        return np.array(list(map(np.median, self._seconds))) if self.is_timed else np.ones(len(self.names))


def is_labelled(row: Mapping[str, Any]) -> bool:
    return row["answer_index"] is not None or bool(row["answers"])


def build_pools(
    tables: Sequence[Iterable[Mapping[str, Any]]], specs: Sequence[MemberSpec], metric: str | None
) -> tuple[dict[str, Pool], dict[str, int]]:
    """A pool for each kind of question, and how many rows were left out for each reason.

    A member that was recorded on one kind of question alone is in that kind's pool alone.
    """
    if metric is not None and metric not in METRICS:
        raise ValueError(f"Unknown metric {metric!r}; the metrics are {', '.join(METRICS)}.")
    left_out: Counter[str] = Counter()
    labelled = [question for table in tables for question in _labelled_questions(table, left_out)]
    members = {kind: _recorded_members(labelled, kind, specs) for kind in KINDS}
    questions: list[Question] = []
    opinions: list[list[Opinion]] = []
    for question in labelled:
        own = members[question.kind]
        if missing := [spec.name for spec in own if recorded_output(question, spec.name) is None]:
            left_out[f"no output of {missing[0]}"] += 1
            continue
        with _naming(question.row):
            opinions.append([replay(question, spec.name, spec.recorded_as) for spec in own])
        questions.append(question)
    for reason, count in left_out.items():
        logger.warning("Left out %s rows with %s.", f"{count:,}", reason)
    if not questions:
        raise ValueError(f"No row can be used: {dict(left_out) or 'there are none'}.")
    groups = group_rows(question.row for question in questions)
    pools = {}
    for kind in dict.fromkeys(question.kind for question in questions):
        rows = [row for row, question in enumerate(questions) if question.kind == kind]
        names = [spec.name for spec in members[kind]]
        scored_by = "accuracy" if kind == "choice" else metric or default_metric(questions[row].row for row in rows)
        by_member = [[opinions[row][member] for row in rows] for member in range(len(names))]
        pools[kind] = Pool(kind, [questions[row] for row in rows], names, by_member, groups[rows], scored_by)
    return pools, dict(left_out)


def _labelled_questions(table: Iterable[Mapping[str, Any]], left_out: Counter[str]) -> Iterator[Question]:
    ids = set()
    for row in table:
        if row["id"] in ids:
            raise ValueError(f"Row {row['id']}: another row has the same id.")
        ids.add(row["id"])
        texts = [text for text in row["choices"] or () if text.strip()]
        if len(texts) > 1 == len(set(texts)):
            left_out["only one option, repeated"] += 1
            continue
        with _naming(row):
            question = Question.from_row(row)
            if not is_labelled(row):
                left_out["no label"] += 1
                continue
            if question.choices and not option_key(question.choices[row["answer_index"]]):
                raise ValueError("its answer is an empty option.")
        yield question


def _recorded_members(questions: Sequence[Question], kind: str, specs: Sequence[MemberSpec]) -> list[MemberSpec]:
    """Those with an output for some question of this kind; all of them if none has."""
    asked = [question for question in questions if question.kind == kind]
    recorded = [spec for spec in specs if any(recorded_output(question, spec.name) is not None for question in asked)]
    for spec in specs:
        if recorded and spec not in recorded:
            logger.warning("Member %r has no output for any %s question, and is left out of those.", spec.name, kind)
    return recorded or list(specs)


@contextmanager
def _naming(row: Mapping[str, Any]) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, IndexError) as error:
        raise ValueError(f"Row {row['id']}: {error}") from error
