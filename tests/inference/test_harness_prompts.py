"""The prompts are in the forms that lmms-eval's tasks print."""

import pytest

from leofusion.inference.harness_prompts import cut_at, numbered_from_one, row_of

LETTER = "Answer with the option's letter from the given choices directly."
UNANSWERABLE = "What?\nWhen the provided information is insufficient, respond with 'Unanswerable'."


@pytest.mark.parametrize(
    ("prompt", "question", "hint", "choices"),
    [
        (f"Which?\nA. x\nB. y\n{LETTER}", "Which?", "", ["x", "y"]),
        (f"Which <image 1>?\nA. x\nB. <image 2>\n\n{LETTER}", "Which <image 1>?", "", ["x", "<image 2>"]),
        (f"Context: One.\nTwo.\nWhich?\nA. x\nB. y\n{LETTER}", "Which?", "One.\nTwo.", ["x", "y"]),
        ("What?\nAnswer the question with a single word.", "What?", "", None),
        ("Sum?\nA. 1\nB. 2\n\nAnswer the question using a single word or phrase.", "Sum?\nA. 1\nB. 2", "", None),
        (f"{UNANSWERABLE}\nAnswer the question using a single word or phrase.", UNANSWERABLE, "", None),
    ],
)
def test_a_prompt_is_taken_apart(prompt, question, hint, choices):
    assert row_of(prompt, ["a.png"]) == {"question": question, "hint": hint, "choices": choices, "images": ["a.png"]}


def test_markers_follow_the_images_that_were_passed():
    assert numbered_from_one("<image 4> or <image 2>, <image 4>", 2) == "<image 2> or <image 1>, <image 2>"
    assert numbered_from_one("Only <image 2>", 2) == "Only <image 2>"


def test_a_response_ends_at_the_task_s_stop_but_not_at_a_paragraph():
    assert cut_at(" One.\n\nTwo. USER: more", ["\n\n", "USER:"]) == cut_at("One.\n\nTwo.", None) == "One.\n\nTwo."
