import pytest
from hypothesis import given
from hypothesis import strategies as st

from leofusion.processing.answer_text import THOUGHT_TAGS, final_answer, parse_choice, without_full_stop, yes_or_no

ANIMALS = ["ant", "bee", "cow", "Vitamin A"]


@given(st.sampled_from(sorted(THOUGHT_TAGS.items())), st.text("AB (.)answer is\n"), st.booleans(), st.booleans())
def test_only_what_follows_the_thoughts_is_read(tags, thoughts, opened, tagged):
    reply = tags[0] * opened + thoughts + tags[1] + ("So: <answer> C </answer>" if tagged else "\nC")
    assert final_answer(reply) == "C" and parse_choice(reply, ANIMALS) == 2


def test_an_answer_tag_that_the_prompt_opened_is_closed():
    assert final_answer("rice</answer>") == "rice"


def test_thoughts_that_never_end_name_nothing():
    assert parse_choice("<think>The answer is B, unless", ANIMALS) is None


@pytest.mark.parametrize(
    ("reply", "index"),
    [
        ("答案是C，因为它不是ant", 2),
        ("答えはＢです。", 1),
        ("Ｂ", 1),
        ("答案是B。选项C是马。", 1),
        ("B. Biene. Antwort A ist eine Ameise.", 1),
        ("C입니다", 2),
        ("정답은 A입니다", 0),
        ("Die Antwort lautet: B", 1),
        ("A resposta correta é C.", 2),
        ("La bonne réponse est la B.", 1),
        ("Правильный ответ: C", 2),
        ("Die Antwort ist Vitamin A.", 3),
        ("Die Antwort ist nicht B.", None),
        ("答案不是B", None),
        ("Die Antwort ist B oder C.", None),
    ],
)
def test_a_letter_in_another_language(reply, index):
    assert parse_choice(reply, ANIMALS) == index


@pytest.mark.parametrize(
    ("reply", "word"),
    [
        ("Yes, there is no doubt.", "yes"),
        ("No there isn't", "no"),
        ("**No**.", "no"),
        ("Ja, ein Hund.", "ja"),
        ("No parking", None),
        ("No. 5", None),
        ("Nokia", None),
    ],
)
def test_yes_or_no(reply, word):
    assert yes_or_no(reply) == word


def test_a_sentence_that_opens_with_yes_picks_yes():
    assert parse_choice("Yes, and there is no other.", ["No", "Yes"]) == 1


@pytest.mark.parametrize("answer", ["Paris.", "11.50.", "1.1 billion U.S. dollars.", "ACME SDN. BHD.", "北京。"])
def test_a_phrase_loses_its_full_stop(answer):
    assert without_full_stop(answer) == answer[:-1]


@pytest.mark.parametrize("answer", ["the U.S.", "5 p.m.", "wait...", ".", "", "It is round. It is blue.", "{\n}."])
def test_abbreviations_and_prose_keep_theirs(answer):
    assert without_full_stop(answer) == answer
