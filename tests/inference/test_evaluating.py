import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from leofusion import V3FusionPipeline, evaluate, predict, record
from leofusion_cli.main import main
from tests.support.synthetic_records import choice_ensemble, choice_rows, fitted, open_ensemble, open_rows, written
from tests.support.tiny_leo import picture, tiny_leo, tiny_smolvlm
from tests.support.watched_member import Watched, questions


def value(figures, *keys):
    for key in keys:
        figures = figures[key]
    return figures["value"]


def test_an_ensemble_s_figures_equal_those_counted_from_its_answers():
    vqa, rows = V3FusionPipeline(choice_ensemble()), choice_rows(1100, seed=1, embeddings=True)  # more than one window
    team, seconds = vqa.tasks["choice"].team, {"ace": 1.0, "bee": 2.0, "cat": 4.0, "dud": 8.0}
    rows = [row | {f"{name}::seconds": cost for name, cost in seconds.items()} for row in rows]
    figures, results = evaluate(vqa, rows)["choice"], vqa(rows)
    labels = np.array([row["answer_index"] for row in rows])
    right, verified = (
        np.array([r["answer_index"] for r in results]) == labels,
        np.array([r["verified"] for r in results]),
    )
    assert value(figures, "score") == pytest.approx(right.mean())
    assert 0 < value(figures, "coverage") == pytest.approx(verified.mean())
    assert value(figures, "verified_error") == pytest.approx(1 - right[verified].mean())
    assert len(team) > figures["members_consulted"] == pytest.approx(np.mean([len(r["members"]) for r in results]))
    assert figures["seconds"] == pytest.approx(np.mean([sum(map(seconds.get, r["members"])) for r in results]))

    logits = np.array([[row[name] for name in team] for row in rows])
    ballots = [Counter(picks) for picks in logits.argmax(2).tolist()]
    leaders = [[pick for pick, count in votes.items() if count == max(votes.values())] for votes in ballots]
    rivals = dict(zip(team, labels == logits.argmax(2).T, strict=True))
    rivals["mean"] = special.softmax(logits, 2).mean(1).argmax(1) == labels
    rivals["voting"] = np.array([(label in tied) / len(tied) for label, tied in zip(labels, leaders, strict=True)])
    reported = figures["members"] | figures["baselines"]
    assert reported.keys() == rivals.keys()
    for name, scores in rivals.items():
        paired = stats.ttest_rel(right.astype(float), scores.astype(float)).confidence_interval()
        assert value(reported, name, "score") == pytest.approx(scores.mean())
        assert (reported[name]["gain"]["low"], reported[name]["gain"]["high"]) == pytest.approx(tuple(paired), abs=5e-4)
        assert reported[name].get("seconds") == seconds.get(name)


def test_open_answers_are_scored_by_the_metric_that_is_named():
    vqa, rows = V3FusionPipeline(open_ensemble()), open_rows(80, seed=1)
    figures = evaluate(vqa, rows, metric="anls")["open"]
    said = {row["id"]: result["answer"] for row, result in zip(rows, vqa(rows), strict=True)}
    assert (figures["metric"], figures["score"]) == ("anls", evaluate(data=rows, answers=said, metric="anls")["score"])
    assert value(figures, "members", "terse", "score") == np.mean([row["terse"] == row["answer"] for row in rows])
    with pytest.raises(ValueError, match="Unknown metric 'f2'; the metrics are accuracy"):
        evaluate(vqa, rows, metric="f2")


def test_fitted_rows_are_left_out_under_other_ids_and_in_another_format(tmp_path):
    seen, new = choice_rows(1500)[:30], choice_rows(20, seed=1)
    vqa = V3FusionPipeline(fitted(seen))
    pd.DataFrame(seen + new).drop(columns="id").to_csv(tmp_path / "both.csv", index=False)
    report = evaluate(vqa, tmp_path / "both.csv")
    assert (report["left_out"], report["choice"]) == ({"fitted on": 30}, evaluate(vqa, new)["choice"])
    with pytest.raises(ValueError, match=r"No row can be scored \(30 fitted on\)"):
        evaluate(vqa, seen)


def test_a_fitted_question_is_known_by_its_pixels_and_is_new_about_another_image(tmp_path):
    rows, member = questions(tmp_path, 12), Watched()
    record([member], rows, tmp_path / "records")
    vqa = V3FusionPipeline(fitted(tmp_path / "records"), bind={"watched": member})
    for number, row in enumerate(rows):
        row["image"] = tmp_path / f"{number}.bmp"
        picture(8, 8, seed=number if number < 9 else 100 + number).save(row["image"])
    report = evaluate(vqa, rows)
    assert (report["left_out"], report["rows"]) == ({"fitted on": 9}, 3)


