"""One cell as text, as a list or as numbers, however the program that saved it wrote it."""

import ast
import json
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from ..processing.answer_values import number_text

type Cell = Any  # whatever a user's file holds, before it is checked

_QUOTED = r"""(?:"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+')"""
_ITEM = re.compile(rf"""({_QUOTED}|[^\s,'"\[\]]+)(?:\s*,\s*|\s+|$)""", re.DOTALL)
_NUMPY_SCALAR = re.compile(r"np\.float\d+\(([^()]*)\)")
_SURROGATE = re.compile("[\ud800-\udfff]")
_NULLS = ("None", "null", "nan", "NaN")
# A comma before exactly three digits may be inside a number, so it never separates two items.
COMMA = r"(?<!\d),|,(?!\d{3}\b)"


def is_blank(cell: Cell) -> bool:
    if isinstance(cell, str):
        return not cell or cell.isspace()
    if isinstance(cell, (list, tuple)):
        return not cell
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def as_text(cell: Cell) -> str:
    if isinstance(cell, str):
        if not cell.isascii() and _SURROGATE.search(cell):  # JSON can hold one; tokenizers and Parquet cannot.
            raise ValueError("the text holds half of a Unicode surrogate pair")
        return cell.replace("\r\n", "\n").strip()
    if is_blank(cell):
        return ""
    if isinstance(cell, (list, tuple, Mapping)):
        raise ValueError(f"expected text, found a {type(cell).__name__}")
    # One missing value makes pandas store a whole column of integers as floats.
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def value_text(cell: Cell) -> str:
    """Of a typed value. A number that was stored as one reads the same under every locale."""
    if isinstance(cell, float | Decimal) and math.isfinite(cell):
        return number_text(Decimal(str(cell)))
    return as_text(cell)


def as_list(cell: Cell, separators: Sequence[str] = (r"\|",)) -> list[Cell]:
    """A list, a list written as text, or text cut at the first of the `separators` (patterns) that it holds."""
    if hasattr(cell, "tolist"):
        cell = cell.tolist()
    if is_blank(cell):
        return []
    if isinstance(cell, (list, tuple)):
        return list(cell)
    if not isinstance(cell, str):
        return [cell]
    text = cell.strip()
    if text[0] == "[" and text[-1] == "]":
        return _bracketed(text)
    for separator in separators:
        parts = re.split(separator, text)
        if len(parts) > 1:
            return [part.strip() for part in parts]
    return [text]


def _bracketed(text: str) -> list[Cell]:
    try:
        # Numbers stay as they were written: an option 1.50 is not the option 1.5.
        return list(json.loads(text, parse_float=str, parse_int=str))
    except ValueError, RecursionError:
        pass
    inner = text[1:-1].strip()
    if re.match(r"""\{\s*['"]""", inner):
        return list(_literal(text))
    if not re.search(r"""(?:^|, ?)['"]""", inner):
        return [part.strip() for part in re.split(COMMA, inner)]
    return _quoted_items(text)


def _quoted_items(text: str) -> list[Cell]:
    """Item by item, because NumPy prints ['a' 'b'], which Python would read as the single string 'ab'."""
    inner = text[1:-1].strip()
    items = []
    position = 0
    while position < len(inner):
        match = _ITEM.match(inner, position)
        if match is None:
            raise _unreadable_list(text)
        item = match[1]
        if item[0] in "'\"":
            items.append(_literal(item))
        else:
            items.append(None if item in _NULLS else item)
        position = match.end()
    return items


def _unreadable_list(text: str) -> ValueError:
    return ValueError(f"cannot read {text[:60]!r} as a list; check its quotes")


def _literal(text: str) -> Cell:
    if text[0] in "'\"" and "\\" not in text:
        return text[1:-1]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # LaTeX in an option is full of invalid escapes.
            return ast.literal_eval(text)
    except ValueError, SyntaxError, TypeError, RecursionError:
        raise _unreadable_list(text) from None


def as_number(text: str) -> float | None:
    """With a decimal point or a decimal comma; None for any other text."""
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return None
    return None if math.isnan(number) else number


def as_numbers(text: str) -> list[float] | None:
    """The numbers of a bracketed list as JSON, Python or NumPy prints it; None for any other text."""
    text = text.strip()
    if not (text.startswith("[") and text.endswith("]")):
        return None
    inner = _NUMPY_SCALAR.sub(r"\1", text[1:-1])
    # Where semicolons separate the numbers, a comma is a decimal mark.
    inner = inner.replace(",", ".").replace(";", " ") if ";" in inner else inner.replace(",", " ")
    try:
        return [math.nan if item in _NULLS else float(item) for item in inner.split()]
    except ValueError:
        return None
