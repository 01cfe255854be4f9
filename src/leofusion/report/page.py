"""Lays out the report: one file, with its figures inside it."""

import base64
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ..calibration.outcomes import Outcomes
from ..configuration.configuration_v3fusion import Kind, TaskConfig, V3FusionConfig
from ..configuration.ensemble_card import TITLES, comparison_rows, percent, summary_lines
from ..configuration.manifest import MemberFigures
from ..evaluation.classes import Classes, confusion_matrix
from ..evaluation.intervals import share
from ..evaluation.metrics import RIGHT
from ..evaluation.table import class_rows
from ..records.record_set import RecordSet
from ..selection.diversity import error_correlation
from ..selection.fitness import TeamFitness
from . import plots

HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>V3Fusion fit report</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; color: #111 }
table { border-collapse: collapse } th, td { text-align: left; padding: .15rem .9rem .15rem 0 }
th { border-bottom: 1px solid #999 } img { max-width: 100% }
</style>
<h1>V3Fusion fit report</h1>
<p>Scores are in percent, with 95% intervals that count groups. Each row was answered by a head that did not see
it. The verification threshold was set on those rows.</p>"""
MAX_DRAWN_MEMBERS = 40


@dataclass
class Findings:
    """What the report draws for one kind of question, besides the manifest. `outcomes` are the held-out rows'."""

    development: RecordSet
    outcomes: Outcomes
    classes: Classes
    probed: Mapping[str, NDArray]  # by member, the development rows' scores under a probe of its own


def write_report(path: Path, config: V3FusionConfig, findings: Mapping[Kind, Findings]) -> None:
    sections = [part for kind, found in findings.items() for part in _section(config, kind, found)]
    path.write_text("\n".join([HEAD, *sections, "</html>"]), encoding="utf-8")


def _section(config: V3FusionConfig, kind: Kind, found: Findings) -> Iterator[str]:
    task = config.task(kind)
    manifest = config.manifest[kind]
    figures = manifest["held_out"]
    confidences = found.outcomes.confidences(task.policy())
    yield f"<h2>{TITLES[kind]}</h2>"
    yield from (f"<p>{escape(line)}</p>" for line in summary_lines(config, kind))
    yield _figure("Members, voting and the ensemble", plots.scores(figures, task), "The team's members are blue.")
    yield _table(("", "Score", "Ensemble's gain"), comparison_rows(figures["score"], figures))
    yield from _categories(task, found)
    yield from _classes(task, found)
    yield _figure("Risk against coverage", plots.risk(confidences, task))
    yield _figure("Accuracy against cost", plots.cost(manifest, task), "Each grey point is a member alone.")
    yield _table(
        ("Budget", "Members consulted", "Score", "Verified"),
        (
            (f"{policy.cost:g}", f"{own['members_consulted']:.2f}", percent(own["score"]), percent(own["coverage"]))
            for policy, own in zip(task.policies, figures["policies"], strict=True)
        ),
    )
    if len(task.team) > 1:
        histogram = plots.uncertainty(found.outcomes.uncertainty, confidences.wrong, task.uncertainty_threshold)
        yield _figure("Uncertainty threshold", histogram)
    if len(found.development.names) > 1:
        yield from _diversity(task.team, manifest["pool"], found)
    if manifest["dropped"]:
        yield "<h3>Dropped members</h3>" + _table(("Member", "Why"), manifest["dropped"].items())


def _diversity(team: list[str], pool: Mapping[str, MemberFigures], found: Findings) -> Iterator[str]:
    ranked = sorted(found.development.names, key=lambda name: (name not in team, -pool[name]["score"]))
    names = ranked[: max(MAX_DRAWN_MEMBERS, len(team))]
    scores = np.stack([found.probed[name] for name in names], axis=1) if found.probed else None
    fitness = TeamFitness(found.development.take(names=names), scores)
    correlation = plots.matrix(error_correlation(fitness.failures), names, "correlation")
    yield _figure("Error correlation", correlation, "The team comes first, then the others from the most accurate.")
    if fitness.similarities is None:
        yield "<h3>CKA</h3><p>Not every member has visual embeddings in these records.</p>"
    else:
        note = "Each row compares visual embeddings on the questions that its member fails."
        yield _figure("CKA", plots.matrix(fitness.similarities, names, "linear CKA"), note)
    yield _figure("Team surface", plots.surface(fitness, team))


def _categories(task: TaskConfig, found: Findings) -> Iterator[str]:
    """A document's fields are categories too."""
    outcomes = found.outcomes
    categories = np.array([row["category"] or "" for row in outcomes.rows])
    if len(set(categories)) < 2:
        return
    scores = outcomes.under(task.policy(), outcomes.scores)
    verified = outcomes.verified(task, task.policy())
    rows = []
    for name in sorted(set(categories)):
        own = categories == name
        shares = (percent(share(values[own], outcomes.groups[own])) for values in (scores, verified))
        rows.append((name, f"{own.sum():,}", *shares, f"{np.sum(verified & own & (scores < RIGHT)):,}"))
    yield "<h3>Fields and categories</h3>" + _table(("", "Rows", "Score", "Verified", "Verified and wrong"), rows)


def _classes(task: TaskConfig, found: Findings) -> Iterator[str]:
    if not found.classes.names:
        return
    outcomes = found.outcomes
    policy = task.policy()
    picks = outcomes.under(policy, outcomes.picks)
    said = [(row["choices"] or [])[pick] for row, pick in zip(outcomes.rows, picks, strict=True)]
    figures = found.classes.figures(outcomes.rows, said, outcomes.verified(task, policy), outcomes.groups)
    header, *rows = (row[:-1] for row in class_rows(figures))
    yield "<h3>Classes</h3>" + _table(list(map(str.capitalize, header)), rows)
    answers, counts = confusion_matrix(figures)
    cells = ([name, *(str(count or "") for count in own)] for name, own in zip(figures, counts, strict=True))
    yield "<h3>Confusion matrix</h3><p>A row is the right class, and a column the answer.</p>"
    yield f'<div style="overflow-x: auto">{_table(["", *answers], cells)}</div>'


def _figure(title: str, figure: Figure, note: str = "") -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=110)
    image = f'<img alt="{title}" src="data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}">'
    return f"<h3>{title}</h3><p>{note}</p>{image}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [("th", header), *(("td", row) for row in rows)]
    cells = ("".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) for tag, row in lines)
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in cells) + "</table>"
