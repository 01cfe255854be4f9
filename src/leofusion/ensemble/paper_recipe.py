"""V3Fusion as published: prune by diversity, fuse with the MLP or LED, verify by Algorithm 1, rectify."""

import numpy as np
import torch

from ..modeling.heads import Head
from .adaptive_threshold import adaptive_threshold
from .choice_training import Examples, fit_paper_mlp
from .fitness import TeamScores
from .led_training import train_led
from .pool import Pool
from .pruning import prune
from .recipes import Fitted, Settings, Trial
from .splits import split_off

VALIDATION_SHARE = 0.2


def fuse_team(pool: Pool, settings: Settings, led: bool, rectify: bool = True) -> Fitted:
    """A head for the whole of `pool`. Its training stops, and its threshold is set, on rows that it does not see."""
    aside = split_off(pool.groups, VALIDATION_SHARE, settings.seed)
    validation, best = pool.take(aside), int(pool.member_credit.mean(0).argmax())
    head: Head
    account: dict[str, object] = {"chosen": {"size": len(pool.names), "head": "led" if led else "paper_mlp"}}
    if led:
        head, account["led"] = train_led(pool.take(~aside), validation, best, settings)
        head.keep_requests(pool.questions if pool.kind == "open" else [])
    else:
        examples = Examples(pool.evidence, pool.labels, pool.groups)
        head = fit_paper_mlp(examples.take(np.flatnonzero(~aside)), examples.take(np.flatnonzero(aside)))
    ranking = head.rank(validation.questions, validation.opinions)
    threshold = adaptive_threshold(ranking.uncertainty, seed=settings.seed) if rectify else None
    confidence = ranking.rectify(threshold).values.amax(1, keepdim=True)
    trial = Trial(
        np.flatnonzero(aside), {len(pool.names): confidence}, torch.from_numpy(validation.credit(ranking))[:, None]
    )
    return Fitted(pool.names, [head], trial, pool.names[best], account, uncertainty_threshold=threshold)


def paper_recipe(pool: Pool, settings: Settings) -> Fitted:
    fitness = settings.fitness or ("appendix" if pool.kind == "choice" else "focal")
    team, account = prune(
        TeamScores(pool), fitness, settings.max_members or len(pool.names), settings.search, settings.seed
    )
    if pool.kind == "open" and settings.led is False:
        raise ValueError("The paper fuses open answers with LED alone; leave out --no-led, or use the default recipe.")
    fitted = fuse_team(pool.take(names=team), settings, led=pool.kind == "open" or bool(settings.led))
    fitted.account |= account
    fitted.rule = "uncertainty"
    return fitted
