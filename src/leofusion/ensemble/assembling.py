"""From pools of labelled records to a calibrated ensemble in memory."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ..configuration.configuration_v3fusion import Policy, Track, V3FusionConfig
from ..configuration.ensemble_card import TITLES
from ..configuration.member_spec import MemberSpec
from ..evaluation.classes import Classes
from ..evaluation.comparison import compare, verification
from ..evaluation.intervals import share
from ..modeling.modeling_v3fusion import V3FusionModel
from .calibration import calibrate, classes_of
from .choice_recipe import ChoiceRecipe
from .fitted_rows import remember
from .novelty_training import fit_guards
from .open_recipe import OpenRecipe
from .outcomes import Outcomes
from .paper_recipe import fuse_team, paper_recipe
from .pool import Pool
from .pooling_recipe import pooling_recipe
from .recipes import Fitted, Settings
from .splits import MIN_GROUPS, held_out
from .stopping import fit_policies

LED_WORTH_IT = 0.01  # it makes an ensemble hundreds of megabytes, and each answer slower

logger = logging.getLogger("leofusion")


@dataclass
class Findings:
    """What the report draws for one kind of question."""

    development: Pool
    test: Pool
    outcomes: Outcomes
    classes: Classes


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Repeatable inside, and the caller's random state as it was afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def default_recipe(pool: Pool, settings: Settings) -> Fitted:
    if pool.kind == "choice":
        return ChoiceRecipe(pool, settings).fit()
    light = OpenRecipe(pool, settings).fit()
    if not settings.led:
        return light
    led = fuse_team(pool.take(names=light.team), settings, led=True, rectify=False)
    ours, its = led.trial.earned(len(led.team)).mean(), light.trial.earned(len(light.team))[led.trial.rows].mean()
    light.account["led"] = led.account["led"] | {"score": float(ours), "light_head_score": float(its)}
    led.account = light.account | {"chosen": led.account["chosen"]}
    return led if ours > its + LED_WORTH_IT else light


RECIPES = {"default": default_recipe, "pooling": pooling_recipe, "paper": paper_recipe}


def assemble(
    pools: Mapping[str, Pool], specs: Sequence[MemberSpec], recipe: str, settings: Settings
) -> tuple[V3FusionModel, dict[str, Findings]]:
    """Every choice is made on the development rows. The held-out rows set the bound and give the figures."""
    parts, fits, tracks = {}, {}, {}
    for kind, pool in _large_enough(pools).items():
        logger.info("%s: fitting %d members on %s rows.", TITLES[kind], len(pool.names), f"{len(pool):,}")
        aside = held_out(pool.groups, kind, settings.seed)
        development, _ = parts[kind] = pool.take(~aside), pool.take(aside)
        with seeded(settings.seed):
            fitted = fits[kind] = RECIPES[recipe](development, settings)
        tracks[kind] = Track(
            fitted.team,
            [head.describe() for head in fitted.heads],
            *_policies(fitted, development.take(names=fitted.team)),
            rule=fitted.rule,
            max_error=settings.max_error if fitted.rule == "error_bound" else None,
            uncertainty_threshold=fitted.uncertainty_threshold,
            best_member=fitted.best_member,
            general=recipe == "pooling",
            metric=pool.metric,
        )
    members = [spec.to_dict() for spec in specs if any(spec.name in track.team for track in tracks.values())]
    model = V3FusionModel(V3FusionConfig(members=members)).eval()
    remember(model, [question.row for kind in tracks for question in pools[kind].questions])
    model.heads.update({kind: torch.nn.ModuleList(fitted.heads) for kind, fitted in fits.items()})
    manifest: dict[str, Any] = {"recipe": recipe, "seed": settings.seed}
    findings = {}
    for kind, (development, test) in parts.items():
        track = tracks[kind]
        if recipe != "paper":
            with seeded(settings.seed):
                fit_guards(model, track, development, settings.seed)
        tuning = Outcomes.of_trial(model, track, fits[kind].trial, development)
        outcomes = Outcomes.of_model(model, track, test)
        unverified = calibrate(track, tuning, outcomes, settings.seed)
        accuracy = dict(zip(development.names, development.member_credit.mean(0).tolist(), strict=True))
        manifest[kind] = {
            "development_rows": len(development),
            "pool": {
                name: {"score": accuracy[name], "cost": cost}
                for name, cost in zip(accuracy, development.costs.tolist(), strict=True)
            },
            **fits[kind].account,
            "held_out": held_out_figures(track, test, outcomes, max(accuracy, key=accuracy.__getitem__), unverified),
        }
        if unverified and (refit := fits[kind].refit):
            # With no bound to protect, the held-out rows are worth more as training rows.
            with seeded(settings.seed):
                heads = refit(pools[kind])
            model.heads[kind], track.heads = torch.nn.ModuleList(heads), [head.describe() for head in heads]
            track.policies = [replace(policy, threshold=None) for policy in track.policies]
            manifest[kind]["refitted_on_all_rows"] = True
        findings[kind] = Findings(development, test, outcomes, classes_of(tuning, outcomes))
    model.config.tracks, model.config.manifest = {kind: track.to_dict() for kind, track in tracks.items()}, manifest
    return model, findings


def _policies(fitted: Fitted, team: Pool) -> tuple[list[Policy], int]:
    """No row stops before the member whose embeddings tell an unfamiliar image."""
    embeds = [any(opinion.embedding is not None for opinion in member) for member in team.opinions]
    earliest = embeds.index(True) + 1 if any(embeds) else 1
    values = {size: own for size, own in fitted.trial.values.items() if size >= earliest}
    return fit_policies(replace(fitted.trial, values=values), team.costs)


def _large_enough(pools: Mapping[str, Pool]) -> dict[str, Pool]:
    groups = {kind: len(np.unique(pool.groups)) for kind, pool in pools.items()}
    if max(groups.values()) < MIN_GROUPS:
        raise ValueError(
            f"The rows form {max(groups.values())} groups (rows that share a group_id, a picture or a near copy of it "
            f"are one), and a fit needs at least {MIN_GROUPS}. If look-alike pictures show different things, give each "
            "a group_id. Without labels, use pipeline('v3fusion-vqa', members=[...])."
        )
    for kind in (kind for kind, count in groups.items() if count < MIN_GROUPS):
        logger.warning(
            "Only %d groups of %s questions: too few to fit, so they are fused unfitted.", groups[kind], kind
        )
    return {kind: pool for kind, pool in pools.items() if groups[kind] >= MIN_GROUPS}


def held_out_figures(track: Track, test: Pool, outcomes: Outcomes, best: str, unverified: str | None) -> dict[str, Any]:
    """`best` was picked on other rows, so that the gain over it is an honest one."""
    costs, policies = test.take(names=track.team).costs, []
    for policy in track.policies:
        credit = outcomes.under(policy, outcomes.credit)
        sizes = outcomes.consulted(policy)
        policies.append(
            {
                "score": share(credit, test.groups),
                "members_consulted": float(sizes.mean()),
                "cost": float(costs.cumsum()[sizes - 1].mean() / costs.mean()),
                **verification(outcomes.verified(track, policy), credit, test.groups),
            }
        )
    return {
        "rows": len(test),
        "groups": len(np.unique(test.groups)),
        "best_member": best,
        **policies[track.default_policy],
        "unverified": unverified,
        **compare(test, outcomes.under(track.policy(), outcomes.credit)),
        "policies": policies,
    }
