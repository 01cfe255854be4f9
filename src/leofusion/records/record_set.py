"""Records in memory: labelled questions of one kind, with every member's output for each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import one_hot

from ..configuration.configuration_v3fusion import Kind
from ..configuration.manifest import CostUnit
from ..evaluation.metrics import METRICS
from ..modeling.choice_heads import ChoiceFeatures
from ..modeling.heads import Ranking, by_question, responses_of
from ..processing.answer_text import normalize_answer
from ..processing.member_outputs import MemberOutput
from ..processing.questions import Question, Row, cells

NEARLY_FREE = 1e-4  # of the dearest member's cost, so that free members can be told apart by their time


@dataclass
class RecordSet:
    """A score, here, is what an answer gets under `metric`: from 0 for wrong to 1 for right.

    Attributes:
        names: The members.
        outputs: By member, in the order of `names`, then by question.
        groups: `(rows,)` each row's group.
        pool_costs: Each member's cost, where this is a part of a pool whose unit it keeps.
    """

    kind: Kind
    questions: list[Question]
    names: list[str]
    outputs: list[list[MemberOutput]]
    groups: NDArray[np.int64]
    metric: str
    pool_costs: dict[str, float] | None = None

    def __len__(self) -> int:
        return len(self.questions)

    def take(self, rows: NDArray | None = None, names: Sequence[str] | None = None) -> RecordSet:
        """Some rows, by position or by mask, and some members."""
        positions = np.arange(len(self))[slice(None) if rows is None else rows]
        names = list(names or self.names)
        members = [self.outputs[self.names.index(name)] for name in names]
        outputs = [[member[position] for position in positions] for member in members]
        questions = [self.questions[position] for position in positions]
        groups = self.groups[positions]
        return replace(self, questions=questions, names=names, outputs=outputs, groups=groups, pool_costs=self._costs)

    @property
    def rows(self) -> list[Row]:
        return [question.row for question in self.questions]

    @property
    def embedding_members(self) -> set[int]:
        """The positions of those that gave an embedding."""
        return {member for member, own in enumerate(self.outputs) if any(out.embedding is not None for out in own)}

    @property
    def is_random(self) -> NDArray[np.bool_]:
        """`(rows,)`. The others were picked for labelling because they are hard, and are not like new rows."""
        return np.array([cells(row).get("sampling") != "chosen" for row in self.rows])

    @cached_property
    def choice_features(self) -> ChoiceFeatures:
        return ChoiceFeatures.gather(self.questions, self.outputs)

    @cached_property
    def labels(self) -> torch.Tensor:
        """`(rows,)` the right option's position."""
        return torch.tensor([question.first_like(question.row["answer_index"] or 0) for question in self.questions])

    @property
    def label_keys(self) -> NDArray[np.int64]:
        """`(rows,)` a hash of the right option's text."""
        return self.choice_features.option_keys.gather(1, self.labels[:, None])[:, 0].numpy()

    @cached_property
    def option_scores(self) -> torch.Tensor:
        """`(rows, options)`: 1 for the right option, and for any other with the same text."""
        scores = torch.zeros(len(self), max(len(question.choices or ()) for question in self.questions))
        for row, (question, label) in enumerate(zip(self.questions, self.labels.tolist(), strict=True)):
            choices = question.choices or ()
            scores[row, [index for index, choice in enumerate(choices) if choice == choices[label]]] = 1
        return scores

    def score_answers(self, answers: Sequence[str]) -> NDArray[np.float64]:
        """`(rows,)`."""
        return np.array(list(map(METRICS[self.metric], answers, self.rows, strict=True)))

    def score_ranking(self, ranking: Ranking) -> NDArray[np.float64]:
        """`(rows,)` the score of each row's top candidate."""
        picks = ranking.values.argmax(1)
        if ranking.texts is None:
            return self.option_scores[range(len(self)), picks].double().numpy()
        return self.score_answers([texts[pick] for texts, pick in zip(ranking.texts, picks.tolist(), strict=True)])

    @cached_property
    def member_scores(self) -> NDArray[np.float64]:
        """`(rows, members)`. A member that singles out no option scores 0: we never guess for it."""
        if self.kind == "open":
            return np.stack([self.score_answers(responses_of(member)) for member in self.outputs], axis=1)
        return (self.votes * self.option_scores[:, None]).sum(2).double().numpy()

    @cached_property
    def votes(self) -> torch.Tensor:
        """`(rows, members, answers)` one-hot; zeros where a member finds all options alike.

        Free text votes for the first member whose response has the same normal form.
        """
        if self.kind == "open":
            forms = [list(map(normalize_answer, responses_of(row))) for row in by_question(self.outputs)]
            first = torch.tensor([[row.index(form) for form in row] for row in forms])
            return one_hot(first, len(self.names)).float()
        probs = self.choice_features.probs
        lowest = probs.masked_fill(~self.choice_features.offered[:, None], 1).amin(2)
        is_decided = probs.amax(2) > lowest
        return one_hot(probs.argmax(2), probs.shape[2]).float() * is_decided[..., None]

    @property
    def vote_scores(self) -> torch.Tensor:
        """`(rows, answers)` the score of each answer that can be voted for."""
        return self.option_scores if self.kind == "choice" else torch.from_numpy(self.member_scores).float()

    @cached_property
    def seconds(self) -> list[float] | None:
        """A question, by member; `None` unless all were timed. A median, since a machine may sleep mid-run."""
        columns = [[cells(row).get(f"{name}::seconds") for row in self.rows] for name in self.names]
        timed = [[float(seconds) for seconds in column if seconds] for column in columns]
        return [float(np.median(own)) for own in timed] if all(timed) else None

    @cached_property
    def recorded_costs(self) -> dict[str, float]:
        """The mean of each member that has any."""
        known = [[output.cost for output in member if output.cost is not None] for member in self.outputs]
        return {name: float(np.mean(own)) for name, own in zip(self.names, known, strict=True) if own}

    @property
    def cost_unit(self) -> CostUnit:
        return "cost" if any(self.recorded_costs.values()) else "seconds" if self.seconds else "calls"

    @cached_property
    def _costs(self) -> dict[str, float]:
        if self.pool_costs is not None:
            return self.pool_costs
        if not any(self.recorded_costs.values()):
            return dict(zip(self.names, self.seconds or [1.0] * len(self.names), strict=True))
        nearly_free = NEARLY_FREE * max(self.recorded_costs.values())
        times = dict(zip(self.names, self.seconds or [1.0] * len(self.names), strict=True))
        return {
            name: self.recorded_costs.get(name) or nearly_free * times[name] / max(times.values()) for name in times
        }

    @property
    def costs(self) -> NDArray[np.float64]:
        """Of a question, by member. Beside members with a recorded cost the others are free; else it is seconds."""
        return np.array([self._costs[name] for name in self.names])
