"""From labelled records to a calibrated ensemble in memory."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch

from ..calibration.advice import LearningCurve, advise
from ..calibration.held_out import held_out_figures
from ..calibration.outcomes import Outcomes
from ..calibration.stopping import CostLimit, fit_policies
from ..calibration.thresholds import calibrate, classes_of
from ..calibration.train_novelty import fit_novelty
from ..calibration.train_stop_gate import fit_stop_gates
from ..configuration.configuration_v3fusion import Kind, MemberConfig, TaskConfig, V3FusionConfig
from ..configuration.ensemble_card import TITLES
from ..configuration.manifest import MemberFigures, TaskManifest
from ..data.splits import CROSS_FITTED_GROUPS, MIN_GROUPS, count_groups, held_out
from ..evaluation.intervals import clearly_loses
from ..modeling.heads import Head
from ..modeling.modeling_v3fusion import V3FusionModel
from ..modeling.novelty import option_set
from ..processing.questions import Row
from ..records.fitted_rows import remember
from ..records.record_set import RecordSet
from ..report.page import Findings
from .cross_fitting import log_losses
from .look_alikes import with_bursts_as_groups
from .recipe import FitSettings, FittedTeam
from .recipe_choice import ChoiceSearch
from .recipe_open import open_recipe
from .recipe_paper import paper_recipe
from .recipe_pooling import pooling_recipe
from .recipe_probes import ProbeSearch, can_probe
from .teaching import labelled_by
from .team_by_cost import UNFAMILIAR_SHARE

logger = logging.getLogger("leofusion")


def default_recipe(records: RecordSet, settings: FitSettings) -> FittedTeam:
    """Probes where they can be had, unless members that read the question do as well without them."""
    if records.kind == "open":
        return open_recipe(records, settings)
    if not can_probe(records):
        return ChoiceSearch(records, settings).fit()
    in_bursts = with_bursts_as_groups(records)
    probes = ProbeSearch(in_bursts if count_groups(in_bursts.groups) >= MIN_GROUPS else records, settings).fit()
    readers = [name for name in records.names if not settings.pool[name].encoder]
    if not readers or (settings.max_cost is not None and records.take(names=readers).costs.min() > settings.max_cost):
        return probes
    plain = ChoiceSearch(records.take(names=readers), settings).fit()
    plain.log["dropped"] |= {name: "probes did no better" for name in records.names if name not in readers}
    losses = [log_losses(team.out_of_fold.values[len(team.names)], records) for team in (probes, plain)]
    return probes if clearly_loses(*losses, records.groups) else plain


RECIPES: dict[str, Callable[[RecordSet, FitSettings], FittedTeam]] = {
    "default": default_recipe,
    "pooling": pooling_recipe,
    "paper": paper_recipe,
}


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Repeatable inside, and the caller's random state as it was afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def build_ensemble(
    record_sets: Mapping[Kind, RecordSet], members: Sequence[MemberConfig], recipe: str, settings: FitSettings
) -> tuple[V3FusionModel, dict[Kind, Findings]]:
    """The ensemble, and what its report draws."""
    if settings.teacher:
        record_sets = {kind: labelled_by(settings.teacher, records) for kind, records in record_sets.items()}
    usable = _large_enough(record_sets)
    settings = replace(settings, pool={member.name: member for member in members})
    for records in usable.values():
        _check_costs(records, settings)
    config = V3FusionConfig(
        members=[member.to_dict() for member in members], manifest={"recipe": recipe, "seed": settings.seed}
    )
    model = V3FusionModel(config).eval()
    findings = {kind: _fit_task(model, records, recipe, settings) for kind, records in usable.items()}
    in_a_team = {name for kind in usable for name in config.task(kind).members}
    config.members = [member.to_dict() for member in members if member.name in in_a_team]
    rows = [row for records in usable.values() for row in records.rows]
    _remember_question(config, rows)
    remember(model, rows)
    return model, findings


def _check_costs(records: RecordSet, settings: FitSettings) -> None:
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
    if len(asked) == 1 and rows[0]["question"]:
        config.question = rows[0]["question"]
        config.choices = rows[0]["choices"]


def _fit_task(model: V3FusionModel, records: RecordSet, recipe: str, settings: FitSettings) -> Findings:
    """Give `model` its team, heads and calibration for one kind of question.

    The bound and the figures come from rows that their head did not see: all rows, fold by fold, or a held-out part.
    """
    kind = records.kind
    logger.info("%s: fitting %d members on %s rows.", TITLES[kind], len(records.names), f"{len(records):,}")
    is_cross_fitted = recipe == "default" and not settings.led and count_groups(records.groups) <= CROSS_FITTED_GROUPS
    is_held_out = held_out(records.groups, kind, settings.seed) & (not is_cross_fitted)
    development = records.take(~is_held_out)
    students = development.take(names=[name for name in records.names if name != settings.teacher])
    if settings.teacher:
        settings = replace(settings, teacher_cost=float(records.costs[records.names.index(settings.teacher)]))

    with seeded(settings.seed):
        team = RECIPES[recipe](students, settings)
        task = _task_config(model, team, students, recipe, settings)

    test = development if is_cross_fitted else records.take(is_held_out)
    tuning = None if is_cross_fitted and team.folds else Outcomes.out_of_fold(model, task, team.out_of_fold, students)
    if not is_cross_fitted:
        outcomes = Outcomes.of_model(model, task, test)
    else:
        outcomes = tuning or Outcomes.cross_fitted(model, task, team.folds, students)
        tuning = None
    has_sample = count_groups(test.groups[test.is_random]) >= MIN_GROUPS or test.is_random.all()
    scored = test.is_random if has_sample else np.ones(len(test), bool)
    test = test.take(scored)
    outcomes = outcomes.take(scored)
    classes = classes_of(*filter(None, (tuning, outcomes)))
    unverified = calibrate(task, tuning, outcomes, classes, settings.seed)
    if not has_sample:
        unverified = "Nothing is verified: the labelled rows were chosen, and the bound needs random ones."
        task.policies = [replace(policy, threshold=None, answer_sets={}) for policy in task.policies]

    pool = _member_figures(development)
    best = max(students.names, key=lambda name: pool[name]["score"])
    probed = {f"{name} with a probe": scores[scored] for name, scores in team.probed.items() if is_cross_fitted}
    figures = held_out_figures(task, test, outcomes, best, unverified, probed)
    for policy, own in zip(task.policies, figures["policies"], strict=True) if task.teacher else ():
        policy.cost = round(own["cost"], 3)  # with the teacher's share
    manifest: TaskManifest = {
        "development_rows": len(development),
        "pool": pool,
        **team.log,
        "held_out": figures,
        "cross_fitted": is_cross_fitted,
        "cost_unit": records.cost_unit,
        "advice": advise(task, outcomes, LearningCurve.through(team.losses)),
    }

    if unverified and team.refit and not is_cross_fitted:
        # With no bound to protect, the held-out rows are worth more as training rows.
        with seeded(settings.seed):
            _set_heads(model, kind, task, team.refit(records))
        task.policies = [replace(policy, threshold=None) for policy in task.policies]
        manifest["refitted_on_all_rows"] = True
    model.config.tasks[kind] = task.to_dict()
    model.config.manifest[kind] = manifest
    return Findings(students, outcomes, classes, team.probed)


def _task_config(
    model: V3FusionModel, team: FittedTeam, development: RecordSet, recipe: str, settings: FitSettings
) -> TaskConfig:
    """With its stops, but as yet no calibration. `model` gets its heads, its tests of distribution and its gates."""
    kind = development.kind
    records = development.take(names=team.names)
    task = TaskConfig(
        team=team.names,
        heads=[],
        policies=[],
        rule=team.rule,
        max_error=settings.max_error if team.rule == "error_bound" else None,
        uncertainty_threshold=team.uncertainty_threshold,
        best_member=team.best_member,
        general=recipe == "pooling",
        metric=records.metric,
        teacher=settings.teacher,
    )
    _set_heads(model, kind, task, team.heads)
    if recipe != "paper":
        fit_novelty(model, task, development, settings.seed)
    # No row stops before the member whose embeddings tell that an image is out of distribution.
    earliest = task.novelty["member"] + 1 if task.novelty else 1
    values = {size: own for size, own in team.out_of_fold.values.items() if size >= earliest}
    predictions = replace(team.out_of_fold, values=values)
    models = [settings.pool[name].model for name in team.names if settings.pool[name].model]
    if recipe == "default" and len(set(models)) < len(models):
        for size, gate in fit_stop_gates(records.take(predictions.rows), predictions, settings.seed).items():
            model.stop_gates[f"{kind}_{size}"] = gate
            task.stop_gates[str(size)] = gate.to_config()
    limit = None
    if settings.max_cost is not None:
        familiar = model.in_distribution(kind, records.questions, records.outputs).float().mean()
        unfamiliar = max(1 - float(familiar), UNFAMILIAR_SHARE)
        limit = CostLimit(settings.max_cost, count_groups(records.groups), unfamiliar)
    task.policies, task.default_policy = fit_policies(predictions, records.costs, limit)
    return task


def _set_heads(model: V3FusionModel, kind: Kind, task: TaskConfig, heads: list[Head]) -> None:
    model.heads[kind] = torch.nn.ModuleList(heads)
    task.heads = [head.to_config() for head in heads]


def _member_figures(records: RecordSet) -> dict[str, MemberFigures]:
    figures = zip(records.names, records.member_scores.mean(0).tolist(), records.costs.tolist(), strict=True)
    return {name: MemberFigures(score=score, cost=cost) for name, score, cost in figures}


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
