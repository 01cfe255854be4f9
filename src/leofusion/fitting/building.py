"""From labelled records to a calibrated ensemble in memory."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..configuration.configuration_v3fusion import Kind, MemberConfig, V3FusionConfig
from ..data.splits import MIN_GROUPS, count_groups
from ..modeling.modeling_v3fusion import V3FusionModel
from ..modeling.novelty import option_set
from ..processing.answer_values import type_in
from ..processing.questions import Row
from ..records.fitted_rows import remember
from ..records.record_set import RecordSet
from ..report.page import Findings
from .recipe import FitSettings
from .task_fitting import fit_task
from .teaching import labelled_by

logger = logging.getLogger("leofusion")


def build_ensemble(
    record_sets: Mapping[Kind, RecordSet], members: Sequence[MemberConfig], recipe: str, settings: FitSettings
) -> tuple[V3FusionModel, dict[Kind, Findings]]:
    """The ensemble, and what its report draws."""
    if settings.teacher:
        record_sets = {kind: labelled_by(settings.teacher, records) for kind, records in record_sets.items()}
    usable = _large_enough(record_sets)
    settings = replace(settings, pool={member.name: member for member in members})
    for records in usable.values():
        check_costs(records, settings)
    config = V3FusionConfig(
        members=[member.to_dict() for member in members], manifest={"recipe": recipe, "seed": settings.seed}
    )
    model = V3FusionModel(config).eval()
    findings = {kind: fit_task(model, records, recipe, settings) for kind, records in usable.items()}
    in_a_team = {name for kind in usable for name in config.task(kind).members}
    config.members = [member.to_dict() for member in members if member.name in in_a_team]
    rows = [row for records in usable.values() for row in records.rows]
    _remember_question(config, rows)
    remember(model, rows)
    return model, findings


def check_costs(records: RecordSet, settings: FitSettings) -> None:
    if settings.teacher and len(records.names) == 1:
        raise ValueError(f"The teacher {settings.teacher!r} is the only member; add cheaper ones to learn from it.")
    if settings.max_cost is None:
        return
    unpriced = [name for name in records.names if settings.pool[name].served_as and name not in records.recorded_costs]
    if unpriced and records.cost_unit == "cost":
        raise ValueError(f"max_cost needs the cost of {unpriced[0]!r}: record it with input_price and output_price.")
    if records.costs.min() > settings.max_cost:
        raise ValueError(
            f"max_cost is {settings.max_cost:g}, and the cheapest member, {records.names[records.costs.argmin()]!r}, "
            f"takes {records.costs.min():.3g} ({records.cost_unit}) a question."
        )


def _remember_question(config: V3FusionConfig, rows: Sequence[Row]) -> None:
    asked = {(row["question"], option_set(row["choices"] or ())) for row in rows}
    if len(asked) == 1 and rows[0]["question"] and not type_in(rows[0].get("answer_type")):
        config.question = rows[0]["question"]
        config.choices = rows[0]["choices"]


def _large_enough(record_sets: Mapping[Kind, RecordSet]) -> dict[Kind, RecordSet]:
    groups = {kind: count_groups(records.groups) for kind, records in record_sets.items()}
    if max(groups.values()) < MIN_GROUPS:
        raise ValueError(
            f"The rows form {max(groups.values())} groups (rows that share a group_id, a picture or a near copy of it "
            f"are one), and a fit needs at least {MIN_GROUPS}. If look-alike pictures show different things, give each "
            "a group_id. Without labels, use pipeline('v3fusion-vqa', members=[...])."
        )
    for kind, count in groups.items():
        if count < MIN_GROUPS:
            logger.warning("Only %d groups of %s questions: too few to fit, so they are fused unfitted.", count, kind)
    return {kind: records for kind, records in record_sets.items() if groups[kind] >= MIN_GROUPS}
