import json
import warnings
from statistics import fmean, harmonic_mean

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leofusion.data import read_questions
from leofusion.evaluation.metrics import METRICS, default_metric

WORDS = st.lists(st.sampled_from(["cat", "dog", "red", "big"]), min_size=1, max_size=5)


def score(name, answer, *references, **fields):
    return METRICS[name](answer, {"choices": None, "answers": list(references), **fields})


@pytest.mark.parametrize(
    ("name", "answer", "reference", "expected"),
    [
        ("exact_match", "The two dogs.", "2 dogs", 1),
        ("exact_match", "-1.5", "1.5", 0),
        ("exact_match", "15", "1.5", 0),
        ("token_f1", "red red car", "a red bus", 0.4),
        ("relaxed_accuracy", "1.05", "1", 1),
        ("relaxed_accuracy", "105.1", "100", 0),
        ("relaxed_accuracy", "-100", "100", 0),
        ("relaxed_accuracy", "0.0", "0", 1),
        ("relaxed_accuracy", "45%", "0.45", 1),
        ("relaxed_accuracy", "45%.", "45", 1),
        ("relaxed_accuracy", "45%", "0.45%", 0),
        ("relaxed_accuracy", "Yes.", "yes", 1),
        ("numeric_match", "2 + 3 gives 5 apples.", "5", 1),
        ("numeric_match", "The answer is 1.24, from 3 steps.", "1.2", 1),
        ("numeric_match", "1, 2, 3 or 4", "2", 0),
        ("numeric_match", "2.9", "3", 0),
        ("accuracy", "With 3 links, the rate is 60.001 Mbps.", "60", 1),
        ("accuracy", "With 3 links, the rate is 60 Mbps.", "3", 0),
        ("accuracy", "Step b", "B", 1),
        ("accuracy", "A bus", "B", 0),
        ("anls", " Kitten", "sitting", 4 / 7),
        ("anls", "abc", "axy", 0),
    ],
)
def test_worked_examples(name, answer, reference, expected):
    assert score(name, answer, reference) == pytest.approx(expected)


def test_multiple_choice_is_never_guessed():
    row = {"choices": ["cat", "dog"], "answer_index": 0, "answers": []}
    assert [METRICS["accuracy"](text, row) for text in ("A", "It is a cat.", "B", "Who knows?")] == [1, 1, 0, 0]


@pytest.mark.parametrize("name", METRICS)
@given(answer=st.text(), reference=st.text("abc 12.", min_size=1).filter(lambda text: text.strip(" .")))
def test_scores_are_bounded_and_the_reference_is_right(name, answer, reference):
    assert 0 <= score(name, answer, reference) <= 1
    assert score(name, answer) == 0
    assert score(name, reference, "zzz", reference) == 1


@given(st.lists(st.sampled_from(["cat", "dog", "owl"]), min_size=4, max_size=10))
def test_soft_accuracy_leaves_out_each_annotator(votes):
    plain = fmean(min(1, (votes[:out] + votes[out + 1 :]).count("cat") / 3) for out in range(len(votes)))
    assert score("soft_accuracy", "A cat.", *votes) == pytest.approx(plain)


def test_soft_accuracy_takes_given_scores():
    assert score("soft_accuracy", "2", "two", "2", "3", answer_scores=[0.6, 0.3, 1.0]) == 0.6


@given(answer=WORDS, references=st.lists(WORDS, min_size=1, max_size=3))
def test_bleu1_equals_nltk(answer, references):
    bleu = pytest.importorskip("nltk.translate.bleu_score")
    with warnings.catch_warnings(action="ignore"):
        expected = bleu.sentence_bleu(references, answer, weights=(1,))
    assert score("bleu1", " ".join(answer), *map(" ".join, references)) == pytest.approx(expected)


