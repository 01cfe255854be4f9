"""Writes a checkpoint folder without ever costing the user what was there."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from transformers.utils import CONFIG_NAME, SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME

STAGING_PREFIX = ".unfinished-"
NOUNS = {"leo": "a LEO", "v3fusion": "an ensemble"}


def check_output(folder: Path, model_type: str, overwrite: bool) -> None:
    """Refuse a folder that holds anything, unless it is a checkpoint of this type and `overwrite` is set."""
    if not folder.exists():
        return
    # A run that was killed leaves its staging folder, which must not block the next.
    if folder.is_dir() and all(name.startswith(STAGING_PREFIX) for name in os.listdir(folder)):
        return
    config = folder / CONFIG_NAME
    noun = NOUNS[model_type]
    if not config.is_file() or json.loads(config.read_text(encoding="utf-8")).get("model_type") != model_type:
        raise FileExistsError(f"{folder} exists and is not {noun}; choose another output folder.")
    if not overwrite:
        raise FileExistsError(f"{folder} already holds {noun}; choose another output folder, or pass --overwrite.")


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """A folder to write into, whose files replace those of `folder` only once all are written."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=folder) as staging:
        yield Path(staging)
        for name in _weight_files(folder) - set(os.listdir(staging)):
            (folder / name).unlink(missing_ok=True)
        for file in list(Path(staging).iterdir()):
            file.replace(folder / file.name)


def _weight_files(folder: Path) -> set[str]:
    """Those of the checkpoint that `folder` holds. Any others there are the user's."""
    if not (folder / CONFIG_NAME).is_file():
        return set()
    index = folder / SAFE_WEIGHTS_INDEX_NAME
    if not index.is_file():
        return {SAFE_WEIGHTS_NAME}
    shards = json.loads(index.read_bytes()).get("weight_map", {}).values()
    return {index.name, *(Path(shard).name for shard in shards)}
