"""The journals of a folder of records: one for each member that was ever recorded there."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..data.image_marks import digests_of
from ..pipelines.local_loading import best_dtype
from ..pipelines.member_fingerprints import weights_digest
from ..pipelines.seats import Seat
from .fingerprints import row_fingerprint
from .journal import Journal, go_on_as_begun
from .runs import Rows

REMEDY = "Use another folder."


@contextmanager
def open_journals(seats: Mapping[str, Seat], table: Rows, folder: Path) -> Iterator[dict[str, Journal]]:
    """By name, those of `seats` and of earlier members. Every one is checked against the data before any is begun."""
    folder.mkdir(parents=True, exist_ok=True)
    settings: dict[Path, dict[str, Any] | None] = dict.fromkeys(sorted(folder.glob("*.jsonl")))
    settings |= {_path(folder, name): _settings(seat) for name, seat in seats.items()}
    replayed = defaultdict(list)
    for column in table.extra_columns:
        replayed[_path(folder, column.partition("::")[0])].append(column)
    fingerprints: dict[tuple[str, ...], list[str]] = {tuple(replayed[path]): [] for path in settings}
    for row in table:
        row = {**row, "image_digests": digests_of(row)}
        for columns, own in fingerprints.items():
            own.append(row_fingerprint(row, columns))
    with ExitStack() as stack:
        journals = {}
        for path, given in settings.items():
            journal = stack.enter_context(closing(Journal(path, given, fingerprints[tuple(replayed[path])], REMEDY)))
            # A member that never ran, and is no longer asked for, must not leave an empty column in the records.
            if given or len(journal):
                journals[journal.settings["name"]] = journal
        for name, seat in seats.items():
            _keep_opening(seat, journals[name], len(table))
        yield dict(sorted(journals.items()))


def keep_begun_defaults(seats: Mapping[str, Seat], records: Path) -> None:
    """For members that no head was fitted to, and whose settings are therefore free."""
    for name, seat in seats.items():
        go_on_as_begun(seat.spec, _path(records / "journals", name))


def _path(folder: Path, name: str) -> Path:
    readable = re.sub(r"[^\w.]+", "-", name).strip("-.")[-60:]
    return folder / f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:8]}.jsonl"


def _settings(seat: Seat) -> dict[str, Any]:
    """The opening is known only once the member has run, so the entries hold it."""
    settings = asdict(seat.spec) | {"opening": None, "weights": weights_digest(seat.spec.model)}
    del settings["reported_as"]  # the server's word today counts
    return settings | what_runs(seat)


def what_runs(seat: Seat) -> dict[str, str]:
    """What a member's outputs depend on that is no setting of its own, as far as that can be found out."""
    if seat.endpoint:
        model = seat.member.reported_model()
        return {"reported_as": model} if model else {}
    if seat.spec.model is None:
        return {}
    dtype = best_dtype(seat.runtime.first_device()) if seat.runtime.dtype in (None, "auto") else seat.runtime.dtype
    return {"dtype": str(dtype).removeprefix("torch.")}


def _keep_opening(seat: Seat, journal: Journal, rows: int) -> None:
    """Go on with the opening that the first rows were scored after: on other hardware the probe might find another."""
    scored = next((entry for entry in map(journal.get, range(rows)) if entry and "scores" in entry), {})
    if (begun := scored.get("opening")) is not None:
        if seat.spec.opening not in (None, begun):
            raise ValueError(f"{journal.path} was begun with another opening. {REMEDY}")
        seat.spec.opening = begun
