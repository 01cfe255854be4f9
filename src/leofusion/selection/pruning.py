"""Searches a pool for the fittest team, by brute force or by a genetic algorithm."""

import math
from collections.abc import Iterator, Mapping
from itertools import combinations, islice
from typing import Any

import numpy as np
import pygad
import torch

from ..configuration.manifest import SearchLog
from .diversity import focal_diversity
from .fitness import TeamFitness

SEARCHES = ("auto", "brute", "genetic")
FLAT_GENERATIONS = 100
# "auto" is exact up to this many teams: many where the closed form alone is needed, fewer where rows are visited.
CLOSED_FORM_TEAMS, VISITED_TEAMS = 2**22, 5_000
MAX_BRUTE_TEAMS = 2**27


def count_teams(members: int, max_size: int) -> int:
    return sum(math.comb(members, size) for size in range(2, min(members, max_size) + 1))


def every_team(members: int, max_size: int) -> Iterator[torch.Tensor]:
    """All teams of two or more, smallest first, in chunks."""
    for size in range(2, min(members, max_size) + 1):
        teams = combinations(range(members), size)
        while chunk := list(islice(teams, 4096)):
            yield torch.zeros(len(chunk), members).scatter(1, torch.tensor(chunk), 1)


def most_diverse(counts: torch.Tensor, max_size: int) -> torch.Tensor:
    """The team with the highest focal diversity, from every subset of one half joined with every one of the other."""
    members, half = len(counts), len(counts) // 2
    low, high = (
        ((torch.arange(2**width)[:, None] << shift) >> torch.arange(members) & 1).float()
        for width, shift in ((half, 0), (members - half, half))
    )
    best, team = -math.inf, low[0]
    for some in high.split(max(1, 2**18 // len(low))):
        sizes = some.sum(1, keepdim=True) + low.sum(1)
        scores = focal_diversity(counts, some, low) - 1e-6 * sizes  # of equal teams, the smaller
        scores[(sizes < 2) | (sizes > max_size)] = -math.inf
        if scores.max() > best:
            row, column = divmod(int(scores.argmax()), len(low))
            best, team = float(scores.max()), some[row] + low[column]
    return team


def brute_force(scores: TeamFitness, weights: Mapping[str, float], max_size: int) -> torch.Tensor:
    members = len(scores.records.names)
    if (count := count_teams(members, max_size)) > MAX_BRUTE_TEAMS:
        raise ValueError(f"Brute force would score {count:,} teams; lower --max-members or use the genetic search.")
    if list(weights) == ["focal_diversity"] and 2**members < 50 * count:
        return most_diverse(scores.counts, max_size)
    winners = torch.stack([teams[scores.fitness(weights, teams).argmax()] for teams in every_team(members, max_size)])
    return winners[scores.fitness(weights, winners).argmax()]


def genetic(scores: TeamFitness, weights: Mapping[str, float], max_size: int, seed: int) -> tuple[torch.Tensor, int]:
    """The fittest team seen, and the generations it took to see no better for `FLAT_GENERATIONS`."""
    members, known = len(scores.records.names), dict[tuple[int, ...], float]()

    def fitness(_: Any, solutions: Any, __: Any) -> list[float]:
        teams = [tuple(map(int, solution)) for solution in solutions]
        if new := [team for team in dict.fromkeys(teams) if team not in known and 2 <= sum(team) <= max_size]:
            known.update(zip(new, scores.fitness(weights, torch.tensor(new).float()).tolist(), strict=True))
        return [known.get(team, -1.0 - abs(sum(team) - 2)) for team in teams]

    def mutate(offspring: Any, _: Any) -> Any:
        # Dropping and adding about one member each keeps teams small, where flipping every gene alike would not.
        sizes = offspring.sum(1, keepdims=True)
        chance = np.where(offspring, 0.6 / np.maximum(sizes, 1), 0.6 / np.maximum(members - sizes, 1))
        return np.where(random.random(offspring.shape) < chance, 1 - offspring, offspring)

    random = np.random.default_rng(seed)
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
    return torch.tensor(max(known, key=lambda team: (known[team], -sum(team)))).float(), search.generations_completed


def prune(
    scores: TeamFitness, fitness: str | Mapping[str, float], max_size: int, search: str = "auto", seed: int = 0
) -> tuple[list[str], SearchLog]:
    """The fittest team of two or more, and a log of the search for the manifest."""
    names, weights = scores.records.names, scores.weights(fitness)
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
    with_each = scores.fitness(weights, torch.maximum(team, torch.eye(len(names)))).tolist()
    log["dropped"] = {
        name: f"with it the team's fitness is {fitness:.4f}, against {log['fitness']:.4f}"
        + (", and the team is full" if team.sum() == max_size else "")
        for name, fitness, kept in zip(names, with_each, team, strict=True)
        if not kept
    }
    return [name for name, kept in zip(names, team, strict=True) if kept], log
