"""The arguments that hold more than one value."""

import argparse
import re
from contextlib import suppress
from typing import Any


def column_pair(text: str) -> tuple[str, str]:
    ours, equals, theirs = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form question=NAME")
    return ours, theirs


def member(text: str) -> str | dict[str, Any]:
    """`ID`, or `ID,setting=value,...` as a dict whose `model` is the id."""
    model, settings = _with_settings(text)
    return {"model": model, **settings} if settings else model


def binding(text: str) -> tuple[str, dict[str, Any]]:
    """`NAME,setting=value,...`."""
    name, settings = _with_settings(text)
    if not settings:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME,model=ID or NAME,endpoint=URL")
    return name, settings


def _with_settings(text: str) -> tuple[str, dict[str, Any]]:
    head, *pairs = re.split(r",(?=[a-z_]+=)", text)
    settings: dict[str, Any] = dict(pair.split("=", 1) for pair in pairs)
    for name in settings.keys() - {"name", "model", "revision", "answer_prefix", "endpoint", "api_key_env", "version"}:
        with suppress(ValueError):
            settings[name] = float(settings[name]) if "." in settings[name] else int(settings[name])
    return head, settings
