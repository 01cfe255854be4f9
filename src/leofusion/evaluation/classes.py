"""Where many questions offer the same options, those are classes, and each is to be looked at by itself."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.image_marks import Row
from ..modeling.novelty import option_set
from .intervals import share

# A set of options recurs if so many groups offer it, and either it or all such sets make up this much of the data.
MIN_GROUPS, OWN_SHARE, JOINT_SHARE = 10, 0.1, 0.5


@dataclass
class Classes:
    """`names` has each class as it was first spelt, by its folded text."""

    option_sets: set[tuple[str, ...]]
    names: dict[str, str]

    @classmethod
    def of(cls, rows: Sequence[Row], groups: NDArray) -> Classes:
        """A class is an option of a recurring set that is right in some row. If only one ever is, all are classes."""
        sets = [option_set(row["choices"] or ()) for row in rows]
        offered_by = Counter(own for own, _ in set(zip(sets, groups.tolist(), strict=True)) if own)
        frequent = {own: count / offered_by.total() for own, count in offered_by.items() if count >= MIN_GROUPS}
        are_the_rule = sum(frequent.values()) >= JOINT_SHARE
        recurring = {own for own, part in frequent.items() if are_the_rule or part >= OWN_SHARE}
        names: dict[str, str] = {}
        for row, own in zip(rows, sets, strict=True):
            if own in recurring:
                label = row["choices"][row["answer_index"]]
                names.setdefault(_folded(label), label)
        one_sided = [own for own in recurring if len(names.keys() & own) == 1]
        names = {option: option for own in one_sided for option in own} | names
        return cls(recurring, dict(sorted(names.items())))

    def name_of(self, option: str) -> str:
        return self.names.get(_folded(option), option)

    def labels(self, rows: Sequence[Row]) -> NDArray[np.object_]:
        """`(rows,)` the right class; "" where the options are no recurring set."""
        return np.array([self._label(row) for row in rows], dtype=object)

    def _label(self, row: Row) -> str:
        is_classified = option_set(row["choices"] or ()) in self.option_sets
        return self.name_of(row["choices"][row["answer_index"]]) if is_classified else ""

    def figures(
        self, rows: Sequence[Row], answers: Sequence[str], verified: NDArray, groups: NDArray
    ) -> dict[str, Any]:
        """By class: its rows, its recall, the share that was verified as something else, and what it was taken for."""
        labels, figures = self.labels(rows), {}
        said = np.array([self.name_of(answer) for answer in answers], dtype=object)
        for name in self.names.values():
            if (own := labels == name).any():
                figures[name] = {
                    "rows": int(own.sum()),
                    "recall": share(said[own] == name, groups[own]),
                    "verified_misses": share((said[own] != name) & verified[own], groups[own]),
                    "answered_as": dict(Counter(said[own]).most_common()),
                }
        return figures


def _folded(option: str) -> str:
    return "".join(option_set([option]))


def confusion_matrix(figures: dict[str, Any]) -> tuple[list[str], list[list[int]]]:
    """The answers, classes first; and for each class, how often it got each."""
    answers = list(dict.fromkeys([*figures, *(answer for own in figures.values() for answer in own["answered_as"])]))
    return answers, [[own["answered_as"].get(answer, 0) for answer in answers] for own in figures.values()]
