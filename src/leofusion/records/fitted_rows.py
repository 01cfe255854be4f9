"""What an ensemble keeps of the rows that it has seen, so that they are not scored or calibrated on again."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..data.image_marks import sketches_of
from ..data.near_copies import WIDTH, copy_clusters, to_bytes
from ..data.row_fingerprints import content_key, wording_key
from ..modeling.modeling_v3fusion import FittedPictures, V3FusionModel
from ..processing.questions import Row


class SketchedRows(NamedTuple):
    wordings: NDArray[np.int64]  # (rows,)
    sketches: NDArray[np.int8]  # (rows, WIDTH): one for all of a row's pictures

    def joined(self, other: SketchedRows) -> SketchedRows:
        wordings = np.concatenate([self.wordings, other.wordings])
        return SketchedRows(wordings, np.concatenate([self.sketches, other.sketches]))


def remember(model: V3FusionModel, rows: Sequence[Row]) -> None:
    keys = sorted({*model.fitted_keys.tolist(), *map(content_key, rows)})
    model.fitted_keys = torch.tensor(keys)
    model.config.fitted_rows = len(keys)
    positions, new = _sketched(rows)
    if len(positions):
        wordings, sketches = _remembered(model).joined(new)
        model.fitted_pictures = FittedPictures(torch.from_numpy(wordings), torch.from_numpy(sketches.view(np.uint8)))
        model.config.fitted_pictures = model.fitted_pictures.to_config()


def copies_of_fitted(model: V3FusionModel, rows: Sequence[Row]) -> set[int]:
    """Positions of the rows that ask a fitted question about a near copy of its picture."""
    fitted = _remembered(model)
    count = len(fitted.wordings)
    if not count:
        return set()
    positions, new = _sketched(rows)
    wordings, sketches = fitted.joined(new)
    clusters = copy_clusters(sketches, wordings)
    is_copy = np.isin(clusters[count:], clusters[:count])
    return set(positions[is_copy].tolist())


def _remembered(model: V3FusionModel) -> SketchedRows:
    pictures = model.fitted_pictures
    if pictures.wording_keys is None or pictures.sketch_bytes is None:
        return SketchedRows(np.zeros(0, np.int64), np.zeros((0, WIDTH), np.int8))
    return SketchedRows(pictures.wording_keys.numpy(), pictures.sketch_bytes.numpy().view(np.int8))


def _sketched(rows: Sequence[Row]) -> tuple[NDArray[np.int64], SketchedRows]:
    """The rows that have any sketch, with their positions."""
    by_row = [sketches_of(row) for row in rows]
    positions = [position for position, sketches in enumerate(by_row) if sketches]
    wordings = np.array([wording_key(rows[position]) for position in positions], np.int64)
    merged = np.array([to_bytes(np.mean(by_row[position], axis=0)) for position in positions], np.int8)
    return np.array(positions, np.int64), SketchedRows(wordings, merged.reshape(-1, WIDTH))
