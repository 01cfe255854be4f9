"""Sorts a table's rows into those that can be scored, by kind, and those that are left out."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import cast

from ..configuration.configuration_v3fusion import KINDS, Kind
from ..data import QuestionTable
from ..data.columns import OPTIONAL_KEYS
from ..data.image_marks import image_marks
from ..data.row_fingerprints import is_fitted
from ..modeling.modeling_v3fusion import V3FusionModel
from ..processing.questions import Row, cells
from ..records.fitted_rows import copies_of_fitted
from ..records.reading import is_labelled
from ..records.runs import Run

# All that scoring and grouping read. Images and members' outputs are streamed, never kept.
KEPT = (
    "id",
    "question",
    "hint",
    "choices",
    "answer_index",
    "answers",
    "answer_scores",
    "category",
    "group_id",
    "image_id",
    *OPTIONAL_KEYS,
)


@dataclass
class ScoredRows:
    """Some rows of a table. `labels` holds, by row number, what is needed to score each."""

    table: QuestionTable
    labels: dict[int, Row] = field(default_factory=dict)

    @property
    def extra_columns(self) -> list[str]:
        return self.table.extra_columns

    @property
    def states_images(self) -> bool:
        return self.table.states_images

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Row]:
        return (row for number, row in enumerate(self.table) if number in self.labels)


def select_rows(
    table: QuestionTable, model: V3FusionModel | None, run: Run
) -> tuple[dict[Kind, ScoredRows], dict[str, int]]:
    """The rows of each kind that has any, and how many were left out for each reason. Bad rows fail in `run`."""
    fitted = set(model.fitted_keys.tolist()) if model else set()
    labels: dict[int, Row] = {}
    left_out: Counter[str] = Counter()
    for number, row in enumerate(table):
        if row["problem"]:
            run.fail(number, row["id"], row["problem"])
        elif not is_labelled(row):
            left_out["no label"] += 1
        elif not (row["choices"] or row["answers"]):
            run.fail(number, row["id"], "it has an answer_index but no choices")
        else:
            marks = image_marks(row)
            cells(row).update(marks)
            if is_fitted(row, fitted):
                left_out["fitted on"] += 1
            else:
                labels[number] = cast("Row", {key: cells(row)[key] for key in (*KEPT, *marks) if key in row})
    copies = copies_of_fitted(model, list(labels.values())) if model else set()
    selections = {kind: ScoredRows(table) for kind in KINDS}
    for position, (number, label) in enumerate(labels.items()):
        if position in copies:
            left_out["fitted on"] += 1
        else:
            selections["choice" if label["choices"] else "open"].labels[number] = label
    return {kind: rows for kind, rows in selections.items() if rows}, dict(left_out)
