"""`record`: run a pool of members over questions once."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from ..data import read_questions
from ..data.columns import KNOWN_NAMES, fold
from ..pipelines.runtime import Runtime
from ..pipelines.seating import seat_members
from ..pipelines.seats import Seat
from .journal import Journal
from .member_columns import note_score_forms
from .member_journals import keep_begun_defaults, open_journals
from .processes import Processes
from .record_files import RECORDS_FILE, write_records
from .recorder import Recorder
from .runs import Rows, Run, shrinking


def record(
    members: Any,
    data: Any,
    out: str | Path,
    *,
    columns: Mapping[str, str] | None = None,
    limit: int | None = None,
    scoring: str = "auto",
    max_tiles: int | None = None,
    ratings: bool = True,
    batch_size: int = 8,
    device: str | None = None,
    dtype: str | None = None,
    trust_remote_members: bool = False,
) -> Run:
    """Write each member's scores or responses, visual embeddings and time per question to `out/records.parquet`.

    One member is in memory at a time. Run it again to go on after an interruption, to retry the rows that failed,
    or to add members. Under `accelerate launch` the processes share the rows, and the main one writes.

    Args:
        members: As for `V3FusionPipeline`: Hub ids, folders, dicts of settings or `Member` objects.
        data: Anything that `read_questions` reads, with its `columns` and `limit`.
        scoring: "letters" for one forward pass a question, "options" to score each option's whole text, or
            "auto" for letters where the options are few.
        max_tiles: Most tiles an image; by default the member's own limit.
        ratings: For open questions, also have each member rate the others' responses.
    """
    table, folder = read_questions(data, columns=columns, limit=limit), Path(out).expanduser()
    processes = Processes()
    runtime = Runtime(device or processes.device, dtype, batch_size, trust_remote_members)
    seats = seat_members(members, runtime, scoring=scoring, choice_tiles=max_tiles, open_tiles=max_tiles)
    keep_begun_defaults(seats, folder)
    note_score_forms(seats, table)
    return record_seats(seats, table, folder, ratings, processes)


def record_seats(seats: Mapping[str, Seat], table: Rows, folder: Path, ratings: bool, processes: Processes) -> Run:
    for name in seats:
        if fold(name) in KNOWN_NAMES or "::" in name or name == "image_digests":
            raise ValueError(f"A member cannot be named {name!r}: its column would be read as part of the question.")
    if (folder / RECORDS_FILE).exists() and not (folder / "journals").is_dir():
        raise ValueError(f"{folder / RECORDS_FILE} exists without its journals and would be lost. Use another --out.")
    if len(set(processes.gather([len(table)]))) > 1:
        raise ValueError("The processes read different numbers of rows; give each the same data.")
    with ExitStack() as stack:
        journals = stack.enter_context(open_journals(seats, table, folder / "journals")) if processes.is_main else {}
        would_shrink = processes.is_main and _would_shrink(folder / RECORDS_FILE, table, journals, seats)
        recorder = Recorder(table, journals, Run(folder, len(table)), processes)
        for step in (recorder.record_opinions, recorder.record_ratings)[: 1 + ratings]:
            for seat in seats.values():
                step(seat)
                seat.unload()
        if processes.is_main and not would_shrink:
            write_records(folder / RECORDS_FILE, table, journals, recorder.run)
    return processes.from_main(recorder.run)


def _would_shrink(path: Path, table: Rows, journals: Mapping[str, Journal], asked: Iterable[str]) -> bool:
    """Records with more rows than `table` are left as they are, so they cannot take anything new."""
    if not path.exists() or not any(journal.has_later_rows for journal in journals.values()):
        return False
    stored = pq.read_metadata(path).num_rows
    usable = [number for number, row in enumerate(table) if not row["problem"]]
    if stored > len(usable) and any(number not in journals[name] for name in asked for number in usable):
        raise shrinking(path, stored, len(usable))
    return stored > len(usable)
