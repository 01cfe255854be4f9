"""What an ensemble keeps of the rows that it has seen, so that they are not scored or calibrated on again."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from ..data.image_marks import Row, sketches_of
from ..data.near_copies import WIDTH, copy_clusters, to_bytes
from ..modeling.heads import Fitted
from ..modeling.modeling_v3fusion import V3FusionModel
from .fingerprints import content_key, wording_key


def remember(model: V3FusionModel, rows: Sequence[Row]) -> None:
    keys = sorted({*model.fitted_keys.tolist(), *map(content_key, rows)})
    model.fitted_keys, model.config.fitted_rows = torch.tensor(keys), len(keys)
    _, wordings, sketches = _sketched(rows)
    if len(sketches):
        known_wordings, known_sketches = _known(model)
        tensors = {
            "wording_keys": torch.from_numpy(np.concatenate([known_wordings, wordings])),
            "sketch_bytes": torch.from_numpy(np.concatenate([known_sketches, sketches]).view(np.uint8)),
        }
        model.fitted_pictures = Fitted(tensors)
        model.config.fitted_pictures = model.fitted_pictures.describe()


def copies_of_fitted(model: V3FusionModel, rows: Sequence[Row]) -> set[int]:
    """Positions of the rows that ask a fitted question about a near copy of its picture."""
    known_wordings, known = _known(model)
    if not len(known):
        return set()
    positions, wordings, sketches = _sketched(rows)
    blocks = np.concatenate([known_wordings, wordings])
    clusters = copy_clusters(np.concatenate([known, sketches]), blocks)
    return set(positions[np.isin(clusters[len(known) :], clusters[: len(known)])].tolist())


def _known(model: V3FusionModel) -> tuple[NDArray, NDArray]:
    if not (tensors := model.fitted_pictures.tensors):
        return np.zeros(0, np.int64), np.zeros((0, WIDTH), np.int8)
    return tensors["wording_keys"].numpy(), tensors["sketch_bytes"].numpy().view(np.int8)


def _sketched(rows: Sequence[Row]) -> tuple[NDArray, NDArray, NDArray]:
    """For the rows that have any: their positions, their wording, and one sketch for all of a row's pictures."""
    by_row = {position: sketches for position, row in enumerate(rows) if (sketches := sketches_of(row))}
    wordings = np.array([wording_key(rows[position]) for position in by_row], np.int64)
    merged = np.array([to_bytes(np.mean(sketches, axis=0)) for sketches in by_row.values()], np.int8)
    return np.array(list(by_row), np.int64), wordings, merged.reshape(-1, WIDTH)
