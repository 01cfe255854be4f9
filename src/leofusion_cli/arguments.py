"""The parser of all commands. Each argument is named as in the Python function of the command's name."""

import argparse
from importlib.metadata import version

from .commands_answering import ask, evaluate, predict, serve
from .commands_fitting import fit, recalibrate, record
from .commands_leo import compose, merge, train
from .commands_review import review

COMMANDS = {
    ask: "answer one question",
    predict: "answer a file of questions, resumably",
    record: "run a pool of members over questions once, resumably",
    fit: "make an ensemble from pictures, questions or records",
    review: "label pictures on a web page, one key each",
    recalibrate: "set an ensemble's scores and thresholds from new records",
    evaluate: "score an ensemble, a model or saved answers",
    compose: "build a LEO from pretrained parts",
    train: "train one stage of a LEO, resumably",
    merge: "fold an adapter into its LEO",
    serve: "answer over HTTP, with a web page",
}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="leofusion", description="Answer questions about images with open models.")
    parser.add_argument("--version", action="version", version=version("leofusion"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for define, summary in COMMANDS.items():
        # Options that are not given are not passed, so that each default is written once, in the function.
        command = commands.add_parser(
            define.__name__, help=summary, description=summary, argument_default=argparse.SUPPRESS
        )
        define(command)
    return parser
