import json
import math
import re

import numpy as np
import pytest
from transformers import AutoModel, pipeline

from leofusion import V3FusionPipeline, fit, recalibrate
from leofusion.data.splits import held_out
from tests.support.synthetic_records import SKILLS, accuracy, choice_rows, fitted, record_set_of, written


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One member's name is markup."""
    root = tmp_path_factory.mktemp("fit")
    rows = choice_rows(300, skills={"ace": 2.0, "<script>|$b_$": 1.8, "dud": 0.0}, embeddings=True)
    return fit(written(root / "records.jsonl", rows), root / "ensemble", data_note="Made-up rows, CC0.", seed=3)


def test_the_folder_holds_numbers_and_code_but_no_row(folder):
    assert {path.suffix for path in folder.iterdir()} == {".json", ".safetensors", ".py", ".md", ".html"}
    for path in folder.iterdir():
        assert not re.search(rb"Which is it|option \d{5}", path.read_bytes())
    config = json.loads((folder / "config.json").read_text())
    assert (config["format_version"], config["manifest"]["seed"]) == (3, 3)
    assert config["manifest"]["choice"]["pool"].keys() == {"ace", "<script>|$b_$", "dud"}


def test_the_report_stands_alone_and_the_card_sums_it_up(folder):
    page, card = (folder / "report.html").read_text(), (folder / "README.md").read_text()
    assert "<script" not in page + card
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert page.count("<img") == 7
    figures = AutoModel.from_pretrained(folder).config.manifest["choice"]["held_out"]
    for text in (page, card):
        assert f"{100 * figures['score']['value']:.1f} (" in text
        assert all(name in text for name in ("voting", "mean", "dud"))
    assert "Made-up rows, CC0." in card


def test_an_ensemble_is_not_overwritten_unasked(folder):
    with pytest.raises(FileExistsError, match="overwrite"):
        fit(folder.parent / "records.jsonl", folder)


def test_cross_fitted_figures_do_not_flatter_the_luckiest_of_many_members():
    duds = dict.fromkeys(map(str, range(14)), 0.0)
    figures = [fitted(choice_rows(40, seed, skills=duds), max_members=2).config.manifest["choice"] for seed in range(3)]
    luckiest = np.mean([max(member["score"] for member in own["pool"].values()) for own in figures])
    assert np.mean([own["held_out"]["score"]["value"] for own in figures]) < 0.31 < 0.35 < luckiest


def test_held_out_labels_change_the_figures_and_nothing_that_was_chosen(monkeypatch):
    monkeypatch.setattr("leofusion.fitting.task_fitting.CROSS_FITTED_GROUPS", 100)
    rows = choice_rows(300)
    aside = held_out(record_set_of(rows).groups, "choice", 0)
    spoilt = [row | {"answer_index": (row["answer_index"] + int(a)) % 4} for row, a in zip(rows, aside, strict=True)]
    honest, other = fitted(rows), fitted(spoilt)
    assert honest.config.manifest["choice"]["candidates"] == other.config.manifest["choice"]["candidates"]
    assert honest.config.task("choice").policy().stops == other.config.task("choice").policy().stops
    assert honest.config.manifest["choice"]["held_out"]["score"]["value"] > 0.9
    assert other.config.manifest["choice"]["held_out"]["score"]["value"] < 0.1
    assert other.config.task("choice").policy().threshold is None


def test_members_are_matched_by_name():
    rows = choice_rows(200)
    backwards = [dict(reversed(row.items())) for row in rows]
    assert V3FusionPipeline(fitted(rows))(rows) == V3FusionPipeline(fitted(backwards))(backwards)


def test_recorded_cost_puts_the_cheap_member_first():
    rows = choice_rows(600, skills={"dear": 2.0, "lean": 1.9})
    model = fitted([row | {"dear::seconds": 9.0, "lean::seconds": 1.0} for row in rows])
    assert model.config.task("choice").team == ["lean", "dear"]


def test_twenty_rows_fit_but_verify_nothing_and_say_how_many_would(tmp_path, caplog):
    vqa = pipeline("v3fusion-vqa", model=str(fit(written(tmp_path / "r.jsonl", choice_rows(20)), tmp_path / "out")))
    assert "Nothing is verified" in caplog.text
    assert re.search(r"(about|at least) \d+ in all", vqa.model.config.manifest["choice"]["advice"])
    rows = choice_rows(300, seed=1)
    assert not any(result["verified"] for result in vqa(rows))
    assert accuracy(vqa.model, rows) > 0.7


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_twins_and_a_member_that_is_always_right_give_a_sound_ensemble(recipe):
    def odd(rows):
        return [row | {"twin": row["ace"], "oracle": np.eye(4)[row["answer_index"]].tolist()} for row in rows]

    model, rows = fitted(odd(choice_rows(200)), recipe=recipe), odd(choice_rows(200, seed=1))
    json.dumps([model.config.to_dict(), V3FusionPipeline(model)(rows)], allow_nan=False, default=str)
    assert accuracy(model, rows) >= (1 if recipe == "default" else 0.9)


