"""The options that several commands share."""

import argparse

from .values import binding, column_pair, member

DTYPES = ["auto", "float32", "bfloat16", "float16"]
ANSWER_TYPES = ["text", "number", "integer", "date", "boolean"]
MODEL_HELP = "an ensemble, a LEO or any Hub VLM; by default the packaged ensemble"


def flag(parser: argparse.ArgumentParser, name: str, text: str) -> None:
    parser.add_argument(name, action="store_true", help=text)


def columns_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--columns", nargs="+", type=column_pair, metavar="OURS=THEIRS", help="map column names")


def reading_options(parser: argparse.ArgumentParser) -> None:
    columns_option(parser)
    parser.add_argument("--question", help="one question for all rows")
    parser.add_argument("--choices", nargs="+", metavar="OPTION", help="one list of options for all rows")
    parser.add_argument("--image-root", metavar="DIR", help="where relative image paths start (beside the file)")


def locale_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--locale", help="how typed answers' dates and numbers are written: en_US, de, DMY, ...")


def fields_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--fields", metavar="FILE", help="typed questions on each picture: YAML, JSON or a JSON Schema")
    parser.add_argument("--answer-type", choices=ANSWER_TYPES, help="read each answer as a value of this type")
    locale_option(parser)


def prompt_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--system", metavar="TEXT", help="a system message for the members")
    parser.add_argument("--prompt", metavar="TEXT", help="a template in place of ours, with {question}")


def data_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", required=True, help="a file of questions, a folder of pictures, or a Hub data set as owner/name:split"
    )
    reading_options(parser)
    parser.add_argument("--limit", type=int, help="only the first rows")


def runtime_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="for the members; by default the best there is")
    parser.add_argument("--dtype", choices=DTYPES)
    parser.add_argument("--batch-size", type=int)
    flag(parser, "--trust-remote-members", "let members run code of their own")


def spending_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--max-spend", type=float, metavar="C", help="stop, resumably, before the run costs more")


def answering_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--members",
        nargs="+",
        type=member,
        metavar="ID",
        help="in place of a model, an unfitted team: Hub ids or folders, with any settings as ID,endpoint=URL",
    )
    prompt_options(parser)
    runtime_options(parser)
    parser.add_argument(
        "--bind",
        type=binding,
        action="append",
        metavar="NAME,SETTING=VALUE",
        help="where a member runs, as NAME,device=cuda:1 or NAME,endpoint=URL; once for each",
    )
    parser.add_argument("--every-member", dest="cascade", action="store_false", help="do not stop early when sure")
    parser.add_argument("--budget", type=float, help="mean cost a question, where the average member costs 1")
    parser.add_argument("--answer-set", type=float, metavar="COVERAGE", help="also give a conformal set, e.g. 0.9")


def output_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, help="the folder to write")
    flag(parser, "--overwrite", "replace the checkpoint in that folder")


def hub_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--push-to-hub", metavar="REPO", help="upload the result")
    flag(parser, "--private", "make a new repository private")
