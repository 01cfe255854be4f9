"""`predict`: one result for each row of a file."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Unpack

from safetensors.torch import save

from ..configuration.configuration_v3fusion import KINDS, Json
from ..data import QuestionTable, Source, read_questions
from ..data.field_tables import FieldsArgument
from ..data.row_fingerprints import row_fingerprint
from ..modeling.modeling_v3fusion import format_1_key
from ..pipelines.member_binding import Members
from ..pipelines.member_fingerprints import weights_digest
from ..pipelines.pipeline_v3fusion import PipelineSettings, RowResult, V3FusionPipeline
from ..pipelines.results import FieldsResult, Result
from ..pipelines.spending import Ledger
from ..processing.answer_values import type_in
from ..records.journal import Journal, go_on_as_begun
from ..records.member_journals import what_runs
from ..records.record_files import recorded_members
from ..records.runs import Rows, Run, progress, replacing, rows_to_ask, shrinking, writing
from .answer_columns import AnsweredRow
from .answer_files import check_format, count_answers, is_json_lines, write_answers
from .asking import ModelSource, as_fitted, check_question, load_pipeline
from .replaying import replaying

type Finished = Result | FieldsResult

REMEDY = "Use another --out, or pass --overwrite."


def predict(
    model: ModelSource = None,
    data: Source = (),
    out: str | Path = "answers.jsonl",
    *,
    members: Members | None = None,
    columns: Mapping[str, str] | None = None,
    limit: int | None = None,
    question: str | None = None,
    choices: Sequence[str] | None = None,
    image_root: str | os.PathLike[str] | None = None,
    answer_type: str | None = None,
    fields: FieldsArgument | None = None,
    locale: str | None = None,
    overwrite: bool = False,
    **settings: Unpack[PipelineSettings],
) -> Run:
    """Write each row of `data`, in order, with its `id`, its own columns, and its result or an `error`.

    Finished rows are kept in `<out>.journal`. Run it again to go on after an interruption or to retry failed rows.
    `out` is written last, and never over a file that has been edited or has more rows.

    Args:
        model: An ensemble, a LEO or any Hub VLM; by default the packaged ensemble.
        data: Anything that `read_questions` reads, with its `columns`, `limit`, `question`, `choices`, `image_root`,
            `answer_type`, `fields` and `locale`.
        out: A .csv, .tsv, .xlsx or .parquet file. Any other name gives JSON Lines.
        members: In place of `model`, an unfitted team.
        overwrite: Start afresh, replacing `out`.
        settings: Those of `V3FusionPipeline`.

    Returns:
        The file's `path`, the number of `rows`, and the `failures` among them.

    Example:
        >>> predict("my-ensemble", "questions.csv", "answers.jsonl").failures
        {}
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
    path = Path(out).expanduser()
    journal_path = Path(f"{path}.journal")
    _check_out(path, data, is_ours=overwrite or journal_path.exists())
    check_format(path, len(table))
    vqa = load_pipeline(model, members, **settings)
    table = as_fitted(table, vqa, labelled=False)
    check_question(table, vqa)
    if not overwrite and not vqa.model.config.tasks:
        for slot in vqa.slots.values():
            go_on_as_begun(slot.config, journal_path)

    replayed = [column for column in table.extra_columns if column.partition("::")[0] in vqa.slots]
    ids = []
    fingerprints = []
    has_choices = False
    for row in table:
        ids.append(row["id"])
        is_typed = table.fields or type_in(row.get("answer_type"))
        reading = [key for key in ("fields", "locale") if is_typed and row.get(key)]
        fingerprints.append(row_fingerprint(row, replayed + reading))
        has_choices |= bool(row["choices"])
    vqa.check_settings(vqa.defaults, has_choices)

    run = Run(path, len(table))
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        replaying(vqa, table),
        closing(Journal[Finished](journal_path, _identity(vqa), fingerprints, REMEDY, afresh=overwrite)) as journal,
    ):
        found = _digest(path)
        may_replace = overwrite or (found == journal.settings.get("replaces") and not journal.outputs)
        if found and not may_replace:
            is_of_format_1 = not journal.outputs and is_json_lines(path)
            if found not in journal.outputs and not is_of_format_1:
                raise _edited(path)
            stored = count_answers(path)
            if stored > len(table) and len(journal) == len(table):
                return run
            if stored > len(table):
                raise shrinking(path, stored, len(table))
            if is_of_format_1 and not _matches_entries(path, journal):
                raise _edited(path)
        journal.settings["replaces"] = found  # for a new header, so that a run that is killed may still replace it
        unfinished = _answer(vqa, table, ids, journal, run)
        if found and overwrite and run.failures and not len(journal):
            raise ValueError(f"No row was answered, so {path} stays as it is. {next(iter(run.failures.values()))}")

        def rows() -> Iterator[AnsweredRow]:
            """Anew from the journal each time, so that a retried row leaves no trace."""
            own_cells = table.own_cells(without=_recorded_columns(table, vqa))
            for number, (row_id, own) in enumerate(zip(ids, own_cells, strict=True)):
                yield AnsweredRow(row_id, own, unfinished.get(number) or journal.get(number) or {})

        with replacing(path) as partial:
            with writing(path):
                write_answers(partial, path.suffix, rows)
            if _digest(path) not in (found, None):
                raise _edited(path)
            journal.note_output(_digest(partial) or "")
    return run


