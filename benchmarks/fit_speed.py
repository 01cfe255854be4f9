"""The exact focal search and Focal-CKA beside their plain forms, and how `fit` grows with rows and members.

python benchmarks/fit_speed.py DATA/pool_mmbench_logits
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from outer_folds import load_pools, print_row

from leofusion import fit
from leofusion.selection.cka import focal_similarities
from leofusion.selection.diversity import cofailure_counts, focal_diversity
from leofusion.selection.pruning import count_teams, most_diverse

LOOPED_TEAMS, PLAIN_FOCAL_MEMBERS = 3000, 3  # the plain forms run on a sample, and their time is scaled up


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def written_diversity(failures: np.ndarray, team: np.ndarray) -> float:
    """Eq. 4 for one team as it is written: each focal member's failures, by how many members fail with it."""
    own, size = failures[:, team], team.sum()
    j, failing = np.arange(size + 1), own.sum(1).astype(int)
    shares = [np.bincount(failing[failed > 0], minlength=size + 1) for failed in own.T]
    return float(np.mean([1 - (j * (j - 1) / (size * (size - 1))) @ p / ((j / size) @ p) for p in shares]))


def vectorised_diversity(failures: np.ndarray, team: np.ndarray) -> float:
    """The same for one team, as two matrix products."""
    own = failures[:, team]
    failing = own.sum(1)
    return 1 - float(np.mean((failing * (failing - 1)) @ own / (failing @ own))) / (own.shape[1] - 1)


def search(failures: torch.Tensor) -> None:
    teams, plain = np.random.default_rng(0).random((LOOPED_TEAMS, 20)) < 0.5, np.asfortranarray(failures.numpy())
    teams = teams[teams.sum(1) > 1]
    _, fast = timed(lambda: most_diverse(cofailure_counts(failures), 20))
    ours = focal_diversity(cofailure_counts(failures), torch.tensor(teams).float()).numpy()
    for form in (written_diversity, vectorised_diversity):
        scores, slow = timed(partial(list, map(partial(form, plain), teams)))
        slow, gap = slow * count_teams(20, 20) / len(teams), np.abs(ours - scores).max()
        print_row(f"Focal search; {form.__name__}", f"{fast:.2f}", f"{slow:.0f}", f"{slow / fast:.0f}", f"{gap:.0e}")


def gram_form(embeddings: list[torch.Tensor], focal: int, failed: torch.Tensor) -> list[float]:
    """Eq. 2 on one member's failures, with each member's Gram matrix built once."""
    grams = [(centred := (part := member[failed]) - part.mean(0)) @ centred.T for member in embeddings]
    return [float((grams[focal] * other).sum() / (grams[focal].norm() * other.norm())) for other in grams]


def cka(failure_rate: float) -> None:
    torch.manual_seed(0)
    common, failures = torch.randn(1100, 3584), (torch.rand(1100, 30) < failure_rate).float()
    embeddings = [common + torch.randn_like(common) for _ in range(30)]
    sampled = range(PLAIN_FOCAL_MEMBERS)
    plain, slow = timed(lambda: [gram_form(embeddings, focal, failures[:, focal] > 0) for focal in sampled])
    ours, fast = timed(lambda: focal_similarities(embeddings, failures))
    slow, gap = slow * 30 / len(sampled), (ours[: len(sampled)] - torch.tensor(plain)).abs().max()
    name = f"Focal-CKA, 30 members that each fail {failure_rate:.0%} of rows"
    print_row(name, f"{fast:.2f}", f"{slow:.1f}", f"{slow / fast:.1f}", f"{gap:.0e}")


def enlarged(table: pa.Table, names: list[str], copies: int, members: int) -> pa.Table:
    """More rows and members, as the real ones with noise on their logits."""
    random, rows = np.random.default_rng(0), pa.concat_tables([table] * copies)
    copy = np.repeat(np.arange(copies), len(table))
    columns = {name: rows[name] for name in ("choices", "answer_index", "hint")}
    columns |= {
        name: [f"{text} {number}" for text, number in zip(rows[name].to_pylist(), copy, strict=True)]
        for name in ("id", "group_id", "question")
    }
    for member in range(members):
        logits = np.stack(rows[names[member % len(names)]].to_numpy())
        columns[f"member {member}"] = list(logits + random.normal(0, 0.3, logits.shape))
    return pa.table(columns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pool", type=Path)
    path = parser.parse_args().pool
    pool, table = load_pools(path)["choice"], pq.read_table(path)
    print_row("Work", "Seconds", "Plain form", "Times faster", "Largest difference")
    search(torch.tensor(1 - pool.member_scores[:3000, :20]).float())
    for failure_rate in (0.2, 0.4, 0.6):
        cka(failure_rate)
    for copies, members in ((1, len(pool.names)), (10, len(pool.names)), (1, 100)):
        with tempfile.TemporaryDirectory() as folder:
            pq.write_table(enlarged(table, pool.names, copies, members), records := Path(folder, "records.parquet"))
            _, seconds = timed(partial(fit, records, records.with_name("ensemble")))
        print_row(f"`fit` with its report, {members} members, {copies * len(table):,} rows", f"{seconds:.1f}")


if __name__ == "__main__":
    main()
