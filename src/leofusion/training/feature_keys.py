"""Names an image's features by all that they depend on: pixels, tiling, preprocessing, weights and dtype."""

import hashlib
import json
from collections.abc import Iterable, Mapping

import torch
from transformers import PreTrainedModel

from ..configuration.configuration_leo import LeoConfig
from ..processing.image_processing_leo import LeoImageProcessor
from .tiles import TiledImage

# What a save and a load may change without changing a feature.
_VOLATILE = ("_name_or_path", "transformers_version", "dtype", "architectures", "max_tiles", "tile_budget", "auto_map")


def digest_of(settings: object, tensors: Iterable[tuple[str, torch.Tensor]] = ()) -> str:
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode())
    for name, tensor in tensors:
        digest.update(f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode())
        values = tensor.detach().cpu().contiguous().flatten()
        digest.update(values.view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _lasting(settings: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in settings.items() if name not in _VOLATILE}


class FeatureKeys:
    """Gives an image's key for each tower. It holds digests and no weights, so a worker can have a copy."""

    def __init__(self, towers: Mapping[str, PreTrainedModel], config: LeoConfig, image_processor: LeoImageProcessor):
        preprocessing = [_lasting(image_processor.to_dict()), config.branch("first").settings()]
        self.tower_digests: dict[str, str] = {}
        for name, tower in towers.items():
            settings = [name, preprocessing, config.branch(name).settings(), _lasting(tower.config.to_dict())]
            self.tower_digests[name] = digest_of(settings, tower.state_dict().items())

    def __call__(self, image: TiledImage) -> dict[str, str]:
        return {name: digest_of([tower, image.digest, image.max_tiles]) for name, tower in self.tower_digests.items()}
