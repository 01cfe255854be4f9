"""The arguments of the commands that make a LEO."""

import argparse

from .options import (
    DTYPES,
    data_options,
    flag,
    hub_options,
    output_options,
)

TOWERS = ["first", "second"]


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
