"""A teacher's answers in place of labels."""

from dataclasses import replace
from typing import cast

import numpy as np

from ..processing.questions import Row
from ..records.record_set import RecordSet

UNKNOWN_COST = 10  # a teacher's, in calls of another member, where the records have neither costs nor times


def labelled_by(teacher: str, records: RecordSet) -> RecordSet:
    """Without the rows on which it gives no answer."""
    if teacher not in records.names:
        raise ValueError(f"The teacher {teacher!r} has no output for any {records.kind} question.")
    position = records.names.index(teacher)
    labels: list[dict[str, object]]
    if records.kind == "choice":
        votes = records.votes[:, position]
        has_answer = votes.any(1).numpy()
        labels = [{"answer_index": pick} for pick in votes.argmax(1).tolist()]
    else:
        texts = [output.text or "" for output in records.outputs[position]]
        has_answer = np.array([bool(text.strip()) for text in texts])
        labels = [{"answers": [text], "answer_scores": None} for text in texts]
    questions = [
        replace(question, row=cast("Row", {**question.row, **label, "sampling": "random"}))
        for question, label in zip(records.questions, labels, strict=True)
    ]
    costs = dict(zip(records.names, records.costs.tolist(), strict=True))
    if records.cost_unit == "calls":
        costs[teacher] = UNKNOWN_COST
    return replace(records, questions=questions, pool_costs=costs).take(has_answer)
