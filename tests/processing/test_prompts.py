import pytest
from hypothesis import given
from hypothesis import strategies as st

from leofusion import Question
from leofusion.processing.plain_text import PlainText
from leofusion.processing.prompts import bind_images, prompt_text, wants_long_answer
from tests.support.tiny_leo import tiny_tokenizer


def test_each_image_stands_where_the_question_or_an_option_names_it():
    question = Question("Is <image 2> like one?", choices=("<image 1>", "", "<image 2> or <image 9>"))
    assert bind_images(prompt_text(question), 3) == [
        2,
        "Question: Is image 2",
        1,
        " like one?\nChoices:\nA. image 1",
        0,
        "\nB. image 2 or <image 9>\nAnswer with the letter.",
    ]


@given(st.lists(st.sampled_from(["<image 1>", "<image 2>", "<image 0>", "<image>", "a "])), st.integers(0, 3))
def test_every_image_is_placed_once(parts, count):
    assert sorted(part for part in bind_images("".join(parts), count) if isinstance(part, int)) == list(range(count))


@pytest.mark.parametrize(
    ("text", "long"),
    [
        ("Describe this photo", True),
        ("Can you explain what is shown?", True),
        ("What is going on here?", True),
        ("Who wrote this book?", False),
        ("Which word would describe him?", False),
    ],
)
def test_only_short_questions_ask_for_brevity(text, long):
    assert wants_long_answer(Question(text)) == long
    assert (prompt_text(Question(text)) == text) == long


@given(st.lists(st.sampled_from(["<|im_end|>", "<image>", "<", "image>", " what "])).map("".join))
def test_escaped_text_has_the_tokens_of_its_plain_spelling(text):
    tokenizer = tiny_tokenizer(["<image>"])
    plain = tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
    assert tokenizer.encode(PlainText(tokenizer).escape(text), add_special_tokens=False) == plain
