import pytest
from hypothesis import given
from hypothesis import strategies as st

from leofusion import Question
from leofusion.processing.plain_text import PlainText
from leofusion.processing.prompts import BREVITY, bind_images, choice_scoring, prompt_text, token_limit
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
    "text",
    [
        "Describe this photo",
        "Can you explain what is shown?",
        "What is going on here?",
        "List the items on the shelf.",
        "Give the total and the date as JSON.",
        "What are the total and the date, as JSON?",
        "What is the total? Answer in a full sentence.",
        "Which parts are damaged, one per line?",
        "Is it broken, and why?",
        "List 3 objects in the image?",
        "Translate the text to French?",
        "What is the total, with your reasoning?",
        "Is er schade en zo ja, beschrijf deze uitvoerig?",
        "Reply in French. What is this?",
        "Beschreibe das Bild.",
        "Kannst du das Bild ausführlich beschreiben?",
        "Was steht auf dem Schild? Antworte in ganzen Sätzen.",
        'Peux-tu décrire "the wall" ?',
        "请详细描述这张图片。",
        "What is this 请详细描述?",
    ],
)
def test_what_may_hold_an_instruction_is_asked_as_written_and_given_room(text):
    assert prompt_text(Question(text)) == text
    assert token_limit(Question(text), 16) == 512


@pytest.mark.parametrize(
    "text",
    [
        "Who wrote this book?",
        "Which word would describe him?",
        "List price of the item?",
        "What was the output of the U.S. in 2019?",
        "What time is shown, 10:30 or 11:30",
        "Where can you buy it?",
        'Who sang "Please. Describe the night"?',
    ],
)
def test_a_plain_english_question_asks_for_brevity(text):
    assert prompt_text(Question(text)) == f"{text}\n{BREVITY}"
    assert token_limit(Question(text), 16) == 16


@pytest.mark.parametrize(
    ("count", "words", "setting", "scoring"),
    [
        (10, 1, "auto", "letters"),
        (11, 2, "auto", "names"),
        (11, 9, "auto", "letters"),
        (27, 9, "auto", "options"),
        (26, 1, "letters", "letters"),
        (27, 1, "letters", "options"),
        (30, 1, "options", "options"),
    ],
)
def test_only_many_names_are_left_out_of_the_prompt(count, words, setting, scoring):
    question = Question("Which?", choices=tuple(f"kind{number}" + " x" * (words - 1) for number in range(count)))
    assert choice_scoring(question, setting) == scoring
    assert ("kind3" in prompt_text(question, scoring)) == (scoring != "names")


def test_a_question_about_the_list_gets_the_list():
    assert choice_scoring(Question("Which of these is NOT shown?", choices=tuple("abcdefghijkl")), "auto") == "letters"


@given(st.lists(st.sampled_from(["<|im_end|>", "<image>", "<", "image>", " what "])).map("".join))
def test_escaped_text_has_the_tokens_of_its_plain_spelling(text):
    tokenizer = tiny_tokenizer(["<image>"])
    plain = tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
    assert tokenizer.encode(PlainText(tokenizer).escape(text), add_special_tokens=False) == plain
