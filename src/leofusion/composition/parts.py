"""What a LEO is assembled from, whichever checkpoints it came out of."""

from dataclasses import dataclass, field
from typing import Any

import torch
from PIL import Image
from transformers import GenerationConfig, PreTrainedModel, PreTrainedTokenizerBase

from ..configuration.configuration_leo import Branch
from ..processing.tiling import TileMarkers

PAPER_TILES = 6


@dataclass
class Tower:
    model: PreTrainedModel
    branch: Branch
    resample: int = Image.Resampling.BICUBIC
    # None where the projector has yet to be trained.
    projector_weights: dict[str, torch.Tensor] | None = None
    # Settings of `LeoImageProcessor` that cut the tiles which this tower's language model was trained on.
    tiling: dict[str, Any] = field(default_factory=lambda: {"tiling": "aspect_ratio", "max_tiles": PAPER_TILES})


@dataclass
class Language:
    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    generation_config: GenerationConfig
    chat_template: str
    image_token: str
    markers: TileMarkers
