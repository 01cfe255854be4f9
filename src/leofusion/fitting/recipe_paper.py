"""V3Fusion as published: prune by diversity, fuse with the MLP or LED, verify by Algorithm 1, rectify."""

import numpy as np
import torch

from ..calibration.adaptive_threshold import adaptive_threshold
from ..calibration.out_of_fold import OutOfFold
from ..configuration.manifest import SearchLog
from ..data.splits import split_off
from ..modeling.heads import Head
from ..records.record_set import RecordSet
from ..selection.fitness import TeamFitness
from ..selection.pruning import prune
from .recipe import FitSettings, FittedTeam
from .train_choice_heads import Examples, fit_paper_mlp
from .train_led import train_led

VALIDATION_SHARE = 0.2


def paper_recipe(records: RecordSet, settings: FitSettings) -> FittedTeam:
    fitness = settings.fitness or ("appendix" if records.kind == "choice" else "focal")
    limit = settings.max_members or len(records.names)
    names, log = prune(TeamFitness(records), fitness, limit, settings.search, settings.seed)
    if records.kind == "open" and settings.led is False:
        raise ValueError("The paper fuses open answers with LED alone; leave out --no-led, or use the default recipe.")
    team = fuse_team(records.take(names=names), settings, led=records.kind == "open" or bool(settings.led))
    team.log |= log
    team.rule = "uncertainty"
    return team


def fuse_team(records: RecordSet, settings: FitSettings, led: bool, rectify: bool = True) -> FittedTeam:
    """One head for all these members. Its training stops, and its threshold is set, on rows that it does not see."""
    is_validation = split_off(records.groups, VALIDATION_SHARE, settings.seed)
    train_rows = np.flatnonzero(~is_validation)
    validation_rows = np.flatnonzero(is_validation)
    validation = records.take(validation_rows)
    best = int(records.member_scores.mean(0).argmax())
    log = SearchLog(chosen={"size": len(records.names), "head": "led" if led else "paper_mlp"})
    head: Head
    if led:
        head, log["led"] = train_led(records.take(train_rows), validation, best, settings)
        head.keep_requests(records.questions if records.kind == "open" else [])
    else:
        examples = Examples.of(records)
        head = fit_paper_mlp(examples.take(train_rows), examples.take(validation_rows))
    ranking = head.rank(validation.questions, validation.outputs)
    threshold = adaptive_threshold(ranking.uncertainty, seed=settings.seed) if rectify else None
    ranking.rectify(threshold)
    scores = torch.from_numpy(validation.score_ranking(ranking))
    predictions = OutOfFold(validation_rows, {len(records.names): ranking.confidence[:, None]}, scores[:, None])
    return FittedTeam(records.names, [head], predictions, records.names[best], log, uncertainty_threshold=threshold)
