"""How differently a team's members fail: focal diversity (Eq. 4), and the five rivals of the paper's Table 6.

Teams are rows of 0 and 1, `(teams, members)`. `failures` is `(rows, members)`, likewise. Higher is more diverse.
"""

from collections.abc import Callable

import torch


def cofailure_counts(failures: torch.Tensor) -> torch.Tensor:
    """`(members, members, members)`: on how many rows three members, or fewer where they repeat, all fail."""
    counts = []
    for focal in range(failures.shape[1]):
        failed_by_focal = failures[failures[:, focal] > 0]
        counts.append(failed_by_focal.T @ failed_by_focal)
    return torch.stack(counts)


def focal_diversity(counts: torch.Tensor, teams: torch.Tensor, others: torch.Tensor | None = None) -> torch.Tensor:
    """Eq. 4 from `cofailure_counts`: `(teams,)`, or `(teams, others)` for each team joined with each of `others`.

    Over the rows that a focal member fails, with j members failing on a row, P(1) sums j and P(2) sums j(j - 1).
    The sum of j is linear in the team and that of j^2 quadratic, so no row is visited. Joining two halves of the
    pool gives all its teams from two short lists. A member that never fails shares no failure, and scores 1.
    """
    joined = teams.new_zeros(1, teams.shape[1]) if others is None else others
    total = teams.new_zeros(len(teams), len(joined))
    for focal, pairs in enumerate(counts):
        if pairs[focal, focal] > 0:
            _add_cofailures(total, teams, joined, focal, pairs)
            _add_cofailures(total.T, joined, teams, focal, pairs)
    sizes = teams.sum(1, keepdim=True) + joined.sum(1)
    scores = 1 - total / (sizes * (sizes - 1))
    return scores[:, 0] if others is None else scores


def _add_cofailures(
    total: torch.Tensor, teams: torch.Tensor, others: torch.Tensor, focal: int, pairs: torch.Tensor
) -> None:
    """Add sum j(j - 1) / sum j to `total`, `(teams, others)`, for those of `teams` that hold the focal member."""
    rows = teams[:, focal].nonzero()[:, 0]
    if not len(rows):
        return
    own = teams[rows]
    weighted = own @ pairs
    sum_of_j = (own @ pairs[focal])[:, None] + others @ pairs[focal]
    sum_of_squares = (weighted * own).sum(1, keepdim=True) + ((others @ pairs) * others).sum(1)
    sum_of_squares.addmm_(weighted, others.T, alpha=2)
    total.index_add_(0, rows, sum_of_squares.div_(sum_of_j).sub_(1))


def mean_over_pairs(matrix: torch.Tensor, teams: torch.Tensor) -> torch.Tensor:
    """Mean of `matrix[i, j]` over a team's ordered pairs of different members."""
    sizes = teams.sum(1)
    all_pairs = ((teams @ matrix) * teams).sum(1)
    return (all_pairs - teams @ matrix.diagonal()) / (sizes * (sizes - 1))


def _disagreement(failures: torch.Tensor) -> torch.Tensor:
    apart = failures.T @ (1 - failures) / len(failures)
    return apart + apart.T


def error_correlation(failures: torch.Tensor) -> torch.Tensor:
    """`(members, members)`; 0 beside a member that always or never fails."""
    return torch.atleast_2d(failures.T.corrcoef()).nan_to_num()


def fleiss_kappa(failures: torch.Tensor, teams: torch.Tensor) -> torch.Tensor:
    """One less Fleiss' kappa on right and wrong."""
    rate = teams @ failures.mean(0) / teams.sum(1)
    return (disagreement(failures, teams) / (2 * rate * (1 - rate))).nan_to_num()


def correlation(failures: torch.Tensor, teams: torch.Tensor) -> torch.Tensor:
    return 1 - mean_over_pairs(error_correlation(failures), teams)


def disagreement(failures: torch.Tensor, teams: torch.Tensor) -> torch.Tensor:
    return mean_over_pairs(_disagreement(failures), teams)


def cohen_kappa(failures: torch.Tensor, teams: torch.Tensor) -> torch.Tensor:
    """One less the mean of Cohen's kappa."""
    by_chance = torch.outer(failures.mean(0), 1 - failures.mean(0))
    return mean_over_pairs((_disagreement(failures) / (by_chance + by_chance.T)).nan_to_num(), teams)


def binary_entropy(failures: torch.Tensor, teams: torch.Tensor) -> torch.Tensor:
    """Mean entropy, in bits, of the share of the team that fails a row."""
    failing = teams @ failures.T / teams.sum(1, keepdim=True)
    nats = -(torch.xlogy(failing, failing) + torch.xlogy(1 - failing, 1 - failing)).mean(1)
    return nats / torch.tensor(2.0).log()


RIVAL_MEASURES: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    measure.__name__: measure for measure in (fleiss_kappa, correlation, disagreement, cohen_kappa, binary_entropy)
}
