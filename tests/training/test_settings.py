import pytest

from leofusion.training.settings import resolve_settings


@pytest.mark.parametrize("source", [None, "paper"])
@pytest.mark.parametrize(("stage", "rate"), [("align", 4e-4), ("instruct", 4e-5)])
def test_the_defaults_and_the_preset_are_the_papers(source, stage, rate):
    resolved = resolve_settings(stage, source, {})
    assert (resolved.learning_rate, resolved.weight_decay, resolved.epochs, resolved.context) == (rate, 0.01, 1, 8192)
    assert not resolved.unfreeze and not resolved.lora_rank


def test_arguments_win_over_the_stages_section_and_that_over_the_top_level(tmp_path):
    (tmp_path / "r.yaml").write_text("seed: 1\nepochs: 2\ncontext: 9\nalign: {seed: 3, learning_rate: 1e-3}\ninstruct:")
    resolved = resolve_settings("align", tmp_path / "r.yaml", {"epochs": 4, "context": None})
    assert (resolved.seed, resolved.epochs, resolved.context, resolved.learning_rate) == (3, 4, 9, 1e-3)
    assert resolve_settings("instruct", tmp_path / "r.yaml", {}).seed == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learnin_rate: 1", "Unknown setting 'learnin_rate'"),
        ("learning_rate: fast", "learning_rate must be of type float"),
        ("learning_rate: .nan", "above 0"),
        ("batch_size: 0", "at least 1"),
        ("batch_size: 1.5", "must be of type int"),
        ("warmup: 100", "share of the steps"),
        ("unfreeze: [sam]", "first and second"),
        ("unfreeze: second", "must be of type list"),
        ("quantize: 4bit", "give lora_rank"),
        ("quantize: 2bit", "one of 4bit, 8bit"),
        ("merge: true", "no adapters"),
        ("format_version: 2", "format 2"),
        ("- a list", "must map"),
        ("a: [", "not YAML"),
    ],
)
def test_a_bad_setting_is_named_in_one_line(tmp_path, text, message):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(ValueError, match=message) as refusal:
        resolve_settings("instruct", tmp_path / "r.yaml", {})
    assert "\n" not in str(refusal.value)
