"""The arguments of the commands that answer questions."""

import argparse

from .options import (
    MODEL_HELP,
    answering_options,
    data_options,
    fields_options,
    flag,
    locale_option,
    spending_option,
)


def ask(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", help="a picture or a PDF, as a path or a URL")
    parser.add_argument("question", nargs="?", help="by default the one that the ensemble was fitted on")
    parser.add_argument("--choices", nargs="+", metavar="OPTION")
    parser.add_argument("--hint", help="context for the question")
    fields_options(parser)
    parser.add_argument("--model", help=MODEL_HELP)
    flag(parser, "--json", "print JSON on a terminal too")
    answering_options(parser)


def predict(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", help=MODEL_HELP)
    data_options(parser)
    fields_options(parser)
    parser.add_argument("--out", required=True, help="the file to write: .jsonl, .csv, .tsv, .xlsx or .parquet")
    flag(parser, "--overwrite", "start afresh, where by default a run goes on")
    spending_option(parser)
    answering_options(parser)


def evaluate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", help=MODEL_HELP)
    data_options(parser)
    fields_options(parser)
    parser.add_argument("--answers", metavar="FILE", help="score saved answers in place of a model")
    parser.add_argument("--labels", metavar="FILE", help="labels or corrections by id; they win over the data's")
    parser.add_argument("--metric", help="for open questions; by default the one that suits the data")
    parser.add_argument("--judge", metavar="ID", help="a classifier such as wayveai/Lingo-Judge")
    parser.add_argument("--records", metavar="DIR", help="keep the members' outputs, to resume or reuse")
    spending_option(parser)
    flag(parser, "--json", "print JSON in place of a table")
    answering_options(parser)


def serve(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", help=MODEL_HELP)
    parser.add_argument("--port", type=int, help="(8000)")
    parser.add_argument("--host", help="(127.0.0.1); set LEOFUSION_API_KEY to ask clients for a key")
    flag(parser, "--public", "serve beyond this machine without a key")
    parser.add_argument("--max-queue", type=int, help="most requests under way (64)")
    parser.add_argument("--max-request-mb", type=float, help="(32)")
    flag(parser, "--allow-urls", "let requests name images at any address that this machine can reach")
    parser.add_argument("--allow-files", metavar="DIR", help="let requests name images in this folder")
    locale_option(parser)
    answering_options(parser)
