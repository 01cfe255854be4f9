import json

import pandas as pd
import pytest

from leofusion import evaluate
from leofusion.evaluation.judge import Judge
from leofusion_cli.main import main
from tests.evaluation.test_judge import save_classifier

COLOURS = ["red", "green", "blue"]
QUESTIONS = [
    {"id": 1, "question": "Which?", "choices": COLOURS, "answer": "B", "category": "art"},
    {"id": 2, "question": "Which?", "choices": COLOURS, "answer": "C", "category": "art"},
    {"id": 3, "question": "Which?", "choices": COLOURS, "answer": "A", "category": "sums"},
    {"id": 4, "question": "How many?", "answer": "0", "category": "sums"},
    {"id": 5, "question": "How many?", "answer": "7", "category": "sums"},
    {"id": 6, "question": "Unlabelled?"},
]
SAID = {1: "The answer is (B).", 2: "blue", 3: "I cannot tell", 4: 0}


def save(path, key, column, **other):
    frame = pd.DataFrame({key: list(SAID), column: list(SAID.values()), **other})
    if path.suffix in (".json", ".jsonl"):
        frame.to_json(path, orient="records", lines=path.suffix == ".jsonl")
    else:
        (frame.to_csv if path.suffix == ".csv" else frame.to_excel)(path, index=False)


FILES = {
    "by_id.json": lambda path: path.write_text(json.dumps(SAID), encoding="utf-16"),
    "nested.json": lambda path: path.write_text(json.dumps({key: {"answer": said} for key, said in SAID.items()})),
    "vqa.json": lambda path: save(path, "question_id", "answer"),
    "llava.jsonl": lambda path: save(path, "question_id", "text", prompt="Which?"),
    "plain.csv": lambda path: save(path, "ID", "Answer"),
    "vlmevalkit.xlsx": lambda path: save(path, "index", "prediction", answer=list("BCA0"), answer_index=[1, 2, 0, 0]),
}


@pytest.mark.parametrize("name", FILES)
def test_answers_from_any_harness_are_scored_and_never_guessed(tmp_path, name):
    FILES[name](tmp_path / name)
    report = evaluate(data=QUESTIONS, answers=tmp_path / name)
    assert report == evaluate(data=QUESTIONS, answers={str(key): said for key, said in SAID.items()})
    assert (report["rows"], report["score"]["value"], report["unparsed"], report["unanswered"]) == (5, 3 / 5, 1, 1)
    assert (report["choice"]["score"]["value"], report["open"]["score"]["value"]) == (2 / 3, 1 / 2)
    assert {name: own["score"]["value"] for name, own in report["categories"].items()} == {"art": 1, "sums": 1 / 3}
    assert (report["metric"], report["left_out"]) == ("accuracy and numeric_match", {"no label": 1})


def test_an_index_outranks_the_text_and_a_failed_row_earns_nothing():
    rows = [{"id": number, "question": "Which?", "choices": ["B", "A"], "answer_index": 0} for number in range(3)]
    said = [{"id": 0, "answer": "B", "answer_index": 0}, {"id": 1, "error": "no image"}, {"id": 2, "answer_index": 9}]
    report = evaluate(data=rows, answers=said)
    assert (report["score"]["value"], report["unanswered"], report["unparsed"]) == (1 / 3, 1, 1)


@pytest.mark.parametrize(
    ("content", "rows", "cause"),
    [
        ('{"id": 1, "answer": "A"}\n{"id": 1, "answer": "B"}', QUESTIONS, "a.jsonl: id 1 is answered twice"),
        ('{"id": 1, "answer": "A"}\n{"id": 2, "ans', QUESTIONS, "line 2 is not valid JSON"),
        ('{"id": 99, "answer": "A"}', QUESTIONS, "none of the data's ids, such as 1,"),
        ('{"id": 1, "output": "A"}', QUESTIONS, "need an `id` and one of prediction.*'output'"),
        ('{"id": 1, "answer": "A"}', QUESTIONS * 2, "The data has id 1 twice"),
        ('{"id": 6, "answer": "A"}', QUESTIONS[5:], r"No row can be scored \(1 no label\)"),
    ],
)
def test_answers_that_cannot_be_matched_are_refused(tmp_path, content, rows, cause):
    (tmp_path / "a.jsonl").write_text(content)
    with pytest.raises(ValueError, match=cause):
        evaluate(data=rows, answers=tmp_path / "a.jsonl")


def test_driving_answers_get_their_metrics_and_the_judge_s_verdict(tmp_path):
    pytest.importorskip("pycocoevalcap")
    texts = ["stop at the red light", "go on past the cyclist", "turn left at the junction", "slow down for the bus"]
    rows = [{"question": "why", "answers": [text]} for text in texts]
    said = {str(number): text for number, text in enumerate(texts)}
    figures = evaluate(data=rows, answers=said, metric="driving", judge=save_classifier(tmp_path, 1))["open"]
    assert (figures["driving"]["bleu"], figures["driving"]["cider"]) == pytest.approx((1, 10))
    assert figures["judge"]["value"] == sum(Judge(str(tmp_path)).scores(texts, rows)) / 4


@pytest.mark.parametrize(("model", "official"), [("llava1.5_13b", 0.367), ("qwen_vl", 0.361)])
def test_the_command_gives_mmmu_s_official_scores_overall_and_by_subject(shared_data, capsys, model, official):
    folder = shared_data / "mmmu_scorer"
    name = f"{model}_answers.json"
    command = ["evaluate", "--answers", str(folder / name), "--data", str(folder / "answer_dict_val.json")]
    assert main([*command, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    expected = json.loads((folder / "expected.json").read_bytes())[name]
    assert (report["rows"], report["metric"], round(report["score"]["value"], 3)) == (900, "accuracy", official)
    subjects = {name: round(own["score"]["value"], 3) for name, own in report["categories"].items()}
    assert subjects == {name: own["acc"] for name, own in expected.items() if not name.startswith("Overall")}
    assert main(command) == 0
    assert f"All questions: 900 rows in 900 groups\n  accuracy  {100 * official:.1f} (" in capsys.readouterr().out
