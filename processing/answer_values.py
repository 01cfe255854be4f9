"""Reads a reply or a label as a value of a stated type, and writes each value in one form."""

import logging
import re
import unicodedata
from decimal import Decimal
from functools import cache, lru_cache
from typing import Literal, NamedTuple, cast, get_args

from .answer_dates import DATE_ORDERS, MAX_CHARACTERS_READ, date_text
from .answer_text import final_answer, parse_number, without_full_stop, yes_or_no

type AnswerType = Literal["text", "number", "integer", "date", "boolean"]
type Value = str | int | float | bool | None

ANSWER_TYPES: tuple[AnswerType, ...] = get_args(AnswerType.__value__)
ABSENT = "null"  # the canonical text of no value
MAX_DIGITS = 40

# What benchmarks put in a column of the same name.
_OTHER_TYPES = ("yes/no", "other", "unanswerable", "float", "list")
_LOCALE = re.compile(r"([a-z]{2,3})(?:[-_][a-z]{4})?(?:[-_]([a-z]{2}|\d{3}))?(?:\.[\w-]+)?", re.IGNORECASE)
_DAY_FIRST_WITH_COMMA = (
    "az be bg ca cs da de el es et fi fr hr id is it kk lv nb nl nn no pl pt ro ru sk sl sq sr tr uk vi"
)
_DAY_FIRST_WITH_POINT = "ar bn cy ga gu he hi kn ml mr ms mt pa sw ta te th ur"
_YEAR_FIRST_WITH_COMMA = "hu lt sv"
_YEAR_FIRST_WITH_POINT = "ja ko mn zh"
_MONTH_FIRST_REGIONS = ("US", "PH", "PR", "GU", "AS", "VI", "MP")
_POINT_REGIONS = ("CH", "LI", "MX", "US", "PR", "DO", "GT", "HN", "NI", "PA", "PE", "SV")

logger = logging.getLogger("leofusion")


class Conventions(NamedTuple):
    date_order: str | None
    decimal_mark: str


@cache
def conventions_of(locale: str | None) -> Conventions:
    """Of a locale such as "en_US" or "de", or of a bare order of dates such as "DMY"."""
    if not locale:
        return Conventions(None, ".")
    if locale.upper() in DATE_ORDERS:
        return Conventions(locale.upper(), ".")
    match = _LOCALE.fullmatch(locale)
    language = match[1].lower() if match else ""
    region = (match[2] or "").upper() if match else ""
    has_comma = language in f"{_DAY_FIRST_WITH_COMMA} {_YEAR_FIRST_WITH_COMMA}".split()
    mark = "," if has_comma and region not in _POINT_REGIONS else "."
    if language == "en" and region in ("", "CA", "ZA"):  # several orders are in use
        return Conventions(None, mark)
    if language == "en":
        return Conventions("MDY" if region in _MONTH_FIRST_REGIONS else "DMY", mark)
    if language in f"{_YEAR_FIRST_WITH_COMMA} {_YEAR_FIRST_WITH_POINT}".split():
        return Conventions("YMD", mark)
    if has_comma or language in _DAY_FIRST_WITH_POINT.split():
        return Conventions("DMY", mark)
    raise ValueError(f"Unknown locale {locale[:40]!r}: give one such as en_US, en_GB or de, or DMY, MDY or YMD.")


def checked_type(name: object) -> AnswerType:
    if name not in ANSWER_TYPES:
        raise ValueError(f"An answer's type is one of {', '.join(ANSWER_TYPES)}, not {str(name)[:40]!r}.")
    return cast("AnswerType", name)


def type_in(cell: object) -> AnswerType | None:
    """What a row's `answer_type` says. Data sets have columns of that name for their own ends, which say nothing."""
    return _type_named(cell) if isinstance(cell, str) and cell.strip() else None


@lru_cache(maxsize=256)  # which also keeps the warning to one
def _type_named(cell: str) -> AnswerType | None:
    name = cell.strip().lower()
    if name in ANSWER_TYPES:
        return checked_type(name)
    if name not in _OTHER_TYPES:
        logger.warning("answer_type %r is none of %s, and is ignored.", name[:40], ", ".join(ANSWER_TYPES))
    return None


_NO_VALUE = re.compile(
    r"[-–—.\s]*|\W*(?:none|null|nil|n/a|unknown|unanswerable|absent|missing|no answer"
    r"|not (?:found|shown|given|available|applicable|visible|provided|specified|mentioned|stated|present|listed)"
    r"(?: (?:in|on) the \w+)?|not in the \w+)\W*",
    re.IGNORECASE,
)
_SAYS_SO = re.compile(
    r"\b(?:there(?: is|'s| are) no|(?:does|do)(?: not|n't) (?:show|contain|have|include|mention|provide|state|list)"
    r"|(?:is|are)(?: not|n't) (?:shown|given|available|visible|provided|specified|mentioned|stated|present|listed)"
    r"|(?:cannot|can't|unable to) (?:be )?(?:determine|find|found|see|read|tell))",
    re.IGNORECASE,
)
# A document's own words may say the same: "We do not provide refunds".
_ABOUT_THE_IMAGE = re.compile(r"^I\b|\b(?:the|this) (?:image|picture|photo|document|page|receipt|invoice)\b", re.I)


