"""The real lmms-eval on local tasks. Its prompts and scoring are those of its own ScienceQA and ChartQA tasks."""

import json

import datasets
import pytest
import torch

from leofusion import V3FusionPipeline, evaluate, record
from leofusion.inference.asking import load_pipeline
from tests.support.synthetic_records import fitted
from tests.support.tiny_leo import encode, load, picture, tiny_leo, tiny_smolvlm, user

pytest.importorskip("lmms_eval")
ROWS = 12
TASK = """
task: {name}
dataset_path: parquet
dataset_kwargs: {{data_files: {{test: {data}}}, cache_dir: {cache}}}
test_split: test
output_type: generate_until
doc_to_target: answer
doc_to_visual: !function lmms_eval.tasks.{source}_doc_to_visual
doc_to_text: !function lmms_eval.tasks.{source}_doc_to_text
process_results: !function lmms_eval.tasks.{source}_process_results
generation_kwargs: {{max_new_tokens: 4}}
metric_list: [{{metric: {metric}, aggregation: mean, higher_is_better: true}}]
lmms_eval_specific_kwargs: {{default: {{format: default, pre_prompt: "", post_prompt: {request}}}}}
"""
LETTER = "\nAnswer with the option's letter from the given choices directly."
WORD = "\nAnswer the question with a single word."


@pytest.fixture(autouse=True)
def contained(monkeypatch):
    """datasets would report even a local load to a server, and lmms-eval leaves PIL reading broken files."""
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", False)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)


def choice_rows(seed):
    return [
        {
            "image": picture(40, 30, seed + number),
            "question": f"Which is {number}?",
            "hint": "Look." * (number % 2),
            "choices": ["red", "green", "blue"][: 2 + (number % 3 > 0)],
            "answer": number // 2 % 2,
        }
        for number in range(ROWS)
    ]


def run_harness(folder, rows, model_args):
    """Its score, its responses and the data's file."""
    from lmms_eval.evaluator import simple_evaluate
    from lmms_eval.tasks import TaskManager

    datasets.Dataset.from_list(rows).to_parquet(data := folder / "data.parquet")
    own = ("scienceqa.utils.sqa", "exact_match", LETTER), ("chartqa.utils.chartqa", "relaxed_overall", WORD)
    source, metric, request = own["choices" not in rows[0]]
    task = TASK.format(
        name="local", data=data, cache=folder / "cache", source=source, metric=metric, request=json.dumps(request)
    )
    (folder / "local.yaml").write_text(task)
    tasks = TaskManager(include_path=str(folder), include_defaults=False, model_name="leofusion")
    results = simple_evaluate(
        "leofusion", model_args, tasks=["local"], batch_size="2", task_manager=tasks, bootstrap_iters=0
    )
    responses = [sample["filtered_resps"][0] for sample in results["samples"]["local"]]
    return results["results"]["local"][f"{metric},none"], responses, data


@pytest.fixture(scope="module")
def ensemble(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ensemble")
    members = [{"model": str(model()), "answer_prefix": "", "max_new_tokens": 4} for model in (tiny_leo, tiny_smolvlm)]
    record(members, choice_rows(100), folder / "records", dtype="float32")
    fitted(folder / "records").save_pretrained(folder / "fitted")
    V3FusionPipeline(members=members).save_pretrained(folder / "unfitted")
    return folder


@pytest.mark.parametrize("name", ["leo", "fitted", "unfitted"])
def test_its_accuracy_equals_ours(tmp_path, ensemble, name):
    model, rows = tiny_leo() if name == "leo" else ensemble / name, choice_rows(0)
    accuracy, responses, data = run_harness(tmp_path, rows, f"pretrained={model},dtype=float32")
    assert responses == ["ABC"[result["answer_index"]] for result in load_pipeline(model, dtype="float32")(rows)]
    assert 0 < accuracy == pytest.approx(evaluate(model, data, dtype="float32")["score"]["value"])


def test_open_questions_get_our_answers_and_a_bad_row_does_not_end_the_run(tmp_path, ensemble, caplog):
    rows = [{"image": picture(seed=seed), "question": "What?", "type": "human_test"} for seed in range(3)]
    answers = [result["answer"] for result in load_pipeline(ensemble / "unfitted", dtype="float32")(rows)]
    rows = [row | {"answer": answer} for row, answer in zip(rows, answers, strict=True)]
    rows.insert(1, rows[0] | {"question": "?" * 100_001})
    accuracy, responses, _ = run_harness(tmp_path, rows, f"pretrained={ensemble / 'unfitted'},dtype=float32")
    assert (accuracy, responses) == (3 / 4, [answers[0], "", *answers[1:]])
    assert "Row 1 of local: The question has 100,001 characters" in caplog.text


def test_rows_that_were_fitted_on_are_counted_aloud(tmp_path, ensemble, caplog):
    run_harness(tmp_path, choice_rows(100)[:2] + choice_rows(0)[:1], f"pretrained={ensemble / 'fitted'}")
    assert "fitted on 2 of these rows" in caplog.text


def test_verbatim_gives_what_generate_gives_for_the_task_s_prompt(tmp_path):
    rows, (model, processor) = choice_rows(0)[:4:2], load(tiny_leo())
    _, responses, _ = run_harness(tmp_path, rows, f"pretrained={tiny_leo()},verbatim=True,dtype=float32")
    prompts = [f"Which is 0?\nA. red\nB. green{LETTER}", f"Which is 2?\nA. red\nB. green\nC. blue{LETTER}"]
    for row, prompt, response in zip(rows, prompts, responses, strict=True):
        inputs = encode(processor, [user(row["image"], prompt)])
        with torch.no_grad():
            tokens = model.generate(**inputs, max_new_tokens=4, do_sample=False)[0, inputs["input_ids"].shape[1] :]
        assert response == processor.decode(tokens, skip_special_tokens=True).strip() != ""


def test_what_it_cannot_do_is_refused(ensemble):
    from leofusion.inference.harness_model import HarnessModel

    with pytest.raises(ValueError, match="is for a single model"):
        HarnessModel(ensemble / "unfitted", verbatim=True)
    with pytest.raises(ValueError, match="must be a number"):
        HarnessModel(ensemble / "unfitted", batch_size="auto")
    with pytest.raises(ValueError, match="generate_until"):
        HarnessModel(ensemble / "unfitted").loglikelihood([])
