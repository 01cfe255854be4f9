"""Fits the tests that an image, and a question, are like the fitted ones."""

import numpy as np
import torch

from ..configuration.configuration_v3fusion import Track
from ..modeling.choice_evidence import embeddings_of
from ..modeling.modeling_v3fusion import V3FusionModel
from ..modeling.novelty import VIEWS, Novelty, Wording, shares, terms_of
from .choice_training import principal_axes
from .pool import Pool
from .splits import one_per_group, split_off

NOVELTY_AXES, NOVELTY_QUANTILE, NOVELTY_MARGIN = 24, 0.99, 1.05
WORDING_QUANTILE = 0.98
SHARED_BY = 2  # groups


def fit_guards(model: V3FusionModel, track: Track, pool: Pool, seed: int) -> None:
    """Replace the model's guards for this kind of question. Images are told by the first member that embeds them."""
    team = pool.take(names=track.team)
    guards = (fit_novelty(team, member, seed) for member in range(len(track.team)))
    if pool.kind in model.novelty:
        del model.novelty[pool.kind]
    if novelty := next(filter(None, guards), None):
        model.novelty[pool.kind] = novelty
    model.wording[pool.kind] = wording = fit_wording(pool)
    track.novelty = novelty.describe() if novelty else None
    track.wording = wording.describe()


def fit_wording(pool: Pool) -> Wording:
    """A term of one group alone, such as a name, is not kept. The limits come from leaving each group out."""
    keys, owners = terms_of(pool.questions)
    known, terms = np.unique(keys, return_inverse=True)
    _, groups = np.unique(pool.groups[owners // len(VIEWS)], return_inverse=True)
    terms_by_group = np.unique(groups * len(known) + terms)
    group_counts = np.bincount(terms_by_group % len(known))
    is_new = group_counts[terms] - 1 < SHARED_BY
    limits = shares(is_new, owners, len(pool)).quantile(WORDING_QUANTILE, dim=0, interpolation="lower")
    shared = np.append(0, known[group_counts >= SHARED_BY])  # 0 is no term's key; the table may not be empty
    return Wording({"term_keys": torch.from_numpy(shared), "limits": limits})


def fit_novelty(pool: Pool, member: int, seed: int) -> Novelty | None:
    """The limits come from images that the Gaussian was not fitted on, as new ones will be."""
    if (embeddings := embeddings_of(pool.opinions[member])) is None:
        return None
    usable = np.flatnonzero(embeddings.isfinite().all(1))
    rows = usable[one_per_group(pool.groups[usable], seed)]
    if len(rows) < 4:
        return None
    aside = split_off(pool.groups[rows], 0.4, seed)
    mean, axes, spread = principal_axes(embeddings[rows[~aside]], min(NOVELTY_AXES, max(1, len(rows) // 8)))
    tensors = {"mean": mean, "axes": axes / spread}
    distances = Novelty(tensors).distances(embeddings[rows[aside]])
    rounding = torch.tensor([0.0, 1e-4 * float(embeddings[rows].norm(dim=1).mean())])
    limits = distances.quantile(NOVELTY_QUANTILE, dim=0) * NOVELTY_MARGIN + rounding
    return Novelty(tensors | {"limits": limits}, member=member)
