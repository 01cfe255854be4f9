"""`evaluate`'s figures as text for people."""

from collections.abc import Mapping, Sequence

from ..configuration.ensemble_card import TITLES, comparison_rows, percent
from ..configuration.manifest import Comparison
from .figures import ClassFigures, Evaluation, FurtherFigures, KindFigures, ScoreFigures


def format_report(report: Evaluation) -> str:
    """What the command `evaluate` prints.

    Example:
        >>> print(format_report(leofusion.evaluate("my-ensemble", "test.parquet")))
    """
    lines = ["Scores are in %, with 95% intervals."]
    lines += [f"Left out: {count:,} of the rows ({reason})" for reason, count in report["left_out"].items()]
    if report["failures"]:
        lines.append(f"Failed: {len(report['failures']):,} of the rows")
    kinds = [kind for kind in TITLES if kind in report]
    if len(kinds) > 1:
        lines += _headline("All questions", report, FurtherFigures())
    for kind in kinds:
        figures = report[kind]
        lines += _headline(TITLES[kind], figures, figures)
        if "members" in figures:
            lines += ["", *_aligned(_comparison(figures))]
        if "classes" in figures:
            lines += ["", *_aligned(class_rows(figures["classes"]))]
    if report["categories"]:
        rows = [(name, f"{own['rows']:,}", percent(own["score"])) for name, own in report["categories"].items()]
        lines += ["", *_aligned([("category", "rows", report["metric"]), *rows])]
    return "\n".join(lines)


def _headline(title: str, figures: ScoreFigures, further: FurtherFigures) -> list[str]:
    shares = {
        figures["metric"]: figures["score"],
        "judge": further.get("judge"),
        "verified": further.get("coverage"),
        "wrong among verified": further.get("verified_error"),
    }
    means = {"members consulted": further.get("members_consulted"), "seconds a question": further.get("seconds")}
    counts = {"unanswered rows": figures["unanswered"], "unparsed rows": figures["unparsed"]}
    rows = [(label, percent(interval)) for label, interval in shares.items() if interval]
    rows += [(name, f"{100 * value:.1f}") for name, value in further.get("driving", {}).items()]
    rows += [(label, f"{mean:.2f}") for label, mean in means.items() if mean is not None]
    rows += [("cost a question", f"{further['cost']:.3g}")] if "cost" in further else []
    rows += [(label, f"{count:,}") for label, count in counts.items() if count]
    return ["", f"{title}: {figures['rows']:,} rows in {figures['groups']:,} groups", *_aligned(rows)]


def _comparison(figures: KindFigures) -> list[tuple[str, ...]]:
    seconds = {}
    if "seconds" in figures:
        seconds["ensemble"] = f"{figures['seconds']:.2f}"
        seconds |= {name: f"{member['seconds']:.2f}" for name, member in figures["members"].items()}
    costs = {}
    if "cost" in figures:
        costs["ensemble"] = f"{figures['cost']:.3g}"
        costs |= {name: f"{member['cost']:.3g}" for name, member in figures["members"].items()}
    rivals = Comparison(members=figures["members"], baselines=figures["baselines"])
    header = ("", figures["metric"], "ensemble's gain", "seconds" if seconds else "", "cost" if costs else "")
    rows = [(*row, seconds.get(row[0], ""), costs.get(row[0], "")) for row in comparison_rows(figures["score"], rivals)]
    return [header, *rows]


def class_rows(classes: Mapping[str, ClassFigures]) -> list[tuple[str, ...]]:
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