@given(WORDS, WORDS)
def test_token_f1_is_the_harmonic_mean_of_precision_and_recall(answer, reference):
    shared = sum(min(answer.count(word), reference.count(word)) for word in set(answer))
    expected = harmonic_mean([shared / len(answer), shared / len(reference)])
    assert score("token_f1", " ".join(answer), " ".join(reference)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("rows", "name"),
    [
        ([{"choices": ["x", "y"], "answer_index": 0, "answers": []}], "accuracy"),
        ([{"answers": ["cat"] * 10}], "soft_accuracy"),
        ([{"answers": ["I am slowing down because the light is red.", "I brake."]}], "token_f1"),
        ([{"answers": ["3"], "category": "human"}], "chart_accuracy"),
        ([{"answers": ["3"]}, {"answers": ["4.5"]}, {"answers": ["Yes"]}], "numeric_match"),
        ([{"answers": ["3"]}, {"answers": ["4.5"]}], "numeric_match"),
        ([{"answers": ["3"], "topic_difficulty": "Easy"}], "accuracy"),
        ([{"answers": ["Acme"], "docId": 1}], "document_accuracy"),
        ([{"answers": ["Ann Lee"]}], "exact_match"),
    ],
)
def test_the_default_suits_the_rows(rows, name):
    assert default_metric(iter(rows)) == name


@pytest.mark.parametrize(
    ("folder", "name"),
    [("chartqa", "chart_accuracy"), ("pool_okvqa_text", "soft_accuracy"), ("pool_mathvista_text", "numeric_match")],
)
def test_the_default_on_real_data(shared_data, folder, name):
    assert default_metric(read_questions(shared_data / folder)) == name


@pytest.mark.parametrize("fields", [{}, {"category": "human"}, {"docId": 1}], ids=["own", "chartqa", "docvqa"])
@pytest.mark.parametrize(
    ("question", "reference", "near"),
    [
        ("When did it open?", "2014", "2019"),
        ("What is printed?", "00417", "417"),
        ("What is printed?", "4006381333931", "4006381333932"),
        ("What is the part number?", "88120", "88121"),
    ],
)
def test_no_default_takes_a_year_or_a_code_that_is_nearly_right(fields, question, reference, near):
    row = {"question": question, "answers": [reference], **fields}
    metric = METRICS[default_metric([row, {"answers": ["Peru"], **fields}])]
    assert (metric(f"{reference}.", row), metric(near, row)) == (1, 0)


def test_a_reading_off_a_chart_keeps_its_tolerance():
    assert score("chart_accuracy", "46", "45", question="What is the number of cases?") == 1


@pytest.mark.parametrize("name", METRICS)
def test_every_metric_reads_past_thoughts_and_after_yes(name):
    assert score(name, "<think>pasta</think> <answer>rice</answer>", "rice") == 1
    assert score(name, "Yes, there is a kite.", "yes") == 1
    assert score(name, "Yes, there is no doubt.", "no") == 0


def mmmu_accuracy(response, question_type, truth, choices):
    if question_type == "multiple-choice":
        return METRICS["accuracy"](response, {"choices": choices, "answer_index": ord(truth) - ord("A")})
    return score("accuracy", response, *(truth if isinstance(truth, list) else [truth]))


@pytest.mark.parametrize(("model", "official"), [("llava1.5_13b", 0.367), ("qwen_vl", 0.361)])
def test_official_mmmu_scores(shared_data, model, official):
    key = json.loads((shared_data / "mmmu_scorer" / "answer_dict_val.json").read_bytes())
    answers = json.loads((shared_data / "mmmu_scorer" / f"{model}_answers.json").read_bytes())
    choices = [f"option {number}" for number in range(9)]  # The key has letters only.
    scores = [mmmu_accuracy(answers[i], key[i]["question_type"], key[i]["ground_truth"], choices) for i in key]
    assert round(fmean(scores), 3) == official


def test_agreement_with_the_official_mmmu_verdicts(shared_data):
    agrees = [
        mmmu_accuracy(r["response"], r["question_type"], json.loads(r["answer_json"]), r["choices"]) == r["correct"]
        for r in pq.read_table(shared_data / "mmmu_scorer" / "responses.parquet").to_pylist()
        if not r["random_fallback"]
    ]
    assert len(agrees) == 1750 and fmean(agrees) >= 0.99
