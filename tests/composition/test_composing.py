import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from leofusion.composition import compose
from leofusion.processing.processing_leo import LeoProcessor
from tests.support.tiny_leo import load, tiny_language_model, tiny_leo, tiny_smolvlm, tiny_tower


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def graft(out, **kwargs):
    return compose(**{"base": tiny_smolvlm(), "second": tiny_tower("sam"), "out": out, **kwargs})


def test_the_seed_decides_the_new_projector_and_nothing_else(tmp_path):
    expected = contents(tiny_leo())
    state = torch.get_rng_state()
    assert contents(graft(tmp_path / "same")) == expected
    assert torch.equal(torch.get_rng_state(), state)
    ours, other = (load_file(folder / "model.safetensors") for folder in (tiny_leo(), graft(tmp_path / "1", seed=1)))
    assert {name.split(".")[0] for name in ours if not torch.equal(ours[name], other[name])} == {"second_projector"}


def test_settings_reach_the_checkpoint(tmp_path):
    model, processor = load(graft(tmp_path, dtype="bfloat16", max_tiles=2, second_size=32))
    assert {weight.dtype for weight in load_file(tmp_path / "model.safetensors").values()} == {torch.bfloat16}
    assert (processor.image_processor.max_tiles, model.config.branch("second").unshuffle) == (2, 2)


def test_no_local_path_is_written_into_the_checkpoint(tmp_path):
    parts = {"first": tiny_tower("clip"), "second": tiny_tower("sam"), "language_model": tiny_language_model()}
    for folder in (tiny_leo(), compose(**parts, out=tmp_path)):
        assert not [name for name, data in contents(folder).items() if bytes(tiny_smolvlm().parent) in data]


def test_an_output_is_replaced_only_when_asked_and_only_if_it_is_a_leo(tmp_path):
    out = shutil.copytree(tiny_leo(), tmp_path / "leo")
    (out / "notes.txt").write_text("mine")
    (out / "model.safetensors").rename(out / "model-00001-of-00001.safetensors")
    (out / "model.safetensors.index.json").write_text('{"weight_map": {"all": "model-00001-of-00001.safetensors"}}')
    with pytest.raises(FileExistsError, match="already holds a LEO.*--overwrite"):
        graft(out)
    graft(out, overwrite=True, max_tiles=3)
    assert load(out)[1].image_processor.max_tiles == 3
    assert set(contents(out)) == {*contents(tiny_leo()), "notes.txt"}

    for other in (shutil.copytree(tiny_smolvlm(), tmp_path / "base"), out / "notes.txt", tmp_path):
        with pytest.raises(FileExistsError, match="is not a LEO"):
            graft(other, overwrite=True)


def test_a_failed_save_leaves_the_old_checkpoint(tmp_path, monkeypatch):
    def fail(*args, **kwargs):
        raise OSError("No space left on device")

    out = shutil.copytree(tiny_leo(), tmp_path / "leo")
    monkeypatch.setattr(LeoProcessor, "save_pretrained", fail)
    with pytest.raises(OSError, match="No space"):
        graft(out, overwrite=True, seed=1)
    assert contents(out) == contents(tiny_leo())


def test_a_killed_run_does_not_block_the_next(tmp_path):
    (tmp_path / ".unfinished-killed").mkdir()
    assert (graft(tmp_path) / "config.json").exists()


@pytest.mark.parametrize("damage", ["missing", "another shape"])
def test_weights_are_never_made_up(tmp_path, damage):
    tower = shutil.copytree(tiny_tower("sam"), tmp_path / "sam")
    weights = load_file(tiny_tower("sam") / "model.safetensors")
    position = weights.pop("vision_encoder.pos_embed")
    if damage == "another shape":
        weights["vision_encoder.pos_embed"] = position[:, 1:]
    save_file(weights, tower / "model.safetensors")
    with pytest.raises(ValueError, match="lacks 1 weights.*pos_embed"):
        graft(tmp_path / "leo", second=tower)


def test_bad_arguments_get_one_line_that_names_them(tmp_path, hub):
    (tmp_path / "empty").mkdir()
    (tmp_path / "odd").mkdir()
    (tmp_path / "odd" / "config.json").write_text(json.dumps({"model_type": "odd"}))
    cases = [
        ({"second": None}, "it got base"),
        ({"first": tiny_tower("clip")}, "it got base, first, second"),
        ({"preset": "large"}, "Unknown preset 'large'"),
        ({"max_tiles": 0}, "max_tiles"),
        ({"dtype": "int8"}, "not 'int8'"),
        ({"second_size": 50}, "multiple of 16, not 50"),
        ({"second": tiny_language_model()}, "is a llama model; a tower is"),
        ({"base": tiny_tower("clip")}, "is a clip model; a base is"),
        ({"base": None, "first": tiny_tower("clip"), "language_model": tmp_path / "odd"}, "not a causal language"),
        ({"base": tmp_path / "empty"}, "empty'.*no config.json"),
        ({"base": tmp_path / "absent"}, "absent'.*no such folder"),
        ({"second": "nobody/nothing"}, "Cannot read the model 'nobody/nothing'"),
    ]
    for arguments, message in cases:
        with pytest.raises(ValueError, match=message) as error:
            graft(tmp_path / "leo", **arguments)
        assert "\n" not in str(error.value)
    assert not (tmp_path / "leo").exists()
