"""The members that `fit` records when it is named none."""

from collections.abc import Sequence

import numpy as np
import torch

from ..configuration.configuration_v3fusion import Json
from ..evaluation.classes import Classes
from ..processing.questions import Row

IMAGE_TEXT_ENCODER = "google/siglip2-base-patch16-224"
IMAGE_ENCODERS = {"cpu": "facebook/dinov2-small", "accelerator": "facebook/dinov2-base"}
VLM = "HuggingFaceTB/SmolVLM-500M-Instruct"
SMALLER_VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
ANSWER_TOKENS = 32
CLASS_SHARE = 0.5  # of the rows with options


def view(model: str, tiles: int | None) -> Json:
    """A VLM at one resolution; `None` is its own."""
    name = f"{model}@{tiles}" if tiles else model
    return {"name": name, "model": model, "choice_tiles": tiles, "open_tiles": tiles, "max_new_tokens": ANSWER_TOKENS}


def default_pool(rows: Sequence[Row], device: torch.device) -> list[Json]:
    """Encoders and one glance of a VLM where options recur; otherwise a VLM at three resolutions."""
    with_options = [row for row in rows if row["choices"]]
    classes = Classes.of(with_options, np.arange(len(with_options)))
    recurring = [bool(classes.name_of(row, "?")) for row in with_options]
    pool: list[Json] = []
    if recurring and np.mean(recurring) >= CLASS_SHARE:
        image_encoder = IMAGE_ENCODERS["cpu" if device.type == "cpu" else "accelerator"]
        pool += [{"model": image_encoder}, {"model": IMAGE_TEXT_ENCODER}]
        if len(with_options) == len(rows):
            return [*pool, view(VLM, 1)]
    elif with_options:
        pool.append(view(SMALLER_VLM, 1))
    return [*pool, view(VLM, 1), view(VLM, 4), view(VLM, None)]
