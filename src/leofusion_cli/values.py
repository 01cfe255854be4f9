"""The arguments that hold more than one value."""

import argparse
import json
import re
from collections.abc import Iterable

type Settings = dict[str, object]

# These stay text even where they look like numbers.
TEXT_SETTINGS = {"name", "model", "revision", "answer_prefix", "endpoint", "api_key_env", "version", "system", "prompt"}


def column_pair(text: str) -> tuple[str, str]:
    ours, equals, theirs = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form question=NAME")
    return ours, theirs


def member(text: str) -> str | Settings:
    """`ID`, or `ID,setting=value,...` as a dict whose `model` is the id."""
    model, settings = _with_settings(text)
    return {"model": model, **settings} if settings else model


def binding(text: str) -> tuple[str, Settings]:
    """`NAME,setting=value,...`."""
    name, settings = _with_settings(text)
    if not settings:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME,model=ID or NAME,endpoint=URL")
    return name, settings


def merged_bindings(bindings: Iterable[tuple[str, Settings]]) -> dict[str, Settings]:
    """By name. A member may be named more than once."""
    merged: dict[str, Settings] = {}
    for name, settings in bindings:
        merged.setdefault(name, {}).update(settings)
    return merged


def _with_settings(text: str) -> tuple[str, Settings]:
    head, *pairs = re.split(r",(?=[a-z_]+=)", text)
    settings: Settings = {}
    for pair in pairs:
        name, value = pair.split("=", 1)
        if name == "extra_body":
            settings[name] = _json(value)
        else:
            settings[name] = value if name in TEXT_SETTINGS else _number_or_text(value)
    return head, settings


def _json(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"extra_body is not JSON: {error}") from None


def _number_or_text(text: str) -> str | int | float:
    try:
        return float(text) if "." in text else int(text)
    except ValueError:
        return text
