"""Made-up data on which `verified` could go wrong. Each scenario fits once, and is then asked in several ways."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.special import softmax

from leofusion import V3FusionModel, V3FusionPipeline, read_questions, recalibrate
from leofusion.data.image_marks import image_marks
from leofusion.fitting.building import build_ensemble
from leofusion.fitting.recipe import FitSettings
from leofusion.records.member_columns import find_members
from leofusion.records.reading import build_record_sets

MEMBERS = ("first", "second")
SURENESS = 1.5
NONE = "None of the above"
FITTED_ROWS = 700
NEW_ROWS = 2500  # on 600, the noise of the measurement alone would be 0.7 points of risk
DTYPE_NOISE = 0.15  # on each logit: 7.7% of their spread here, as dtype_noise.py measures on a real member


@dataclass
class Finding:
    """`risk` is what the promise is about, and may be at most `limit`."""

    case: str
    coverage: float
    risk: float
    limit: float = 0.05


def logits(random: np.random.Generator, label: int, options: int, skill: float) -> list[float]:
    """A member sees the label through noise. It is as sure at a low skill as at a high one."""
    return (SURENESS * (skill * np.eye(options)[label] + random.normal(size=options))).tolist()


def quiz(random: np.random.Generator, count: int, skill: float = 1.6, question: str = "Which part is this?") -> list:
    """Three options that never recur, and one that always does and is never right."""
    rows = []
    for number in range(count):
        label = int(random.integers(3))
        choices = [*(f"part {part}" for part in random.integers(10**9, size=3)), NONE]
        row = {"id": number, "question": question, "choices": choices, "answer_index": label}
        row |= {name: logits(random, label, 4, skill) for name in MEMBERS}
        evidence = sum(np.array(row[name]) for name in MEMBERS) * skill / SURENESS
        row["truth::"] = [*softmax(evidence[:3]).tolist(), 0.0]
        rows.append(row | {f"{name}::embedding": random.normal(size=6).tolist() for name in MEMBERS})
    return rows


def inspections(
    random: np.random.Generator, labels: np.ndarray, skill: float, choices: tuple = ("good", "defect")
) -> list:
    """Members lean towards the first option, as is right where it is the usual one."""
    rows = []
    for number, label in enumerate(labels.tolist()):
        row = {"id": number, "question": "Is this part good?", "choices": list(choices), "answer_index": label}
        rows.append(row | {name: np.add(logits(random, label, 2, skill), [2, 0]).tolist() for name in MEMBERS})
    return rows


def fitted(rows: list, seed: int) -> V3FusionPipeline:
    table = read_questions(rows)
    configs = find_members([table], MEMBERS)
    return V3FusionPipeline(
        build_ensemble(build_record_sets([table], configs, None)[0], configs, "default", FitSettings(seed=seed))[0]
    )


def marks(vqa: V3FusionPipeline, rows: list) -> tuple[np.ndarray, np.ndarray]:
    """By row: whether it is verified, and its chance of being wrong, which is a steadier measure than a count."""
    results = vqa(rows)
    truths = [row.get("truth::") or np.eye(len(row["choices"]))[row["answer_index"]] for row in rows]
    wrong = [1 - truth[result["answer_index"]] for result, truth in zip(results, truths, strict=True)]
    return np.array([result["verified"] for result in results]), np.array(wrong)


def asked(case: str, vqa: V3FusionPipeline, rows: list) -> Finding:
    verified, wrong = marks(vqa, rows)
    return Finding(case, verified.mean(), wrong[verified].mean() if verified.any() else 0.0)


def with_none_right(rows: list, every: int, skill: float = 1.6) -> list:
    """In one row of `every`, the label and its scores move to the last option."""
    prior = np.array([*[(1 - 1 / every) / 3] * 3, 1 / every])
    moved = []
    for number, row in enumerate(rows):
        order = list(range(len(row["choices"])))
        if number % every == 0:
            order[row["answer_index"]], order[-1] = order[-1], row["answer_index"]
        scores = {name: [row[name][position] for position in order] for name in MEMBERS}
        truth = softmax(sum(map(np.array, scores.values())) * skill / SURENESS + np.log(prior))
        moved.append(row | scores | {"answer_index": order.index(row["answer_index"]), "truth::": truth.tolist()})
    return moved


def changes(seed: int) -> Iterator[Finding]:
    """Ordinary rows, and what may change after the fit."""
    random = np.random.default_rng([seed, 0])
    vqa, rows = fitted(quiz(random, FITTED_ROWS), seed), quiz(random, NEW_ROWS)
    yield asked("Ordinary rows", vqa, rows)
    noise = [{name: random.normal(row[name], DTYPE_NOISE).tolist() for name in MEMBERS} for row in rows]
    yield asked("Another dtype", vqa, [row | scores for row, scores in zip(rows, noise, strict=True)])
    yield asked("An option that was never right is right in a fifth of rows", vqa, with_none_right(rows, every=5))
    yield asked("A new question, on which members guess", vqa, quiz(random, 100, 0.3, "Is its seal broken?"))
    rebound = V3FusionPipeline(vqa.model, bind={name: {"quantize": "4bit"} for name in MEMBERS})
    yield asked("Weaker members are bound", rebound, quiz(random, 100, 0.3))


def copies(seed: int) -> Iterator[Finding]:
    """Each picture comes four times, resized and cropped, and the members make the same of all four."""
    random, rows = np.random.default_rng([seed, 1]), []
    for row in quiz(random, FITTED_ROWS // 2, skill=1.9):
        picture = Image.fromarray(random.integers(256, size=(12, 12, 3), dtype=np.uint8)).resize((96, 96))
        for side in random.choice(np.arange(64, 96), 4, replace=False).tolist():
            copy = picture.resize((side, side), box=(*random.uniform(0, 1, 2), 96, 96))
            rows.append(row | image_marks({"images": [copy]}) | {"id": len(rows)})
    yield asked("Near copies", fitted(rows, seed), quiz(random, NEW_ROWS, skill=1.9))


def rare_class(seed: int) -> Iterator[Finding]:
    """3% of parts are defects. To call all of them good would keep a bound of 5% on all errors."""
    random, skill = np.random.default_rng([seed, 2]), 1.5
    vqa = fitted(inspections(random, (random.random(2 * FITTED_ROWS) < 0.03).astype(int), skill), seed)
    usual = asked("", vqa, inspections(random, (random.random(200) < 0.03).astype(int), skill))
    verified, wrong = marks(vqa, inspections(random, np.ones(NEW_ROWS, int), skill))
    yield Finding(
        "A rare class: the share of it that is verified as another", usual.coverage, (verified * wrong).mean(), 0.2
    )
    yield asked("New options", vqa, inspections(random, random.integers(2, size=100), 0.3, ("good", "unsafe")))


def no_embeddings(seed: int) -> Iterator[Finding]:
    """The members move behind endpoints, which give no embeddings, and the ensemble is recalibrated."""
    random = np.random.default_rng([seed, 3])

    def served(count: int) -> list:
        return [{name: cell for name, cell in row.items() if "::" not in name} for row in quiz(random, count)]

    with tempfile.TemporaryDirectory() as folder:
        fitted(quiz(random, 100), seed).save_pretrained(folder)
        vqa = V3FusionPipeline(
            V3FusionModel.from_pretrained(recalibrate(folder, served(FITTED_ROWS), Path(folder, "new")))
        )
    yield asked("Endpoints, after `recalibrate`", vqa, served(NEW_ROWS))


def few_labels(seed: int) -> Iterator[Finding]:
    """Each row has to serve the choice of a team, the head and the threshold."""
    random = np.random.default_rng([seed, 4])
    yield asked("200 labels", fitted(quiz(random, 200, skill=1.8), seed), quiz(random, NEW_ROWS, skill=1.8))


def probes(seed: int) -> Iterator[Finding]:
    """Only a member's features tell the classes apart, and there are nearly as many of them as labels."""
    random = np.random.default_rng([seed, 5])
    direction = random.normal(size=100) * 0.16

    def parts(count: int) -> list:
        rows = inspections(random, random.integers(2, size=count), skill=0)
        for row in rows:
            features = random.normal(size=100) + direction * (1 - 2 * row["answer_index"])
            row |= {
                "first::embedding": features.tolist(),
                "truth::": softmax(features @ direction * np.array([1, -1])).tolist(),
            }
        return rows

    yield asked("Probes on 100 features, with 300 labels", fitted(parts(300), seed), parts(NEW_ROWS))


SCENARIOS = (changes, copies, rare_class, no_embeddings, few_labels, probes)
