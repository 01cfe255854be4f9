"""An ensemble's model card, written from its config."""

import html
import os
import re
from collections.abc import Mapping
from typing import Any

from .configuration_v3fusion import TASK, V3FusionConfig

TITLES = {"choice": "Multiple choice", "open": "Open questions"}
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


def percent(interval: Mapping[str, float], sign: str = "") -> str:
    value, low, high = (f"{100 * interval[key]:{sign}.1f}" for key in ("value", "low", "high"))
    return f"{value} ({low} to {high})"


def summary_lines(config: V3FusionConfig, kind: str) -> list[str]:
    track, figures = config.track(kind), (config.manifest or {})[kind]["held_out"]
    best = figures["best_member"]
    lines = [
        f"{TITLES[kind]}: the team is {', '.join(track.team)}.",
        f"On {figures['rows']:,} held-out rows its {track.metric} is {percent(figures['score'])}, a gain of "
        f"{percent(figures['members'][best]['gain'], '+')} over {best}, with "
        f"{figures['members_consulted']:.2f} members consulted a question.",
    ]
    if (config.manifest or {})[kind].get("refitted_on_all_rows") and figures["unverified"]:
        lines.append("The head was then trained again with those rows too.")
    if track.stale:
        return [*lines, "A member has changed since. Until it is recalibrated, it gives no score and verifies nothing."]
    verified = f"{100 * figures['coverage']['value']:.0f}% of those rows are verified"
    if track.rule == "uncertainty":
        return [*lines, f"{verified}: their uncertainty is below Algorithm 1's threshold, which bounds no error rate."]
    promise = f"on data like them, at most {track.max_error:.1%} of verified answers are wrong, with 90% confidence"
    return [*lines, figures["unverified"] or f"{verified}: {promise}."]


def comparison_rows(figures: Mapping[str, Any]) -> list[tuple[str, str, str]]:
    """Name, score and the ensemble's gain: the ensemble, the label-free baselines, then members from the best."""
    members = sorted(figures["members"].items(), key=lambda item: (-item[1]["score"]["value"], item[0]))
    rivals = [*sorted(figures["baselines"].items()), *members]
    own = ("ensemble", percent(figures["score"]), "")
    return [own, *((name, percent(rival["score"]), percent(rival["gain"], "+")) for name, rival in rivals)]


def ensemble_card(config: V3FusionConfig) -> str:
    manifest = config.manifest or {}
    lines = [HEADER, "## Members\n", "| Member | Model | Revision |", "|---|---|---|"]
    for spec in config.member_specs:
        model = "a local folder" if spec.model and os.path.isabs(spec.model) else spec.model or "bound by the caller"
        lines.append(_table_row(spec.name, model, spec.revision or ""))
    if not config.tracks:
        unfitted = "Nothing was fitted: it averages probabilities, or takes the answer that the others agree with most."
        return "\n".join([*lines, "", f"{unfitted} It gives no `score` and verifies nothing.", ""])
    lines += [
        "\n## Data\n",
        _plain(manifest.get("data") or "The heads learned from the author's labelled questions."),
        f"\nThey were fitted by the {manifest['recipe']} recipe on the members' outputs for {config.fitted_rows:,} "
        "questions. No row is stored: question fingerprints, words and answer counts are kept as hashes, and each "
        "picture as a sketch of 64 bytes. A hash does not hide a text that someone can guess.",
    ]
    for kind in sorted(config.tracks):
        lines += [f"\n## {TITLES[kind]}\n", *map(_plain, summary_lines(config, kind))]
        lines += ["\n| | Score, % (95% interval) | Ensemble's gain |", "|---|---|---|"]
        lines += [_table_row(*row) for row in comparison_rows(manifest[kind]["held_out"])]
    return "\n".join([*lines, ""])


def _plain(text: str) -> str:
    return re.sub(r"([|\[\]`*\\])", r"\\\1", html.escape(" ".join(text.split()), quote=False))


def _table_row(*cells: str) -> str:
    return f"| {' | '.join(map(_plain, cells))} |"
