"""Records a pool for `fit`: the encoders first, and then the other members that a few rows show to matter."""

import logging
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ..data.splits import MIN_GROUPS, count_groups
from ..inference.processes import Processes
from ..inference.recorder import Recorder
from ..inference.recording import check_recording
from ..pipelines.member_slots import MemberSlot
from ..records.member_journals import open_journals
from ..records.reading import build_record_sets
from ..records.record_files import RECORDS_FILE, RecordedMember, write_records
from ..records.record_set import RecordSet
from ..records.runs import Rows, Run
from .building import check_costs
from .fit_data import MarkedRows
from .recipe import FitSettings
from .recipe_probes import ProbeSearch, can_probe
from .screening import ROUNDS, Trial, why_not
from .teaching import labelled_by

FITTING_SECONDS = (10, 0.025)  # kept back from the time: at the least, and for each row
RIVAL_ROWS = 300  # on which the encoders' probes are tried
ENCODERS = "the encoders"

logger = logging.getLogger("leofusion")


@dataclass
class PoolRecording:
    """Rows are recorded in one random order, so that whenever it ends, those that are done are a fair sample.

    Attributes:
        marked: The same rows as the recorder's, without their images.
        deadline: By `time.monotonic`, for the whole fit.
        dropped: Why each member that is not recorded on all the rows is not.
    """

    recorder: Recorder
    slots: Mapping[str, MemberSlot]
    marked: MarkedRows
    settings: FitSettings
    metric: str | None
    deadline: float = math.inf
    dropped: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.order: list[int] = np.random.default_rng(self.settings.seed).permutation(len(self.marked)).tolist()
        self.teacher = [self.settings.teacher] if self.settings.teacher else []
        self.students = [name for name in self.slots if name not in self.teacher]
        self.encoders = [name for name in self.students if self.slots[name].config.encoder]

    def record(self) -> list[str]:
        """Returns the members that are kept."""
        self._check_on_a_few_rows()
        others = [name for name in self.students if name not in self.encoders]
        self._record_in_time(self.teacher + self.encoders, self.order if self.encoders else self.order[: ROUNDS[-1]])
        if len(others) + bool(self.encoders) > 1:
            others = self._screened(others)
        kept = self.teacher + self.encoders + others
        self._record_in_time(kept, self.order)
        # Views of one model do not rate each other, which would mean encoding all their tiles again.
        models = {self.slots[name].config.model or name for name in others}
        for name in others if len(models) > 1 and self.deadline == math.inf else ():
            self.recorder.record_cross_likelihoods(self.slots[name])
            self.slots[name].unload()
        return kept

    def _check_on_a_few_rows(self) -> None:
        """What can be known only by asking, before much is spent."""
        rows = self.order[: ROUNDS[0]]
        self._record_in_time(self.teacher, rows)
        if self.teacher and not any(self._has(self.teacher, number) for number in rows):
            cause = next(iter(self.recorder.run.failures.values()), "There was no time.")
            raise ValueError(f"The teacher answered none of the first {len(rows)} rows. {cause}")
        if self.settings.max_cost is not None:
            self._record_in_time(self.students, rows)
            for records in self._record_sets([name for name in self.students if name not in self.encoders], rows):
                check_costs(records, self.settings)

    def _screened(self, names: list[str]) -> list[str]:
        rivals = self._encoders_alone()
        for size in ROUNDS:
            if size >= len(self.order) or len(names) + len(rivals) < 2:
                break
            for name in names:
                if not self._record_in_time([name], self.order[:size]):
                    self.dropped[name] = "there was no time to try it"
            tried = [name for name in names if name not in self.dropped]
            for name, reason in self._hopeless(tried, rivals, self.order[:size]).items():
                self.dropped[name] = reason
            names = [name for name in names if name not in self.dropped] or ([] if rivals else names[:1])
        names = self._affordable(names, has_rival=bool(rivals))
        self.dropped = {name: reason for name, reason in self.dropped.items() if name not in names}
        for name, reason in self.dropped.items():
            logger.info("Leaving out %s: %s.", name, reason)
            self.slots[name].unload()
        return names

    def _hopeless(self, names: list[str], rivals: Mapping[str, dict], rows: Sequence[int]) -> dict[str, str]:
        """On the rows that all of them answered, of whichever kind."""
        record_sets = self._record_sets(names, rows) if names else []
        record_sets = [records for records in record_sets if set(names) <= set(records.names)]
        if not record_sets:
            return {}
        costs = self._costs(record_sets[0])
        trials = {
            name: Trial(
                np.concatenate([own.member_scores[:, own.names.index(name)] for own in record_sets]), costs[name]
            )
            for name in names
        }
        ids = [row["id"] for records in record_sets for row in records.rows]
        for label, scores in rivals.items():
            if all(row_id in scores for row_id in ids):
                cost = sum(costs[name] for name in self.encoders)
                trials[label] = Trial(np.array([scores[row_id] for row_id in ids]), cost)
        reasons = {name: why_not(trials[name], trials) for name in names}
        return {name: reason for name, reason in reasons.items() if reason}

    @staticmethod
    def _costs(records: RecordSet) -> dict[str, float]:
        return dict(zip(records.names, records.costs.tolist(), strict=True))

    def _encoders_alone(self) -> dict[str, dict]:
        """As a rival: their probes' out-of-fold score, by row id."""
        done = [number for number in self.order[:RIVAL_ROWS] if self._has(self.encoders, number)]
        for records in self._record_sets([], done) if self.encoders and done else ():
            if count_groups(records.groups) >= MIN_GROUPS and can_probe(records):
                team = ProbeSearch(records.take(names=self.encoders), FitSettings(pool=self.settings.pool)).fit()
                scores = team.out_of_fold.scores(len(team.names))
                return {ENCODERS: dict(zip((row["id"] for row in records.rows), scores, strict=True))}
        return {}

    def _affordable(self, names: list[str], has_rival: bool) -> list[str]:
        """Beside the encoders, a member must not cost half their rows."""
        for name in sorted(names, key=self._seconds, reverse=True) if has_rival else ():
            rows = sum(self._has(self.encoders, number) for number in self.order)
            kept = [own for own in names if own not in self.dropped]
            if self._seconds_for(kept, self.order[: rows // 2]) > self._seconds_left():
                self.dropped[name] = "there was no time to record it on half the rows"
        return [name for name in names if name not in self.dropped]

    def _record_sets(self, names: Sequence[str], rows: Sequence[int]) -> list[RecordSet]:
        """With the teacher and the encoders too."""
        everyone = [*self.teacher, *self.encoders, *names]
        members = [RecordedMember.of(self.recorder.journals[name], len(self.marked)) for name in everyone]
        table = [
            {**self.marked[number], **{key: cell for own in members for key, cell in own.cells(number).items()}}
            for number in rows
            if self._has([*self.teacher, *names], number)
        ]
        if not table:
            return []
        configs = [member.config for member in members]
        by_kind = build_record_sets([table], configs, self.metric, needs_labels=not self.teacher).by_kind  # type: ignore[list-item]
        return [labelled_by(self.teacher[0], own) if self.teacher else own for own in by_kind.values()]

    def _has(self, names: Sequence[str], number: int) -> bool:
        is_open = not self.marked[number]["choices"]
        return all(number in self.recorder.journals[name] or (is_open and name in self.encoders) for name in names)

    def _record_in_time(self, names: Sequence[str], rows: Sequence[int]) -> bool:
        """As many of the first rows as there is time for. Returns whether that was all."""
        done = 0
        while done < len(rows):
            wanted = len(rows) if self.deadline == math.inf else self._next_stage(names, rows, done)
            if wanted == done:
                return False
            for name in names:
                self.recorder.record_outputs(self.slots[name], rows[:wanted])
                if len(rows) > ROUNDS[-1] and name not in self.encoders and wanted == len(rows):
                    self.slots[name].unload()
            done = wanted
        return True

    def _next_stage(self, names: Sequence[str], rows: Sequence[int], done: int) -> int:
        """Each stage is at most four times the last, so that its time is known before it begins."""
        wanted = min(len(rows), max(ROUNDS[0], 4 * done))
        while wanted > done and self._seconds_for(names, rows[done:wanted]) > max(0, self._seconds_left()):
            wanted = done + (wanted - done) * 3 // 4
        is_new = not all(self._has(names, number) for number in rows[done:wanted])
        is_first = not any(map(len, self.recorder.journals.values()))
        return done if is_new and self._seconds_left() <= 0 and not is_first else wanted

    def _seconds_for(self, names: Sequence[str], rows: Sequence[int]) -> float:
        return sum(self._seconds(name) * sum(not self._has([name], number) for number in rows) for name in names)

    def _seconds(self, name: str) -> float:
        """A row, with its decoding; 0 until it has been timed."""
        entries = filter(None, map(self.recorder.journals[name].get, self.order[: ROUNDS[-1]]))
        timed = [entry.get("seconds") or 0 for entry in entries]
        return float(np.median(timed)) + self.marked.seconds_a_row if timed else 0.0

    def _seconds_left(self) -> float:
        fixed, a_row = FITTING_SECONDS
        recorded = max(map(len, self.recorder.journals.values()))
        return self.deadline - time.monotonic() - fixed - a_row * recorded


def record_pool(
    slots: Mapping[str, MemberSlot],
    rows: Rows,
    marked: MarkedRows,
    folder: Path,
    settings: FitSettings,
    metric: str | None,
    deadline: float,
) -> dict[str, str]:
    """Write records into `folder`, going on from what it has. Returns why each member that they lack was dropped."""
    check_recording(slots, folder)
    settings = replace(settings, pool={name: slot.config for name, slot in slots.items()})
    with open_journals(slots, marked, folder, by_content=True) as journals:
        if not all(journal.by_content for journal in journals.values()):
            raise ValueError(f"{folder} holds what `record` wrote. Fit that as the data, or name another --records.")
        recorder = Recorder(rows, journals, Run(folder, len(marked)), Processes(join=False))
        recording = PoolRecording(recorder, slots, marked, settings, metric, deadline)
        kept = {name: journals[name] for name in sorted(recording.record())}
        write_records(folder / RECORDS_FILE, marked, kept, recorder.run)
    for slot in slots.values():
        slot.unload()
    return recording.dropped
