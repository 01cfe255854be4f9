"""Where many questions offer the same options, those are classes, and each is to be looked at by itself."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..modeling.novelty import option_set, words_of
from ..processing.questions import Row, right_option
from .figures import ClassFigures
from .intervals import share

# A set of options recurs if so many groups offer it, and either it or all such sets make up this much of the data.
MIN_GROUPS, OWN_SHARE, JOINT_SHARE = 10, 0.1, 0.5
MIN_QUESTION_GROUPS = 50

Task = tuple[str, tuple[str, ...]]  # a question, or "" for any, and its set of options


@dataclass
class Classes:
    """A question that recurs has classes of its own: "yes" to "Is it cracked?" is not "yes" to "Is it daylight?".

    Attributes:
        names: Each class's name, by its question and its folded text.
    """

    tasks: set[Task]
    names: dict[tuple[str, str], str]

    @classmethod
    def of(cls, rows: Sequence[Row], groups: NDArray) -> Classes:
        """A class is an option of a recurring set that is right in some row. If only one ever is, all are classes."""
        asked = Counter(task for task, _ in set(zip(map(_task, rows), groups.tolist(), strict=True)) if task[1])
        offered = Counter[tuple[str, ...]]()
        for (_, options), count in asked.items():
            offered[options] += count
        frequent = {options: count / asked.total() for options, count in offered.items() if count >= MIN_GROUPS}
        are_the_rule = sum(frequent.values()) >= JOINT_SHARE
        recurring = {options for options, part in frequent.items() if are_the_rule or part >= OWN_SHARE}
        tasks = {task for task, count in asked.items() if task[1] in recurring and count >= MIN_QUESTION_GROUPS}
        classes = cls(tasks | {("", options) for options in recurring}, {})
        classes.names = classes._named(rows)
        return classes

    def _named(self, rows: Sequence[Row]) -> dict[tuple[str, str], str]:
        spelt, used = dict[tuple[str, str], str](), set()
        for row in rows:
            if task := self._task_of(row):
                label = right_option(row) or ""
                spelt.setdefault((task[0], _folded(label)), label)
                used.add(task)
        one_sided = [task for task in used if sum((task[0], option) in spelt for option in task[1]) == 1]
        spelt = {(question, option): option for question, options in one_sided for option in options} | spelt
        repeats = Counter(option for _, option in spelt)
        return {
            (question, option): f"{name} ({question or 'other questions'})" if repeats[option] > 1 else name
            for (question, option), name in sorted(spelt.items())
        }

    def _task_of(self, row: Row) -> Task | None:
        question, options = _task(row)
        return next((task for task in ((question, options), ("", options)) if task in self.tasks), None)

    def name_of(self, row: Row, option: str) -> str:
        """ "" where the row's options are no recurring set."""
        task = self._task_of(row)
        return self.names.get((task[0], _folded(option)), option) if task else ""

    def labels(self, rows: Sequence[Row]) -> NDArray[np.object_]:
        """`(rows,)` the right class."""
        names = [self.name_of(row, right_option(row) or "") if self.names else "" for row in rows]
        return np.array(names, dtype=object)

    def figures(
        self, rows: Sequence[Row], answers: Sequence[str], verified: NDArray, groups: NDArray
    ) -> dict[str, ClassFigures]:
        """By class: its rows, its recall, the share that was verified as something else, and what it was taken for."""
        labels = self.labels(rows)
        figures: dict[str, ClassFigures] = {}
        said = np.array(list(map(self.name_of, rows, answers, strict=True)), dtype=object)
        for name in self.names.values():
            if (own := labels == name).any():
                figures[name] = {
                    "rows": int(own.sum()),
                    "recall": share(said[own] == name, groups[own]),
                    "verified_misses": share((said[own] != name) & verified[own], groups[own]),
                    "answered_as": dict(Counter(said[own]).most_common()),
                }
        return figures


def _task(row: Row) -> Task:
    return " ".join(words_of(row["question"])), option_set(row["choices"] or ())


def _folded(option: str) -> str:
    return "".join(option_set([option]))


def confusion_matrix(figures: dict[str, ClassFigures]) -> tuple[list[str], list[list[int]]]:
    """The answers, classes first; and for each class, how often it got each."""
    answers = list(dict.fromkeys([*figures, *(answer for own in figures.values() for answer in own["answered_as"])]))
    return answers, [[own["answered_as"].get(answer, 0) for answer in answers] for own in figures.values()]
