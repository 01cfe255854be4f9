"""Typed answers and fields, from the pipeline through files to the server."""

import csv
import datetime
import json
import math

import openai
import pytest
from huggingface_hub.utils import httpx
from pydantic import BaseModel, Field

from leofusion import V3FusionPipeline, evaluate, predict, record
from leofusion.data import read_questions
from leofusion.data.corrections import with_labels
from leofusion.data.row_fingerprints import row_fingerprint
from leofusion.evaluation.date_order import infer_date_order
from leofusion.evaluation.metrics import METRICS
from leofusion.modeling.answer_features import AnswerFeatures
from leofusion.pipelines.member_endpoint import data_url
from leofusion.processing import questions
from leofusion.processing.member_outputs import MemberOutput, replay
from leofusion_cli.main import main
from tests.support.servers import serving
from tests.support.tiny_leo import picture, tiny_leo

FIELDS = {
    "total": {"question": "Total?", "type": "number"},
    "date": {"question": "Date?", "type": "date"},
    "subject": {"question": "Shop?", "type": "text"},  # also a name of the column `category`
}
REPLIES = {"Total?": "RM 1,200.50.", "Date?": "05/03/2018", "Shop?": "None."}


class Reader:
    def __init__(self, name="reader", **replies):
        self.name = name
        self.replies = REPLIES | {f"{key}?": reply for key, reply in replies.items()}
        self.asked = []

    def answer(self, asked):
        self.asked += asked
        return [self.replies[question.text] for question in asked]


def values(result):
    return {name: own["value"] for name, own in result["fields"].items()}


@pytest.fixture
def documents(tmp_path):
    for number in range(3):
        picture(seed=number).save(tmp_path / f"{number}.png")
    (tmp_path / "fields.yaml").write_text(
        "".join(f"{name}:\n  question: {own['question']}\n  type: {own['type']}\n" for name, own in FIELDS.items())
    )
    rows = "id,image,Total,date,subject\na,0.png,1200.5,2018-03-05,\nb,1.png,7,?,Mart\nc,2.png,,,\n"
    (tmp_path / "data.csv").write_text(rows)
    return tmp_path


def test_members_agree_on_a_value_however_they_write_it():
    team = [Reader("a", Total="1200"), Reader("b"), Reader("c", Total="1200.5")]
    result = V3FusionPipeline(members=team)(picture(), "Total?", answer_type="number")
    assert (result["value"], result["answer"]) == (1200.5, "RM 1,200.50")
    assert result["members"]["c"]["answer"] == "1200.5"


def test_an_absent_field_is_none_and_a_date_waits_for_a_locale():
    vqa = V3FusionPipeline(members=[Reader()])
    unsettled = vqa(picture(), fields=FIELDS)
    assert values(unsettled) == {"total": 1200.5, "date": None, "subject": None}
    assert unsettled["fields"]["date"]["possible_values"] == ["2018-03-05", "2018-05-03"]
    assert unsettled["fields"]["subject"]["answer"] is None
    assert values(vqa(picture(), fields=FIELDS, locale="en_US"))["date"] == "2018-05-03"


def test_a_document_is_opened_once_and_fails_alone_wherever_windows_end(monkeypatch):
    opened = []
    plain = questions.open_documents
    monkeypatch.setattr(questions, "open_documents", lambda images: opened.append(images) or plain(images))
    rows = [{"image": b"broken" if number == 2 else picture(seed=number), "fields": FIELDS} for number in range(7)]
    rows.insert(4, {"image": picture(), "question": "Total?"})
    results = list(V3FusionPipeline(members=[Reader()], batch_size=1).answer_rows(rows))
    assert len(opened) == len(results) == 8
    assert "Cannot read image" in str(results.pop(2)) and results.pop(3)["answer"] == "RM 1,200.50"
    assert {values(result)["total"] for result in results} == {1200.5}


def test_a_ranker_is_offered_no_part_of_a_typed_answer():
    def candidates(**typed):
        question = questions.Question.from_row({"question": "Shop?", "a": "Asia Mart Trading", **typed})
        return list(AnswerFeatures.gather([question], [[replay(question, "a", None)]]).forms)

    assert "asia mart" in candidates() and candidates(answer_type="text") == ["asia mart trading"]


def test_a_document_gives_a_row_a_field_and_an_empty_cell_is_absent_only_beside_labels(documents):
    table = read_questions(documents / "data.csv", fields=documents / "fields.yaml")
    assert len(table) == 9 and {row["id"]: row["answers"] for row in table if row["answers"]} == {
        "a/total": ["1200.5"],
        "a/date": ["2018-03-05"],
        "a/subject": ["null"],
        "b/total": ["7"],
        "b/subject": ["Mart"],
    }
    (documents / "labels.csv").write_text("id,total,date\nc,3,soon\n")
    *_, total, date, subject = with_labels([table], documents / "labels.csv")[0]
    assert (total["answers"], date["problem"], subject["answers"]) == (["3"], "the answer 'soon' is no date", [])


@pytest.mark.parametrize("out", ["out.csv", "out.jsonl"])
def test_what_predict_writes_scores_as_the_model_does(documents, out):
    reading = {"data": documents / "data.csv", "fields": FIELDS, "locale": "en_GB"}
    predict(members=[Reader()], out=documents / out, **reading)
    live = evaluate(members=[Reader()], **reading)
    saved = evaluate(answers=documents / out, **reading)
    scores = {name: own["score"]["value"] for name, own in live["categories"].items()}
    assert scores == {"total": 0.5, "date": 1, "subject": 0.5} and saved["categories"] == live["categories"]
    with pytest.raises(ValueError, match="journal"):
        predict(members=[Reader()], out=documents / out, **reading | {"locale": "en_US"})