def _check_out(path: Path, data: Source, is_ours: bool) -> None:
    source = Path(data).expanduser() if isinstance(data, str | os.PathLike) else None
    if source and source.exists() and path.exists() and path.samefile(source):
        raise FileExistsError(f"{path} is the data itself; choose another --out.")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; --out names a file, such as answers.jsonl.")
    if not is_ours and path.exists() and path.stat().st_size:
        raise FileExistsError(f"{path} exists; choose another --out, or pass --overwrite.")


def _answer(
    vqa: V3FusionPipeline, table: Rows, ids: Sequence[str | int], journal: Journal[Finished], run: Run
) -> dict[int, Mapping[str, object]]:
    """Ask the rows that the journal lacks. Returns, by number, what to write for those that it still lacks."""
    wanted = dict.fromkeys(number for number in range(len(table)) if number not in journal)
    rows = (row for number, row in enumerate(rows_to_ask(table)) if number in wanted)
    vqa.ledger.rows = len(wanted)
    fresh = _journaled(vqa.answer_windows(rows), iter(wanted), journal, vqa.ledger)
    unfinished: dict[int, Mapping[str, object]] = {}
    with progress("predict", len(table), len(table) - len(wanted)) as bar:
        for number, result in zip(wanted, fresh, strict=False):
            if not isinstance(result, dict):
                unfinished[number] = {"error": str(result)}
                run.fail(number, ids[number], str(result))
            elif "failed" in result:
                unfinished[number] = result
                run.fail(number, ids[number], f"answered without {', '.join(result['failed'])}")
            bar.update()
    return unfinished


def _recorded_columns(table: QuestionTable, vqa: V3FusionPipeline) -> list[str]:
    """The outputs of members, even of pruned ones, and what stands for the images in records."""
    recorded = [member.name for member in recorded_members(table)]
    manifest = vqa.model.config.manifest
    pools = [name for kind in KINDS if kind in manifest for name in manifest[kind].get("pool", ())]
    members = {*vqa.slots, *pools, *recorded}
    return [name for name in table.extra_columns if name in members or "::" in name or name == "image_digests"]


def _digest(path: Path) -> str | None:
    """`None` where there is nothing to lose."""
    if not path.exists() or not path.stat().st_size:
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _matches_entries(path: Path, journal: Journal[Finished]) -> bool:
    """A journal of format 1 noted no digest, so its entries have to show that each whole line is as it was written."""
    with path.open("rb") as file:
        for number, line in enumerate(line for line in file if line.endswith(b"\n")):
            try:
                result = {key: value for key, value in json.loads(line).items() if key != "id"}
            except ValueError, AttributeError:
                return False
            if result != journal.get(number) and result.keys() != {"error"} and "failed" not in result:
                return False
    return True


def _edited(path: Path) -> FileExistsError:
    return FileExistsError(f"{path} has been edited. Move it away and run this again: no finished row is asked twice.")


def _journaled(
    windows: Iterator[list[RowResult]], numbers: Iterator[int], journal: Journal[Finished], ledger: Ledger
) -> Iterator[RowResult]:
    for window in windows:
        # A row that a member failed on is asked again by the next run.
        results = zip(window, numbers, strict=False)
        journal.add({n: result for result, n in results if isinstance(result, dict) and "failed" not in result})
        if ledger.is_exhausted:
            raise ledger.stop()
        yield from window


def _identity(vqa: V3FusionPipeline) -> Json:
    """All that the answers depend on, besides the rows."""
    # Under format 1's names, so that a journal of that format still knows its ensemble.
    weights = {format_1_key(key): tensor.clone() for key, tensor in vqa.model.state_dict().items()}
    ensemble = hashlib.sha256(save(weights))
    ensemble.update(json.dumps(vqa.model.config.tasks, sort_keys=True).encode())
    members = {name: slot.config.to_dict() | {"answer_prefix": None} for name, slot in vqa.slots.items()}
    digests = [weights_digest(slot.config.model) for slot in vqa.slots.values()]
    identity = {
        "ensemble": ensemble.hexdigest(),
        "members": list(members.values()),
        "weights": [digest for digest in digests if digest] or None,
        "cascade": vqa.defaults.get("cascade", True),
        "budget": vqa.defaults.get("budget"),
        "answer_set": vqa.defaults.get("answer_set"),
    }
    for name, slot in vqa.slots.items():
        own = {"fingerprint": members[name].pop("fingerprint", None), **what_runs(slot)}
        identity |= {f"{key} of {name}": value for key, value in own.items()}
    return identity
