"""Outer cross-validation, shared by the accuracy benchmarks: fit on four fifths of the groups, answer the rest."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from leofusion import V3FusionPipeline, read_questions
from leofusion.configuration.configuration_v3fusion import MemberConfig
from leofusion.data.splits import folds
from leofusion.fitting.building import build_ensemble
from leofusion.fitting.recipe import FitSettings
from leofusion.records.member_columns import find_members
from leofusion.records.reading import build_record_sets
from leofusion.records.record_set import RecordSet

FOLDS = 5
NOT_MEMBERS = ("difficult_direct_answer", "question_type")


def load_pools(path: Path, metric: str | None = None) -> dict[str, RecordSet]:
    """In the pools of responses, every column that is not about the question is a member."""
    table = read_questions(path / "data.parquet" if (path / "data.parquet").exists() else path)
    members = [name for name in table.extra_columns if name not in NOT_MEMBERS] if "_text" in path.name else None
    return build_record_sets([table], find_members([table], members), metric)[0]


def outer_folds(pool: RecordSet) -> list[tuple[Any, Any]]:
    return folds(pool.groups, seed=1, count=FOLDS)


def fitted(pool: RecordSet, recipe: str = "default", **settings: Any) -> V3FusionPipeline:
    configs = [MemberConfig(name, recorded_as="logits") for name in pool.names]
    return V3FusionPipeline(
        build_ensemble({pool.kind: pool}, configs, recipe, FitSettings(**{"led": False, **settings}))[0]
    )


def answered(vqa: V3FusionPipeline, pool: RecordSet, **settings: Any) -> dict[str, np.ndarray]:
    """By row, through the pipeline that users call."""
    results = vqa([question.row for question in pool.questions], **settings)
    if pool.kind == "choice":
        picks = [result["answer_index"] for result in results]
        scores = np.array(
            [0.0 if pick is None else float(pool.option_scores[row, pick]) for row, pick in enumerate(picks)]
        )
    else:
        scores = pool.score_answers([result["answer"] for result in results])
    return {
        "scores": scores,
        "score": np.array([result["score"] or 0.0 for result in results]),  # 0 where it gives none
        "verified": np.array([result["verified"] for result in results]),
        "consulted": np.array([len(result["members"]) for result in results]),
    }


def in_row_order(pool: RecordSet, by_fold: Iterator[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Join what each outer fold gave for its test rows."""
    parts, order = list(by_fold), np.argsort(np.concatenate([test for _, test in outer_folds(pool)]))
    return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}


def best_member(train: RecordSet) -> int:
    return int(train.member_scores.mean(0).argmax())


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
