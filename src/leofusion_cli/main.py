"""Calls the Python function that a command names, and shows what it returns."""

import json
import logging
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from .arguments import build_parser
from .values import merged_bindings

if TYPE_CHECKING:
    from leofusion.evaluation.figures import Evaluation
    from leofusion.pipelines.results import FieldsResult, Result
    from leofusion.records.runs import Run

# Exit codes. argparse exits with 2.
FAILED = 1
ROWS_FAILED = 3
INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(build_parser().parse_args(argv))
    command = arguments.pop("command")
    as_json = arguments.pop("json", False)
    if "columns" in arguments:
        arguments["columns"] = dict(arguments["columns"])
    if "bind" in arguments:
        arguments["bind"] = merged_bindings(arguments["bind"])
    logger = logging.getLogger("leofusion")
    handler = logging.StreamHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        return _run(command, arguments, as_json)
    except (ValueError, OSError, ImportError) as error:
        print(f"leofusion: {' '.join(str(error).split())}", file=sys.stderr)
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    finally:
        logger.removeHandler(handler)


def _run(command: str, arguments: Mapping[str, object], as_json: bool) -> int:
    # Not at the top, so that `--help` need not wait for torch.
    import transformers

    import leofusion

    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()
    result = getattr(leofusion, command)(**arguments)
    match command:
        case "ask":
            is_read = sys.stdout.isatty() and not as_json
            readable = _readable_fields if "fields" in result else _readable
            print(readable(result) if is_read else json.dumps(result, indent=2, ensure_ascii=False))
        case "evaluate":
            return _show_evaluation(result, as_json)
        case "predict" | "record":
            return _show_run(result)
        case "serve" | "review":
            pass
        case _:
            _show_written(result)
    return 0


def _readable(result: Result) -> str:
    """The answer, how far to trust it, and what each member said."""
    lines = [_shown(result), "", _trust(result)]
    if "answer_set" in result:
        lines.append(f"Answer set: {', '.join(result['answer_set'])}")
    said = {name: member["answer"] or "(no answer)" for name, member in result["members"].items()}
    said |= {name: f"(failed: {reason})" for name, reason in result.get("failed", {}).items()}
    width = max(map(len, said), default=0)
    lines += [f"  {name:{width}}  {_first_words(text)}" for name, text in said.items()]
    return "\n".join(lines)


def _readable_fields(result: FieldsResult) -> str:
    shown = {name: _first_words(_shown(own)) for name, own in result["fields"].items()}
    name_width = max(map(len, shown))
    width = max(map(len, shown.values()))
    lines = (f"{name:{name_width}}  {shown[name]:{width}}  {_trust(own)}" for name, own in result["fields"].items())
    return "\n".join(lines)


def _shown(result: Result) -> str:
    if "possible_values" in result:
        return f"{' or '.join(result['possible_values'])} (pass --locale)"
    value = result.get("value", result["answer"])
    return "(no answer)" if value in (None, "") else str(value)


def _trust(result: Result) -> str:
    score = "No score" if result["score"] is None else f"Score {result['score']:.2f}"
    return f"{score}, {'verified' if result['verified'] else 'not verified'}"


def _first_words(text: str, width: int = 80) -> str:
    line = " ".join(text.split())
    return line if len(line) <= width else f"{line[:width]}..."


def _show_evaluation(evaluation: Evaluation, as_json: bool) -> int:
    from leofusion.evaluation.table import format_report

    print(json.dumps(evaluation, indent=2) if as_json else format_report(evaluation))
    return ROWS_FAILED if evaluation["failures"] else 0


def _show_run(run: Run) -> int:
    _show_written(run.path)
    if not run.failures:
        return 0
    print(f"leofusion: {len(run.failures):,} of {run.rows:,} rows failed; run it again to retry them.", file=sys.stderr)
    return ROWS_FAILED


def _show_written(path: Path) -> None:
    print(f"Wrote {path}", file=sys.stderr)
