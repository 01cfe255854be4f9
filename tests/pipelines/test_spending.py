import json
import time

import pytest

from leofusion import V3FusionPipeline, evaluate, predict, read_questions, record
from tests.support.servers import completion, mock
from tests.support.tiny_leo import picture

USAGE = {"prompt_tokens": 3000, "completion_tokens": 10, "total_tokens": 3010}
PRICES = {"input_price": 2.0, "output_price": 8.0}
COST = (3000 * 2 + 10 * 8) / 1e6


def rows(count):
    return [
        {"id": n, "image": picture(), "question": f"Which {n}?", "choices": ["a", "b"], "answer_index": 1}
        for n in range(count)
    ]


def billing(_):
    time.sleep(0.01)  # so that requests overlap
    return completion("B") | {"usage": USAGE}


def paid(url, **prices):
    return {"far": {"endpoint": url, **(prices or PRICES)}}


def test_usage_becomes_cost_in_results_records_and_evaluations(tmp_path):
    with mock(billing) as (url, seen):
        assert V3FusionPipeline(members=paid(url))(rows(1)[0])["cost"] == pytest.approx(COST)
        assert evaluate(V3FusionPipeline(members=paid(url)), rows(3))["choice"]["cost"] == pytest.approx(COST)
        record(paid(url), rows(3), tmp_path)
        assert [row["far::cost"] for row in read_questions(tmp_path)] == pytest.approx([COST] * 3)
        asked = len(seen)
        record(paid(url, input_price=1, output_price=0), rows(3), tmp_path)
        assert len(seen) - asked <= 1, "only the question of which model the server runs"
    assert [row["far::cost"] for row in read_questions(tmp_path)] == pytest.approx([0.003] * 3)


def test_thoughts_that_only_the_total_counts_are_paid_for():
    with mock(lambda _: completion("B") | {"usage": USAGE | {"total_tokens": 3510}}) as (url, _):
        assert V3FusionPipeline(members=paid(url))(rows(1)[0])["cost"] == pytest.approx(COST + 500 * 8 / 1e6)


@pytest.mark.parametrize("command", ["record", "predict"])
def test_a_run_stops_within_its_limit_though_requests_overlap_and_goes_on_later(command, tmp_path, caplog):
    def run(**limit):
        if command == "record":
            return record(paid(url), rows(60), tmp_path / "out", **limit)
        return predict(data=rows(60), out=tmp_path / "out.jsonl", members=paid(url), **limit)

    with mock(billing) as (url, seen):
        with pytest.raises(ValueError, match="Stopped at .* run it again"):
            run(max_spend=20.5 * COST)
        assert 18 <= len(seen) <= 20
        assert not run().failures
        questions = [json.dumps(body["messages"]) for _, body in seen if "Which" in json.dumps(body)]
    assert len(questions) == len(set(questions)) == 60
    assert f"about {60 * COST:.3g} if it is asked all 60 rows" in caplog.text


@pytest.mark.parametrize(
    ("member", "settings", "message"),
    [
        ({"endpoint": "http://127.0.0.1:1/v1"}, {"max_spend": 1}, "max_spend needs prices"),
        ({"endpoint": "http://127.0.0.1:1/v1", "input_price": 1}, {}, "both input_price and output_price"),
        ({"endpoint": "http://127.0.0.1:1/v1", "input_price": -1, "output_price": 1}, {}, "money a million"),
        (PRICES, {}, "need an endpoint"),
    ],
)
def test_a_limit_or_a_price_that_cannot_work_is_refused(member, settings, message):
    with pytest.raises(ValueError, match=message):
        V3FusionPipeline(members={"far": member}, **settings)
