"""`fit`: prune, fuse and calibrate recorded members, and write the ensemble with its report."""

import logging
import os
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from ..configuration.ensemble_card import summary_lines
from ..data import QuestionTable, read_questions
from ..modeling.modeling_v3fusion import is_unedited
from ..outputs import check_output, staged
from ..pipelines.hub_access import upload
from ..report.page import write_report
from .assembling import RECIPES, assemble
from .member_columns import find_members
from .pool import build_pools
from .recipes import Settings

logger = logging.getLogger("leofusion")


def fit(
    records: Any,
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
    """Fit an ensemble to labelled records, and return its folder.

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
    """
    if recipe not in RECIPES:
        raise ValueError(f"Unknown recipe {recipe!r}; the recipes are {', '.join(RECIPES)}.")
    if max_members is not None and max_members < 1:
        raise ValueError(f"max_members must be at least 1, not {max_members}.")
    check_max_error(max_error)
    folder = Path(out).expanduser()
    check_output(folder, "v3fusion", overwrite)
    tables = read_records(records, columns)
    specs = find_members(tables, members)
    pools, left_out = build_pools(tables, specs, metric)
    settings = Settings(max_members, max_error, fitness, search, led, led_base, led_minutes, seed)
    model, findings = assemble(pools, specs, recipe, settings)
    model.config.manifest = {**(model.config.manifest or {}), "data": data_note, "left_out": left_out}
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


def read_records(records: Any, columns: Mapping[str, str] | None) -> list[QuestionTable]:
    several = isinstance(records, list | tuple) and all(isinstance(source, str | os.PathLike) for source in records)
    return [read_questions(source, columns=columns) for source in (records if several else [records])]


def log_summary(config: Any) -> None:
    for kind in config.tracks:
        unverified = config.manifest[kind]["held_out"]["unverified"]
        for line in summary_lines(config, kind):
            logger.log(logging.WARNING if line == unverified else logging.INFO, line)