def test_rows_that_lack_a_member_are_left_out_and_counted(tmp_path):
    rows = [row | {"bee": None} if number < 7 else row for number, row in enumerate(choice_rows(60))]
    config = AutoModel.from_pretrained(fit(written(tmp_path / "r.jsonl", rows), tmp_path / "out")).config
    assert (config.manifest["left_out"], config.fitted_rows) == ({"no output of bee": 7}, 53)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bee": [0.0, math.nan, 1.0, 2.0]}, "Row c0-5: Member 'bee'.*not all numbers"),
        ({"bee": [0.0, 1.0]}, "Row c0-5: Member 'bee'.*2 scores for 4 choices"),
        ({"id": "c0-4"}, "Row c0-4: another row has the same id"),
    ],
)
def test_a_bad_record_is_named_and_nothing_is_written(tmp_path, change, message):
    rows = choice_rows(30)
    rows[5] |= change
    with pytest.raises(ValueError, match=message):
        fit(written(tmp_path / "r.jsonl", rows), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_unknown_member_is_named(tmp_path):
    with pytest.raises(ValueError, match="Unknown member 'aec'.*ace"):
        fit(written(tmp_path / "r.jsonl", choice_rows(30)), tmp_path / "out", members=["aec", "bee"])


def test_the_paper_s_recipe_verifies_by_uncertainty_and_rectifies_the_rest(tmp_path):
    records = written(tmp_path / "r.jsonl", choice_rows(400, embeddings=True))
    vqa = pipeline("v3fusion-vqa", model=str(fit(records, tmp_path / "out", recipe="paper")))
    task, manifest = vqa.model.config.task("choice"), vqa.model.config.manifest["choice"]
    assert manifest["scores"].keys() == {"focal_diversity", "focal_cka", "fleiss_kappa", "voting"}
    assert manifest["dropped"].keys() == SKILLS.keys() - set(task.team)
    results = vqa(choice_rows(200, seed=1))
    assert {result["verified"] for result in results} == {True, False}
    for result in results:
        mean = np.mean([member["probabilities"] for member in result["members"].values()], axis=0)
        assert list(result["members"]) == task.team
        assert result["verified"] == (result["uncertainty"] <= task.uncertainty_threshold)
        assert result["verified"] or result["probabilities"] == pytest.approx(mean, abs=1e-5)
    assert len(vqa(choice_rows(1, options=10))[0]["probabilities"]) == 10


def test_recalibrating_on_harder_rows_keeps_the_heads_and_restores_the_bound(folder, tmp_path):
    def harder(count, seed):
        rows = choice_rows(count, seed, skills={"ace": 1.0, "<script>|$b_$": 1.0, "dud": 0.0}, embeddings=True)
        return [row | {name: np.multiply(row[name], 2).tolist() for name in ("ace", "<script>|$b_$")} for row in rows]

    new = recalibrate(folder, written(tmp_path / "new.jsonl", harder(1500, 1)), tmp_path / "out", max_error=0.2)
    rows = harder(2000, 2)
    before, after = (pipeline("v3fusion-vqa", model=str(path))(rows, cascade=False) for path in (folder, new))
    familiar = [n for n in range(len(rows)) if None not in (before[n]["score"], after[n]["score"])]
    assert len(familiar) > 0.85 * len(rows)
    rows, before, after = ([items[number] for number in familiar] for items in (rows, before, after))
    assert [result["probabilities"] for result in after] == [result["probabilities"] for result in before]
    right = np.array([result["answer_index"] == row["answer_index"] for result, row in zip(after, rows, strict=True)])
    assert np.mean([result["score"] for result in before]) > right.mean() + 0.08
    assert np.mean([result["score"] for result in after]) == pytest.approx(right.mean(), abs=0.05)
    verified = np.array([result["verified"] for result in after])
    assert verified.mean() > 0.15
    assert 1 - right[verified].mean() <= 0.2
    with pytest.raises(ValueError, match="None of the 300 rows is new"):
        recalibrate(folder, folder.parent / "records.jsonl", tmp_path / "again")


def test_a_row_whose_options_are_all_the_same_is_left_out_and_an_edited_card_is_kept(tmp_path):
    rows = choice_rows(30)
    rows[0]["choices"] = ["2"] * 4
    folder = fit(rows, tmp_path / "out")
    assert AutoModel.from_pretrained(folder).config.manifest["left_out"] == {"only one option, repeated": 1}
    assert len(list(fit(rows, folder, overwrite=True).glob("*.md"))) == 1
    for words in ("mine", "mine again"):
        (folder / "README.md").write_text(words)
        fit(rows, folder, overwrite=True)
    assert [path.read_text() for path in sorted(folder.glob("README.*.md"))] == ["mine", "mine again"]
