"""What a LEO is assembled from, whichever checkpoints it came out of."""

from dataclasses import dataclass, field
from typing import NotRequired, TypedDict

import torch
from PIL import Image
from transformers import GenerationConfig, PreTrainedModel, PreTrainedTokenizerBase

from ..configuration.configuration_leo import Branch
from ..processing.tiling import TileMarkers

PAPER_TILES = 6

type Weights = dict[str, torch.Tensor]


class TilingSettings(TypedDict):
    """Those of `LeoImageProcessor` that say how an image is cut."""

    tiling: str
    max_tiles: int
    max_side: NotRequired[int]


@dataclass
class Tower:
    model: PreTrainedModel
    branch: Branch
    resample: int = Image.Resampling.BICUBIC
    # None where the projector has yet to be trained.
    projector_weights: Weights | None = None
    # Cuts the tiles that this tower's language model was trained on.
    tiling: TilingSettings = field(default_factory=lambda: TilingSettings(tiling="aspect_ratio", max_tiles=PAPER_TILES))


@dataclass
class Language:
    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    generation_config: GenerationConfig
    chat_template: str
    image_token: str
    markers: TileMarkers

    def __post_init__(self) -> None:
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
