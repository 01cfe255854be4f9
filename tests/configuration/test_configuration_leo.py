import json

import pytest
from transformers import AutoConfig, AutoModel

from leofusion.configuration.configuration_leo import LeoConfig
from tests.support.tiny_leo import tiny_leo


def test_the_default_towers_are_the_papers_and_survive_saving(tmp_path):
    LeoConfig().save_pretrained(tmp_path)
    config = AutoConfig.from_pretrained(tmp_path)
    first, second = config.branch("first"), config.branch("second")
    assert (first.image_size, first.feature_size, first.tokens_per_side) == (448, 4096, 16)
    assert (second.image_size, second.feature_size, second.tokens_per_side) == (1024, 4096, 16)
    assert config.tokens_per_tile == 512
    assert json.loads((tmp_path / "config.json").read_text())["format_version"] == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"format_version": 3}, "format 3.*upgrade"),
        ({"active_towers": []}, "active_towers"),
        ({"active_towers": "first"}, "active_towers"),
        ({"second_branch": {"unshuffle": 3}}, "64 patches a side.*by 3"),
        ({"second_branch": {"unshuffle": 2}}, "256, the second 1024"),
    ],
)
def test_impossible_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        LeoConfig(**settings)


def test_overrides_at_loading_are_checked_too():
    with pytest.raises(ValueError, match="third"):
        AutoModel.from_pretrained(tiny_leo(), active_towers=["third"])
