"""Calls the Python function that a command names, and shows what it returns."""

import json
import logging
import sys
from collections.abc import Sequence
from typing import Any

from .arguments import build_parser

FAILED, ROWS_FAILED, INTERRUPTED = 1, 3, 130  # argparse exits with 2


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(build_parser().parse_args(argv))
    command, as_json = arguments.pop("command"), arguments.pop("json", False)
    if "columns" in arguments:
        arguments["columns"] = dict(arguments["columns"])
    for name, settings in arguments.pop("bind", ()):
        arguments.setdefault("bind", {}).setdefault(name, {}).update(settings)
    logger, handler = logging.getLogger("leofusion"), logging.StreamHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        import transformers

        import leofusion

        if not sys.stderr.isatty():
            transformers.logging.disable_progress_bar()
        return _show(command, getattr(leofusion, command)(**arguments), as_json)
    except (ValueError, OSError, ImportError) as error:
        print(f"leofusion: {' '.join(str(error).split())}", file=sys.stderr)
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    finally:
        logger.removeHandler(handler)


def _show(command: str, result: Any, as_json: bool) -> int:
    if command == "ask":
        print(json.dumps(result, indent=2, ensure_ascii=False))
        return 0
    if command == "evaluate":
        from leofusion.evaluation.table import format_report

        print(json.dumps(result, indent=2) if as_json else format_report(result))
        return ROWS_FAILED if result["failures"] else 0
    if result is not None:
        print(f"Wrote {getattr(result, 'path', result)}", file=sys.stderr)
    if failures := getattr(result, "failures", None):
        print(
            f"leofusion: {len(failures):,} of {result.rows:,} rows failed; run it again to retry them.", file=sys.stderr
        )
        return ROWS_FAILED
    return 0
