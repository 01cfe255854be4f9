"""An ensemble's model card, written from its config."""

import html
import os
import re

from .configuration_v3fusion import TASK, Kind, V3FusionConfig
from .manifest import Comparison, Interval, TaskManifest

TITLES: dict[Kind, str] = {"choice": "Multiple choice", "open": "Open questions"}
HEADER = f"""---
library_name: transformers
pipeline_tag: visual-question-answering
tags:
- leofusion
- v3fusion
---

# V3Fusion ensemble

A team of vision-language models whose answers are fused, made with leofusion. It holds no member's weights.

```python
from transformers import pipeline

vqa = pipeline("{TASK}", model="<this repository or folder>", trust_remote_code=True)
vqa(image="chart.png", question="Which year is highest?", choices=["2019", "2020"])
```

After `import leofusion`, `trust_remote_code` is not needed.
"""


def percent(interval: Interval, sign: str = "") -> str:
    def written(share: float) -> str:
        return f"{100 * share:{sign}.1f}"

    return f"{written(interval['value'])} ({written(interval['low'])} to {written(interval['high'])})"


def summary_lines(config: V3FusionConfig, kind: Kind) -> list[str]:
    task = config.task(kind)
    manifest = config.manifest[kind]
    figures = manifest["held_out"]
    rows = f"{figures['rows']:,} {'cross-validated' if manifest.get('cross_fitted') else 'held-out'} rows"
    team = f"{TITLES[kind]}: the team is {', '.join(task.team)}"
    consulted = f"with {figures['members_consulted']:.2f} members consulted a question"
    if task.teacher:
        lines = [
            f"{team}, and {task.teacher} answers the rest.",
            f"On {rows} its agreement with that teacher is {percent(figures['score'])}, {consulted}. "
            "No label was used, so nothing here says how often either is correct.",
        ]
    else:
        best = figures["best_member"]
        gain = f"a gain of {percent(figures['members'][best]['gain'], '+')} over {best}"
        lines = [f"{team}.", f"On {rows} its {task.metric} is {percent(figures['score'])}, {gain}, {consulted}."]
    lines += _cost_lines(manifest, task.teacher)
    if manifest.get("refitted_on_all_rows") and figures["unverified"]:
        lines.append("The head was then trained again with those rows too.")
    if task.stale:
        return [*lines, "A member has changed since. Until it is recalibrated, it gives no score and verifies nothing."]
    verified = f"{100 * figures['coverage']['value']:.0f}% of those rows are verified"
    if task.rule == "uncertainty":
        return [*lines, f"{verified}: their uncertainty is below Algorithm 1's threshold, which bounds no error rate."]
    promise = f"on data like them, at most {task.max_error:.1%} of verified answers are wrong, with 90% confidence"
    if task.teacher:
        verified = f"{100 * figures['coverage']['value']:.0f}% of those rows are answered without the teacher"
        promise = promise.replace("verified answers are wrong", "all answers differ from its own")
    lines.append(figures["unverified"] or f"{verified}: {promise}.")
    if task.protected and not figures["unverified"]:
        lines.append("Some recurring questions are never verified, since a class has too few labels to be protected.")
    return [*lines, manifest["advice"]] if "advice" in manifest else lines


def _cost_lines(manifest: TaskManifest, teacher: str | None) -> list[str]:
    unit = manifest.get("cost_unit", "calls")
    if unit == "calls":
        return []
    cost = manifest["held_out"]["mean_cost"]
    line = f"A question takes {cost:.3g} seconds" if unit == "seconds" else f"A question costs {cost:.3g}"
    if teacher is None:
        return [f"{line}."]
    share = cost / manifest["pool"][teacher]["cost"]
    return [f"{line}, {share:.0%} of the teacher's{': ask the teacher alone instead' if share >= 1 else ''}."]


def comparison_rows(score: Interval, rivals: Comparison) -> list[tuple[str, str, str]]:
    """Name, score and the ensemble's gain: the ensemble, the label-free baselines, then members from the best."""
    baselines = sorted(rivals["baselines"].items())
    members = sorted(rivals["members"].items(), key=lambda item: (-item[1]["score"]["value"], item[0]))
    rows = [("ensemble", percent(score), "")]
    for name, rival in baselines + members:
        rows.append((name, percent(rival["score"]), percent(rival["gain"], "+")))
    return rows


def ensemble_card(config: V3FusionConfig) -> str:
    manifest = config.manifest
    lines = [HEADER, "## Members\n", "| Member | Model | Revision |", "|---|---|---|"]
    for member in config.member_configs:
        model = member.model or "bound by the caller"
        if os.path.isabs(model):
            model = "a local folder"
        lines.append(_table_row(member.name, model, member.revision or ""))
    if not config.tasks:
        unfitted = "Nothing was fitted: it averages probabilities, or takes the answer that the others agree with most."
        return "\n".join([*lines, "", f"{unfitted} It gives no `score` and verifies nothing.", ""])
    is_taught = any(config.task(kind).teacher for kind in config.tasks)
    source = "questions, as a teacher answered them" if is_taught else "labelled questions"
    lines += [
        "\n## Data\n",
        _plain(manifest.get("data") or f"The heads learned from the author's {source}."),
        f"\nThey were fitted by the {manifest['recipe']} recipe on the members' outputs for {config.fitted_rows:,} "
        "questions. No row is stored: question fingerprints, words and answer counts are kept as hashes, and each "
        "picture as a sketch of 64 bytes. A hash does not hide a text that someone can guess.",
    ]
    if config.question is not None:
        lines.append("The config holds the one question that they were fitted on, and its options, as text.")
    if config.fields:
        lines.append("The config holds the names and questions of the fields that they were fitted on, as text.")
    if config.namer is not None:
        lines.append(
            f"Where the question is only which of some things a picture shows, {_plain(config.namer)} answers."
        )
    for kind in sorted(config.tasks):
        figures = manifest[kind]["held_out"]
        lines += [f"\n## {TITLES[kind]}\n", *map(_plain, summary_lines(config, kind))]
        measure = "Agreement" if is_taught else "Score"
        lines += [f"\n| | {measure}, % (95% interval) | Ensemble's gain |", "|---|---|---|"]
        lines += [_table_row(*row) for row in comparison_rows(figures["score"], figures)]
    return "\n".join([*lines, ""])


def _plain(text: str) -> str:
    return re.sub(r"([|\[\]`*\\])", r"\\\1", html.escape(" ".join(text.split()), quote=False))


def _table_row(*cells: str) -> str:
    return f"| {' | '.join(map(_plain, cells))} |"
