"""`evaluate`: score an ensemble, a single model or saved answers on labelled questions."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Literal, Unpack

import numpy as np

from ..configuration.configuration_v3fusion import Kind, V3FusionConfig
from ..data import QuestionTable, Source, read_questions
from ..data.cells import as_text
from ..data.corrections import with_labels
from ..data.field_tables import FieldsArgument
from ..evaluation.classes import Classes
from ..evaluation.comparison import RivalScores, compare, verification
from ..evaluation.figures import Evaluation, FurtherFigures, KindFigures
from ..evaluation.saved_answers import read_answers
from ..evaluation.scoring import Answer, Scorer, Scores
from ..modeling.modeling_v3fusion import V3FusionModel
from ..pipelines.member_binding import Members
from ..pipelines.pipeline_v3fusion import PipelineSettings, V3FusionPipeline
from ..records.member_columns import find_members
from ..records.runs import Run
from .asking import ModelSource, as_fitted, check_question, load_pipeline
from .model_answers import ModelAnswer, answer_rows
from .replaying import replaying
from .scored_rows import select_rows

FORMAT_VERSION = 1


def evaluate(
    model: ModelSource = None,
    data: Source = (),
    *,
    members: Members | None = None,
    answers: Source | None = None,
    labels: str | os.PathLike[str] | None = None,
    metric: str | None = None,
    judge: str | None = None,
    records: str | Path | None = None,
    columns: Mapping[str, str] | None = None,
    limit: int | None = None,
    question: str | None = None,
    choices: Sequence[str] | None = None,
    image_root: str | os.PathLike[str] | None = None,
    answer_type: str | None = None,
    fields: FieldsArgument | None = None,
    locale: str | None = None,
    **settings: Unpack[PipelineSettings],
) -> Evaluation:
    """Score a model, or saved answers, on labelled questions.

    Args:
        model: An ensemble, a LEO, any Hub VLM or a member's column in `data`; by default the packaged ensemble.
        data: Anything that `read_questions` reads, with its `columns`, `limit`, `question`, `choices`, `image_root`,
            `answer_type`, `fields` and `locale`.
        members: In place of `model`, an unfitted team.
        answers: In place of `model`: what `predict` wrote, any table of ids and answers, or answers by id.
        labels: A file of labels or corrections, joined by `id`. They win over the data's.
        metric: For open questions; by default the one that suits the data. "driving" adds BLEU, METEOR and CIDEr.
        judge: A classifier such as Lingo-Judge, to score open answers as well.
        records: A folder to keep the members' outputs in, so that the run can be resumed and reused.
        settings: Those of `V3FusionPipeline`.

    Returns:
        Figures overall and for each kind of question, with the rows that were left out or failed, as plain JSON values.

    Example:
        >>> evaluate("my-ensemble", "test.parquet")["score"]
        {'value': 0.85, 'low': 0.82, 'high': 0.88}
    """
    if (model is not None or members is not None) and answers is not None:
        raise ValueError("Give a model or saved answers, not both.")
    table = read_questions(
        data,
        columns=columns,
        limit=limit,
        question=question,
        choices=choices,
        image_root=image_root,
        answer_type=answer_type,
        fields=fields,
        locale=locale,
    )
    vqa = _load(model, members, table, settings) if answers is None else None
    if vqa:
        table = as_fitted(table, vqa, labelled=True)
    if labels is not None:
        (table,) = with_labels([table], labels)
    if vqa:
        check_question(table, vqa)
    run = Run(Path(), len(table))
    rows_by_kind, left_out = select_rows(table, vqa.model if vqa else None, run)
    scorers = {kind: Scorer.for_rows(kind, rows, metric, judge) for kind, rows in rows_by_kind.items()}
    ids = [label["id"] for rows in rows_by_kind.values() for label in rows.labels.values()]
    saved = read_answers(answers, ids, list(table.fields or ())) if ids and answers is not None else {}

    parts = []
    by_kind: dict[Kind, KindFigures] = {}
    with (
        nullcontext(records) if records else tempfile.TemporaryDirectory() as folder,
        replaying(vqa, table) if vqa else nullcontext(),
    ):
        for kind, rows in rows_by_kind.items():
            scorer = scorers[kind]
            given: dict[int, Answer | None]
            if vqa:
                answered = answer_rows(vqa, kind, rows, scorer.metric, Path(folder, kind).expanduser(), run)
                given = {number: own.answer for number, own in answered.items()}
            else:
                answered = {}
                given = {number: saved.get(as_text(label["id"])) for number, label in rows.labels.items()}
            if not given:
                continue
            kind_answers = list(given.values())
            scores = scorer.score([rows.labels[number] for number in given], kind_answers)
            verified = np.array([number in answered and answered[number].verified for number in given])
            further = scorer.further_figures(scores, kind_answers)
            if vqa:
                further |= _team_figures(vqa, kind, list(answered.values()), scores, verified)
            further |= _class_figures(scores, kind_answers, verified)
            by_kind[kind] = {**scores.figures(), **further}
            parts.append(scores)

    failures = [reason for _, reason in sorted(run.failures.items())]
    if not parts:
        raise _nothing_scored(left_out, failures)
    overall = Scores.joined(parts)
    evaluation: Evaluation = {
        "format_version": FORMAT_VERSION,
        **overall.figures(),
        "left_out": left_out,
        "failures": failures,
        "categories": overall.by_category(),
    }
    for kind, figures in by_kind.items():
        evaluation[kind] = figures
    return evaluation


def _load(
    model: ModelSource, members: Members | None, table: QuestionTable, settings: PipelineSettings
) -> V3FusionPipeline:
    """A member whose column is at hand needs neither a model nor the network."""
    wanted = [model] if members is None else list(members)
    recorded = [name for name in wanted if isinstance(name, str) and name in table.extra_columns]
    if recorded and recorded == wanted and None in (model, members):
        configs = [member.to_dict() for member in find_members([table], recorded)]
        return V3FusionPipeline(V3FusionModel(V3FusionConfig(members=configs)), **settings)
    return load_pipeline(model, members, **settings)


def _nothing_scored(left_out: Mapping[str, int], failures: Sequence[str]) -> ValueError:
    reasons = [f"{count:,} {reason}" for reason, count in left_out.items()]
    if failures:
        reasons.append(f"{len(failures):,} failed, as {failures[0]}")
    return ValueError(f"No row can be scored ({'; '.join(reasons) or 'there are none'}).")


def _class_figures(scores: Scores, answers: Sequence[Answer | None], verified: np.ndarray) -> FurtherFigures:
    classes = Classes.of(scores.rows, scores.groups)
    if not classes.names:
        return {}
    said = []
    for row, answer in zip(scores.rows, answers, strict=True):
        choices = row["choices"] or []
        pick = answer.pick(choices) if answer else None
        said.append("" if pick is None else choices[pick])
    return {"classes": classes.figures(scores.rows, said, verified, scores.groups)}


def _team_figures(
    vqa: V3FusionPipeline, kind: Kind, answers: Sequence[ModelAnswer], scores: Scores, verified: np.ndarray
) -> FurtherFigures:
    """The cost, and for more than a lone unfitted model, the verified answers and the comparison with its rivals."""
    figures = FurtherFigures()
    if len(vqa.tasks[kind].team) > 1 or kind in vqa.model.config.tasks:
        rivals = RivalScores(
            members=_columns([answer.member_scores for answer in answers]),
            baselines=_columns([answer.baseline_scores for answer in answers]),
        )
        figures = {
            "members_consulted": float(np.mean([len(answer.consulted) for answer in answers])),
            **verification(verified, scores.values, scores.groups),
            **compare(scores.values, rivals, scores.groups),
        }
    spending: dict[Literal["seconds", "cost"], list[dict[str, float]]] = {
        "seconds": [answer.seconds for answer in answers],
        "cost": [answer.costs for answer in answers],
    }
    for unit, by_row in spending.items():
        known = [(spent, answer.consulted) for spent, answer in zip(by_row, answers, strict=True) if spent]
        if known:
            figures[unit] = float(np.mean([sum(spent[name] for name in consulted) for spent, consulted in known]))
            for name, member in figures.get("members", {}).items():
                member[unit] = float(np.mean([spent[name] for spent, _ in known]))
    return figures


def _columns(rows: Sequence[Mapping[str, float]]) -> dict[str, np.ndarray]:
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}
