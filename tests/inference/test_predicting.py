import json

import pytest
from scipy import special

from leofusion import V3FusionPipeline, predict
from leofusion_cli.main import main
from tests.support.synthetic_records import choice_ensemble, choice_rows, fitted, written
from tests.support.watched_member import Watched, questions


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_each_row_gets_its_id_and_the_pipeline_s_result_in_order(tmp_path):
    vqa, rows = V3FusionPipeline(choice_ensemble()), choice_rows(1100, seed=1)  # more than one window
    unlabelled = [{key: cell for key, cell in row.items() if key != "answer_index"} for row in rows]
    assert not predict(vqa, unlabelled, tmp_path / "new" / "a.jsonl").failures
    own = [{key: row[key] for key in ("id", "question", "choices")} for row in rows]
    expected = [cells | result for cells, result in zip(own, vqa(rows), strict=True)]
    assert lines(tmp_path / "new" / "a.jsonl") == expected


def test_a_bad_row_keeps_its_place_and_is_the_only_one_retried(tmp_path):
    rows, member, out = questions(tmp_path, 4), Watched(), tmp_path / "a.jsonl"
    (tmp_path / "1.png").unlink()
    run = predict(member, rows, out)
    assert list(run.failures) == [1] and "answer" not in lines(out)[1] and "1.png" in lines(out)[1]["error"]
    assert not predict(member, questions(tmp_path, 6), out).failures
    assert member.asked == [0, 2, 3, 1, 4, 5]
    predict(Watched(), questions(tmp_path, 6), tmp_path / "clean.jsonl")
    assert out.read_bytes() == (tmp_path / "clean.jsonl").read_bytes()


def test_a_file_whose_images_were_not_found_is_not_answered_blind(tmp_path):
    rows = [{"shot": "IMG_0001", "question": "Question 0"}]
    assert "has no image" in predict(Watched(), rows, tmp_path / "a.jsonl").failures[0]


def test_a_resume_with_other_data_settings_or_heads_is_refused_until_overwritten(tmp_path):
    rows, out, model = choice_rows(5, seed=1), tmp_path / "a.jsonl", choice_ensemble()
    predict(V3FusionPipeline(model), rows, out)
    before = out.read_bytes()
    for vqa, data, cause in (
        (V3FusionPipeline(model), choice_rows(5, seed=2), "other data: row 1"),
        (V3FusionPipeline(model), [*rows[:4], rows[4] | {"ace": [0, 0, 0, 9]}], "other data: row 5"),
        (V3FusionPipeline(model, cascade=False), rows, "other settings: cascade"),
        (V3FusionPipeline(fitted(choice_rows(20))), rows, "other settings: ensemble"),
    ):
        with pytest.raises(ValueError, match=f"{cause}.*--overwrite"):
            predict(vqa, data, out)
        assert out.read_bytes() == before
    predict(V3FusionPipeline(model), choice_rows(2, seed=2), out, overwrite=True)
    assert [line["id"] for line in lines(out)] == ["c2-0", "c2-1"]


def test_the_exit_status_tells_success_bad_rows_and_refusal_apart(tmp_path, capsys):
    choice_ensemble().save_pretrained(tmp_path / "ensemble")
    data = written(tmp_path / "q.jsonl", choice_rows(3, seed=1))
    command = ["predict", str(tmp_path / "ensemble"), "--data", str(data), "--out"]
    assert main([*command, str(tmp_path / "a.jsonl")]) == 0
    data.write_text(content := data.read_text() + '{"id": "cut sh\n')
    assert main([*command, str(tmp_path / "a.jsonl")]) == 3
    assert "Row 3: line 4 is not valid JSON" in capsys.readouterr().err
    (tmp_path / "notes.txt").write_text("mine")
    for out, cause in (([tmp_path / "notes.txt"], "exists"), ([data, "--overwrite"], "is the data itself")):
        assert main([*command, *map(str, out)]) == 1
        assert cause in capsys.readouterr().err
    assert (data.read_text(), (tmp_path / "notes.txt").read_text()) == (content, "mine")