def says_absent(text: str, answer_type: AnswerType) -> bool:
    """To a yes-or-no question, "There is no stamp" is an answer."""
    text = text[:MAX_CHARACTERS_READ]
    if _NO_VALUE.fullmatch(text):
        return True
    if answer_type == "boolean" or (answer_type == "text" and not _ABOUT_THE_IMAGE.search(text)):
        return False
    return bool(_SAYS_SO.search(text))


@lru_cache(maxsize=2**16)
def canonical_text(reply: str, answer_type: AnswerType, locale: str | None = None) -> str:
    """One text for each value, which reads the same under every locale; `ABSENT` where the reply holds no value.

    A date whose day and month could be either is written with slashes, in the order that it came in.

    Example:
        >>> canonical_text("RM 1,200.50", "number"), canonical_text("5.3.18", "date", "de")
        ('1200.5', '2018-03-05')
    """
    text = final_answer(reply)
    if says_absent(text, answer_type):
        return ABSENT
    if answer_type == "text":
        return without_full_stop(text)
    text = unicodedata.normalize("NFKC", text[:MAX_CHARACTERS_READ]).replace("**", "").replace("\u2212", "-")
    conventions = conventions_of(locale)
    if answer_type == "boolean":
        return _boolean_text(text)
    if answer_type == "date":
        return date_text(text, conventions.date_order) or ABSENT
    number = _only_number(text, conventions.decimal_mark)
    if number is None or (answer_type == "integer" and number != number.to_integral_value()):
        return ABSENT
    return number_text(number)


def value_of(canonical: str, answer_type: AnswerType) -> Value:
    """As JSON. A date that could be either of two is no value."""
    if canonical == ABSENT or (answer_type == "date" and "/" in canonical):
        return None
    if answer_type == "boolean":
        return canonical == "yes"
    if answer_type == "integer":
        return int(canonical)
    return float(canonical) if answer_type == "number" else canonical


_YES = ("yes", "true", "y", "1", "ja", "oui", "si", "sí", "sim", "да", "はい", "是", "是的", "네")
_NO = ("false", "n", "0")


def _boolean_text(text: str) -> str:
    polarity = yes_or_no(text)
    word = polarity or re.split(r"[.,!]", text.casefold())[0].strip()
    if word in _YES:
        return "yes"
    return "no" if polarity or word in _NO else ABSENT


_SCALES = {"thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_AMOUNT = re.compile(
    r"(?P<minus>(?<![\w)%])-(?:[^\w\s.,-]|[A-Z]{2,3} ?)?|(?<=[A-Z]{2})-)?"
    r"(?P<digits>\d{1,3}(?:[ '’]\d{3})+(?:[.,]\d+)?(?!\d)|\d+(?:[.,]\d+)*|(?<![\w.])\.\d+)"
    r"(?P<minus_after>(?<=[.,]\d\d)-(?!\w))?"  # as tills print a refund
    rf"(?P<percent> ?%)?(?: (?P<scale>{'|'.join(_SCALES)})\b)?"
)
_EXPONENT_OR_FRACTION = re.compile(r"[-+]?[\d.]+(?:e[-+]?\d\d?|/\d+)\.?|[a-z]+\.?", re.IGNORECASE)
_IN_BRACKETS = re.compile(r"[^\w(]*\([^()\-]*\d\)\.?")


def number_text(number: Decimal) -> str:
    """Three decimals get a fourth, since "1.250" is a thousand and more where the decimal mark is a comma."""
    whole, _, decimals = format(number if number else Decimal(0), "f").partition(".")
    decimals = decimals.rstrip("0")
    if len(decimals) == 3:
        decimals += "0"
    return f"{whole}.{decimals}" if decimals else whole


def _only_number(text: str, decimal_mark: str) -> Decimal | None:
    """Of several numbers none is picked, though a percentage gives way to an amount."""
    if _EXPONENT_OR_FRACTION.fullmatch(text):
        number = parse_number(text)
        return None if number is None or abs(number) >= 10**MAX_DIGITS else Decimal(repr(number))
    found = list(_AMOUNT.finditer(text))
    amounts = [match for match in found if not match["percent"]] or found
    numbers = {_amount(match, decimal_mark) for match in amounts}
    only = numbers.pop() if len(numbers) == 1 else None
    return -only if only and _IN_BRACKETS.fullmatch(text) else only  # as accountants write a loss


def _amount(match: re.Match[str], decimal_mark: str) -> Decimal | None:
    digits = re.sub("[ '’]", "", match["digits"])
    marks = re.findall("[.,]", digits)
    groups = re.split("[.,]", digits)
    decimals = ""
    if marks and marks.count(marks[-1]) == 1:
        could_be_thousands = len(marks) == 1 and re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", match["digits"])
        if not could_be_thousands or marks[-1] == decimal_mark:
            decimals = groups.pop()
    # India groups by twos but for the last three digits.
    is_grouped = len(groups) == 1 or (len(groups[-1]) == 3 and all(len(group) in (2, 3) for group in groups[1:]))
    if not is_grouped or len(digits) > MAX_DIGITS:
        return None
    sign = "-" if match["minus"] or match["minus_after"] else ""
    return Decimal(f"{sign}{''.join(groups) or 0}.{decimals or 0}e{_SCALES.get(match['scale'], 0)}")
