"""`fit`: from pictures, questions or records to an ensemble with its report."""

import logging
import math
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, count
from pathlib import Path

from ..configuration.configuration_v3fusion import Json, MemberConfig, V3FusionConfig
from ..configuration.ensemble_card import summary_lines
from ..configuration.remote_code import upload
from ..data import QuestionTable, Source, read_questions
from ..data.field_tables import FieldsArgument
from ..evaluation.date_order import infer_date_order
from ..modeling.modeling_v3fusion import is_unedited
from ..outputs import check_output, staged
from ..pipelines.member_binding import Members, MemberSource, make_slots
from ..pipelines.members import Runtime
from ..pipelines.spending import Ledger
from ..records.member_columns import find_members
from ..records.reading import build_record_sets
from ..report.page import write_report
from .building import build_ensemble
from .fit_data import fields_of, read_tables
from .pool_choice import RecordingPlan, needs_recording, record_for_fit
from .recipe import FitSettings
from .recipes import RECIPES

logger = logging.getLogger("leofusion")


def fit(
    data: Source | Sequence[Source] | None = None,
    out: str | Path = "ensemble",
    *,
    question: str | None = None,
    choices: Sequence[str] | None = None,
    image_root: str | Path | None = None,
    answer_type: str | None = None,
    fields: FieldsArgument | None = None,
    locale: str | None = None,
    labels: str | Path | None = None,
    members: Members | None = None,
    teacher: MemberSource | None = None,
    system: str | None = None,
    prompt: str | None = None,
    records: Source | Sequence[Source] | None = None,
    minutes: float | None = None,
    max_cost: float | None = None,
    max_spend: float | None = None,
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
    device: str | None = None,
    dtype: str | None = None,
    batch_size: int = 8,
    trust_remote_members: bool = False,
    overwrite: bool = False,
    push_to_hub: str | None = None,
    private: bool = False,
) -> Path:
    """Fit an ensemble, first recording its pool where the data has no members' outputs. Run it again to go on.

    Args:
        data: Pictures in class folders, questions with images, or records; or a list of several. It is read by
            `read_questions`, with its `question`, `choices`, `image_root`, `answer_type`, `fields`, `locale` and
            `columns`. Without a locale, the labels settle whether the day or the month comes first.
        labels: A file of labels or corrections by id, which win over the data's.
        members: The pool: columns of the records, or what to record, as for `V3FusionPipeline`. By default all that
            were recorded, or else a small open pool that suits the questions.
        teacher: A member to agree with, in place of labels. It answers whatever the others cannot be shown to.
        records: The folder that the members' outputs are kept in; by default `<out>.records`. Without `data`, the
            records to fit.
        minutes: Record only as many rows as leave the whole within this time.
        max_cost: The most that a question may cost on average: in the records' `NAME::cost`, or else in seconds.
        max_spend: The most money that the recording may cost.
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
        system, prompt, device, dtype, batch_size, trust_remote_members: For recording, as for `V3FusionPipeline`.
        overwrite: Replace the ensemble that `out` already holds.
        push_to_hub: A Hub repository to upload the ensemble to; `private` if it is new.

    Returns:
        The ensemble's folder, which also holds its model card and `report.html`.

    Example:
        >>> fit("photos", "shop", question="Which product is this?")
        PosixPath('shop')
    """
    if recipe not in RECIPES:
        raise ValueError(f"Unknown recipe {recipe!r}; the recipes are {', '.join(RECIPES)}.")
    if max_members is not None and max_members < 1:
        raise ValueError(f"max_members must be at least 1, not {max_members}.")
    check_max_error(max_error)
    for name, limit in {"minutes": minutes, "max_cost": max_cost}.items():
        if limit is not None and not limit > 0:
            raise ValueError(f"{name} must be above 0, not {limit}.")
    if recipe != "default" and (teacher is not None or max_cost is not None):
        raise ValueError(f"A teacher and max_cost need the default recipe, not {recipe!r}.")
    if teacher is not None and max_cost is not None:
        raise ValueError("With a teacher the cost is already the least that keeps max_error; leave out max_cost.")
    source = records if data is None else data
    if source is None:
        raise ValueError("Give the data to fit: pictures, questions or records.")
    deadline = time.monotonic() + 60 * (minutes or math.inf)
    folder = Path(out).expanduser()
    check_output(folder, "v3fusion", overwrite)
    reading: Json = {"image_root": image_root, "answer_type": answer_type, "fields": fields, "locale": locale}
    tables = read_tables(source, labels, question, choices, columns=columns, **reading)
    asked_fields = tables[0].fields
    settings = FitSettings(max_members, max_error, fitness, search, led, led_base, led_minutes, seed, max_cost)
    dropped: dict[str, str] = {}
    if needs_recording(tables, members):
        runtime = Runtime(device, dtype, batch_size, trust_remote_members, ledger=Ledger(max_spend))
        slots_of = partial(make_slots, runtime=runtime, system=system, prompt=prompt)
        kept_in = Path(str(records or f"{folder.absolute()}.records")).expanduser()
        plan = RecordingPlan(members, teacher, slots_of, runtime, kept_in, deadline)
        teacher, dropped = record_for_fit(tables, plan, settings, metric)
        tables = [read_questions(kept_in)]
        members = None
    elif system or prompt:
        raise ValueError("These are records, whose members have been asked already: leave out system and prompt.")
    pool = _pool(tables, members, teacher)
    if any("answer_type" in table.columns for table in tables) or answer_type or asked_fields:
        locale = locale or infer_date_order(chain(*tables), [member.name for member in pool])
        tables = [table.with_locale(locale) for table in tables]
    settings = replace(settings, teacher=str(teacher) if teacher else None)
    while True:
        record_sets, left_out = build_record_sets(tables, pool, metric, needs_labels=teacher is None)
        model, findings = build_ensemble(record_sets, pool, recipe, settings)
        # A member that failed on some rows, and is of no use, must not cost the others those rows.
        gaps = {name: why for name, why in model.config.pruned.items() if f"no output of {name}" in left_out}
        if not gaps:
            break
        logger.info("Fitting again without %s, on the rows that it lacks too.", ", ".join(gaps))
        dropped |= gaps
        pool = [member for member in pool if member.name not in gaps]
    model.config.locale = locale
    model.config.fields = asked_fields or fields_of(row for own in record_sets.values() for row in own.rows)
    model.config.manifest["data"] = data_note
    model.config.manifest["left_out"] = left_out
    for kind in model.config.tasks:
        model.config.manifest[kind]["dropped"] |= dropped
    with staged(folder) as staging:
        model.save_pretrained(staging)
        write_report(staging / "report.html", model.config, findings)
        files = os.listdir(staging)
        set_edited_card_aside(folder)
    log_summary(model.config)
    if push_to_hub:
        upload(folder, files, push_to_hub, private)
    return folder


def _pool(tables: Sequence[QuestionTable], members: Members | None, teacher: MemberSource | None) -> list[MemberConfig]:
    pool = find_members(tables, None if members is None else list(map(str, members)))
    names = [member.name for member in pool]
    if teacher is not None and teacher not in names:
        raise ValueError(f"The teacher {teacher!r} is not in the pool: {', '.join(names)}.")
    return pool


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
