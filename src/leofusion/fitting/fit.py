"""`fit`: prune, fuse and calibrate recorded members, and write the ensemble with its report."""

import logging
import os
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path

from ..configuration.configuration_v3fusion import V3FusionConfig
from ..configuration.ensemble_card import summary_lines
from ..configuration.remote_code import upload
from ..data import Source
from ..modeling.modeling_v3fusion import is_unedited
from ..outputs import check_output, staged
from ..records.member_columns import find_members
from ..records.reading import build_record_sets, read_records
from ..report.page import write_report
from .building import RECIPES, build_ensemble
from .recipe import FitSettings

logger = logging.getLogger("leofusion")


def fit(
    records: Source | Sequence[Source],
    out: str | Path,
    *,
    members: Sequence[str] | None = None,
    max_members: int | None = None,
    max_error: float = 0.05,
    recipe: str = "default",
    metric: str | None = None,
    fitness: str | Mapping[str, float] | None = None,
    search: str = "auto",
    led: bool | None = None,
    led_base: str = "facebook/bart-base",
    led_minutes: float = 45,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    data_note: str | None = None,
    overwrite: bool = False,
    push_to_hub: str | None = None,
    private: bool = False,
) -> Path:
    """Fit an ensemble to labelled records.

    Args:
        records: What `record` wrote, or any table with a column for each member; or a list of several.
        members: The pool. By default those that were recorded, or every column with one number a choice.
        max_members: The largest team.
        max_error: The share of verified answers that may be wrong.
        recipe: "default"; "pooling" for one weight a member and nothing about the task; or "paper" for
            V3Fusion as published.
        metric: What an open answer is scored by. By default the one that suits the data.
        fitness: For focal teams: "focal", "appendix", one term's name, or weights by term.
        search: For the paper's pruning: "auto", "brute" or "genetic".
        led: Whether to train V3Fusion-LED too, from `led_base` and for at most `led_minutes`. The paper's recipe
            trains it for open questions. Its weights can hold the answers that it was trained on.
        data_note: For the model card: what the data is, and its licence.
        overwrite: Replace the ensemble that `out` already holds.
        push_to_hub: A Hub repository to upload the ensemble to; `private` if it is new.

    Returns:
        The ensemble's folder, which also holds its model card and `report.html`.

    Example:
        >>> fit("records", "my-ensemble", max_members=3)
        PosixPath('my-ensemble')
    """
    if recipe not in RECIPES:
        raise ValueError(f"Unknown recipe {recipe!r}; the recipes are {', '.join(RECIPES)}.")
    if max_members is not None and max_members < 1:
        raise ValueError(f"max_members must be at least 1, not {max_members}.")
    check_max_error(max_error)
    folder = Path(out).expanduser()
    check_output(folder, "v3fusion", overwrite)
    tables = read_records(records, columns)
    pool = find_members(tables, members)
    record_sets, left_out = build_record_sets(tables, pool, metric)
    settings = FitSettings(max_members, max_error, fitness, search, led, led_base, led_minutes, seed)
    model, findings = build_ensemble(record_sets, pool, recipe, settings)
    model.config.manifest["data"] = data_note
    model.config.manifest["left_out"] = left_out
    with staged(folder) as staging:
        model.save_pretrained(staging)
        write_report(staging / "report.html", model.config, findings)
        files = os.listdir(staging)
        set_edited_card_aside(folder)
    log_summary(model.config)
    if push_to_hub:
        upload(folder, files, push_to_hub, private)
    return folder


def set_edited_card_aside(folder: Path) -> None:
    """Its figures are those of the ensemble that is being replaced, but its words may be the user's."""
    card = folder / "README.md"
    if card.exists() and not is_unedited(card):
        names = (card.with_name(f"README.{number}.md") for number in count(1))
        card.rename(next(name for name in names if not name.exists()))


def check_max_error(max_error: float) -> None:
    if not 0 < max_error < 1:
        raise ValueError(f"max_error is a share between 0 and 1, such as 0.05, not {max_error}.")


def log_summary(config: V3FusionConfig) -> None:
    for kind in config.tasks:
        unverified = config.manifest[kind]["held_out"]["unverified"]
        for line in summary_lines(config, kind):
            logger.log(logging.WARNING if line == unverified else logging.INFO, line)
