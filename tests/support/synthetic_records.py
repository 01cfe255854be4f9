"""Records of made-up members whose skill is known."""

import json
from functools import cache

import numpy as np

from leofusion import V3FusionPipeline, read_questions
from leofusion.fitting.building import build_ensemble
from leofusion.fitting.recipe import FitSettings
from leofusion.pipelines.member_slots import MemberSlot
from leofusion.records.member_columns import find_members
from leofusion.records.reading import build_record_sets

SKILLS = {"ace": 2.2, "bee": 1.9, "cat": 1.6, "dud": 0.0}
THINGS = ["Oak", "maple", "New York", "-3.5", "12%", "$40", "7 kg", "red", "tennis", "pizza", "train", "Paris"]


def choice_rows(count, seed=0, options=4, right_among=None, skills=SKILLS, embeddings=False):
    """Each member sees the label through noise of its own, so the right fusion is a weighted sum of logits."""
    random, rows = np.random.default_rng(seed), []
    for number in range(count):
        label = int(random.integers(right_among or options))
        row = {"id": f"c{seed}-{number}", "question": f"Which is it, {seed}-{number}?", "answer_index": label}
        row["choices"] = [f"option {random.integers(10**6)}" for _ in range(options)]
        for name, skill in skills.items():
            row[name] = (max(skill, 1) * (skill * np.eye(options)[label] + random.normal(size=options))).tolist()
            if embeddings:
                row[f"{name}::embedding"] = random.normal(size=12).tolist()
        rows.append(row)
    return rows


def open_rows(count, seed=0):
    """`terse` answers in a word, `wordy` inside a sentence, and `third` with a full stop."""
    random, rows = np.random.default_rng(seed), []
    for number in range(count):
        answer = str(random.choice(THINGS))

        def guess(accuracy, answer=answer):
            return answer if random.random() < accuracy else str(random.choice(THINGS))

        rows.append(
            {
                "id": f"o{seed}-{number}",
                "question": f"What is in picture {seed}-{number}?",
                "answer": answer,
                "terse": guess(0.65),
                "wordy": f"I would say that it is {guess(0.75)}, judging by the picture.",
                "third": f"{guess(0.65)}.",
            }
        )
    return rows


def written(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def record_set_of(rows, members=None, metric=None):
    table = read_questions(rows)
    (pool,) = build_record_sets([table], find_members([table], members), metric)[0].values()
    return pool


def fitted(rows, members=None, recipe="default", **settings):
    """The ensemble that `fit` would save, without its report."""
    table = read_questions(rows)
    configs = find_members([table], members)
    return build_ensemble(
        build_record_sets([table], configs, None)[0], configs, recipe, FitSettings(**{"led": False, **settings})
    )[0]


@cache
def choice_ensemble():
    return fitted(choice_rows(1500, embeddings=True))


@cache
def open_ensemble():
    return fitted(open_rows(900), ["terse", "wordy", "third"])


def accuracy(model, rows, **settings):
    results = V3FusionPipeline(model)(rows, **settings)
    if "choices" in rows[0]:
        return np.mean(
            [result["answer_index"] == row["answer_index"] for result, row in zip(results, rows, strict=True)]
        )
    return np.mean([result["answer"] == row["answer"] for result, row in zip(results, rows, strict=True)])


class Scripted:
    """A live member that says what the row's `script` holds for it, and notes each call."""

    def __init__(self, name):
        self.name, self.calls = name, []

    def score_choices(self, questions):
        self.calls.append(len(questions))
        return [question.row["script"][self.name] for question in questions]

    answer = score_choices


def as_live(row):
    """The row with its members' columns out of the replay's sight."""
    return {"question": row["question"], "choices": row.get("choices"), "images": [], "script": row}


def with_live_members(model, members):
    """As if those objects had written the columns that `model` was fitted on, which `bind` cannot know."""
    vqa = V3FusionPipeline(model)
    for name in vqa.slots.keys() & members.keys():
        vqa.slots[name] = MemberSlot(vqa.slots[name].config, vqa.runtime, members[name])
    return vqa