def test_a_member_is_scored_from_its_column_and_never_guessed_for(tmp_path):
    responses = ["It is (A).", "no idea", "blue", "Hard to say"]
    rows = [{"question": "Which?", "choices": ["red", "blue"], "answer": "A", "mine": text} for text in responses]
    report = evaluate("mine", rows)
    assert (value(report, "score"), report["unparsed"], "members" in report["choice"]) == (1 / 4, 2, False)
    (reason,) = evaluate("mine", [*rows, rows[0] | {"mine": None}])["failures"]
    assert reason.startswith("Row 4: Member 'mine' has no recorded output")
    twins, rows = (
        V3FusionPipeline(members=[{"name": "mine"}, {"name": "twin"}]),
        [r | {"twin": r["mine"]} for r in rows],
    )
    assert [rival["score"]["value"] for rival in evaluate(twins, rows)["choice"]["baselines"].values()] == [1 / 4] * 2
    predict(twins, rows, tmp_path / "answers.jsonl")
    assert evaluate(data=rows, answers=tmp_path / "answers.jsonl")["choice"] == report["choice"]


@pytest.mark.parametrize("model", [tiny_leo, tiny_smolvlm])
def test_a_live_model_scores_what_its_answers_score(tmp_path, model):
    vqa = V3FusionPipeline(members=[{"model": str(model()), "answer_prefix": "", "max_new_tokens": 3}], dtype="float32")
    rows = questions(tmp_path, 4) + [{"image": picture(), "question": question} for question in ("What?", "And why?")]
    results = vqa(rows)
    for row, result, right in zip(rows, results, [True, False, True, True, True, False], strict=True):
        if "choices" in row:
            row["answer_index"] = (result["answer_index"] + (not right)) % 3
        else:
            row["answer"] = result["answer"] if right else "something else"
    report = evaluate(vqa, rows, metric="exact_match")
    assert (value(report, "choice", "score"), value(report, "open", "score")) == (3 / 4, 1 / 2)


def test_kept_records_are_not_asked_again_and_a_mended_row_is(tmp_path):
    rows, member = questions(tmp_path, 6), Watched()
    rows[0]["answer_index"], vqa = None, V3FusionPipeline(members=[member])
    (tmp_path / "3.png").rename(tmp_path / "away.png")
    first = evaluate(vqa, rows, records=tmp_path / "kept")
    assert first["rows"] == 4 and [reason[:26] for reason in first["failures"]] == ["Row q3: Cannot read image "]
    (tmp_path / "away.png").rename(tmp_path / "3.png")
    second = evaluate(vqa, rows, records=tmp_path / "kept")
    assert member.asked == [1, 2, 4, 5, 3] and not second["failures"]
    assert second["score"] == evaluate(vqa, rows)["score"]


def test_the_command_shows_the_same_figures_to_people_and_programs(tmp_path, capsys):
    choice_ensemble().save_pretrained(tmp_path / "ensemble")
    team, rows = choice_ensemble().config.task("choice").team, choice_rows(60, seed=1)
    rows = [row | {"group_id": number // 2, "category": "AB"[number % 2]} for number, row in enumerate(rows)]
    rows[0]["answer_index"], rows[1][team[-1]] = 9, [1.0]
    command = ["evaluate", str(tmp_path / "ensemble"), "--data", str(written(tmp_path / "q.jsonl", rows))]
    assert main([*command, "--json", "--every-member"]) == 3
    shown = capsys.readouterr()
    assert json.loads(shown.out)["choice"]["members_consulted"] == len(team)
    assert "Row c1-0: the answer '9'" in shown.err and f"Row c1-1: Member '{team[-1]}': it has 1 scores" in shown.err
    assert main(command) == 3
    table, report = " ".join(capsys.readouterr().out.split()), evaluate(tmp_path / "ensemble", rows)
    assert "Failed: 2 of the rows Multiple choice: 58 rows in 29 groups accuracy" in table
    named = report["choice"]["members"] | report["choice"]["baselines"] | {"A 29": report["categories"]["A"]}
    for name, own in (named | {"ensemble": report}).items():
        assert "{} {:.1f} ({:.1f} to {:.1f})".format(name, *(100 * bound for bound in own["score"].values())) in table
