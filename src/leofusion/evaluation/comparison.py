"""Sets an ensemble beside its rivals on the same rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..configuration.manifest import Comparison, Rival, Verification
from .intervals import paired_gain, share
from .metrics import RIGHT


@dataclass
class RivalScores:
    """By name, each row's score: for each member alone, and for each way of fusing that needs no labels."""

    members: Mapping[str, NDArray]
    baselines: Mapping[str, NDArray]


def compare(scores: NDArray, rivals: RivalScores, groups: NDArray) -> Comparison:
    """Each rival's mean score, and the ensemble's paired gain over it."""

    def beside(named: Mapping[str, NDArray]) -> dict[str, Rival]:
        return {
            name: Rival(score=share(rival, groups), gain=paired_gain(scores, rival, groups))
            for name, rival in named.items()
        }

    return Comparison(members=beside(rivals.members), baselines=beside(rivals.baselines))


def verification(verified: NDArray, scores: NDArray, groups: NDArray) -> Verification:
    wrong = np.asarray(scores < RIGHT)[verified]
    error = share(wrong, groups[verified]) if len(wrong) else None
    return Verification(coverage=share(verified, groups), verified_error=error)
