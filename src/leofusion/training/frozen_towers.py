"""Runs the frozen towers beside the model that trains, and only on images that they have not seen."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NotRequired, TypedDict

import torch
from huggingface_hub import cached_assets_path
from transformers import PreTrainedModel

from ..configuration.configuration_leo import TOWERS
from ..configuration.remote_code import installed_acceleration
from ..modeling.modeling_leo import LeoForConditionalGeneration
from ..modeling.towers import encode_with
from ..processing.image_processing_leo import LeoImageProcessor
from .feature_cache import FeatureCache
from .feature_keys import FeatureKeys
from .tiles import BatchImage, TiledImage


class VisionInputs(TypedDict):
    """Arguments of LEO's `forward`: the frozen towers' features, and pixels if a tower trains."""

    tile_features: dict[str, torch.Tensor]
    pixel_values: NotRequired[torch.Tensor]


class FrozenTowers:
    """Takes out of `model` every tower but the `unfrozen`.

    Outside it they stay in eval mode and out of checkpoints, and no process waits for another to run them.
    """

    def __init__(
        self,
        model: LeoForConditionalGeneration,
        unfrozen: Collection[str],
        image_processor: LeoImageProcessor,
        device: torch.device | str,
        dtype: torch.dtype,
    ) -> None:
        self.config = model.config
        self.image_processor = image_processor
        self.unfrozen = unfrozen
        self.device = device
        self.dtype = dtype
        self.towers: dict[str, PreTrainedModel] = {}
        frozen = [name for name in TOWERS if name not in unfrozen]
        for name in frozen:
            if name in self.config.active_towers:
                self.towers[name] = getattr(model, f"{name}_tower").to(device, dtype).eval()
            setattr(model, f"{name}_tower", torch.nn.Identity())
        self.keys = FeatureKeys(self.towers, model.config, image_processor)
        self.cache: FeatureCache | None = None
        if acceleration := installed_acceleration():
            for tower in self.towers.values():
                acceleration.pack_linear_layers(tower)

    def open_cache(
        self,
        folder: str | os.PathLike[str] | None,
        gigabytes: float,
        images: Iterable[TiledImage],
        share: tuple[int, int],
    ) -> None:
        """`images` are those of this run; `share` is as in `FeatureCache`."""
        if gigabytes and self.towers:
            path = Path(folder).expanduser() if folder else cached_assets_path("leofusion", "features")
            wanted = {key for image in images for key in self.keys(image).values()}
            self.cache = FeatureCache(path, int(gigabytes * 1e9), wanted, share)

    def needs_pixels(self) -> Callable[[TiledImage], bool]:
        """A test that a worker can hold without the towers."""
        return partial(_is_uncached, self.keys, None if self.unfrozen else self.cache)

    @torch.no_grad()
    def features(self, image: TiledImage, pixel_values: torch.Tensor | None = None) -> dict[str, torch.Tensor]:
        """By tower, [tiles, tokens, feature_size]. One image a call, so that they do not depend on its batch."""
        features = {}
        for name, key in self.keys(image).items():
            encoded = self.cache.get(key) if self.cache else None
            if encoded is None:
                if pixel_values is None:
                    pixel_values = image.pixel_values(self.image_processor)
                encoded = encode_with(self.towers[name], name, self.config, pixel_values.to(self.device))
                if self.cache:
                    self.cache.put(key, encoded)
            features[name] = encoded.to(self.device)
        return features

    def model_inputs(self, images: Sequence[BatchImage]) -> VisionInputs:
        """Without images they are empty, not absent: every process must give each projector a gradient."""
        encoded = [self.features(image, pixel_values) for image, pixel_values in images]
        inputs = VisionInputs(tile_features={})
        for name in self.towers:
            branch = self.config.branch(name)
            empty = torch.empty(0, branch.tokens_per_side**2, branch.feature_size, dtype=self.dtype, device=self.device)
            inputs["tile_features"][name] = torch.cat([empty, *(features[name] for features in encoded)])
        if self.unfrozen:
            side = self.config.branch("first").image_size
            tiles = [pixel_values for _, pixel_values in images if pixel_values is not None]
            inputs["pixel_values"] = torch.cat(tiles) if tiles else torch.empty(0, 3, side, side)
        return inputs


def _is_uncached(keys: FeatureKeys, cache: FeatureCache | None, image: TiledImage) -> bool:
    return cache is None or not all(key in cache for key in keys(image).values())
