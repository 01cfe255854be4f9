"""The report's figures."""

from collections.abc import Sequence

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..calibration.adaptive_threshold import adaptive_threshold
from ..calibration.error_bound import Confidences
from ..configuration.configuration_v3fusion import TaskConfig
from ..configuration.manifest import HeldOutFigures, TaskManifest
from ..selection.fitness import TeamFitness

OURS = "#c2410c"
TEAM = "#1d4ed8"
OTHER = "#6b7280"
SURFACE_TEAMS = 1200
MOST_NAMED = 8  # points of a plot
LABEL_CHARACTERS = 36


def _axes(width: float = 7, height: float = 4, **labels: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height), layout="constrained")
    axes = figure.subplots()
    axes.set(**labels)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _label(name: str) -> str:
    """Short enough to fit, and with no `$` to start mathematics."""
    if len(name) > LABEL_CHARACTERS:
        name = "…" + name[-LABEL_CHARACTERS:]
    return name.replace("$", r"\$")


def scores(figures: HeldOutFigures, task: TaskConfig) -> Figure:
    rivals = [
        (name, rival["score"], TEAM if name in task.team else OTHER) for name, rival in figures["members"].items()
    ]
    rivals += [(f"[{name}]", rival["score"], "black") for name, rival in figures["baselines"].items()]
    rows = sorted([*rivals, ("[ensemble]", figures["score"], OURS)], key=lambda row: row[1]["value"])
    figure, axes = _axes(7, 1 + 0.22 * len(rows), xlabel=f"{task.metric}, %")
    for height, (_, interval, colour) in enumerate(rows):
        axes.plot([100 * interval["low"], 100 * interval["high"]], [height, height], color=colour)
        axes.plot(100 * interval["value"], height, "o", color=colour)
    axes.set_yticks(range(len(rows)), [_label(name) for name, _, _ in rows], fontsize=8)
    axes.set_ylim(-1, len(rows))
    axes.grid(alpha=0.25)
    return figure


def matrix(values: torch.Tensor, names: Sequence[str], label: str) -> Figure:
    side = 4 + 0.17 * len(names)
    figure, axes = _axes(side + 1, side)
    off_diagonal = np.where(np.eye(len(names), dtype=bool), np.nan, values.numpy())
    image = axes.imshow(off_diagonal, cmap="viridis")
    figure.colorbar(image, label=label, shrink=0.6)
    axes.set_xticks(range(len(names)), list(map(_label, names)), rotation=90, fontsize=8)
    axes.set_yticks(range(len(names)), list(map(_label, names)), fontsize=8)
    if len(names) <= 8:
        for (row, column), value in np.ndenumerate(values.numpy()):
            box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0}
            axes.text(column, row, f"{value:.2f}", ha="center", va="center", fontsize=8, bbox=box)
    return figure


def surface(fitness: TeamFitness, team: Sequence[str]) -> Figure:
    """Random teams of two to six, as in the paper's Figure 3."""
    names = fitness.records.names
    random = np.random.default_rng(0)
    sizes = random.integers(2, min(6, len(names)) + 1, (SURFACE_TEAMS, 1))
    drawn = np.unique(random.random((SURFACE_TEAMS, len(names))).argsort(1) < sizes, axis=0)
    chosen = [name in team for name in names]
    teams = torch.tensor([*drawn.tolist(), chosen]).float()
    diversity = fitness.fitness({"focal_diversity": 1}, teams)
    voting = fitness.fitness({"voting": 1}, teams)
    has_cka = fitness.similarities is not None
    shade = fitness.term("focal_cka", teams) if has_cka else teams.sum(1)
    figure, axes = _axes(xlabel="focal diversity", ylabel="plurality voting, %")
    dots = axes.scatter(diversity[:-1], 100 * voting[:-1], c=shade[:-1], s=12, alpha=0.7)
    figure.colorbar(dots, label="Focal-CKA" if has_cka else "members")
    if len(team) > 1:
        axes.plot(diversity[-1], 100 * voting[-1], "*", color=OURS, markersize=16, label="the team")
        axes.legend()
    return figure


def uncertainty(values: np.ndarray, wrong: np.ndarray, threshold: float | None) -> Figure:
    figure, axes = _axes(xlabel="mutual information of the whole team (Eq. 6)", ylabel="rows")
    axes.hist([values[~wrong], values[wrong]], bins=30, stacked=True, color=[TEAM, OURS], label=["right", "wrong"])
    label = "Algorithm 1's threshold"
    if threshold is None:
        threshold = adaptive_threshold(values)
        label += " (not used)"
    axes.axvline(threshold, color="black", label=label)
    axes.legend()
    return figure


def risk(answers: Confidences, task: TaskConfig) -> Figure:
    wrong = answers.wrong[np.argsort(-answers.confidence, kind="stable")]
    counts = np.arange(1, len(wrong) + 1)
    figure, axes = _axes(xlabel="most confident share of rows, %", ylabel="wrong among them, %")
    axes.plot(100 * counts / len(wrong), 100 * wrong.cumsum() / counts, color=TEAM)
    if task.max_error is not None:
        axes.axhline(100 * task.max_error, color=OTHER, linestyle="--", label="the bound")
        threshold = task.policy().threshold
        if threshold is not None:
            axes.axvline(100 * np.mean(answers.confidence >= threshold), color=OURS, label="verified up to here")
        axes.legend()
    return figure


def cost(manifest: TaskManifest, task: TaskConfig) -> Figure:
    figures = manifest["held_out"]
    measure = f"agreement with {_label(task.teacher)}" if task.teacher else task.metric
    figure, axes = _axes(xlabel=f"{manifest['cost_unit']} a question", ylabel=f"{measure}, %")
    alone = {
        name: (manifest["pool"][name]["cost"], 100 * own["score"]["value"]) for name, own in figures["members"].items()
    }
    axes.plot(*zip(*alone.values(), strict=True), "o", color=OTHER, alpha=0.5, label="members alone")
    for name in alone if len(alone) <= MOST_NAMED else task.members:
        axes.annotate(_label(name), alone[name], xytext=(4, 4), textcoords="offset points", fontsize=7, color=OTHER)
    points = [(policy["mean_cost"], 100 * policy["score"]["value"]) for policy in figures["policies"]]
    axes.plot(*zip(*points, strict=True), "o-", color=TEAM, label="policies")
    axes.plot(*points[task.default_policy], "*", color=OURS, markersize=16, label="the default")
    axes.legend()
    return figure
