"""Decides which columns of some records are members."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from numbers import Real

from ..configuration.configuration_v3fusion import MemberConfig, ScoreForm
from ..data import QuestionTable
from ..pipelines.member_slots import MemberSlot
from ..processing.member_outputs import could_be_probabilities
from ..processing.questions import cells
from .record_files import recorded_members


def find_members(tables: Sequence[QuestionTable], wanted: Sequence[str] | None) -> list[MemberConfig]:
    """The members that `record` named, or the `wanted` columns, or else those with one number a choice.

    They are sorted by name, so that the order of the columns changes nothing.
    """
    described = _described_members(tables)
    extra_columns = dict.fromkeys(name for table in tables for name in table.extra_columns)
    columns = [name for name in extra_columns if "::" not in name and name != "image_digests"]
    for name in wanted or ():
        if name not in columns:
            close = difflib.get_close_matches(name, columns, n=5, cutoff=0)
            raise ValueError(f"Unknown member {name!r}; the closest columns are {', '.join(close) or 'none'}.")
    forms = _score_forms(tables, [name for name in wanted or described or columns if name not in described])
    names = sorted(set(wanted or described or forms))
    if not names:
        raise ValueError(
            f"No column holds one number a choice. Name the members' columns with --members: {', '.join(columns)}."
        )
    return [described.get(name) or MemberConfig(name, recorded_as=forms.get(name)) for name in names]


def has_members(table: QuestionTable) -> bool:
    """Whether it is records: it names members, or has a column with one number a choice."""
    columns = [name for name in table.extra_columns if "::" not in name]
    return bool(recorded_members(table) or _score_forms([table], columns))


def note_score_forms(slots: Mapping[str, MemberSlot], table: QuestionTable) -> None:
    """Tell each slot what its column holds in this table, so that no row of it is read by its own looks."""
    unknown = [name for name, slot in slots.items() if name in table.extra_columns and not slot.config.recorded_as]
    forms = _score_forms([table], unknown)
    for member in recorded_members(table):
        forms[member.name] = "logits"
    for name, slot in slots.items():
        slot.column_form = forms.get(name)


def _described_members(tables: Sequence[QuestionTable]) -> dict[str, MemberConfig]:
    """Records of open questions alone have no answer prefix, and that is no difference."""
    described: dict[str, MemberConfig] = {}
    for member in chain.from_iterable(map(recorded_members, tables)):
        known = described.setdefault(member.name, member)
        if member.answer_prefix is not None:
            known.answer_prefix = member.answer_prefix
        if replace(member, answer_prefix=known.answer_prefix) != known:
            raise ValueError(f"Member {member.name!r} was recorded with different settings in different records.")
    return described


def _score_forms(tables: Sequence[QuestionTable], columns: Sequence[str]) -> dict[str, ScoreForm]:
    """For each column that mostly holds one number a choice: "probabilities" if every such cell could be those."""
    if not columns:
        return {}
    balance = dict.fromkeys(columns, 0)
    forms: dict[str, ScoreForm] = dict.fromkeys(columns, "probabilities")
    width = max(len(row["choices"] or ()) for row in chain.from_iterable(tables))
    for row in chain.from_iterable(tables):
        choices = row["choices"]
        if not choices:
            continue
        lengths = {len(choices), sum(map(bool, choices)), width}
        values = cells(row)
        for name in columns:
            cell = values.get(name)
            if cell is None:
                continue
            fits = _is_numbers(cell) and len(cell) in lengths
            balance[name] += 1 if fits else -1
            if fits and forms[name] != "logits" and not could_be_probabilities([value or 0 for value in cell]):
                forms[name] = "logits"
    return {name: form for name, form in forms.items() if balance[name] > 0}


def _is_numbers(cell: object) -> bool:
    return isinstance(cell, list) and bool(cell) and isinstance(cell[0], float | Real | None)
