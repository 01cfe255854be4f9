"""The commands take a pipeline whose classes are a checkpoint's copies of ours."""

import pytest
from transformers.dynamic_module_utils import get_class_from_dynamic_module

from leofusion import V3FusionPipeline, evaluate
from leofusion.pipelines.endpoint_client import Endpoint
from leofusion.records.member_journals import what_runs
from tests.support.synthetic_records import choice_rows


@pytest.fixture
def remote_class(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    V3FusionPipeline(members=[{"name": "ace"}]).save_pretrained(tmp_path / "ensemble")
    return get_class_from_dynamic_module("pipeline_v3fusion.V3FusionPipeline", tmp_path / "ensemble")


def test_a_bad_row_fails_alone_and_an_endpoint_s_model_is_noted(remote_class, monkeypatch):
    rows = choice_rows(5)
    rows[2]["choices"] = ["a"] * 4
    figures = evaluate(remote_class(members=[{"name": "ace"}]), rows)
    assert remote_class is not V3FusionPipeline and figures["rows"] == 4 and len(figures["failures"]) == 1

    (slot,) = remote_class(members=[{"model": "m", "endpoint": "http://localhost:1"}]).slots.values()
    assert not isinstance(slot.endpoint, Endpoint)
    monkeypatch.setattr(slot.member, "reported_model", lambda: "m-2")
    assert what_runs(slot) == {"reported_as": "m-2"}
