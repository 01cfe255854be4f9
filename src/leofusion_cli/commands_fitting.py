"""The arguments of the commands that make an ensemble."""

import argparse

from .options import (
    columns_option,
    data_options,
    fields_options,
    hub_options,
    output_options,
    prompt_options,
    reading_options,
    runtime_options,
    spending_option,
)
from .values import member

LABELS_HELP = "labels or corrections by id; they win over the data's"


def record(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--members",
        nargs="+",
        required=True,
        type=member,
        metavar="ID",
        help="Hub ids or folders, with any settings as ID,quantize=4bit or ID,endpoint=URL",
    )
    data_options(parser)
    fields_options(parser)
    prompt_options(parser)
    parser.add_argument("--out", required=True, help="the folder of records, new or to go on with")
    parser.add_argument("--scoring", choices=["auto", "letters", "options"], help="score letters, or whole options")
    parser.add_argument("--max-tiles", type=int, help="most tiles an image")
    parser.add_argument("--no-ratings", dest="ratings", action="store_false", help="members do not rate each other")
    spending_option(parser)
    runtime_options(parser)


def fit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", help="folders of pictures, files of questions, or records")
    output_options(parser)
    reading_options(parser)
    fields_options(parser)
    parser.add_argument("--labels", metavar="FILE", help=LABELS_HELP)
    parser.add_argument(
        "--members", nargs="+", type=member, metavar="ID", help="the pool: columns of records, or models to record"
    )
    parser.add_argument("--teacher", type=member, metavar="NAME", help="no labels: agree with this member at less cost")
    parser.add_argument("--records", metavar="DIR", help="where the members' outputs are kept (OUT.records)")
    parser.add_argument("--minutes", type=float, help="record only as many rows as leave the whole within this time")
    parser.add_argument("--max-cost", type=float, metavar="C", help="the most that a question may cost on average")
    spending_option(parser)
    parser.add_argument("--max-members", type=int, help="the largest team")
    parser.add_argument("--max-error", type=float, help="the share of verified answers that may be wrong (0.05)")
    parser.add_argument("--recipe", choices=["default", "pooling", "paper"])
    parser.add_argument("--metric", help="for open questions; by default the one that suits the data")
    parser.add_argument("--fitness", help="focal, appendix, or one diversity measure")
    parser.add_argument("--search", choices=["auto", "brute", "genetic"], help="for the paper's pruning")
    parser.add_argument("--led", action=argparse.BooleanOptionalAction, help="train V3Fusion-LED too")
    parser.add_argument("--led-base", metavar="ID", help="a BART or an LED checkpoint")
    parser.add_argument("--led-minutes", type=float, help="the longest that LED trains (45)")
    parser.add_argument("--data-note", help="for the model card: what the data is, and its licence")
    parser.add_argument("--seed", type=int)
    prompt_options(parser)
    runtime_options(parser)
    hub_options(parser)


def recalibrate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="an ensemble")
    parser.add_argument("records", nargs="+", help="files or folders of new records")
    parser.add_argument("--labels", metavar="FILE", help=LABELS_HELP)
    output_options(parser)
    parser.add_argument("--max-error", type=float, help="the share of verified answers that may be wrong")
    parser.add_argument("--seed", type=int)
    columns_option(parser)
