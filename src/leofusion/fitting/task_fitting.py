"""Fits and calibrates an ensemble for one kind of question."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from numpy.typing import NDArray

from ..calibration.advice import LearningCurve, advise
from ..calibration.held_out import held_out_figures
from ..calibration.outcomes import Outcomes
from ..calibration.stopping import CostLimit, fit_policies
from ..calibration.thresholds import calibrate, classes_of
from ..calibration.train_novelty import fit_novelty
from ..calibration.train_stop_gate import fit_stop_gates
from ..configuration.configuration_v3fusion import Kind, TaskConfig
from ..configuration.ensemble_card import TITLES
from ..configuration.manifest import MemberFigures, TaskManifest
from ..data.splits import CROSS_FITTED_GROUPS, MIN_GROUPS, count_groups, held_out
from ..modeling.heads import Head
from ..modeling.modeling_v3fusion import V3FusionModel
from ..records.record_set import RecordSet
from ..report.page import Findings
from .recipe import FitSettings, FittedTeam
from .recipe_values import has_fields
from .recipes import RECIPES
from .team_by_cost import UNFAMILIAR_SHARE

logger = logging.getLogger("leofusion")


@dataclass
class TestRows:
    """The rows that set the bound and give the figures. `probed` is as in `FittedTeam`."""

    records: RecordSet
    outcomes: Outcomes
    probed: Mapping[str, NDArray]

    def random_sample(self) -> TestRows:
        """Without the rows that were chosen for labelling, unless too few would be left to give figures."""
        rows = self.records.is_random
        if count_groups(self.records.groups[rows]) < MIN_GROUPS:
            return self
        probed = {name: scores[rows] for name, scores in self.probed.items()}
        return TestRows(self.records.take(rows), self.outcomes.take(rows), probed)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Repeatable inside, and the caller's random state as it was afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def fit_task(model: V3FusionModel, records: RecordSet, recipe: str, settings: FitSettings) -> Findings:
    """Give `model` its team, heads and calibration for one kind of question.

    The bound and the figures come from rows that their head did not see: all rows, fold by fold, or a held-out part.
    """
    kind = records.kind
    logger.info("%s: fitting %d members on %s rows.", TITLES[kind], len(records.names), f"{len(records):,}")
    is_cross_fitted = recipe == "default" and _can_cross_fit(records)
    is_held_out = held_out(records.groups, kind, settings.seed) & (not is_cross_fitted)
    development = records.take(~is_held_out)
    students = development.take(names=[name for name in records.names if name != settings.teacher])
    if settings.teacher:
        settings = replace(settings, teacher_cost=float(records.costs[records.names.index(settings.teacher)]))

    with seeded(settings.seed):
        team = RECIPES[recipe](students, settings)
        task = _task_config(model, team, students, recipe, settings)

    if is_cross_fitted:
        test = TestRows(development, Outcomes.cross_fitted(model, task, team.folds, students), team.probed)
        tuning = None
    else:
        aside = records.take(is_held_out)
        test = TestRows(aside, Outcomes.of_model(model, task, aside), probed={})
        tuning = Outcomes.out_of_fold(model, task, team.out_of_fold, students)
    test = test.random_sample()
    classes = classes_of(*filter(None, (tuning, test.outcomes)))
    unverified = calibrate(task, tuning, test.outcomes, classes, settings.seed)
    if not test.records.is_random.all():
        unverified = "Nothing is verified: the labelled rows were chosen, and the bound needs random ones."
        task.policies = [replace(policy, threshold=None, answer_sets={}) for policy in task.policies]

    pool = _member_figures(development)
    best = max(students.names, key=lambda name: pool[name]["score"])
    probes = {f"{name} with a probe": scores for name, scores in test.probed.items()}
    figures = held_out_figures(task, test.records, test.outcomes, best, unverified, probes)
    if task.teacher:
        for policy, own in zip(task.policies, figures["policies"], strict=True):
            policy.cost = round(own["cost"], 3)  # with the teacher's share
    manifest: TaskManifest = {
        "development_rows": len(development),
        "pool": pool,
        **team.log,
        "held_out": figures,
        "cross_fitted": is_cross_fitted,
        "cost_unit": records.cost_unit,
        "advice": advise(task, test.outcomes, LearningCurve.through(team.losses), labelled=len(records)),
    }

    if unverified and team.refit:
        # With no bound to protect, the held-out rows are worth more as training rows.
        with seeded(settings.seed):
            _set_heads(model, kind, task, team.refit(records))
        task.policies = [replace(policy, threshold=None) for policy in task.policies]
        manifest["refitted_on_all_rows"] = True
    model.config.tasks[kind] = task.to_dict()
    model.config.manifest[kind] = manifest
    return Findings(students, test.outcomes, classes, team.probed)


def _can_cross_fit(records: RecordSet) -> bool:
    """The ranker's confidence shifts from one training to the next, so its threshold needs its own held-out rows."""
    is_steady = records.kind == "choice" or has_fields(records)
    return is_steady and count_groups(records.groups) <= CROSS_FITTED_GROUPS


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
