"""Searches a pool for the fittest team, by brute force or by a genetic algorithm."""

import math
from collections.abc import Iterator, Mapping
from itertools import batched, combinations

import numpy as np
import pygad
import torch
from numpy.typing import NDArray

from ..configuration.manifest import SearchLog
from .diversity import focal_diversity
from .fitness import TeamFitness

SEARCHES = ("auto", "brute", "genetic")
FLAT_GENERATIONS = 100
# "auto" is exact up to this many teams: many where the closed form alone is needed, fewer where rows are visited.
CLOSED_FORM_TEAMS = 2**22
VISITED_TEAMS = 5_000
MAX_BRUTE_TEAMS = 2**27


def count_teams(members: int, max_size: int) -> int:
    return sum(math.comb(members, size) for size in range(2, min(members, max_size) + 1))


def every_team(members: int, max_size: int) -> Iterator[torch.Tensor]:
    """All teams of two or more, smallest first, in chunks."""
    for size in range(2, min(members, max_size) + 1):
        for chunk in batched(combinations(range(members), size), 4096, strict=False):
            yield torch.zeros(len(chunk), members).scatter(1, torch.tensor(chunk), 1)


def most_diverse(counts: torch.Tensor, max_size: int) -> torch.Tensor:
    """The team with the highest focal diversity, from every subset of one half joined with every one of the other."""
    members = len(counts)
    half = members // 2
    low = _subsets(0, half, members)
    high = _subsets(half, members, members)
    best_score = -math.inf
    best_team = low[0]
    for chunk in high.split(max(1, 2**18 // len(low))):
        sizes = chunk.sum(1, keepdim=True) + low.sum(1)
        scores = focal_diversity(counts, chunk, low) - 1e-6 * sizes  # of equal teams, the smaller
        scores[(sizes < 2) | (sizes > max_size)] = -math.inf
        if scores.max() > best_score:
            row, column = divmod(int(scores.argmax()), len(low))
            best_score = float(scores.max())
            best_team = chunk[row] + low[column]
    return best_team


def _subsets(start: int, stop: int, members: int) -> torch.Tensor:
    """`(subsets, members)` every subset of the members from `start` up to `stop`."""
    bit_masks = torch.arange(2 ** (stop - start))[:, None] << start
    return ((bit_masks >> torch.arange(members)) & 1).float()


def brute_force(scores: TeamFitness, weights: Mapping[str, float], max_size: int) -> torch.Tensor:
    members = len(scores.records.names)
    count = count_teams(members, max_size)
    if count > MAX_BRUTE_TEAMS:
        raise ValueError(f"Brute force would score {count:,} teams; lower --max-members or use the genetic search.")
    if list(weights) == ["focal_diversity"] and 2**members < 50 * count:
        return most_diverse(scores.counts, max_size)
    winners = torch.stack([teams[scores.fitness(weights, teams).argmax()] for teams in every_team(members, max_size)])
    return winners[scores.fitness(weights, winners).argmax()]


def genetic(scores: TeamFitness, weights: Mapping[str, float], max_size: int, seed: int) -> tuple[torch.Tensor, int]:
    """The fittest team seen, and the generations it took to see no better for `FLAT_GENERATIONS`."""
    members = len(scores.records.names)
    random = np.random.default_rng(seed)
    known: dict[tuple[int, ...], float] = {}

    def fitness(_search: pygad.GA, solutions: NDArray, _positions: list[int]) -> list[float]:
        teams = [tuple(map(int, solution)) for solution in solutions]
        new = [team for team in dict.fromkeys(teams) if team not in known and 2 <= sum(team) <= max_size]
        if new:
            values = scores.fitness(weights, torch.tensor(new).float())
            known.update(zip(new, values.tolist(), strict=True))
        # A team of the wrong size ranks below all others, and the lower the further it is from a pair.
        return [known.get(team, -1.0 - abs(sum(team) - 2)) for team in teams]

    def mutate(offspring: NDArray, _search: pygad.GA) -> NDArray:
        # Dropping and adding about one member each keeps teams small, where flipping every gene alike would not.
        sizes = offspring.sum(1, keepdims=True)
        chance = np.where(offspring, 0.6 / np.maximum(sizes, 1), 0.6 / np.maximum(members - sizes, 1))
        return np.where(random.random(offspring.shape) < chance, 1 - offspring, offspring)

    sizes = random.integers(2, min(members, max_size, 8) + 1, size=(64, 1))
    search = pygad.GA(
        num_generations=5000,
        num_parents_mating=24,
        initial_population=(random.random((64, members)).argsort(1) < sizes).astype(int),
        fitness_func=fitness,
        fitness_batch_size=64,
        gene_type=int,
        parent_selection_type="tournament",
        crossover_type="uniform",
        mutation_type=mutate,
        keep_elitism=2,
        stop_criteria=f"saturate_{FLAT_GENERATIONS}",
        random_seed=seed,
        suppress_warnings=True,
    )
    search.run()
    fittest = max(known, key=lambda team: (known[team], -sum(team)))
    return torch.tensor(fittest).float(), search.generations_completed


def prune(
    scores: TeamFitness, fitness: str | Mapping[str, float], max_size: int, search: str = "auto", seed: int = 0
) -> tuple[list[str], SearchLog]:
    """The fittest team of two or more, and a log of the search for the manifest."""
    names = scores.records.names
    weights = scores.weights(fitness)
    if search not in SEARCHES:
        raise ValueError(f"Unknown search {search!r}; the searches are {', '.join(SEARCHES)}.")
    if min(len(names), max_size) < 2:
        raise ValueError("The paper's pruning needs teams of at least two members.")
    exact_up_to = CLOSED_FORM_TEAMS if list(weights) == ["focal_diversity"] else VISITED_TEAMS
    log: SearchLog = {"weights": weights, "teams": count_teams(len(names), max_size), "search": "brute"}
    if search == "brute" or (search == "auto" and log["teams"] <= exact_up_to):
        team = brute_force(scores, weights, max_size)
    else:
        team, generations = genetic(scores, weights, max_size, seed)
        log |= {"search": "genetic", "generations": generations}
    if scores.similarities is None:
        log["note"] = "Not every member has visual embeddings, so Focal-CKA was not used."
    log["scores"] = {name: float(scores.term(name, team[None])) for name in weights}
    log["fitness"] = float(scores.fitness(weights, team[None]))
    log["dropped"] = _reasons_for_dropping(scores, weights, team, log["fitness"], max_size)
    return [name for name, kept in zip(names, team, strict=True) if kept], log


def _reasons_for_dropping(
    scores: TeamFitness, weights: Mapping[str, float], team: torch.Tensor, team_fitness: float, max_size: int
) -> dict[str, str]:
    names = scores.records.names
    teams_with_each = torch.maximum(team, torch.eye(len(names)))
    fitness_with_each = scores.fitness(weights, teams_with_each).tolist()
    ending = ", and the team is full" if team.sum() == max_size else ""
    return {
        name: f"with it the team's fitness is {fitness:.4f}, against {team_fitness:.4f}{ending}"
        for name, fitness, kept in zip(names, fitness_with_each, team, strict=True)
        if not kept
    }