@pytest.mark.parametrize("settings", [{"budget": 0.1}, {"answer_set": 0.999}])
def test_overwriting_with_a_bad_setting_touches_nothing(tmp_path, settings):
    rows = choice_rows(5, seed=1)
    predict(V3FusionPipeline(choice_ensemble()), rows, tmp_path / "a.jsonl")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ValueError, match="too small|No answer set"):
        predict(V3FusionPipeline(choice_ensemble(), **settings), rows, tmp_path / "a.jsonl", overwrite=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_overwriting_run_that_is_interrupted_leaves_the_old_answers_and_can_go_on(tmp_path):
    class Interrupted(Watched):
        version = "one"

        def score_choices(self, questions):
            if self.asked:
                raise KeyboardInterrupt
            return super().score_choices(questions)

    rows, out, member = questions(tmp_path, 12), tmp_path / "a.jsonl", Watched()
    out.write_text("mine\n" * 20)
    with pytest.raises(KeyboardInterrupt):
        predict(Interrupted(), rows, out, overwrite=True, batch_size=1)
    assert out.read_text() == "mine\n" * 20
    member.version = "one"
    predict(member, rows, out)
    assert member.asked == [8, 9, 10, 11] and len(lines(out)) == 12


def test_a_smaller_limit_never_shrinks_the_answers(tmp_path):
    rows, out = questions(tmp_path, 5), tmp_path / "a.jsonl"
    (tmp_path / "2.png").unlink()
    predict(Watched(), rows, out)
    before = out.read_bytes()
    assert not predict(Watched(), rows, out, limit=2).failures
    with pytest.raises(ValueError, match="has 5 rows, and this run would leave 3"):
        predict(Watched(), rows, out, limit=3)
    assert out.read_bytes() == before


def test_edited_answers_are_kept_and_once_moved_away_cost_nothing(tmp_path):
    rows, out, member = questions(tmp_path, 3), tmp_path / "a.jsonl", Watched()
    predict(member, rows, out, limit=2)
    out.write_text(edited := out.read_text().replace('"verified": false', '"verified": true', 1))
    with pytest.raises(FileExistsError, match="has been edited"):
        predict(member, rows, out)
    assert out.rename(tmp_path / "mine.jsonl").read_text() == edited
    predict(member, rows, out)
    assert member.asked == [0, 1, 2] and len(lines(out)) == 3


def test_a_member_whose_code_or_settings_changed_does_not_get_the_old_answers(tmp_path):
    class Rewritten(Watched):
        def score_choices(self, questions):
            return [[0.0, 0.0, 9.0]] * len(questions)

    rows, out, tuned = questions(tmp_path, 2), tmp_path / "a.jsonl", Watched()
    tuned.prompt = "Look closely."
    predict(Watched(), rows, out)
    for member in (Rewritten(), tuned):
        with pytest.raises(ValueError, match="other settings: fingerprint of watched"):
            predict(member, rows, out)


def test_small_logits_are_read_as_the_rest_of_their_column_is(tmp_path):
    rows = [{"question": "Which?", "choices": ["x", "y"], "mine": cell} for cell in [[0.2, 0.8]] * 1100 + [[-3, 2]]]
    predict(V3FusionPipeline(members=[{"name": "mine"}]), rows, tmp_path / "a.jsonl")
    assert lines(tmp_path / "a.jsonl")[0]["probabilities"] == pytest.approx(special.softmax([0.2, 0.8]))
    alone = V3FusionPipeline(members=[{"name": "mine"}])(rows[0] | {"mine": [0.2, 0.5]})
    assert alone["probabilities"] == pytest.approx(special.softmax([0.2, 0.5]))


@pytest.mark.parametrize("form", ["logits", "probabilities"])
def test_a_column_is_read_as_it_was_when_fitted_and_an_empty_cell_changes_no_other(tmp_path, form):
    vqa = V3FusionPipeline(members=[{"name": "mine", "recorded_as": form}])
    rows = [{"question": "Which?", "choices": ["x", "y"], "mine": cell} for cell in ([0.1, 0.4], [0, 0], [-3, 2])]
    expected = [0.2, 0.8] if form == "probabilities" else special.softmax([0.1, 0.4])
    assert list(predict(vqa, rows, tmp_path / "a.jsonl").failures) == [2] * (form == "probabilities")
    assert lines(tmp_path / "a.jsonl")[0]["probabilities"] == vqa(rows[0])["probabilities"] == pytest.approx(expected)


def test_overwriting_with_a_run_that_answers_nothing_keeps_the_old_answers(tmp_path):
    rows = questions(tmp_path, 3)
    predict(Watched(), rows, tmp_path / "a.jsonl")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ValueError, match="No row was answered, so .* stays.*bind"):
        predict(V3FusionPipeline(members=[{"name": "unbound"}]), rows, tmp_path / "a.jsonl", overwrite=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
