"""`recalibrate`: new scores, thresholds and answer sets from new rows, with the team and heads as they are."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..calibration.advice import LearningCurve, advise
from ..calibration.held_out import held_out_figures
from ..calibration.outcomes import Outcomes
from ..calibration.thresholds import calibrate, classes_of
from ..calibration.train_novelty import fit_novelty
from ..configuration.configuration_v3fusion import TaskConfig, V3FusionConfig
from ..data import QuestionTable, Source
from ..data.row_fingerprints import is_fitted
from ..data.splits import MIN_GROUPS, count_groups, split_off
from ..modeling.modeling_v3fusion import V3FusionModel
from ..outputs import check_output, staged
from ..processing.questions import Row, cells
from ..records.fitted_rows import copies_of_fitted, remember
from ..records.member_columns import find_members
from ..records.reading import build_record_sets
from ..records.record_files import recorded_members
from ..records.record_set import RecordSet
from .fit import check_max_error, log_summary, set_edited_card_aside
from .fit_data import read_tables, without_images
from .recipe import FitSettings
from .task_fitting import seeded
from .teaching import labelled_by

TUNING_SHARE = 0.25  # for the score and the order of the tests; the bound needs rows that neither has seen


def recalibrate(
    model: str | Path,
    records: Source | Sequence[Source],
    out: str | Path,
    *,
    labels: str | Path | None = None,
    max_error: float | None = None,
    seed: int = 0,
    columns: Mapping[str, str] | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a copy of `model` that is calibrated to `records`. Rows that it has seen before are left out.

    The copy has the members as they were recorded, and takes the new rows' images and questions as the usual ones.

    Args:
        model: An ensemble's folder or Hub id.
        records, labels: As for `fit`. Rows that were chosen for labelling, and not drawn at random, are left out.
        max_error: Of the error bound, by which the copy verifies; by default the one that it had.
        overwrite: Replace the ensemble that `out` already holds.

    Returns:
        The copy's folder.

    Example:
        >>> recalibrate("my-ensemble", "new-records", "my-ensemble-2")
        PosixPath('my-ensemble-2')
    """
    folder = Path(out).expanduser()
    check_output(folder, "v3fusion", overwrite)
    if max_error is not None:
        check_max_error(max_error)
    ensemble = V3FusionModel.from_pretrained(model)
    config = ensemble.config
    tables = read_tables(records, labels, columns=columns, locale=config.locale)
    rows = [without_images(row) for table in tables for row in table if cells(row).get("sampling") != "chosen"]
    unseen = _unseen(ensemble, rows)
    by_kind = {kind: [row for row in unseen if bool(row["choices"]) == (kind == "choice")] for kind in config.tasks}
    kinds = [kind for kind, own in by_kind.items() if own]
    if not kinds:
        raise ValueError(f"None of the {len(rows):,} rows is new, and of a kind that this ensemble was fitted for.")
    _take_members(config, tables, {name for kind in kinds for name in config.task(kind).members})
    for kind in kinds:
        task = config.task(kind)
        team = [member for member in config.member_configs if member.name in task.members]
        # A table for each row, since rows from different files may share an id.
        new = build_record_sets([[row] for row in by_kind[kind]], team, task.metric, not task.teacher).by_kind[kind]
        absent = [name for name in task.members if name not in new.names]
        if absent:
            raise ValueError(f"Member {absent[0]!r} has no output for any of the new {kind} questions.")
        new = labelled_by(task.teacher, new) if task.teacher else new
        _calibrate_on(ensemble, new, max_error or task.max_error or FitSettings.max_error, seed)
    with staged(folder) as staging:
        ensemble.save_pretrained(staging)
        set_edited_card_aside(folder)
    (folder / "report.html").unlink(missing_ok=True)  # it showed the calibration that was just replaced
    log_summary(config)
    return folder


def _unseen(ensemble: V3FusionModel, rows: list[Row]) -> list[Row]:
    seen = set(ensemble.fitted_keys.tolist())
    copies = copies_of_fitted(ensemble, rows)
    return [row for position, row in enumerate(rows) if position not in copies and not is_fitted(row, seen)]


def _take_members(config: V3FusionConfig, tables: Sequence[QuestionTable], names: set[str]) -> None:
    """Records from elsewhere name no settings, so there the members keep theirs."""
    members = {member.name: member for member in config.member_configs}
    described = {member.name for table in tables for member in recorded_members(table)}
    for found in find_members(tables, sorted(names)):
        before = members[found.name]
        if found.name not in described:
            before.recorded_as = found.recorded_as
            continue
        members[found.name] = found
        if found.answer_prefix is None and found.scores_as(before):
            found.answer_prefix = before.answer_prefix
        for task in config.tasks.values():
            if found.name in TaskConfig.from_dict(task).members and found.differs_from(before):
                task["stale"] = True
    config.members = [member.to_dict() for member in members.values()]


def _calibrate_on(ensemble: V3FusionModel, records: RecordSet, max_error: float, seed: int) -> None:
    kind = records.kind
    groups = count_groups(records.groups)
    if groups < MIN_GROUPS:
        raise ValueError(f"The new {kind} rows form {groups} groups; recalibrating needs at least {MIN_GROUPS}.")
    task = replace(ensemble.config.task(kind), rule="error_bound", max_error=max_error, stale=False)
    is_tuning = split_off(records.groups, TUNING_SHARE, seed)
    tuning = records.take(is_tuning)
    test = records.take(~is_tuning)
    with seeded(seed):
        fit_novelty(ensemble, task, tuning, seed)
    unbarred = replace(task, protected={})  # the new rows may show that a question can be verified after all
    outcomes = Outcomes.of_model(ensemble, unbarred, test)
    tuned = Outcomes.of_model(ensemble, unbarred, tuning)
    unverified = calibrate(task, tuned, outcomes, classes_of(tuned, outcomes), seed)
    best = task.team[int(tuning.take(names=task.team).member_scores.mean(0).argmax())]
    manifest = ensemble.config.manifest[kind]
    manifest["held_out"] = held_out_figures(task, test, outcomes, best, unverified)
    manifest["recalibrated"] = True
    manifest["cross_fitted"] = False
    manifest["cost_unit"] = records.cost_unit
    manifest["advice"] = advise(task, outcomes, LearningCurve(), labelled=len(records))
    ensemble.config.tasks[kind] = task.to_dict()
    remember(ensemble, records.rows)
