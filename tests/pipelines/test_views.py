import numpy as np
import pytest

from leofusion import V3FusionModel, V3FusionPipeline, read_questions
from leofusion.configuration.configuration_v3fusion import MemberConfig
from leofusion.fitting.building import build_ensemble
from leofusion.fitting.recipe import FitSettings
from leofusion.records.reading import build_record_sets
from tests.support.tiny_leo import picture, tiny_smolvlm


def test_resolutions_share_their_weights_and_answer_as_they_do_alone():
    members = {"one": {"model": str(tiny_smolvlm()), "choice_tiles": 1}, "all": {"model": str(tiny_smolvlm())}}
    row = {"image": picture(90, 70), "question": "Which?", "choices": ["cat", "dog"]}
    vqa = V3FusionPipeline(members=members)
    together = vqa(row)["members"]
    assert vqa.slots["one"].member.model is vqa.slots["all"].member.model
    assert together["one"]["probabilities"] != pytest.approx(together["all"]["probabilities"], abs=1e-5)
    for name, member in members.items():
        alone = V3FusionPipeline(members={name: member})(row)
        assert together[name]["probabilities"] == pytest.approx(alone["probabilities"], abs=1e-5)


def small_print(count, seed):
    """One tile is as sure of a number that it cannot read as of a colour that it can see."""
    random, rows = np.random.default_rng(seed), []
    for number in range(count):
        label, is_legible = int(random.integers(4)), number % 2 == 0
        row = {"id": number, "question": "What colour is it?" if is_legible else "What does the label say?"}
        row |= {"choices": [f"x{own}" for own in random.integers(10**6, size=4)], "answer_index": label}
        for name, seconds, pick in (("cheap", 1, label if is_legible else random.integers(4)), ("full", 12, label)):
            row |= {name: (6 * np.eye(4)[pick] + random.normal(size=4)).tolist(), f"{name}::seconds": seconds}
        rows.append(row)
    return rows


def test_the_question_decides_whether_the_cheap_view_is_enough(tmp_path):
    pool = [MemberConfig("cheap", "org/vlm", choice_tiles=1), MemberConfig("full", "org/vlm")]
    records = build_record_sets([read_questions(small_print(300, 0))], pool, None).by_kind
    build_ensemble(records, pool, "default", FitSettings())[0].save_pretrained(tmp_path)
    rows = small_print(200, 1)
    results = V3FusionPipeline(V3FusionModel.from_pretrained(tmp_path))(rows)
    consulted = np.array([len(result["members"]) for result in results])
    assert consulted[::2].mean() < 1.1 and consulted[1::2].mean() > 1.9
    assert (
        np.mean([result["answer_index"] == row["answer_index"] for result, row in zip(results, rows, strict=True)])
        > 0.96
    )
