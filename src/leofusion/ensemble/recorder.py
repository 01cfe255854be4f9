"""Runs one member over the rows that its journal lacks."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..pipelines.results import failure_of
from ..pipelines.seats import Seat
from ..pipelines.windows import LIVE_BATCHES, each_or_error, windows
from ..processing.candidates import answers_to_rate
from ..processing.questions import Question
from .journal import Journal
from .processes import Processes
from .record_files import journal_entry
from .runs import Rows, Run, progress, rows_to_ask

Entries = list[dict[str, Any] | ValueError]


@dataclass
class Recorder:
    """Only the main process has `journals`: it says what is left to do, and writes down what all have done."""

    table: Rows
    journals: Mapping[str, Journal]
    run: Run
    processes: Processes

    def record_opinions(self, seat: Seat) -> None:
        def consult(questions: list[Question], _: Sequence[Any]) -> Entries:
            seat.warm_up(questions)
            entries: dict[Question, Any] = {}
            for kind in ([q for q in questions if q.choices], [q for q in questions if not q.choices]):
                start = time.perf_counter()
                opinions = seat.consult(kind)
                seconds = (time.perf_counter() - start) / max(1, len(kind))
                for question, opinion in zip(kind, opinions, strict=True):
                    earlier = question.row.get(f"{seat.spec.name}::seconds")
                    took = (float(earlier) if earlier else None) if seat.replays(question) else seconds
                    failure = opinion.error and failure_of({seat.spec.name: opinion.error})
                    entries[question] = failure or journal_entry(opinion, took, seat.spec)
            return [entries[question] for question in questions]

        journal = self.journals.get(seat.spec.name)
        wanted = {} if journal is None else dict.fromkeys(n for n in range(len(self.table)) if n not in journal)
        self._run_rows(seat, wanted, consult, seat.spec.name)

    def record_ratings(self, seat: Seat) -> None:
        def rate(questions: list[Question], unrated: Sequence[list[str]]) -> Entries:
            return [
                failure_of({seat.spec.name: ratings}) if isinstance(ratings, Exception) else {"ratings": ratings}
                for ratings in seat.rate(questions, unrated)
            ]

        wanted = {}
        for number in range(len(self.table)) if self.journals and seat.can_rate else ():
            if "text" in (own := self.journals[seat.spec.name].get(number) or {}):
                responses = [entry.get("text", "") for other in self.journals.values() if (entry := other.get(number))]
                if texts := [text for text in answers_to_rate(own["text"], responses) if text not in own["ratings"]]:
                    wanted[number] = texts
        self._run_rows(seat, wanted, rate, f"{seat.spec.name} rates")

    def _run_rows(
        self,
        seat: Seat,
        wanted: Mapping[int, Any],
        work: Callable[[list[Question], Sequence[Any]], Entries],
        label: str,
    ) -> None:
        """Do `work` on the wanted rows and on what `wanted` holds for them, a window at a time, and journal it."""
        wanted, seat.spec.revision, seat.spec.opening = self.processes.from_main(
            (wanted, seat.spec.revision, seat.spec.opening)
        )
        if not wanted:
            return
        done = self._own_windows(seat, wanted, work)
        with progress(label, len(self.table), len(self.table) - len(wanted), self.processes.is_main) as bar:
            while results := self.processes.gather(next(done, [])):
                if self.processes.is_main:
                    self._write(self.journals[seat.spec.name], results)
                bar.update(len(results))

    def _own_windows(
        self, seat: Seat, wanted: Mapping[int, Any], work: Callable[[list[Question], Sequence[Any]], Entries]
    ) -> Iterator[list[tuple[int, Any, Any]]]:
        """For each of this process's rows: its number, its id, and its entry or the reason that it has none."""
        size = seat.runtime.batch_size * LIVE_BATCHES // 2
        own = set(self.processes.share(list(wanted), size))
        upcoming: deque[tuple[int, Any]] = deque()
        tasks: dict[Question | ValueError, Any] = {}

        def rows() -> Iterator[dict[str, Any]]:
            for number, row in enumerate(rows_to_ask(self.table)):
                if number in own:
                    upcoming.append((number, row["id"]))
                    yield row

        def work_on(questions: list[Question]) -> Entries:
            return work(questions, [tasks[question] for question in questions])

        for window in windows(rows(), seat.replays, size):
            named = [upcoming.popleft() for _ in window]
            tasks = {item: wanted[number] for item, (number, _) in zip(window, named, strict=True)}
            results = zip(named, each_or_error(work_on, window), strict=True)
            yield [(*row, str(result) if isinstance(result, ValueError) else result) for row, result in results]

    def _write(self, journal: Journal, results: Sequence[tuple[int, Any, Any]]) -> None:
        entries = {}
        for number, row_id, result in results:
            if isinstance(result, str):
                self.run.fail(number, row_id, result)
            elif (earlier := journal.get(number)) is None:
                entries[number] = result
            elif result["ratings"]:
                entries[number] = earlier | {"ratings": earlier["ratings"] | result["ratings"]}
        if len({entry.get("opening") for entry in entries.values()} - {None}) > 1:
            raise ValueError(f"The processes found different openings for {journal.settings['name']!r}; set `opening`.")
        journal.add(entries)
