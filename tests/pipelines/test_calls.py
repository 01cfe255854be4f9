import numpy as np
import pytest

from leofusion import Question, V3FusionPipeline
from leofusion.modeling.consensus import ConsensusHead
from leofusion.processing.member_outputs import MemberOutput
from tests.support.synthetic_records import choice_rows, fitted
from tests.support.tiny_leo import picture


class Echo:
    def answer(self, questions):
        return [f"{[own.width for own in question.pictures]} {question.hint}".strip() for question in questions]

    def score_choices(self, questions):
        return [[float(choice == question.hint) * 5 for choice in question.choices] for question in questions]


def test_a_list_of_images_gives_a_result_each_and_images_asks_about_all():
    vqa, images = V3FusionPipeline(members=[Echo()]), [picture(20, 20), picture(30, 20)]
    assert [result["answer"] for result in vqa(images, "Width?")] == ["[20]", "[30]"]
    assert [result["answer"] for result in vqa(iter(images), question="Width?")] == ["[20]", "[30]"]
    assert vqa(images=images, question="Widths?")["answer"] == "[20, 30]"
    assert vqa(np.asarray(images[1]), "Width?")["answer"] == "[30]"


def test_choices_and_a_hint_beside_rows_are_used():
    vqa, row = V3FusionPipeline(members=[Echo()]), {"image": picture(), "question": "Which?"}
    assert vqa(row, choices=["a", "b", "c"], hint="b")["answer_index"] == 1
    assert [result["answer"] for result in vqa([row, row | {"hint": "a"}], choices=["a", "c"], hint="c")] == ["c", "c"]


def test_binding_a_pruned_member_says_why_it_is_not_there():
    with pytest.raises(ValueError, match="'dud' in bind was pruned .* leave it out"):
        V3FusionPipeline(fitted(choice_rows(100, skills={"ace": 3.0, "dud": 0.0}), max_members=1), bind={"dud": Echo()})


@pytest.mark.parametrize(
    ("responses", "answer"),
    [
        (["The sport in the picture is tennis.", "The sport in the picture is golf.", "tennis"], "tennis"),
        (["Book Ta K Taman Daya Sdn Bhd", "Book", "Book Ta K Taman Daya Sdn Bhd"], "Book Ta K Taman Daya Sdn Bhd"),
        (["", "It seems to be a game of squash."], "It seems to be a game of squash."),
    ],
)
def test_wordy_members_do_not_outvote_a_brief_answer_that_they_contain(responses, answer):
    question = Question("What is the sport in the picture?")
    ranking = ConsensusHead().rank([question], [[MemberOutput(text=text)] for text in responses])
    assert ranking.texts[0][ranking.values.argmax()] == answer


def test_dates_that_share_their_numbers_do_not_agree():
    dates = ["2018-03-05", "2018-05-03", "2018-05-03"]
    question = Question("When?", answer_type="date")
    ranking = ConsensusHead().rank([question], [[MemberOutput(text=date)] for date in dates])
    assert ranking.texts[0][ranking.values.argmax()] == "2018-05-03"
