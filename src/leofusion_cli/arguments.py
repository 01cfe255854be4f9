"""The commands' arguments. Each is named as in the Python function of the command's name."""

import argparse
from importlib.metadata import version

from .values import binding, column_pair, member

DTYPES = ["auto", "float32", "bfloat16", "float16"]
TOWERS = ["first", "second"]
MODEL_HELP = "an ensemble, a LEO or any Hub VLM; by default the packaged ensemble"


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


def flag(parser: argparse.ArgumentParser, name: str, text: str) -> None:
    parser.add_argument(name, action="store_true", help=text)


def columns_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--columns", nargs="+", type=column_pair, metavar="OURS=THEIRS", help="map column names")


def data_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", required=True, help="a file of questions, or a Hub data set as owner/name:split")
    columns_option(parser)
    parser.add_argument("--limit", type=int, help="only the first rows")


def runtime_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="for the members; by default the best there is")
    parser.add_argument("--dtype", choices=DTYPES)
    parser.add_argument("--batch-size", type=int)
    flag(parser, "--trust-remote-members", "let members run code of their own")


def answering_options(parser: argparse.ArgumentParser) -> None:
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


def ask(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", help="a path or a URL")
    parser.add_argument("question")
    parser.add_argument("--choices", nargs="+", metavar="OPTION")
    parser.add_argument("--hint", help="context for the question")
    parser.add_argument("--model", help=MODEL_HELP)
    answering_options(parser)


def predict(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", help=MODEL_HELP)
    data_options(parser)
    parser.add_argument("--out", required=True, help="the JSON Lines file to write")
    flag(parser, "--overwrite", "start afresh, where by default a run goes on")
    answering_options(parser)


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
    parser.add_argument("--out", required=True, help="the folder of records, new or to go on with")
    parser.add_argument("--scoring", choices=["auto", "letters", "options"], help="score letters, or whole options")
    parser.add_argument("--max-tiles", type=int, help="most tiles an image")
    parser.add_argument("--no-ratings", dest="ratings", action="store_false", help="members do not rate each other")
    runtime_options(parser)


def fit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("records", nargs="+", help="files or folders of records")
    output_options(parser)
    parser.add_argument("--members", nargs="+", metavar="NAME", help="the pool's columns")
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
    columns_option(parser)
    hub_options(parser)


def recalibrate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="an ensemble")
    parser.add_argument("records", nargs="+", help="files or folders of new records")
    output_options(parser)
    parser.add_argument("--max-error", type=float, help="the share of verified answers that may be wrong")
    parser.add_argument("--seed", type=int)
    columns_option(parser)


def evaluate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", help=MODEL_HELP)
    data_options(parser)
    parser.add_argument("--answers", metavar="FILE", help="score saved answers in place of a model")
    parser.add_argument("--metric", help="for open questions; by default the one that suits the data")
    parser.add_argument("--judge", metavar="ID", help="a classifier such as wayveai/Lingo-Judge")
    parser.add_argument("--records", metavar="DIR", help="keep the members' outputs, to resume or reuse")
    flag(parser, "--json", "print JSON in place of a table")
    answering_options(parser)


def compose(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--base", metavar="ID", help="a SmolVLM or an InternVL")
    parser.add_argument("--second", metavar="ID", help="the tower to add: SAM, SigLIP, CLIP, DINOv2 or InternViT")
    parser.add_argument("--preset", choices=["paper"], help="InternVL2-8B with SAM-L")
    parser.add_argument("--first", metavar="ID", help="with --language-model, in place of --base: the first tower")
    parser.add_argument("--language-model", metavar="ID")
    parser.add_argument("--second-size", type=int, help="the second tower's input size in pixels")
    parser.add_argument("--max-tiles", type=int, help="most tiles an image (the base's own limit)")
    parser.add_argument("--fusion", choices=["interleave", "sequence", "channel"], help="how the tokens are joined")
    parser.add_argument("--active-towers", nargs="+", choices=TOWERS, help="use one tower alone")
    parser.add_argument("--dtype", choices=DTYPES)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--out", help="the folder to write (leo)")
    flag(parser, "--overwrite", "replace the LEO in that folder")
    hub_options(parser)


def train(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a LEO")
    data_options(parser)
    parser.add_argument("--stage", required=True, choices=["align", "instruct"])
    output_options(parser)
    parser.add_argument("--recipe", metavar="FILE", help="settings as YAML, or `paper`; the options below win")
    parser.add_argument("--max-steps", type=int, help="updates, in place of --epochs")
    parser.add_argument("--epochs", type=float, help="(1)")
    parser.add_argument("--learning-rate", type=float, help="(4e-4 to align, 4e-5 to instruct)")
    parser.add_argument("--batch-size", type=int, help="rows an update, over all processes (16)")
    parser.add_argument("--micro-batch-size", type=int, help="rows in memory at once, in each process (2)")
    parser.add_argument("--context", type=int, help="most tokens a sample (8192)")
    parser.add_argument("--max-tiles", type=int, help="most tiles an image; 1 turns tiling off")
    parser.add_argument("--projectors", nargs="+", choices=TOWERS, help="in place of the stage's choice")
    parser.add_argument("--unfreeze", nargs="+", choices=TOWERS, help="towers that train too")
    parser.add_argument("--lora-rank", type=int, help="train and write adapters")
    flag(parser, "--merge", "with --lora-rank, write a full checkpoint")
    parser.add_argument("--quantize", choices=["4bit", "8bit"], help="for the frozen language model")
    parser.add_argument("--precision", choices=DTYPES)
    parser.add_argument("--gradient-checkpointing", action=argparse.BooleanOptionalAction)
    parser.add_argument("--cache-dir", help="for the frozen towers' features")
    parser.add_argument("--cache-gb", type=float, help="its size (20); 0 turns it off")
    parser.add_argument("--save-minutes", type=float, help="how much work a kill may cost (5)")
    parser.add_argument("--seed", type=int)
    hub_options(parser)


def merge(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("adapter", help="what train --lora-rank wrote")
    parser.add_argument("--base", help="the LEO that it was trained from, if that has moved")
    output_options(parser)
    hub_options(parser)


def serve(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", help=MODEL_HELP)
    parser.add_argument("--port", type=int, help="(8000)")
    parser.add_argument("--host", help="(127.0.0.1); set LEOFUSION_API_KEY to ask clients for a key")
    flag(parser, "--public", "serve beyond this machine without a key")
    parser.add_argument("--max-queue", type=int, help="most requests under way (64)")
    parser.add_argument("--max-request-mb", type=float, help="(32)")
    flag(parser, "--allow-urls", "let requests name images at any address that this machine can reach")
    parser.add_argument("--allow-files", metavar="DIR", help="let requests name images in this folder")
    answering_options(parser)


COMMANDS = {
    ask: "answer one question",
    predict: "answer a file of questions, resumably",
    record: "run a pool of members over questions once, resumably",
    fit: "prune, fuse and calibrate records into an ensemble",
    recalibrate: "set an ensemble's scores and thresholds from new records",
    evaluate: "score an ensemble, a model or saved answers",
    compose: "build a LEO from pretrained parts",
    train: "train one stage of a LEO, resumably",
    merge: "fold an adapter into its LEO",
    serve: "answer over HTTP, with a web page",
}
