import pytest
import torch
from transformers import BertConfig, BertForSequenceClassification, BertTokenizer, pipeline

from leofusion.evaluation.judge import Judge

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "question", "answer", "student", ":", "why", "red", "stop", "go"]


def save_classifier(folder, labels):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = BertConfig(vocab_size=len(WORDS), num_labels=labels, initializer_range=0.7, **sizes)
    BertForSequenceClassification(config).save_pretrained(folder)
    BertTokenizer(vocab={word: index for index, word in enumerate(WORDS)}).save_pretrained(folder)
    return str(folder)


def test_batches_equal_the_best_of_single_classifications(tmp_path):
    folder = save_classifier(tmp_path, 1)
    classify = pipeline("text-classification", folder, device="cpu", truncation=True, max_length=128)
    answers = ["stop", "go " * 600, "red"]
    rows = [{"question": "why", "answers": texts} for texts in (["red", "go go stop"], ["stop"], [])]
    expected = [
        max(
            (
                classify(f"[CLS]\nQuestion: why\nAnswer: {text}\nStudent: {answer}")[0]["score"]
                for text in row["answers"]
            ),
            default=0,
        )
        for answer, row in zip(answers, rows, strict=True)
    ]
    judge = Judge(folder, batch_size=2)
    assert abs(expected[0] - expected[1]) > 1e-3
    assert judge.probabilities(answers, rows) == pytest.approx(expected, abs=1e-5)
    assert judge.scores(answers, rows) == list(map(judge, answers, rows, strict=True)) == [p > 0.5 for p in expected]


def test_a_classifier_with_several_labels_is_no_judge(tmp_path):
    with pytest.raises(ValueError, match="one logit, but .* gives 3"):
        Judge(save_classifier(tmp_path, 3))
