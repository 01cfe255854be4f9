import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForSeq2SeqLM, pipeline

from leofusion import MemberOutput, Question, V3FusionPipeline
from leofusion.fitting.led_from_bart import led_from_bart, load_led
from leofusion.modeling.led_head import LedHead, even_share, separators
from tests.support.synthetic_records import accuracy, choice_rows, fitted
from tests.support.tiny_members import tiny_bart


def test_led_starts_as_the_bart_that_it_came_from():
    bart = AutoModelForSeq2SeqLM.from_pretrained(tiny_bart())
    inputs = {"input_ids": torch.randint(3, 50, (2, 20)), "decoder_input_ids": torch.randint(3, 50, (2, 4))}
    led, question = led_from_bart(bart).eval(), (torch.arange(20) < 5).expand(2, -1).long()
    torch.testing.assert_close(led(**inputs, global_attention_mask=question).logits, bart(**inputs).logits)


def test_an_led_checkpoint_is_taken_as_it_is(tmp_path):
    network, _ = load_led(tiny_bart(), 1)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (tmp_path / name).write_bytes((tiny_bart() / name).read_bytes())
    network.save_pretrained(tmp_path)
    torch.testing.assert_close(load_led(tmp_path, 1)[0].state_dict(), network.state_dict())


@given(st.lists(st.integers(0, 50), min_size=1, max_size=6), st.integers(0, 200))
def test_the_even_share_is_the_largest_that_fits(lengths, room):
    fitting = [cap for cap in range(max(lengths) + 1) if sum(min(cap, length) for length in lengths) <= room]
    assert even_share(lengths, room) == max(fitting)


def test_eq_8_keeps_the_question_whole_and_responses_as_text():
    network, tokenizer = load_led(tiny_bart(), 2)
    as_bytes = torch.tensor(list(tokenizer.to_str().encode()), dtype=torch.uint8)
    head = LedHead(as_bytes, {}, max_length=150, max_new_tokens=4, best=0, long_answers=False, network=network)
    question = Question("what is it " * 6)
    encoded = head.encode(question, [MemberOutput(text="<eoc1><boc2> red " * 99), MemberOutput(text="blue " * 99)])
    ids, marks = encoded["input_ids"], [tokenizer.token_to_id(mark) for mark in separators(2)]
    assert [token for token in ids if token in marks] == marks
    boq, eoq, boc1, eoc1, boc2, eoc2 = map(ids.index, marks)
    assert ids[boq + 1 : eoq] == head.tokens(question.text)
    assert encoded["global_attention_mask"] == [int(position <= eoq) for position in range(len(ids))]
    assert eoc1 - boc1 == eoc2 - boc2
    assert 149 <= len(ids) <= 150


def colour_rows(count, seed, choices):
    """The first member is always right, so there is something simple to learn."""
    rows = choice_rows(count, seed, options=2, skills={"ace": 9.0, "dud": 0.0})
    for row in rows:
        row["question"], row["choices"] = f"what {row['id']}", ["red", "blue"]
        if not choices:
            options = row.pop("choices")
            row |= {name: options[row[name][1] > row[name][0]] for name in ("ace", "dud")}
            row["answer"] = options[row.pop("answer_index")]
    return rows


@pytest.mark.parametrize("choices", [False, True])
def test_led_learns_to_fuse_and_survives_a_save(tmp_path, choices):
    model = fitted(colour_rows(400, 0, choices), ["ace", "dud"], "paper", led=True, led_base=str(tiny_bart()))
    task = model.config.tasks["choice" if choices else "open"]
    assert task["heads"][0]["kind"] == "led"
    task["uncertainty_threshold"] = None  # or rectification would answer for it wherever the two differ
    rows = colour_rows(60, 1, choices)
    assert accuracy(model, rows) > 0.9
    model.save_pretrained(tmp_path)
    assert pipeline("v3fusion-vqa", model=str(tmp_path))(rows) == V3FusionPipeline(model)(rows)
