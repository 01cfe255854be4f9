"""Finds the date in a reply or a label."""

import datetime
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress

DATE_ORDERS = ("DMY", "MDY", "YMD")
CENTURY_PIVOT = 69  # as in POSIX, a year 68 is 2068 and a year 69 is 1969
MAX_CHARACTERS_READ = 2000

# In English, German, French, Spanish, Italian, Portuguese, Dutch and Malay, without accents.
_MONTHS = (
    "january januar janner janvier enero gennaio janeiro januari",
    "february februar fevrier febrero febbraio fevereiro februari",
    "march marz maerz mrz mars marzo marco maart mrt maret mac",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho julai",
    "august aout agosto augustus agustus ogos",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dicembre dezembro desember disember",
)
_TIME = re.compile(r"(?<![\d:])t?\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m\b|z\b|[-+]\d\d:?\d\d)?")
_IN_DIGITS = re.compile(r"(?<!\d)(\d{4}|\d\d?) ?([-/.]) ?(\d\d?) ?\2 ?(\d{4}|\d\d?)(?!\d)")
_YEAR_FIRST = re.compile(r"(?<!\d)(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?)|^((?:19|20)\d\d)(\d\d)(\d\d)\.?$")
_DAY = r"(?<!\d)(?P<day>\d\d?)(?:st|nd|rd|th|er|o)?"
_MONTH = r"(?<![a-z])(?P<month>[a-z]{3,10})"
_GAP = r"[-/., ]{0,3}(?:(?:of|de|del) )?"
_IN_WORDS = (
    re.compile(rf"(?<!\d)(?P<year>\d{{4}}){_GAP}{_MONTH}{_GAP}{_DAY}(?!\d)"),
    re.compile(rf"{_DAY}{_GAP}{_MONTH}{_GAP}'?(?P<year>\d{{4}}|\d\d)(?!\d)"),
    re.compile(rf"{_MONTH}{_GAP}{_DAY}(?!\d){_GAP}'?(?P<year>\d{{4}}|\d\d)(?!\d)"),
)


def date_readings(text: str) -> dict[str, str]:
    """For a text with one date in digits whose order a locale decides: its ISO form under each order that fits."""
    found = {(first, second, third) for first, _, second, third in _IN_DIGITS.findall(_without_time(text))}
    if len(found) != 1:
        return {}
    first, second, third = found.pop()
    if len(first) == 4:
        return {}
    dates = {"DMY": _iso(third, second, first), "MDY": _iso(third, first, second), "YMD": _iso(first, second, third)}
    return {order: date for order, date in dates.items() if date}


def possible_dates(text: str) -> list[str]:
    """A year of two digits is taken to come last, if it can."""
    readings = date_readings(text)
    year_last = [date for order, date in readings.items() if order != "YMD"]
    return list(dict.fromkeys(year_last or readings.values()))


def date_text(text: str, order: str | None) -> str | None:
    """The text's one date in ISO form; or as day/month/year, as it came, if only an `order` would settle it."""
    readings = date_readings(text)
    if order in readings:
        return readings[order]
    possible = possible_dates(text)
    if len(possible) == 2:
        year, month, day = readings["DMY"].split("-")
        return f"{day}/{month}/{year}"
    dates = set(possible or filter(None, _unambiguous_dates(_without_time(text))))
    return dates.pop() if len(dates) == 1 else None


def _unambiguous_dates(text: str) -> Iterable[str | None]:
    for year, _, month, day in _IN_DIGITS.findall(text):
        yield _iso(year, month, day) if len(year) == 4 else None
    for parts in _YEAR_FIRST.findall(text):
        yield _iso(*filter(None, parts))
    for pattern in _IN_WORDS:
        for match in pattern.finditer(text):
            word = match["month"]
            months = [number for number, names in enumerate(_MONTHS, 1) if f" {word}" in f" {names}"]
            if len(months) == 1:
                yield _iso(match["year"], str(months[0]), match["day"])


def _without_time(text: str) -> str:
    """In lower case, and without accents."""
    letters = unicodedata.normalize("NFKD", text[:MAX_CHARACTERS_READ].lower())
    return _TIME.sub(" ", unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", letters))).strip()


def _iso(year: str, month: str, day: str) -> str | None:
    century = 0 if len(year) == 4 else 1900 if int(year) >= CENTURY_PIVOT else 2000
    if len(year) > 1 and len(day) < 3:
        with suppress(ValueError):
            return datetime.date(century + int(year), int(month), int(day)).isoformat()
    return None
