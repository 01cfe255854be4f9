"""Ensembles of encoders on users' kinds of task, beside each encoder with no labels and under a tuned probe.

    python benchmarks/own_tasks.py --data DATA --records records

It records the encoders once, in about 35 minutes of one core without bfloat16.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from outer_folds import answered, print_row
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold

import leofusion
from leofusion.configuration.ensemble_card import percent
from leofusion.evaluation.intervals import paired_gain, share
from leofusion.fitting.building import build_ensemble
from leofusion.fitting.recipe import FitSettings
from leofusion.records.member_columns import find_members
from leofusion.records.reading import build_record_sets
from leofusion.records.record_set import RecordSet

ENCODERS = ["facebook/dinov2-small", "google/siglip2-base-patch16-224"]
SOLAR_TEST_ROWS = 300


def recorded(data: Path, records: Path, name: str) -> tuple[RecordSet, list]:
    if not (records / name / "records.parquet").exists():
        leofusion.record(ENCODERS, data / name, records / name)
    table = leofusion.read_questions(records / name)
    members = find_members([table], None)
    return build_record_sets([table], members, None).by_kind["choice"], members


def tasks(data: Path, records: Path) -> dict[str, tuple[RecordSet, RecordSet, list]]:
    """By name: the rows to fit on, the rows to score, and the members."""
    grocery, members = recorded(data, records, "grocery")
    cells, _ = recorded(data, records, "solar_cells")
    is_test = np.isin(cells.groups, cells.groups[:SOLAR_TEST_ROWS])
    return {
        "grocery": (grocery, recorded(data, records, "grocery_test")[0], members),
        "solar_cells": (cells.take(~is_test), cells.take(is_test), members),
    }


def ensemble(train: RecordSet, members: list, **settings: object) -> leofusion.V3FusionPipeline:
    return leofusion.V3FusionPipeline(build_ensemble({"choice": train}, members, "default", FitSettings(**settings))[0])


def probe_scores(train: RecordSet, test: RecordSet, member: int) -> np.ndarray:
    """scikit-learn's logistic regression, with its penalty cross-validated, and held to each row's own options."""
    features = train.choice_features.embeddings[member].numpy()
    search = GridSearchCV(LogisticRegression(), {"alpha": [1e-3, 1e-2, 1e-1]}, cv=KFold(3))
    model = search.fit(features, train.label_keys).best_estimator_
    probabilities = model.predict_proba(test.choice_features.embeddings[member].numpy())
    offered = np.array([np.isin(model.classes_, keys) for keys in test.choice_features.option_keys.numpy()])
    return (model.classes_[(probabilities * offered).argmax(1)] == test.label_keys).astype(float)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--records", type=Path, default=Path("records"))
    parser.add_argument("--draws", type=int, default=5, help="of each count of labels")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="sklearn")  # of classes with one row
    print_row(
        *("Task", "Labels", "Ensemble", "No labels", "DINOv2's probe", "SigLIP's probe", "Gain over the best"),
        *("Consulted", "Verified", "Wrong among those"),
    )
    for name, (train, test, members) in tasks(arguments.data, arguments.records).items():
        for labels in (100, 300, len(train)):
            runs = []
            for seed in range(arguments.draws if labels < len(train) else 1):
                labelled = train.take(np.random.default_rng(100 + seed).permutation(len(train))[:labels])
                probes = {member: probe_scores(labelled, test, member) for member in range(len(ENCODERS))}
                runs.append(answered(ensemble(labelled, members), test) | probes)
            mean = {key: np.mean([run[key] for run in runs], axis=0) for key in runs[0]}
            rivals = [test.member_scores[:, 1], mean[0], mean[1]]
            wrong = sum(np.sum(run["verified"] & (run["scores"] < 1)) for run in runs)
            print_row(
                name,
                labels,
                percent(share(mean["scores"], test.groups)),
                *(f"{100 * rival.mean():.1f}" for rival in rivals),
                percent(paired_gain(mean["scores"], max(rivals, key=np.mean), test.groups), "+"),
                f"{mean['consulted'].mean():.2f}",
                f"{100 * mean['verified'].mean():.1f}",
                f"{100 * wrong / max(1, sum(run['verified'].sum() for run in runs)):.1f}",
            )


if __name__ == "__main__":
    main()
