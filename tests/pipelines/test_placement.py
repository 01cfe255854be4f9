"""Where and how each member runs, and what happens when one fails."""

import json
import pickle
import threading
import weakref

import pytest
import torch

from leofusion import Question, V3FusionPipeline, predict, record
from leofusion.inference.asking import load_pipeline
from tests.support.synthetic_records import (
    Scripted,
    as_live,
    choice_ensemble,
    choice_rows,
    open_ensemble,
    open_rows,
    with_live_members,
)
from tests.support.tiny_leo import picture
from tests.support.tiny_members import FAMILIES, widened
from tests.support.watched_member import Watched, questions

ROW = {"image": picture(), "question": "Which?", "choices": ["cat", "dog"]}


class Hooked(Scripted):
    """Calls `hook` with each batch before it answers."""

    def __init__(self, name, hook, device=None):
        super().__init__(name)
        self.hook, self.device = hook, device

    def score_choices(self, questions):
        self.hook(questions)
        return super().score_choices(questions)

    answer = score_choices


def broken(_):
    raise RuntimeError("CUDA error")


def bound(model, **hooked):
    members = {config.name: hooked.get(config.name) or Scripted(config.name) for config in model.config.member_configs}
    return with_live_members(model, members)


def test_each_member_has_its_own_dtype_and_only_what_changes_its_weights_is_saved(tmp_path):
    folder = str(FAMILIES["smolvlm"]())
    members = {"a": {"model": folder, "dtype": "bfloat16", "device": "cpu"}, "b": {"model": folder, "quantize": "4bit"}}
    vqa = V3FusionPipeline(members=members, dtype="float32")
    assert [slot.member.model.dtype for slot in vqa.slots.values()] == [torch.bfloat16, torch.float32]
    vqa.save_pretrained(tmp_path)
    first, second = json.loads((tmp_path / "config.json").read_text())["members"]
    assert not first.keys() & {"dtype", "device", "quantize"} and second["quantize"] == "4bit"
    moved = load_pipeline(tmp_path, bind={"b": {"dtype": "bfloat16"}}).slots["b"]
    assert (moved.config.to_dict(), moved.member.model.dtype) == (second, torch.bfloat16)


@pytest.mark.parametrize("bits", ["4bit", "8bit"])
@pytest.mark.parametrize("family", ["smolvlm", "internvl", "leo"])
def test_quantising_reaches_the_decoder_alone_and_keeps_the_scores_near(tmp_path, family, bits):
    widened(FAMILIES[family](), tmp_path / "wide")
    config = {"model": str(tmp_path / "wide"), "answer_prefix": "", "dtype": "float32"}
    vqa = V3FusionPipeline(members={"whole": config, "small": config | {"quantize": bits}})
    whole, small = (said["probabilities"] for said in vqa(ROW)["members"].values())
    assert small != whole and small == pytest.approx(whole, abs=0.25 if bits == "4bit" else 0.05)
    model = vqa.slots["small"].member.model
    quantised = {part for part in model.modules() if type(part).__module__.startswith("bitsandbytes")}
    assert quantised == {part for part in model.get_decoder().modules() if isinstance(part, torch.nn.Linear)}


def test_a_used_pipeline_can_go_to_another_process_and_a_missing_device_is_named():
    vqa = V3FusionPipeline(members=[FAMILIES["leo"]()], dtype="bfloat16")
    result = vqa(ROW)
    assert pickle.loads(pickle.dumps(vqa))(ROW) == result
    with pytest.raises(OSError, match="has no device cuda:99"):
        V3FusionPipeline(members=[{"model": str(FAMILIES["leo"]()), "device": "cuda:99"}])(ROW)


def test_unloading_frees_a_member_that_has_refused_a_question():
    (slot,) = V3FusionPipeline(members=[FAMILIES["leo"]()]).slots.values()
    model = weakref.ref(slot.member.model)
    asked = [Question("x y " * 2000, (picture(),)), Question("Why?", (picture(),))]
    assert isinstance(slot.consult(asked)[0], ValueError)
    slot.unload()
    assert model() is None


