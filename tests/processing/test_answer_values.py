"""Typed values, against what Python's own formatters wrote; and the forms that fields may come in."""

import datetime
import enum
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from leofusion.processing.answer_values import canonical_text, conventions_of, value_of
from leofusion.processing.fields import checked_fields

DATES = st.dates(datetime.date(1969, 1, 1), datetime.date(2068, 12, 31))
WRITTEN = {
    None: ["%Y-%m-%d", "%Y/%m/%d %H:%M", "%d %b %Y", "%d-%b-%y", "%B %d, %Y.", "It is %A, %d %B %Y", "%Y年%m月%d日"],
    "en_US": ["%m/%d/%Y", "Date: %m-%d-%y 10:31 PM", "%Y-%m-%dT08:00:00Z"],
    "de-DE": ["%d.%m.%Y", "%d.%m.%y."],
    "ja": ["%y/%m/%d", "%Y%m%d"],
}


def read(text, answer_type, locale=None):
    return value_of(canonical_text(text, answer_type, locale), answer_type)


@given(DATES)
def test_a_date_is_read_back_from_each_way_to_write_it(date):
    for locale, forms in WRITTEN.items():
        assert {form: read(date.strftime(form), "date", locale) for form in forms} == dict.fromkeys(forms, str(date))


@given(DATES)
def test_without_a_locale_day_and_month_are_never_guessed(date):
    expected = str(date) if date.day > 12 or date.day == date.month else None
    assert read(date.strftime("%d/%m/%Y"), "date") == read(date.strftime("%m-%d-%y"), "date", "en") == expected


@given(st.decimals(-(10**10), 10**10, places=3), st.sampled_from([2, 3]))
def test_a_number_is_read_back_in_either_convention_and_its_canonical_form_in_both(number, places):
    number = round(number, places)
    english = f"{number:,}"
    german = english.translate(str.maketrans(",.", ".,"))
    canonical = canonical_text(f"The total is RM {english}.", "number")
    assert Decimal(canonical) == number
    assert canonical == canonical_text(f"{german} €", "number", "de") == canonical_text(canonical, "number", "de")


@pytest.mark.parametrize(
    ("answer_type", "cases"),
    [
        ("number", {"RM1,200.50": 1200.5, "1 200,50 kr": 1200.5, "1'200.50": 1200.5, "1,20,000": 120000, "12,5": 12.5}),
        ("number", {"-$5": -5, "($5.10)": -5.1, "Two.": 2, "3/4": 0.75, "1.5 million": 1.5e6, "9.00 with 6% GST": 9}),
        ("number", {"None.": None, "3 or 4": None, "1.2.3": None, "There is no total on page 2": None, "9" * 99: None}),
        ("number", {"12.50-": -12.5, "12,- €": 12, "1.50-2.50": None}),
        ("integer", {"3.0": 3, "3.5": None, "12345678901234567891": 12345678901234567891, "<think>2</think>1": 1}),
        ("date", {"31/02/2018": None, "March 2018": None, "5. März 2018": "2018-03-05", "1 May 19 or 2 May 19": None}),
        ("boolean", {"Yes, it is.": True, "FALSE": False, "Nein": False, "Maybe": None, "N/A": None}),
        ("text", {"Asia Mart.": "Asia Mart", "N/A": None, "": None, "The image does not show one.": None, "0": "0"}),
        ("text", {"$": "$", "-": None, "We do not provide refunds": "We do not provide refunds"}),
    ],
)
def test_replies(answer_type, cases):
    assert {text: read(text, answer_type) for text in cases} == cases


@given(st.text("0123456789.,/-: e%()may", max_size=16), st.sampled_from(["number", "integer", "date", "boolean"]))
def test_any_reply_has_a_canonical_form_that_is_its_own(text, answer_type):
    canonical = canonical_text(text, answer_type)
    assert canonical_text(canonical, answer_type) == canonical
    assert read(text, answer_type) == value_of(canonical, answer_type)


def test_an_unknown_locale_is_refused():
    with pytest.raises(ValueError, match="Unknown locale 'German'"):
        conventions_of("German")


class Payment(enum.StrEnum):
    CASH = "cash"
    CARD = "card"


class Receipt(BaseModel):
    total: float | None = Field(description="What was paid?")
    dueDate: datetime.date
    items: int = Field(description="lines on the bill")
    payment: Payment | None


def test_a_pydantic_model_its_schema_and_the_plain_form_agree():
    plain = {
        "total": {"question": "What was paid?", "type": "number"},
        "dueDate": "date",
        "items": {"question": "What is the items (lines on the bill)?", "type": "integer"},
        "payment": {"choices": ["cash", "card"]},
    }
    fields = checked_fields(plain)
    assert fields == checked_fields(Receipt) == checked_fields(Receipt.model_json_schema()) == checked_fields(fields)
    assert fields["dueDate"] == {"question": "What is the due date?", "type": "date"}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "no fields"),
        (["total"], "not list"),
        ({"a": {"type": "money"}}, "Field 'a'.*not 'money'"),
        ({"a": {"qestion": "?"}}, "'qestion'"),
        ({"type": "object", "properties": {"a": {"type": "array"}}}, "must be flat"),
        ({"properties": {"a": {"$ref": "#/$defs/A"}}, "$defs": {"A": {"$ref": "#/$defs/A"}}}, "one value"),
        (dict.fromkeys(map(str, range(101)), "text"), "limit is 100"),
    ],
)
def test_bad_fields_are_refused_with_the_cause(fields, cause):
    with pytest.raises(ValueError, match=cause):
        checked_fields(fields)
