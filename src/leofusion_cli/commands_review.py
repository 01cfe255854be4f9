"""The arguments of `review`."""

import argparse

from .options import answering_options, data_options, flag


def review(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", nargs="?", help="an ensemble, a LEO or any Hub VLM to suggest answers; by default none"
    )
    data_options(parser)
    parser.add_argument("--out", required=True, help="the JSON Lines file of labels; an earlier one is continued")
    flag(parser, "--ask-skipped", "ask again about the rows that were skipped")
    parser.add_argument("--look-ahead", type=int, metavar="ROWS", help="how many the model answers ahead of you (1000)")
    parser.add_argument("--port", type=int, help="(8001)")
    parser.add_argument("--host", help="(127.0.0.1); any other needs a key in LEOFUSION_API_KEY")
    parser.add_argument("--no-browser", dest="open_browser", action="store_false", help="only print the address")
    answering_options(parser)