def test_members_on_different_devices_run_at_once():
    both = threading.Barrier(2, timeout=30)
    members = [Hooked(name, lambda _: both.wait(), f"cuda:{number}") for number, name in enumerate("ab")]
    result = V3FusionPipeline(members=members)(as_live(ROW | {"a": [0.2, 0.8], "b": [0.4, 0.6]}))
    assert result["probabilities"] == pytest.approx([0.3, 0.7]) and list(result["members"]) == ["a", "b"]


def test_a_cascade_keeps_several_devices_busy_but_never_one_twice_and_gives_the_same_results():
    model, rows = choice_ensemble(), [as_live(row) for row in choice_rows(64, seed=5)]
    first, *others = model.config.task("choice").team
    second_began, busy = threading.Event(), threading.Lock()
    alone, overlapped = [], []  # noted and checked outside, since the pipeline catches a member's errors

    def first_hook(_):
        alone.append(busy.acquire(blocking=False))
        if hooked[first].calls:
            overlapped.append(second_began.wait(30))
        busy.release()

    hooked = {name: Hooked(name, lambda _: second_began.set(), "cuda:1") for name in others}
    hooked[first] = Hooked(first, first_hook, "cuda:0")
    for spread, plain in zip(bound(model, **hooked)(rows), bound(model)(rows), strict=True):
        assert spread["members"] == plain["members"] and spread["score"] == pytest.approx(plain["score"], abs=1e-5)
        assert "failed" not in spread
    assert alone == [True] * len(hooked[first].calls) and overlapped and all(overlapped)


@pytest.mark.parametrize("kind", ["choice", "open"])
def test_when_a_member_fails_the_rest_are_pooled_with_no_score(kind):
    model, make = (choice_ensemble(), choice_rows) if kind == "choice" else (open_ensemble(), open_rows)
    rows, (first, *rest) = [as_live(row) for row in make(20, seed=5)], model.config.task(kind).team
    results = bound(model, **{first: Hooked(first, broken)})(rows)
    unfitted = V3FusionPipeline(members=[Scripted(name) for name in rest])(rows)
    assert results == [result | {"failed": {first: "RuntimeError: CUDA error"}} for result in unfitted]
    assert all(result["score"] is None and not result["verified"] for result in results)


def test_a_failure_on_one_question_or_on_a_large_batch_costs_no_other_answer():
    model, rows = choice_ensemble(), [as_live(row) for row in choice_rows(12, seed=5)]
    first = model.config.task("choice").team[0]

    def fussy(questions):
        if len(questions) > 4 or any(question.row is rows[7] for question in questions):
            raise torch.OutOfMemoryError

    results, plain = bound(model, **{first: Hooked(first, fussy)})(rows), bound(model)(rows)
    assert [number for number, result in enumerate(results) if "failed" in result] == [7]
    assert [r["members"] for r in results[:7] + results[8:]] == [r["members"] for r in plain[:7] + plain[8:]]


def test_a_failure_is_logged_once(caplog):
    V3FusionPipeline(members=[Hooked("a", broken), Scripted("b")])([as_live(ROW | {"b": [0.2, 0.8]})] * 3)
    assert caplog.messages == ["Member 'a' failed: RuntimeError: CUDA error."]


def test_when_all_fail_the_error_names_each():
    with pytest.raises(ValueError, match="'a' failed: RuntimeError: CUDA error. Member 'b' failed") as error:
        V3FusionPipeline(members=[Hooked("a", broken), Hooked("b", broken)])(as_live(ROW))
    assert isinstance(error.value.__cause__, RuntimeError)


def test_long_runs_ask_again_where_a_member_failed(tmp_path):
    rows, out = questions(tmp_path, 3), tmp_path / "answers.jsonl"
    assert len(predict(V3FusionPipeline(members=[Watched(), Hooked("b", broken)]), rows, out).failures) == 3
    assert "failed" in json.loads(out.read_text().splitlines()[0])
    assert not predict(V3FusionPipeline(members=[Watched(), Watched("b")]), rows, out).failures
    assert "failed" not in out.read_text()
    assert len(record([Watched(), Hooked("b", broken)], rows, tmp_path / "records").failures) == 3
    record([done := Watched(), mended := Watched("b")], rows, tmp_path / "records")
    assert (done.asked, mended.asked) == ([], [0, 1, 2])
