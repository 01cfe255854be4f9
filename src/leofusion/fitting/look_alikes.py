"""Photos come in bursts. A probe that has seen one of a burst knows the rest, and would seem better than it is."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet, linkage
from torch.nn.functional import normalize

from ..records.record_set import RecordSet
from .train_probes import has_embeddings

ALIKE = 0.8  # the mean cosine of centred features
LARGEST_BURST = 12
AT_ONCE = 2000  # rows of one class


def with_bursts_as_groups(records: RecordSet) -> RecordSet:
    """Look-alikes with one label become one group, of at most half their class. A `group_id` is left as it is."""
    features = records.choice_features
    tables = [table for table in features.embeddings if table is not None and has_embeddings(table)]
    vectors = normalize(torch.cat([normalize(table - table.mean(0)) for table in tables], dim=1))
    classes = records.label_keys
    is_free = np.array([not row.get("group_id") for row in records.rows]) & (vectors.norm(dim=1) > 0).numpy()
    linked = DisjointSet(records.groups.tolist())
    for name in np.unique(classes):
        own = np.flatnonzero((classes == name) & is_free)
        for rows in np.array_split(own, len(own) // AT_ONCE + 1):
            for first, second in _alike(vectors.numpy()[rows], min(LARGEST_BURST, len(own) // 2)):
                linked.merge(int(records.groups[rows[first]]), int(records.groups[rows[second]]))
    return replace(records, groups=np.array([linked[group] for group in records.groups.tolist()]))


def _alike(vectors: NDArray, largest: int) -> list[tuple[int, int]]:
    """Pairs of rows that join the clusters of average linkage."""
    if largest < 2:
        return []
    distances = 1 - (vectors @ vectors.T)[np.triu_indices(len(vectors), 1)]
    one_row = list(range(len(vectors)))  # of each cluster
    pairs = []
    for first, second, distance, size in linkage(distances.clip(0), "average"):
        one_row.append(one_row[int(first)])
        if distance <= 1 - ALIKE and size <= largest:
            pairs.append((one_row[int(first)], one_row[int(second)]))
    return pairs
