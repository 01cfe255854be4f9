"""How differently a team's members see: Focal-CKA (Eqs. 2 and 3)."""

from collections.abc import Sequence

import torch

from ..pipelines.members import best_dtype
from .diversity import mean_over_pairs

MIN_FAILURES = 10  # CKA on fewer rows is near 1 whatever the embeddings
MAX_ROWS = 2000  # Gram matrices grow with the square of the rows, and CKA has settled long before
BLOCK = 128


def focal_similarities(embeddings: Sequence[torch.Tensor], failures: torch.Tensor) -> torch.Tensor:
    """`[i, j]` is the linear CKA of members i and j on the rows that i fails, or on all where those are too few.

    On n rows, <HKH, HLH> = <K, L> - 2 (K1)'(L1) / n + (1'K1)(1'L1) / n^2. Each term is a masked sum over the Gram
    matrices of all rows, so one pass over those serves every focal member.
    """
    kept = torch.randperm(len(failures), generator=torch.Generator().manual_seed(0))[:MAX_ROWS]
    fails_enough = failures[kept].sum(0) >= MIN_FAILURES
    masks = torch.where(fails_enough, failures[kept].float(), 1.0)
    cross, squares, row_sums = _masked_sums([_prepared(member[kept]) for member in embeddings], masks)
    counts = masks.sum(0)[:, None].double()
    sums = (row_sums * masks).permute(2, 0, 1).double()  # [i, j]: K1 of member j on the rows of i
    own = sums.diagonal().T[:, None]

    def centred(products: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
        return products - 2 * (sums * other).sum(2) / counts + sums.sum(2) * other.sum(2) / counts**2

    norms = centred(squares, sums).sqrt()
    cka = centred(cross, own) / (norms * norms.diagonal()[:, None])
    return cka.float().nan_to_num(1.0).clamp(0, 1)


def _prepared(embeddings: torch.Tensor) -> torch.Tensor:
    """Centring first spares the sums a cancellation. Half precision then moves CKA by less than 0.001."""
    embeddings -= embeddings.mean(0)
    return embeddings.div_(embeddings.norm().clamp(min=1e-30)).to(best_dtype(embeddings.device))


def _masked_sums(embeddings: Sequence[torch.Tensor], masks: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """On the rows of mask i: `[i, j]` <K_i, K_j>; `[i, j]` <K_j, K_j>; and `[j, row, i]` K_j 1.

    `masks` is `(rows, members)`. Gram matrices are built a strip of the upper triangle at a time.
    """
    rows, members = masks.shape
    cross, squares = torch.zeros(2, members, members, dtype=torch.float64)
    row_sums = torch.zeros(members, rows, members)
    for start in range(0, rows, BLOCK):
        strips = torch.stack([member[start : start + BLOCK] @ member[start:].T for member in embeddings]).float()
        down = masks[start : start + BLOCK]
        across = masks[start:]
        row_sums[:, start : start + BLOCK] += strips @ across
        row_sums[:, start + BLOCK :] += strips[..., BLOCK:].mT @ down
        mirrored = torch.cat([across[:BLOCK], 2 * across[BLOCK:]])
        cross += _masked(strips, down, mirrored).flatten(1) @ strips.flatten(1).T
        squares += ((strips.square_() @ mirrored) * down).sum(1).T
    return cross, squares, row_sums


def _masked(strips: torch.Tensor, down: torch.Tensor, across: torch.Tensor) -> torch.Tensor:
    """`(members, block, columns)` each member's strip, weighted by its own mask along both sides."""
    return (strips * down.T[:, :, None]).mul_(across.T[:, None])


def focal_cka(similarities: torch.Tensor, teams: torch.Tensor) -> torch.Tensor:
    """Eq. 3: `(teams,)`, 0 for members that see alike."""
    return 1 - mean_over_pairs(similarities, teams)
