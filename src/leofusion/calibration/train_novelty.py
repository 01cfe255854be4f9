"""Fits the tests that an image, and a question, are like the fitted ones."""

from typing import NamedTuple

import numpy as np
import torch

from ..configuration.configuration_v3fusion import TaskConfig
from ..data.splits import one_per_group, split_off
from ..modeling.heads import embeddings_of
from ..modeling.modeling_v3fusion import V3FusionModel
from ..modeling.novelty import VIEWS, ImageNovelty, WordingNovelty, shares, terms_of
from ..records.record_set import RecordSet

IMAGE_AXES = 24
IMAGE_QUANTILE = 0.99
IMAGE_MARGIN = 1.05
WORDING_QUANTILE = 0.98
SHARED_BY = 2  # groups


class PrincipalAxes(NamedTuple):
    mean: torch.Tensor
    axes: torch.Tensor  # (width, axes)
    spread: torch.Tensor  # the standard deviation along each


def principal_axes(vectors: torch.Tensor, count: int) -> PrincipalAxes:
    mean = vectors.mean(0)
    _, spread, axes = torch.svd_lowrank(vectors - mean, q=min(count + 8, *vectors.shape), niter=3)
    kept = spread[:count] > 1e-3 * spread[0].clamp(min=1e-3)
    return PrincipalAxes(mean, axes[:, :count][:, kept], spread[:count][kept] / len(vectors) ** 0.5)


def fit_novelty(model: V3FusionModel, task: TaskConfig, records: RecordSet, seed: int) -> None:
    """Replace the model's tests for this kind of question. Images are told by the first member that embeds them."""
    team = records.take(names=task.team)
    by_member = (_fit_images(team, member, seed) for member in range(len(task.team)))
    images = next(filter(None, by_member), None)
    if images:
        model.novelty[records.kind] = images
    elif records.kind in model.novelty:
        del model.novelty[records.kind]
    task.novelty = images.to_config() if images else None
    wording = _fit_wording(records)
    model.wording[records.kind] = wording
    task.wording = wording.to_config()


def _fit_wording(records: RecordSet) -> WordingNovelty:
    """A term of one group alone, such as a name, is not kept. The limits come from leaving each group out."""
    keys, owners = terms_of(records.questions)
    known, terms = np.unique(keys, return_inverse=True)
    _, groups = np.unique(records.groups[owners // len(VIEWS)], return_inverse=True)
    terms_by_group = np.unique(groups * len(known) + terms)
    group_counts = np.bincount(terms_by_group % len(known))
    is_new = group_counts[terms] - 1 < SHARED_BY
    limits = shares(is_new, owners, len(records)).quantile(WORDING_QUANTILE, dim=0, interpolation="lower")
    shared = np.append(0, known[group_counts >= SHARED_BY])  # 0 is no term's key; the table may not be empty
    return WordingNovelty(torch.from_numpy(shared), limits)


def _fit_images(records: RecordSet, member: int, seed: int) -> ImageNovelty | None:
    """The limits come from images that the Gaussian was not fitted on, as new ones will be."""
    embeddings = embeddings_of(records.outputs[member])
    if embeddings is None:
        return None
    usable = np.flatnonzero(embeddings.isfinite().all(1))
    rows = usable[one_per_group(records.groups[usable], seed)]
    if len(rows) < 4:
        return None
    aside = split_off(records.groups[rows], 0.4, seed)
    mean, axes, spread = principal_axes(embeddings[rows[~aside]], min(IMAGE_AXES, max(1, len(rows) // 8)))
    novelty = ImageNovelty(mean, axes / spread, limits=torch.zeros(2), member=member)
    distances = novelty.distances(embeddings[rows[aside]])
    rounding = torch.tensor([0.0, 1e-4 * float(embeddings[rows].norm(dim=1).mean())])
    novelty.limits.copy_(distances.quantile(IMAGE_QUANTILE, dim=0) * IMAGE_MARGIN + rounding)
    return novelty
