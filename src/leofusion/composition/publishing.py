"""Writes a LEO to a folder, and uploads it."""

from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import HfApi

from ..configuration.remote_code import upload
from ..modeling.modeling_leo import LeoForConditionalGeneration
from ..processing.processing_leo import LeoProcessor

# Writing a shard may hold a copy of it in memory.
SHARD_SIZE = "2GB"
# Left from an earlier upload, these would be loaded in place of the new weights, or on top of them.
STALE = [
    *("model.safetensors", "model.safetensors.index.json", "model-?????-of-?????.safetensors"),
    *("adapter_config.json", "adapter_model.safetensors"),
]


def save_leo(model: LeoForConditionalGeneration, processor: LeoProcessor, folder: Path) -> None:
    model.save_pretrained(folder, max_shard_size=SHARD_SIZE)
    processor.save_pretrained(folder)


def create_repository(name: str, private: bool) -> str:
    """Its full id."""
    return HfApi().create_repo(name, private=private or None, exist_ok=True).repo_id


def push_leo(folder: Path, files: Sequence[str], name: str, private: bool) -> None:
    upload(folder, files, name, private, delete_patterns=STALE)
