"""Which rows belong together, and so must never straddle a split."""

from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

from ..processing.questions import Row
from .image_marks import digests_of, sketches_of
from .near_copies import copy_clusters


def group_rows(rows: Iterable[Row]) -> NDArray[np.int64]:
    """Each row's group, numbered from 0 in order of first appearance.

    Rows that share a `group_id`, an `image_id` or an image are one group, directly or through other rows. So are
    rows whose pictures are near copies, unless they have a `group_id`: the user then knows better.
    """
    linked, first_row = DisjointSet(), dict[Hashable, int]()
    sketches, sketched_rows = [], []

    def link(number: int, key: Hashable) -> None:
        linked.merge(first_row.setdefault(key, number), number)

    for number, row in enumerate(rows):
        linked.add(number)
        ids = {name: str(row[name]) for name in ("group_id", "image_id") if row.get(name) not in (None, "")}
        for key in (*ids.items(), *digests_of(row)):
            link(number, key)
        for sketch in () if "group_id" in ids else sketches_of(row):
            sketches.append(sketch)
            sketched_rows.append(number)
    if sketches:
        for number, cluster in zip(sketched_rows, copy_clusters(np.stack(sketches)).tolist(), strict=True):
            link(number, cluster)
    numbers: dict[int, int] = {}
    return np.array([numbers.setdefault(linked[row], len(numbers)) for row in range(len(linked))], dtype=np.int64)
