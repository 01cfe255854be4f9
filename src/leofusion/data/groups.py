"""Which rows belong together, and so must never straddle a split."""

from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

from ..processing.questions import Row, cells
from .image_marks import digests_of, sketches_of
from .near_copies import copy_clusters


def group_rows(rows: Iterable[Row]) -> NDArray[np.int64]:
    """Find the rows that belong together.

    Rows that share a `group_id`, an `image_id` or an image are one group, directly or through other rows. So are
    rows whose pictures are near copies, unless they have a `group_id`: the user then knows better.

    Args:
        rows: Rows of `read_questions`, or dicts with some of their keys.

    Returns:
        `(rows,)` each row's group, numbered from 0 in order of first appearance.

    Example:
        >>> group_rows([{"image_id": "cat"}, {"image_id": "dog"}, {"image_id": "cat"}])
        array([0, 1, 0])
    """
    linked = DisjointSet()
    first_row: dict[Hashable, int] = {}
    sketches = []
    sketched_rows = []

    def link(number: int, key: Hashable) -> None:
        linked.merge(first_row.setdefault(key, number), number)

    for number, row in enumerate(rows):
        linked.add(number)
        ids = {name: str(cells(row)[name]) for name in ("group_id", "image_id") if row.get(name) not in (None, "")}
        for key in (*ids.items(), *digests_of(row)):
            link(number, key)
        if "group_id" not in ids:
            for sketch in sketches_of(row):
                sketches.append(sketch)
                sketched_rows.append(number)
    if sketches:
        clusters = copy_clusters(np.stack(sketches)).tolist()
        for number, cluster in zip(sketched_rows, clusters, strict=True):
            link(number, cluster)
    roots = [linked[number] for number in range(len(linked))]
    group_of = {root: group for group, root in enumerate(dict.fromkeys(roots))}
    return np.array([group_of[root] for root in roots], dtype=np.int64)
