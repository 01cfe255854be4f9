"""`evaluate`: score an ensemble, a single model or saved answers on labelled questions."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from ..configuration.configuration_v3fusion import V3FusionConfig
from ..data import QuestionTable, read_questions
from ..data.cells import as_text
from ..ensemble.asking import load_pipeline
from ..ensemble.member_columns import find_members, replaying
from ..ensemble.runs import Run
from ..modeling.modeling_v3fusion import V3FusionModel
from ..pipelines.pipeline_v3fusion import V3FusionPipeline
from .classes import Classes
from .comparison import compare_with, verification
from .model_answers import Outcome, answer_rows
from .saved_answers import read_answers
from .scoring import Answer, Marks, Scorer
from .selection import select_rows

FORMAT_VERSION = 1


def evaluate(
    model: Any = None,
    data: Any = None,
    *,
    answers: Any = None,
    metric: str | None = None,
    judge: str | None = None,
    records: str | Path | None = None,
    columns: Mapping[str, str] | None = None,
    limit: int | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Figures overall and for each kind of question, with the rows that were left out or failed, as plain JSON values.

    Args:
        model: An ensemble, a LEO, any Hub VLM or a member's column in `data`; by default the packaged ensemble.
        data: Anything that `read_questions` reads, with its `columns` and `limit`.
        answers: In place of `model`: what `predict` wrote, any table of ids and answers, or answers by id.
        metric: For open questions; by default the one that suits the data. "driving" adds BLEU, METEOR and CIDEr.
        judge: A classifier such as Lingo-Judge, to score open answers as well.
        records: A folder to keep the members' outputs in, so that the run can be resumed and reused.
        settings: Those of `V3FusionPipeline`.
    """
    if model is not None and answers is not None:
        raise ValueError("Give a model or saved answers, not both.")
    table = read_questions(data, columns=columns, limit=limit)
    vqa = None if answers is not None else _load(model, table, settings)
    run = Run(Path(), len(table))
    selections, left_out = select_rows(table, vqa.model if vqa else None, run)
    scorers = {kind: Scorer.for_rows(kind, rows, metric, judge) for kind, rows in selections.items()}
    ids = [label["id"] for rows in selections.values() for label in rows.labels.values()]
    saved = read_answers(answers, ids) if ids and not vqa else {}
    parts, by_kind = [], {}
    with (
        nullcontext(records) if records else tempfile.TemporaryDirectory() as folder,
        replaying(vqa, table) if vqa else nullcontext(),
    ):
        for kind, rows in selections.items():
            scorer, outcomes = scorers[kind], {}
            given: dict[int, Answer | None]
            if vqa:
                outcomes = answer_rows(vqa, kind, rows, scorer.metric, Path(folder, kind).expanduser(), run)
                given = {number: outcome.answer for number, outcome in outcomes.items()}
            else:
                given = {number: saved.get(as_text(label["id"])) for number, label in rows.labels.items()}
            if given:
                parts.append(marks := scorer.mark([rows.labels[number] for number in given], list(given.values())))
                by_kind[kind] = marks.figures() | scorer.further_figures(marks, list(given.values()))
                by_kind[kind] |= _team_figures(vqa, kind, list(outcomes.values()), marks) if vqa else {}
                verified = np.array([number in outcomes and outcomes[number].verified for number in given])
                by_kind[kind] |= _class_figures(marks, list(given.values()), verified)
    failures = [reason for _, reason in sorted(run.failures.items())]
    if not parts:
        reasons = [f"{count:,} {reason}" for reason, count in left_out.items()]
        reasons += [f"{len(failures):,} failed, as {failures[0]}"] if failures else []
        raise ValueError(f"No row can be scored ({'; '.join(reasons) or 'there are none'}).")
    overall = Marks.joined(parts)
    return {
        "format_version": FORMAT_VERSION,
        **overall.figures(),
        "left_out": left_out,
        "failures": failures,
        "categories": overall.by_category(),
        **by_kind,
    }


def _load(model: Any, table: QuestionTable, settings: Mapping[str, Any]) -> V3FusionPipeline:
    """A member whose column is at hand needs neither a model nor the network."""
    if isinstance(model, str) and model in table.extra_columns:
        members = [spec.to_dict() for spec in find_members([table], [model])]
        return V3FusionPipeline(V3FusionModel(V3FusionConfig(members=members)), **settings)
    return load_pipeline(model, **settings)


def _class_figures(marks: Marks, answers: Sequence[Answer | None], verified: np.ndarray) -> dict[str, Any]:
    if not (classes := Classes.of(marks.rows, marks.groups)).names:
        return {}
    picks = [answer and answer.pick(row["choices"]) for row, answer in zip(marks.rows, answers, strict=True)]
    said = ["" if pick is None else row["choices"][pick] for row, pick in zip(marks.rows, picks, strict=True)]
    return {"classes": classes.figures(marks.rows, said, verified, marks.groups)}


def _team_figures(vqa: V3FusionPipeline, kind: str, outcomes: Sequence[Outcome], marks: Marks) -> dict[str, Any]:
    """The cost, and for more than a lone unfitted model, the verified answers and the comparison with its rivals."""
    team, figures = vqa.tracks[kind].team, dict[str, Any]()
    if len(team) > 1 or kind in vqa.model.config.tracks:
        rivals = {
            section: {name: np.array([outcome.rivals[section][name] for outcome in outcomes]) for name in names}
            for section, names in outcomes[0].rivals.items()
        }
        figures["members_consulted"] = float(np.mean([outcome.consulted for outcome in outcomes]))
        figures |= verification(np.array([outcome.verified for outcome in outcomes]), marks.credit, marks.groups)
        figures |= compare_with(rivals, marks.credit, marks.groups)
    if timed := [(outcome.seconds, outcome.consulted) for outcome in outcomes if outcome.seconds]:
        figures["seconds"] = float(np.mean([sum(seconds[:consulted]) for seconds, consulted in timed]))
        for position, member in enumerate(figures.get("members", {}).values()):
            member["seconds"] = float(np.mean([seconds[position] for seconds, _ in timed]))
    return figures
