"""`compose`: from the names of pretrained parts to a LEO checkpoint."""

import os
from collections.abc import Sequence
from pathlib import Path

import torch

from ..configuration.configuration_leo import TOWERS, LeoConfig
from ..outputs import check_output, staged
from .assembly import leo_from_parts, processor_from_parts
from .bases import load_base
from .parts import PAPER_TILES, Language, Tower
from .publishing import push_leo, save_leo
from .separate_parts import check_tower, load_language, load_tower
from .tower_sizes import natural_tokens_per_side, resize_tower

type PartSource = str | os.PathLike[str]  # a Hub id or a folder

PRESETS = {"paper": ("OpenGVLab/InternVL2-8B", "facebook/sam-vit-large")}
DTYPES = ("auto", "float32", "bfloat16", "float16")


def compose(
    base: PartSource | None = None,
    second: PartSource | None = None,
    out: str | os.PathLike[str] = "leo",
    preset: str | None = None,
    *,
    first: PartSource | None = None,
    language_model: PartSource | None = None,
    second_size: int | None = None,
    max_tiles: int | None = None,
    fusion: str = "interleave",
    active_towers: Sequence[str] = TOWERS,
    dtype: str = "auto",
    seed: int = 0,
    overwrite: bool = False,
    push_to_hub: str | None = None,
    private: bool = False,
) -> Path:
    """Build a LEO from pretrained parts, each a Hub id or a folder.

    Args:
        base: A SmolVLM or an InternVL, which keeps its tower, projector, language model and chat format.
        second: The tower to add: a SAM, SigLIP, CLIP, DINOv2 or InternViT.
        out: The folder to write.
        preset: "paper" fills in InternVL2-8B as the base and SAM-L as the second tower.
        first: With `language_model`, in place of `base`: the first tower.
        language_model: With `first`, in place of `base`: any causal language model.
        second_size: The second tower's input size in pixels. By default near its pretrained size.
        max_tiles: The most tiles that an image is cut into, not counting its thumbnail. By default the base's own
            limit; the paper's 6 for the preset and for separate parts.
        fusion, active_towers: The paper's ablations; see `LeoConfig`.
        dtype: What the weights are stored as; "auto" follows the language model.
        seed: For the weights that are new.
        overwrite: Replace the LEO that `out` already holds.
        push_to_hub: A Hub repository to upload the checkpoint to.
        private: Make that repository private, if it is new.

    Returns:
        The folder that holds the LEO. The second tower's projector is untrained until `train` aligns it.

    Example:
        >>> compose("HuggingFaceTB/SmolVLM-256M-Instruct", "facebook/sam-vit-base", out="leo-small")
        PosixPath('leo-small')
    """
    if preset is not None:
        if preset not in PRESETS:
            raise ValueError(f"Unknown preset {preset!r}; the presets are {', '.join(PRESETS)}.")
        preset_base, preset_second = PRESETS[preset]
        base = base or preset_base
        second = second or preset_second
        max_tiles = PAPER_TILES if max_tiles is None else max_tiles
    sources = _checked_sources(base=base, first=first, second=second, language_model=language_model)
    if max_tiles is not None and max_tiles < 1:
        raise ValueError(f"max_tiles must be at least 1, not {max_tiles}.")
    if dtype not in DTYPES:
        raise ValueError(f"dtype must be one of {', '.join(DTYPES)}, not {dtype!r}.")
    LeoConfig(fusion=fusion, active_towers=list(active_towers))  # refuses what is impossible
    folder = Path(out).expanduser()
    check_output(folder, "leo", overwrite)
    for tower in sources.keys() & {"first", "second"}:
        check_tower(sources[tower])  # before gigabytes of language model are fetched

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        first_tower, language = _load_first_and_language(sources, dtype)
        second_tower = load_tower(sources["second"], language.model.dtype)
        second_tower = resize_tower(second_tower, first_tower.branch.tokens_per_side, second_size)
        names = {part: _public_name(source) for part, source in sources.items()}
        model = leo_from_parts(first_tower, second_tower, language, names, fusion, active_towers)
    processor = processor_from_parts(first_tower, language, model.config.tokens_per_tile, max_tiles)
    with staged(folder) as staging:
        save_leo(model, processor, staging)
        files = os.listdir(staging)
    if push_to_hub:
        push_leo(folder, files, push_to_hub, private)
    return folder


def _checked_sources(**parts: PartSource | None) -> dict[str, str]:
    sources = {part: os.path.expanduser(source) for part, source in parts.items() if source is not None}
    if set(sources) not in ({"base", "second"}, {"first", "second", "language_model"}):
        raise ValueError(
            "compose needs a preset, or base and second, or first, second and language_model; "
            f"it got {', '.join(sources) or 'none of them'}."
        )
    return sources


def _load_first_and_language(sources: dict[str, str], dtype: str) -> tuple[Tower, Language]:
    if "base" in sources:
        return load_base(sources["base"], dtype)
    language = load_language(sources["language_model"], dtype)
    first = load_tower(sources["first"], language.model.dtype)
    return resize_tower(first, natural_tokens_per_side(first.branch)), language


def _public_name(source: str) -> str:
    """The card may be published, so of a local path it gets the last name only."""
    return Path(source).resolve().name if os.path.isdir(source) else source
