"""`recalibrate`: new scores, thresholds and answer sets from new rows, with the team and heads as they are."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..configuration.configuration_v3fusion import V3FusionConfig
from ..data import QuestionTable
from ..data.image_marks import image_marks
from ..modeling.modeling_v3fusion import V3FusionModel
from ..outputs import check_output, staged
from .assembling import held_out_figures, seeded
from .calibration import calibrate
from .fingerprints import is_fitted
from .fitted_rows import copies_of_fitted, remember
from .fitting import check_max_error, log_summary, read_records, set_edited_card_aside
from .member_columns import find_members
from .novelty_training import fit_guards
from .outcomes import Outcomes
from .pool import Pool, build_pools
from .record_files import recorded_specs
from .splits import MIN_GROUPS, split_off

TUNING_SHARE = 0.25  # for the score and the order of the tests; the bound needs rows that neither has seen


def recalibrate(
    model: str | Path,
    records: Any,
    out: str | Path,
    *,
    max_error: float | None = None,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a copy of `model` that is calibrated to `records`. Rows that it has seen before are left out.

    The copy has the members as they were recorded. It verifies by the error bound, at `max_error` or else the one
    that it had, and takes the new rows' images and questions as the familiar ones.
    """
    folder = Path(out).expanduser()
    check_output(folder, "v3fusion", overwrite)
    if max_error is not None:
        check_max_error(max_error)
    ensemble = V3FusionModel.from_pretrained(model)
    config, tables = ensemble.config, read_records(records, columns)
    rows: list[dict[str, Any]] = [row | image_marks(row) | {"images": []} for table in tables for row in table]
    fresh = _unseen(ensemble, rows)
    by_kind = {kind: [[row] for row in fresh if bool(row["choices"]) == (kind == "choice")] for kind in config.tracks}
    if not any(by_kind.values()):
        raise ValueError(f"None of the {len(rows):,} rows is new, and of a kind that this ensemble was fitted for.")
    _take_members(config, tables, {name for kind in by_kind if by_kind[kind] for name in config.track(kind).team})
    for kind in filter(by_kind.get, by_kind):
        track = config.track(kind)
        team = [spec for spec in config.member_specs if spec.name in track.team]
        pools, _ = build_pools(by_kind[kind], team, track.metric)
        if absent := [name for name in track.team if name not in pools[kind].names]:
            raise ValueError(f"Member {absent[0]!r} has no output for any of the new {kind} questions.")
        _calibrate_on(ensemble, pools[kind], max_error or track.max_error or 0.05, seed)
    with staged(folder) as staging:
        ensemble.save_pretrained(staging)
        set_edited_card_aside(folder)
    (folder / "report.html").unlink(missing_ok=True)  # it showed the calibration that was just replaced
    log_summary(config)
    return folder


def _unseen(ensemble: V3FusionModel, rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    seen, copies = set(ensemble.fitted_keys.tolist()), copies_of_fitted(ensemble, rows)
    return [row for position, row in enumerate(rows) if position not in copies and not is_fitted(row, seen)]


def _take_members(config: V3FusionConfig, tables: Sequence[QuestionTable], names: set[str]) -> None:
    """Records from elsewhere name no settings, so there the members keep theirs."""
    specs = {spec.name: spec for spec in config.member_specs}
    described = {spec.name for table in tables for spec in recorded_specs(table)}
    for found in find_members(tables, sorted(names)):
        before = specs[found.name]
        if found.name not in described:
            before.recorded_as = found.recorded_as
            continue
        specs[found.name] = found
        if found.opening is None and found.scores_as(before):
            found.opening = before.opening
        for track in (config.tracks or {}).values():
            if found.name in track["team"] and found.differs_from(before):
                track["stale"] = True
    config.members = [spec.to_dict() for spec in specs.values()]


def _calibrate_on(ensemble: V3FusionModel, pool: Pool, max_error: float, seed: int) -> None:
    if (groups := len(np.unique(pool.groups))) < MIN_GROUPS:
        raise ValueError(f"The new {pool.kind} rows form {groups} groups; recalibrating needs at least {MIN_GROUPS}.")
    config: Any = ensemble.config
    track = config.track(pool.kind)
    track.rule, track.max_error, track.stale = "error_bound", max_error, False
    aside = split_off(pool.groups, TUNING_SHARE, seed)
    tuning, test = pool.take(aside), pool.take(~aside)
    with seeded(seed):
        fit_guards(ensemble, track, tuning, seed)
    outcomes = Outcomes.of_model(ensemble, track, test)
    unverified = calibrate(track, Outcomes.of_model(ensemble, track, tuning), outcomes, seed)
    best = pool.names[int(tuning.member_credit.mean(0).argmax())]
    figures = held_out_figures(track, test, outcomes, best, unverified)
    config.manifest[pool.kind] |= {"held_out": figures, "recalibrated": True}
    config.tracks[pool.kind] = track.to_dict()
    remember(ensemble, [question.row for question in pool.questions])
