"""Prepares a pipeline for a table that may hold its members' recorded outputs."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

from ..data import QuestionTable
from ..pipelines.pipeline_v3fusion import V3FusionPipeline
from ..records.member_columns import note_score_forms
from ..records.record_files import recorded_members


@contextmanager
def replaying(vqa: V3FusionPipeline, table: QuestionTable) -> Iterator[None]:
    """Inside, the pipeline knows what the table's columns hold, and whether other members were recorded in them."""
    tasks = copy.deepcopy(vqa.tasks)
    note_score_forms(vqa.slots, table)
    for member in recorded_members(table):
        if member.name in vqa.slots and member.differs_from(vqa.slots[member.name].config):
            vqa.mark_stale(member.name)
    try:
        yield
    finally:
        vqa.tasks = tasks
        for slot in vqa.slots.values():
            slot.column_form = None
