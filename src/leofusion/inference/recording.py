"""`record`: run a pool of members over questions once."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import pyarrow.parquet as pq

from ..data import Source, read_questions
from ..data.columns import KNOWN_NAMES, fold
from ..data.field_tables import FieldsArgument
from ..pipelines.member_binding import Members, check_prices, make_slots
from ..pipelines.member_slots import MemberSlot
from ..pipelines.members import Runtime
from ..pipelines.spending import Ledger
from ..records.member_columns import note_score_forms
from ..records.member_journals import JOURNALS_FOLDER, MemberJournal, keep_begun_defaults, open_journals
from ..records.record_files import RECORDS_FILE, write_records
from ..records.runs import Rows, Run, shrinking
from .processes import Processes
from .recorder import Recorder


def record(
    members: Members,
    data: Source,
    out: str | Path,
    *,
    columns: Mapping[str, str] | None = None,
    limit: int | None = None,
    question: str | None = None,
    choices: Sequence[str] | None = None,
    image_root: str | Path | None = None,
    answer_type: str | None = None,
    fields: FieldsArgument | None = None,
    locale: str | None = None,
    system: str | None = None,
    prompt: str | None = None,
    scoring: str = "auto",
    max_tiles: int | None = None,
    ratings: bool = True,
    batch_size: int = 8,
    device: str | None = None,
    dtype: str | None = None,
    trust_remote_members: bool = False,
    max_spend: float | None = None,
) -> Run:
    """Write each member's scores or responses, visual embeddings and time per question to `out/records.parquet`.

    One member is in memory at a time. Run it again to go on after an interruption, to retry the rows that failed,
    or to add members. Under `accelerate launch` the processes share the rows, and the main one writes.

    Args:
        members: As for `V3FusionPipeline`: Hub ids, folders, dicts of settings or `Member` objects.
        data: Anything that `read_questions` reads, with its `columns`, `limit`, `question`, `choices`, `image_root`,
            `answer_type`, `fields` and `locale`.
        system, prompt: For the members that have none of their own.
        scoring: "letters" for one forward pass a question, "options" to score each option's whole text, or
            "auto" for letters where the options are few.
        max_tiles: Most tiles an image; by default the member's own limit.
        ratings: For open questions, also have each member rate the others' responses.
        max_spend: The most money that this run's requests may cost. It then stops, and can be run again.

    Returns:
        The folder's `path`, the number of `rows`, and the `failures` among them.

    Example:
        >>> record(["HuggingFaceTB/SmolVLM-256M-Instruct"], "questions.csv", "records").rows
        200
    """
    table = read_questions(
        data,
        columns=columns,
        limit=limit,
        question=question,
        choices=choices,
        image_root=image_root,
        answer_type=answer_type,
        fields=fields,
        locale=locale,
    )
    folder = Path(out).expanduser()
    processes = Processes()
    ledger = Ledger(None if max_spend is None else max_spend / processes.count)
    runtime = Runtime(device or processes.device, dtype, batch_size, trust_remote_members, ledger=ledger)
    slots = make_slots(members, runtime, system, prompt, scoring=scoring, choice_tiles=max_tiles, open_tiles=max_tiles)
    check_prices(slots.values(), ledger)
    keep_begun_defaults(slots, folder)
    note_score_forms(slots, table)
    return record_slots(slots, table, folder, ratings, processes)


def record_slots(
    slots: Mapping[str, MemberSlot], table: Rows, folder: Path, ratings: bool, processes: Processes
) -> Run:
    check_recording(slots, folder)
    if len(set(processes.gather([len(table)]))) > 1:
        raise ValueError("The processes read different numbers of rows; give each the same data.")
    with ExitStack() as stack:
        journals = stack.enter_context(open_journals(slots, table, folder)) if processes.is_main else {}
        would_shrink = processes.is_main and _would_shrink(folder / RECORDS_FILE, table, journals, slots)
        recorder = Recorder(table, journals, Run(folder, len(table)), processes)
        for slot in slots.values():
            recorder.record_outputs(slot)
            slot.unload()
        if ratings:
            for slot in slots.values():
                recorder.record_cross_likelihoods(slot)
                slot.unload()
        if processes.is_main and not would_shrink:
            write_records(folder / RECORDS_FILE, table, journals, recorder.run)
    return processes.from_main(recorder.run)


def check_recording(members: Iterable[str], folder: Path) -> None:
    for name in members:
        if fold(name) in KNOWN_NAMES or "::" in name or name == "image_digests":
            raise ValueError(f"A member cannot be named {name!r}: its column would be read as part of the question.")
    if (folder / RECORDS_FILE).exists() and not (folder / JOURNALS_FOLDER).is_dir():
        raise ValueError(f"{folder / RECORDS_FILE} exists without its journals and would be lost. Use another folder.")


def _would_shrink(path: Path, table: Rows, journals: Mapping[str, MemberJournal], asked: Iterable[str]) -> bool:
    """Records with more rows than `table` are left as they are, so they cannot take anything new."""
    if not path.exists() or not any(journal.has_later_rows for journal in journals.values()):
        return False
    stored = pq.read_metadata(path).num_rows
    usable = [number for number, row in enumerate(table) if not row["problem"]]
    if stored > len(usable) and any(number not in journals[name] for name in asked for number in usable):
        raise shrinking(path, stored, len(usable))
    return stored > len(usable)
