"""`evaluate`'s figures as text for people."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..configuration.ensemble_card import TITLES, comparison_rows, percent

SHARES = {"judge": "judge", "verified": "coverage", "wrong among verified": "verified_error"}
NUMBERS = {"members consulted": "members_consulted", "seconds a question": "seconds"}


def format_report(report: Mapping[str, Any]) -> str:
    sections = {title: report[kind] for kind, title in TITLES.items() if kind in report}
    lines = ["Scores are in %, with 95% intervals."]
    lines += [f"Left out: {count:,} of the rows ({reason})" for reason, count in report["left_out"].items()]
    lines += [f"Failed: {len(report['failures']):,} of the rows"] if report["failures"] else []
    for title, figures in (({"All questions": report} if len(sections) > 1 else {}) | sections).items():
        lines += ["", f"{title}: {figures['rows']:,} rows in {figures['groups']:,} groups"]
        lines += _aligned(_headline(figures))
        lines += ["", *_aligned(_comparison(figures))] if "members" in figures else []
        lines += ["", *_aligned(class_rows(figures["classes"]))] if "classes" in figures else []
    if categories := report["categories"]:
        rows = [(name, f"{own['rows']:,}", percent(own["score"])) for name, own in categories.items()]
        lines += ["", *_aligned([("category", "rows", report["metric"]), *rows])]
    return "\n".join(lines)


def _headline(figures: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [
        (figures["metric"], percent(figures["score"])),
        *((label, percent(figures[key])) for label, key in SHARES.items() if figures.get(key)),
        *((name, f"{100 * value:.1f}") for name, value in figures.get("driving", {}).items()),
        *((label, f"{figures[key]:.2f}") for label, key in NUMBERS.items() if key in figures),
        *((f"{key} rows", f"{figures[key]:,}") for key in ("unanswered", "unparsed") if figures[key]),
    ]


def _comparison(figures: Mapping[str, Any]) -> list[tuple[str, ...]]:
    timed = {"ensemble": figures, **figures["members"]} if "seconds" in figures else {}
    return [
        ("", figures["metric"], "ensemble's gain", "seconds" if timed else ""),
        *((*row, f"{timed[row[0]]['seconds']:.2f}" if row[0] in timed else "") for row in comparison_rows(figures)),
    ]


def class_rows(classes: Mapping[str, Any]) -> list[tuple[str, ...]]:
    """With a header. The last column is that class's row of the confusion matrix, without its zeros."""
    rows: list[tuple[str, ...]] = [("class", "rows", "recall", "verified as another", "answered as")]
    for name, own in classes.items():
        answers = ", ".join(f"{answer or 'nothing'} {count:,}" for answer, count in own["answered_as"].items())
        rows.append((name, f"{own['rows']:,}", percent(own["recall"]), percent(own["verified_misses"]), answers))
    return rows


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows
    ]