def test_a_saved_ensemble_remembers_its_fields_and_locale(documents):
    V3FusionPipeline(members=[Reader()], fields=FIELDS, locale="DMY").save_pretrained(documents / "model")
    predict(documents / "model", documents / "data.csv", documents / "out.csv", bind={"reader": Reader()})
    first = next(csv.DictReader((documents / "out.csv").read_text().splitlines()))
    assert (first["total"], first["date"], first["data_date"], first["subject"]) == ("1200.5", *["2018-03-05"] * 2, "")


def test_records_keep_the_words_and_the_type_so_that_the_labels_can_settle_the_order(documents, capsys):
    record([Reader()], documents / "data.csv", documents / "records", fields=FIELDS)
    table = read_questions(documents / "records")
    _, date, *_ = table
    assert (date["field"], date["answer_type"], date["reader"]) == ("date", "date", "05/03/2018")
    assert (infer_date_order(table), infer_date_order(table, ["reader"])) == (None, "DMY")
    main(["evaluate", "reader", "--data", str(documents / "records"), "--locale", "DMY", "--json"])
    assert json.loads(capsys.readouterr().out)["score"]["value"] == 0.6


@pytest.mark.parametrize(
    ("labels", "order"),
    [(["12/25/18", "1/2/18"], "MDY"), (["25/12/18"], "DMY"), (["25/12/2018", "12/25/2018"], None), (["1/2/18"], None)],
)
def test_labels_as_printed_show_the_order_unless_they_disagree(labels, order):
    assert infer_date_order({"answer_type": "date", "answers": [label]} for label in labels) == order


def test_rows_that_name_a_field_ask_it_and_are_scored_as_values_under_every_metric():
    rows = [{"question": "Sum?", "category": name, "answer": "11.5"} for name in ("total", "tax")]
    total, tax = read_questions(rows, fields=FIELDS)
    assert (total["question"], total["answer_type"], tax["question"]) == ("Total?", "number", "Sum?")
    assert {(metric("RM 11.50", total), metric("11.54", total)) for metric in METRICS.values()} == {(1, 0)}


def test_a_benchmarks_own_answer_types_change_nothing():
    rows = [{"question": "How many?", "answer": "many", "answer_type": name} for name in ("number", "yes/no")]
    (plain,) = read_questions([{"question": "How many?"}])
    assert {(row["problem"], row_fingerprint(row)) for row in read_questions(rows)} == {(None, row_fingerprint(plain))}
    assert len({row_fingerprint(plain | own) for own in ({}, {"answer_type": "number"}, {"system": "Hi"})}) == 3


class Receipt(BaseModel):
    total: float = Field(description="Total?")
    date: datetime.date = Field(description="Date?")
    shop: str | None = Field(description="Shop?")


def test_the_server_gives_fields_and_json_that_openais_client_parses():
    class Strict(Receipt):
        shop: str = Field(description="Shop?")

    class Bounded(Receipt):
        total: float = Field(gt=0)

    reader = Reader()
    image = data_url(picture(), None)
    content = [{"type": "image_url", "image_url": {"url": image}}]
    messages = [{"role": "system", "content": "Be exact."}, {"role": "user", "content": content}]
    with serving(V3FusionPipeline(members=[reader]), locale="en_GB") as url:
        completions = openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0).chat.completions

        def parse(schema):
            return completions.parse(model="any", messages=messages, response_format=schema).choices[0].message

        assert parse(Receipt).parsed == Receipt(total=1200.5, date=datetime.date(2018, 3, 5), shop=None)
        assert {(question.system, question.hint) for question in reader.asked} == {("Be exact.", "")}
        assert "No value was found for shop" in parse(Strict).refusal
        with pytest.raises(openai.BadRequestError, match="exclusiveMinimum"):
            parse(Bounded)
        own = httpx.post(f"{url}/v1/answer", json={"image": image, "fields": FIELDS, "locale": "en_US"}).json()
        typed = httpx.post(f"{url}/v1/answer", json={"image": image, "question": "Total?", "answer_type": "number"})
    assert (values(own)["date"], typed.json()["value"]) == ("2018-05-03", 1200.5)


@pytest.mark.parametrize(("sure", "denial", "value"), [(0.5, 0.99, None), (0.5, 0.9, 42), (0.9, 0.99, 42)])
def test_a_doubtful_value_gives_way_to_a_firm_denial_that_the_field_is_there(sure, denial, value):
    vqa = V3FusionPipeline(members=[tiny_leo()], dtype="float32")
    (member,) = (slot.member for slot in vqa.slots.values())

    def reply(prompt):
        if "mention any flight number?" in member.tokenizer.decode(prompt.tokens["input_ids"][0]):
            return MemberOutput(text="No.", log_likelihood=math.log(denial))
        return MemberOutput(text="42.", log_likelihood=math.log(sure))

    member.respond = lambda prompts, limit: list(map(reply, prompts))
    assert values(vqa(picture(), fields={"flight_number": "integer"})) == {"flight_number": value}
    assert vqa(picture(), "What is the flight number?", answer_type="integer")["value"] == 42
