"""The journals of a folder of records: one for each member that was ever recorded there."""

import base64
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TypedDict

from ..configuration.configuration_v3fusion import PRICES, Json, MemberConfig
from ..data.image_marks import digests_of
from ..data.row_fingerprints import row_fingerprint
from ..pipelines.member_fingerprints import weights_digest
from ..pipelines.member_slots import MemberSlot
from ..pipelines.members import best_dtype
from ..processing.member_outputs import MemberOutput, Usage
from ..processing.questions import cells
from .journal import Journal, go_on_as_begun
from .runs import Rows

JOURNALS_FOLDER = "journals"
REMEDY = "Use another folder."


class MemberEntry(TypedDict, total=False):
    """A `MemberOutput` as a journal holds it, with the time that it took."""

    seconds: float | None
    scores: list[float]
    answer_prefix: str | None
    opening: str | None  # format 1's name for that
    text: str | None
    log_likelihood: float | None
    ratings: dict[str, float]
    embedding: str  # little-endian float32, in Base64
    usage: Usage
    cost: float


type MemberJournal = Journal[MemberEntry]


def journal_entry(output: MemberOutput, seconds: float | None, member: MemberConfig) -> MemberEntry:
    entry = MemberEntry(seconds=seconds)
    if output.log_probs is not None:
        entry["scores"] = output.log_probs.tolist()
        entry["answer_prefix"] = member.answer_prefix
    else:
        entry["text"] = output.text
        entry["log_likelihood"] = output.log_likelihood
        entry["ratings"] = output.cross_likelihoods
    if output.embedding is not None:
        entry["embedding"] = base64.b64encode(output.embedding.numpy().astype("<f4").tobytes()).decode()
    if output.usage is not None:
        entry["usage"] = output.usage
    if output.cost is not None:
        entry["cost"] = output.cost
    return entry


def answer_prefix_of(entry: MemberEntry) -> str | None:
    return entry.get("answer_prefix", entry.get("opening"))


@contextmanager
def open_journals(
    slots: Mapping[str, MemberSlot], table: Rows, records: Path, by_content: bool = False
) -> Iterator[dict[str, MemberJournal]]:
    """By name, those of `slots` and of earlier members. Every one is checked against the data before any is begun."""
    (records / JOURNALS_FOLDER).mkdir(parents=True, exist_ok=True)
    settings: dict[Path, Json | None] = dict.fromkeys(sorted(records.glob(f"{JOURNALS_FOLDER}/*.jsonl")))
    settings |= {_path(records, name): _settings(slot) for name, slot in slots.items()}
    fingerprints = _fingerprints(table, records, list(settings))
    with ExitStack() as stack:
        journals: dict[str, MemberJournal] = {}
        for path, given in settings.items():
            journal = Journal[MemberEntry](path, given, fingerprints[path], REMEDY, by_content=by_content)
            stack.enter_context(closing(journal))
            # A member that never ran, and is no longer asked for, must not leave an empty column in the records.
            if given or len(journal):
                journals[journal.settings["name"]] = journal
        for name, slot in slots.items():
            _keep_answer_prefix(slot.config, journals[name], len(table))
            if slot.config.input_price is not None:  # new prices apply to the tokens that were counted before
                journals[name].settings |= {price: getattr(slot.config, price) for price in PRICES}
        yield dict(sorted(journals.items()))


def keep_begun_defaults(slots: Mapping[str, MemberSlot], records: Path) -> None:
    """For members that no head was fitted to, and whose settings are therefore free."""
    for name, slot in slots.items():
        go_on_as_begun(slot.config, _path(records, name))


def what_runs(slot: MemberSlot) -> dict[str, str]:
    """What a member's outputs depend on that is no setting of its own, as far as that can be found out."""
    if slot.endpoint:
        model = slot.reported_model()
        return {"reported_as": model} if model else {}
    if slot.config.model is None:
        return {}
    dtype = slot.runtime.chosen_dtype() or best_dtype(slot.runtime.first_device())
    return {"dtype": str(dtype).removeprefix("torch.")}


def _path(records: Path, name: str) -> Path:
    readable = re.sub(r"[^\w.]+", "-", name).strip("-.")[-60:]
    digest = hashlib.sha256(name.encode()).hexdigest()[:8]
    return records / JOURNALS_FOLDER / f"{readable}-{digest}.jsonl"


def _settings(slot: MemberSlot) -> Json:
    """The answer prefix is known only once the member has run, so the entries hold it."""
    settings = asdict(slot.config) | {"answer_prefix": None, "weights": weights_digest(slot.config.model)}
    for name in ("reported_as", *PRICES):  # the server's word today counts
        del settings[name]
    return settings | what_runs(slot)


def _fingerprints(table: Rows, records: Path, journals: list[Path]) -> dict[Path, list[str]]:
    """Each row's, for each journal. They cover the member's own columns, if it has any in the table."""
    own_columns = defaultdict(list)
    for column in table.extra_columns:
        own_columns[_path(records, column.partition("::")[0])].append(column)
    by_columns: dict[tuple[str, ...], list[str]] = {tuple(own_columns[path]): [] for path in journals}
    for row in table:
        cells(row)["image_digests"] = digests_of(row)  # so that its images are hashed once
        for columns, fingerprints in by_columns.items():
            fingerprints.append(row_fingerprint(row, columns))
    return {path: by_columns[tuple(own_columns[path])] for path in journals}


def _keep_answer_prefix(member: MemberConfig, journal: MemberJournal, rows: int) -> None:
    """Go on with the prefix that the first rows were scored after: on other hardware the probe might find another."""
    entries = map(journal.get, range(rows))
    scored = next((entry for entry in entries if entry and "scores" in entry), MemberEntry())
    begun = answer_prefix_of(scored)
    if begun is None:
        return
    if member.answer_prefix not in (None, begun):
        raise ValueError(f"{journal.path} was begun with another answer prefix. {REMEDY}")
    member.answer_prefix = begun
