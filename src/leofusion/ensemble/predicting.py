"""`predict`: one result for each row of a file."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from safetensors.torch import save

from ..data import read_questions
from ..pipelines.pipeline_v3fusion import V3FusionPipeline
from .asking import load_pipeline
from .fingerprints import row_fingerprint, weights_digest
from .journal import Journal, go_on_as_begun
from .runs import Run, progress, rows_to_ask, write_whole


def predict(
    model: Any = None,
    data: Any = None,
    out: str | Path = "answers.jsonl",
    *,
    columns: Mapping[str, str] | None = None,
    limit: int | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Run:
    """Write a line of JSON for each row of `data`, in order: its `id` and its result, or its `id` and an `error`.

    Finished rows are kept in `<out>.journal`. Run it again to go on after an interruption or to retry failed rows.

    Args:
        model: An ensemble, a LEO or any Hub VLM; by default the packaged ensemble.
        data: Anything that `read_questions` reads, with its `columns` and `limit`.
        overwrite: Start afresh, replacing `out`.
        settings: Those of `V3FusionPipeline`.
    """
    table, path = read_questions(data, columns=columns, limit=limit), Path(out).expanduser()
    journal_path = Path(f"{path}.journal")
    source = Path(data).expanduser() if isinstance(data, str | os.PathLike) else None
    if source and source.exists() and path.exists() and path.samefile(source):
        raise FileExistsError(f"{path} is the data itself; choose another --out.")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; --out names a file, such as answers.jsonl.")
    if not overwrite and path.exists() and path.stat().st_size and not journal_path.exists():
        raise FileExistsError(f"{path} exists; choose another --out, or pass --overwrite.")
    vqa = load_pipeline(model, **settings)
    if not overwrite and not vqa.model.config.tracks:
        for seat in vqa.seats.values():
            go_on_as_begun(seat.spec, journal_path)
    replayed = [column for column in table.extra_columns if column.partition("::")[0] in vqa.seats]
    ids, fingerprints = [], []
    for row in table:
        ids.append(row["id"])
        fingerprints.append(row_fingerprint(row, replayed))
    run, remedy = Run(path, len(table)), "Use another --out, or pass --overwrite."
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(Journal(journal_path, _identity(vqa), fingerprints, remedy, afresh=overwrite)) as journal:
        wanted = dict.fromkeys(number for number in range(len(table)) if number not in journal)
        rows = (row for number, row in enumerate(rows_to_ask(table)) if number in wanted)
        fresh = _journaled(vqa.answer_windows(rows), iter(wanted), journal)
        # Written anew from the journal each time, so that a line cut short or a retried row leaves no trace.
        with path.open("wb", buffering=0) as file, progress("predict", len(table), len(table) - len(wanted)) as bar:
            for number, row_id in enumerate(ids):
                result = next(fresh) if number in wanted else journal.get(number)
                if isinstance(result, ValueError):
                    run.fail(number, row_id, result)
                    result = {"error": str(result)}
                elif result and "failed" in result:
                    run.fail(number, row_id, f"answered without {', '.join(result['failed'])}")
                write_whole(file, json.dumps({"id": row_id, **(result or {})}, default=str).encode() + b"\n")
                bar.update(number in wanted)
    return run


def _journaled(windows: Iterator[list[Any]], numbers: Iterator[int], journal: Journal) -> Iterator[Any]:
    for window in windows:
        # A row that a member failed on is asked again by the next run.
        results = zip(window, numbers, strict=False)
        journal.add({n: result for result, n in results if isinstance(result, dict) and "failed" not in result})
        yield from window


def _identity(vqa: V3FusionPipeline) -> dict[str, Any]:
    """All that the answers depend on, besides the rows."""
    heads = hashlib.sha256(save({name: tensor.clone() for name, tensor in vqa.model.state_dict().items()}))
    heads.update(json.dumps(vqa.model.config.tracks, sort_keys=True).encode())
    return {
        "ensemble": heads.hexdigest(),
        "members": [seat.spec.to_dict() | {"opening": None} for seat in vqa.seats.values()],
        "weights": [digest for seat in vqa.seats.values() if (digest := weights_digest(seat.spec.model))] or None,
        "dtype": str(vqa.runtime.dtype or "auto"),
        "own dtypes": {n: str(s.runtime.dtype) for n, s in vqa.seats.items() if s.runtime.dtype != vqa.runtime.dtype}
        or None,
        **{
            name: vqa.defaults.get(name, unset)
            for name, unset in (("cascade", True), ("budget", None), ("answer_set", None))
        },
    }
