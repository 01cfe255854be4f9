"""Where many questions offer the same options, those are classes, and each is to be looked at by itself."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..modeling.novelty import option_set, words_of
from ..processing.questions import Row, right_option
from .figures import ClassFigures
from .intervals import share

# A set of options recurs if so many groups offer it, and either it or all such sets make up this much of the data.
MIN_GROUPS = 10
OWN_SHARE = 0.1
JOINT_SHARE = 0.5
MIN_QUESTION_GROUPS = 50


class Task(NamedTuple):
    question: str  # "" for any
    options: tuple[str, ...]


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
        once_a_group = set(zip(map(_task, rows), groups.tolist(), strict=True))
        asked = Counter(task for task, _ in once_a_group if task.options)
        recurring = _recurring_option_sets(asked)
        tasks = {task for task, count in asked.items() if task.options in recurring and count >= MIN_QUESTION_GROUPS}
        tasks |= {Task("", options) for options in recurring}
        classes = cls(tasks, names={})
        classes.names = classes._named(rows)
        return classes

    def _named(self, rows: Sequence[Row]) -> dict[tuple[str, str], str]:
        spellings = self._spellings(rows)
        repeats = Counter(option for _, option in spellings)
        return {
            (question, option): f"{name} ({question or 'other questions'})" if repeats[option] > 1 else name
            for (question, option), name in sorted(spellings.items())
        }

    def _spellings(self, rows: Sequence[Row]) -> dict[tuple[str, str], str]:
        """Each class as the first row with that label spells it."""
        spellings: dict[tuple[str, str], str] = {}
        used = set()
        for row in rows:
            task = self._task_of(row)
            if task:
                label = right_option(row) or ""
                spellings.setdefault((task.question, _folded(label)), label)
                used.add(task)
        never_right: dict[tuple[str, str], str] = {}
        for question, options in used:
            if sum((question, option) in spellings for option in options) == 1:
                never_right |= {(question, option): option for option in options}
        return never_right | spellings

    def _task_of(self, row: Row) -> Task | None:
        task = _task(row)
        if task not in self.tasks:
            task = Task("", task.options)
        return task if task in self.tasks else None

    def name_of(self, row: Row, option: str) -> str:
        """ "" where the row's options are no recurring set."""
        task = self._task_of(row)
        return self.names.get((task.question, _folded(option)), option) if task else ""

    def protection(self, rare: Collection[str]) -> dict[Task, bool]:
        """Whether each task is free of these classes. One without labelled rows is left out."""
        protection = {}
        for task in self.tasks:
            names = [
                self.names[task.question, option] for option in task.options if (task.question, option) in self.names
            ]
            if names:
                protection[task] = not any(name in rare for name in names)
        # Where no other question shows a set of options to be safe, a rewording of a barred one is barred too.
        for task in [task for task, is_protected in protection.items() if not is_protected]:
            protection.setdefault(Task("", task.options), False)
        return protection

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
            own = labels == name
            if own.any():
                figures[name] = {
                    "rows": int(own.sum()),
                    "recall": share(said[own] == name, groups[own]),
                    "verified_misses": share((said[own] != name) & verified[own], groups[own]),
                    "answered_as": dict(Counter(said[own]).most_common()),
                }
        return figures


def _recurring_option_sets(asked: Counter[Task]) -> set[tuple[str, ...]]:
    """`asked` counts the groups that have each task."""
    offered: Counter[tuple[str, ...]] = Counter()
    for task, count in asked.items():
        offered[task.options] += count
    frequent = {options: count / asked.total() for options, count in offered.items() if count >= MIN_GROUPS}
    are_the_rule = sum(frequent.values()) >= JOINT_SHARE
    return {options for options, part in frequent.items() if are_the_rule or part >= OWN_SHARE}


def _task(row: Row) -> Task:
    return Task(" ".join(words_of(row["question"])), option_set(row["choices"] or ()))


def _folded(option: str) -> str:
    return "".join(option_set([option]))


def confusion_matrix(figures: dict[str, ClassFigures]) -> tuple[list[str], list[list[int]]]:
    """The answers, classes first; and for each class, how often it got each."""
    given = [answer for own in figures.values() for answer in own["answered_as"]]
    answers = list(dict.fromkeys([*figures, *given]))
    counts = [[own["answered_as"].get(answer, 0) for answer in answers] for own in figures.values()]
    return answers, counts
