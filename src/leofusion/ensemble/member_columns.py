"""Decides which columns of some records are members."""

import copy
import difflib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from typing import Any

from ..configuration.member_spec import MemberSpec
from ..data import QuestionTable
from ..pipelines.pipeline_v3fusion import V3FusionPipeline
from ..pipelines.recorded_outputs import could_be_probabilities
from ..pipelines.seats import Seat
from .record_files import recorded_specs


def find_members(tables: Sequence[QuestionTable], wanted: Sequence[str] | None) -> list[MemberSpec]:
    """The members that `record` named, or the `wanted` columns, or else those with one number a choice.

    They are sorted by name, so that the order of the columns changes nothing.
    """
    specs: dict[str, MemberSpec] = {}
    for table in tables:
        for spec in recorded_specs(table):
            known = specs.setdefault(spec.name, spec)
            known.opening = known.opening if spec.opening is None else spec.opening
            if replace(spec, opening=known.opening) != known:
                raise ValueError(f"Member {spec.name!r} was recorded with different settings in different records.")
    columns = list(dict.fromkeys(name for table in tables for name in table.extra_columns if "::" not in name))
    columns = [name for name in columns if name != "image_digests"]
    for name in wanted or ():
        if name not in columns:
            close = difflib.get_close_matches(name, columns, n=5, cutoff=0)
            raise ValueError(f"Unknown member {name!r}; the closest columns are {', '.join(close) or 'none'}.")
    forms = _score_forms(tables, [name for name in wanted or specs or columns if name not in specs])
    if not (names := sorted(set(wanted or specs or forms))):
        raise ValueError(
            f"No column holds one number a choice. Name the members' columns with --members: {', '.join(columns)}."
        )
    return [specs.get(name) or MemberSpec(name, recorded_as=forms.get(name)) for name in names]


def note_score_forms(seats: Mapping[str, Seat], table: QuestionTable) -> None:
    """Tell each seat what its column holds in this table, so that no row of it is read by its own looks."""
    unknown = [name for name, seat in seats.items() if name in table.extra_columns and not seat.spec.recorded_as]
    forms = _score_forms([table], unknown) | {spec.name: "logits" for spec in recorded_specs(table)}
    for name, seat in seats.items():
        seat.column_form = forms.get(name)


@contextmanager
def replaying(vqa: V3FusionPipeline, table: QuestionTable) -> Iterator[None]:
    """Inside, the pipeline knows what the table's columns hold, and whether other members were recorded in them."""
    tracks = copy.deepcopy(vqa.tracks)
    note_score_forms(vqa.seats, table)
    for spec in recorded_specs(table):
        if spec.name in vqa.seats and spec.differs_from(vqa.seats[spec.name].spec):
            vqa.mark_stale(spec.name)
    try:
        yield
    finally:
        vqa.tracks = tracks
        for seat in vqa.seats.values():
            seat.column_form = None


def _score_forms(tables: Sequence[QuestionTable], columns: Sequence[str]) -> dict[str, str]:
    """For each column that mostly holds one number a choice: "probabilities" if every such cell could be those."""
    if not columns:
        return {}
    balance, forms = dict.fromkeys(columns, 0), dict.fromkeys(columns, "probabilities")
    width = max(len(row["choices"] or ()) for table in tables for row in table)
    for row in (row for table in tables for row in table if row["choices"]):
        lengths = {len(row["choices"]), sum(map(bool, row["choices"])), width}
        for name in columns:
            if (cell := row.get(name)) is None:
                continue
            fits = _is_numbers(cell) and len(cell) in lengths
            balance[name] += 1 if fits else -1
            if fits and forms[name] != "logits" and not could_be_probabilities([value or 0 for value in cell]):
                forms[name] = "logits"
    return {name: form for name, form in forms.items() if balance[name] > 0}


def _is_numbers(cell: Any) -> bool:
    return isinstance(cell, list) and bool(cell) and isinstance(cell[0], float | Real | None)
