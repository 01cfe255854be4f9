"""Runs one member over the rows that its journal lacks."""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..configuration.configuration_v3fusion import KINDS
from ..pipelines.member_slots import MemberSlot
from ..pipelines.pipeline_v3fusion import LIVE_BATCHES, V3FusionPipeline, windows
from ..pipelines.spending import SpendLimitError
from ..processing.candidates import answers_to_rate
from ..processing.member_outputs import MemberOutput
from ..processing.questions import Question, Row, RowError, cells, each_or_error
from ..records.member_journals import MemberEntry, MemberJournal, answer_prefix_of, journal_entry
from ..records.runs import Rows, Run, progress, rows_to_ask
from .processes import Processes

type Wanted = Mapping[int, list[str]]  # the rows to work on, by number, each with the answers to rate if any
type Work = Callable[[list[Question], Sequence[list[str]]], list[MemberEntry | RowError]]


class FinishedRow(NamedTuple):
    number: int
    id: str | int
    entry: MemberEntry | RowError


@dataclass
class Recorder:
    """Only the main process has `journals`: it says what is left to do, and writes down what all have done."""

    table: Rows
    journals: Mapping[str, MemberJournal]
    run: Run
    processes: Processes

    def record_outputs(self, slot: MemberSlot, rows: Collection[int] | None = None) -> None:
        """On the rows with these numbers, by default on all. An encoder is asked no open question."""

        def consult(questions: list[Question], _: Sequence[list[str]]) -> list[MemberEntry | RowError]:
            slot.warm_up(questions)
            entries = {}
            for kind in KINDS:  # timed apart
                asked = [question for question in questions if question.kind == kind]
                start = time.perf_counter()
                outputs = slot.consult(asked)
                seconds = (time.perf_counter() - start) / max(1, len(asked))
                for question, output in zip(asked, outputs, strict=True):
                    entries[question] = _entry(slot, question, output, seconds)
            return [entries[question] for question in questions]

        wanted: Wanted = {}
        if slot.name in self.journals:
            numbers = range(len(self.table)) if rows is None else sorted(rows)
            wanted = {number: [] for number in numbers if number not in self.journals[slot.name]}
        if wanted and slot.config.encoder:
            wanted = {number: [] for number, row in enumerate(self.table) if number in wanted and row["choices"]}
        self._run_rows(slot, wanted, consult, label=slot.name)

    def record_cross_likelihoods(self, slot: MemberSlot) -> None:
        def rate(questions: list[Question], answers: Sequence[list[str]]) -> list[MemberEntry | RowError]:
            return [
                RowError.of_team({slot.name: rated}) if isinstance(rated, ValueError) else MemberEntry(ratings=rated)
                for rated in slot.cross_likelihoods(questions, answers)
            ]

        wanted = dict(self._unrated(slot.name)) if self.journals and slot.can_rate else {}
        self._run_rows(slot, wanted, rate, label=f"{slot.name} rates")

    def _unrated(self, name: str) -> Iterator[tuple[int, list[str]]]:
        """Each open row on which this member has yet to rate some other member's response, with those responses."""
        for number in range(len(self.table)):
            own = self.journals[name].get(number) or MemberEntry()
            if "text" not in own:
                continue
            entries = [journal.get(number) for journal in self.journals.values()]
            responses = [entry.get("text") or "" for entry in entries if entry]
            texts = [text for text in answers_to_rate(own["text"] or "", responses) if text not in own["ratings"]]
            if texts:
                yield number, texts

    def _run_rows(self, slot: MemberSlot, wanted: Wanted, work: Work, label: str) -> None:
        """Do `work` on the wanted rows, a window at a time, and journal it."""
        wanted = self.processes.from_main(wanted)
        slot.config.revision = self.processes.from_main(slot.config.revision)
        slot.config.answer_prefix = self.processes.from_main(slot.config.answer_prefix)
        if not wanted:
            return
        own_windows = self._own_windows(slot, wanted, work)
        ledger = slot.runtime.ledger
        ledger.rows = max(ledger.rows, len(wanted))
        with progress(label, len(wanted), shown=self.processes.is_main) as bar:
            while finished := self.processes.gather(next(own_windows, [])):
                if self.processes.is_main:
                    self._write(self.journals[slot.name], finished)
                bar.update(len(finished))
                if any(self.processes.gather([ledger.is_exhausted])):
                    raise ledger.stop()

    def _own_windows(self, slot: MemberSlot, wanted: Wanted, work: Work) -> Iterator[list[FinishedRow]]:
        """This process's share."""
        size = slot.runtime.batch_size * LIVE_BATCHES // 2
        own = set(self.processes.share(list(wanted), size))
        upcoming: deque[tuple[int, str | int]] = deque()
        answers: dict[Question | RowError, list[str]] = {}

        def rows() -> Iterator[Row]:
            for number, row in enumerate(rows_to_ask(self.table)):
                if number in own:
                    upcoming.append((number, row["id"]))
                    yield row

        def work_on(questions: list[Question]) -> list[MemberEntry | RowError]:
            return work(questions, [answers[question] for question in questions])

        for window in windows(map(V3FusionPipeline.preprocess, rows()), slot.replays, size):
            named = [upcoming.popleft() for _ in window]
            answers = {question: wanted[number] for question, (number, _) in zip(window, named, strict=True)}
            entries = each_or_error(work_on, window)
            yield [FinishedRow(*name, entry) for name, entry in zip(named, entries, strict=True)]

    def _write(self, journal: MemberJournal, finished: Sequence[FinishedRow]) -> None:
        entries = {}
        for number, row_id, entry in finished:
            earlier = journal.get(number)
            if isinstance(entry, RowError):
                if not isinstance(entry.__cause__, SpendLimitError):
                    self.run.fail(number, row_id, entry)
            elif earlier is None:
                entries[number] = entry
            elif entry["ratings"]:
                earlier["ratings"] |= entry["ratings"]
                entries[number] = earlier
        if len(set(map(answer_prefix_of, entries.values())) - {None}) > 1:
            name = journal.settings["name"]
            raise ValueError(f"The processes found different answer prefixes for {name!r}; set `answer_prefix`.")
        journal.add(entries)


def _entry(
    slot: MemberSlot, question: Question, output: MemberOutput | RowError, seconds: float
) -> MemberEntry | RowError:
    if isinstance(output, ValueError):
        return RowError.of_team({slot.name: output})
    if not slot.replays(question):
        return journal_entry(output, seconds, slot.config)
    recorded_seconds = cells(question.row).get(f"{slot.name}::seconds")
    return journal_entry(output, float(recorded_seconds) if recorded_seconds else None, slot.config)
