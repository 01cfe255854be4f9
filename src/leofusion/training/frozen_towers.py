"""Runs the frozen towers beside the model that trains, and only on images that they have not seen."""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import cached_assets_path

from ..configuration.configuration_leo import TOWERS
from ..configuration.remote_code import installed_acceleration
from ..modeling.towers import encode_with
from .feature_cache import FeatureCache
from .tiles import TiledImage

# What a save and a load may change without changing a feature.
_VOLATILE = ("_name_or_path", "transformers_version", "dtype", "architectures", "max_tiles", "tile_budget", "auto_map")


def digest_of(settings: Any, tensors: Iterable[tuple[str, torch.Tensor]] = ()) -> str:
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode())
    for name, tensor in tensors:
        digest.update(f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def lasting(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in _VOLATILE}


class FeatureKeys:
    """Names an image's features by all that they depend on: pixels, tiling, preprocessing, weights and dtype."""

    def __init__(self, towers: dict[str, Any], config: Any, image_processor: Any) -> None:
        shared = [lasting(image_processor.to_dict()), config.branch("first").settings()]
        self.towers = {
            name: digest_of(
                [name, shared, config.branch(name).settings(), lasting(tower.config.to_dict())],
                tower.state_dict().items(),
            )
            for name, tower in towers.items()
        }

    def __call__(self, image: TiledImage) -> dict[str, str]:
        return {name: digest_of([tower, image.digest, image.max_tiles]) for name, tower in self.towers.items()}


class FrozenTowers:
    """Takes out of `model` every tower but the `unfrozen`.

    Outside it they stay in eval mode and out of checkpoints, and no process waits for another to run them.
    """

    def __init__(self, model: Any, unfrozen: Collection[str], image_processor: Any, device: Any, dtype: torch.dtype):
        self.config, self.image_processor, self.unfrozen = model.config, image_processor, unfrozen
        self.device, self.dtype, self.towers = device, dtype, {}
        for name in (name for name in TOWERS if name not in unfrozen):
            if name in self.config.active_towers:
                self.towers[name] = getattr(model, f"{name}_tower").to(device, dtype).eval()
            setattr(model, f"{name}_tower", torch.nn.Identity())
        self.keys = FeatureKeys(self.towers, model.config, image_processor)
        self.cache: FeatureCache | None = None
        for tower in self.towers.values():
            if acceleration := installed_acceleration():
                acceleration.pack_linear_layers(tower)

    def open_cache(self, folder: Any, gigabytes: float, images: Iterable[TiledImage], share: tuple[int, int]) -> None:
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
            if (found := self.cache.get(key) if self.cache else None) is None:
                if pixel_values is None:
                    pixel_values = image.pixel_values(self.image_processor)
                found = encode_with(self.towers[name], name, self.config, pixel_values.to(self.device))
                if self.cache:
                    self.cache.put(key, found)
            features[name] = found.to(self.device)
        return features

    def model_inputs(self, images: Sequence[tuple[TiledImage, torch.Tensor | None]]) -> dict[str, Any]:
        """Without images they are empty, not absent: every process must give each projector a gradient."""
        encoded, features = [self.features(*image) for image in images], {}
        for name in self.towers:
            branch = self.config.branch(name)
            empty = torch.empty(0, branch.tokens_per_side**2, branch.feature_size, dtype=self.dtype, device=self.device)
            features[name] = torch.cat([empty, *(image[name] for image in encoded)])
        if not self.unfrozen:
            return {"tile_features": features}
        side, tiles = self.config.branch("first").image_size, [pixels for _, pixels in images if pixels is not None]
        return {"tile_features": features, "pixel_values": torch.cat(tiles or [torch.empty(0, 3, side, side)])}


def _is_uncached(keys: FeatureKeys, cache: FeatureCache | None, image: TiledImage) -> bool:
    return cache is None or not all(key in cache for key in keys(image).values())
