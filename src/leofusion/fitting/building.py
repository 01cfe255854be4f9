"""From labelled records to a calibrated ensemble in memory."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch

from ..calibration.held_out import held_out_figures
from ..calibration.outcomes import Outcomes
from ..calibration.stopping import fit_policies
from ..calibration.thresholds import calibrate, classes_of
from ..calibration.train_novelty import fit_novelty
from ..configuration.configuration_v3fusion import Kind, MemberConfig, TaskConfig, V3FusionConfig
from ..configuration.ensemble_card import TITLES
from ..configuration.manifest import MemberFigures, TaskManifest
from ..data.splits import MIN_GROUPS, count_groups, held_out
from ..modeling.heads import Head
from ..modeling.modeling_v3fusion import V3FusionModel
from ..records.fitted_rows import remember
from ..records.record_set import RecordSet
from ..report.page import Findings
from .recipe import FitSettings, FittedTeam
from .recipe_choice import ChoiceSearch
from .recipe_open import open_recipe
from .recipe_paper import paper_recipe
from .recipe_pooling import pooling_recipe

logger = logging.getLogger("leofusion")


def default_recipe(records: RecordSet, settings: FitSettings) -> FittedTeam:
    return ChoiceSearch(records, settings).fit() if records.kind == "choice" else open_recipe(records, settings)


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
    usable = _large_enough(record_sets)
    config = V3FusionConfig(
        members=[member.to_dict() for member in members], manifest={"recipe": recipe, "seed": settings.seed}
    )
    model = V3FusionModel(config).eval()
    findings = {kind: _fit_task(model, records, recipe, settings) for kind, records in usable.items()}
    in_a_team = {name for kind in usable for name in config.task(kind).team}
    config.members = [member.to_dict() for member in members if member.name in in_a_team]
    remember(model, [row for records in usable.values() for row in records.rows])
    return model, findings


def _fit_task(model: V3FusionModel, records: RecordSet, recipe: str, settings: FitSettings) -> Findings:
    """Give `model` its team, heads and calibration for one kind of question.

    Every choice is made on the development rows. The held-out rows set the bound and give the figures.
    """
    kind = records.kind
    logger.info("%s: fitting %d members on %s rows.", TITLES[kind], len(records.names), f"{len(records):,}")
    is_held_out = held_out(records.groups, kind, settings.seed)
    development = records.take(~is_held_out)
    test = records.take(is_held_out)

    with seeded(settings.seed):
        team = RECIPES[recipe](development, settings)
    task = _task_config(team, development, recipe, settings)
    _set_heads(model, kind, task, team.heads)
    if recipe != "paper":
        with seeded(settings.seed):
            fit_novelty(model, task, development, settings.seed)

    tuning = Outcomes.out_of_fold(model, task, team.out_of_fold, development)
    outcomes = Outcomes.of_model(model, task, test)
    classes = classes_of(tuning, outcomes)
    unverified = calibrate(task, tuning, outcomes, classes, settings.seed)
    pool = _member_figures(development)
    best = max(pool, key=lambda name: pool[name]["score"])
    manifest: TaskManifest = {
        "development_rows": len(development),
        "pool": pool,
        **team.log,
        "held_out": held_out_figures(task, test, outcomes, best, unverified),
    }

    if unverified and team.refit:
        # With no bound to protect, the held-out rows are worth more as training rows.
        with seeded(settings.seed):
            _set_heads(model, kind, task, team.refit(records))
        task.policies = [replace(policy, threshold=None) for policy in task.policies]
        manifest["refitted_on_all_rows"] = True
    model.config.tasks[kind] = task.to_dict()
    model.config.manifest[kind] = manifest
    return Findings(development, outcomes, classes)


def _task_config(team: FittedTeam, development: RecordSet, recipe: str, settings: FitSettings) -> TaskConfig:
    """With its stops, but as yet no heads and no calibration."""
    records = development.take(names=team.names)
    # No row stops before the member whose embeddings tell that an image is out of distribution.
    embeds = [any(output.embedding is not None for output in member) for member in records.outputs]
    earliest = embeds.index(True) + 1 if any(embeds) else 1
    values = {size: own for size, own in team.out_of_fold.values.items() if size >= earliest}
    policies, default_policy = fit_policies(replace(team.out_of_fold, values=values), records.costs)
    return TaskConfig(
        team=team.names,
        heads=[],
        policies=policies,
        default_policy=default_policy,
        rule=team.rule,
        max_error=settings.max_error if team.rule == "error_bound" else None,
        uncertainty_threshold=team.uncertainty_threshold,
        best_member=team.best_member,
        general=recipe == "pooling",
        metric=records.metric,
    )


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
