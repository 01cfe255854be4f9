"""`merge`: from an adapter to a full checkpoint."""

import os
from pathlib import Path

from transformers import GenerationConfig
from transformers.utils import ADAPTER_CONFIG_NAME

from ..composition.checkpoints import read_json, read_weights
from ..composition.publishing import push_leo, save_leo
from ..configuration.configuration_leo import LeoConfig
from ..processing.processing_leo import LeoProcessor
from .results import RECORD, check_result_folder, note_training, result_folder
from .trainable import load_leo


def merge(
    adapter: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    base: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    push_to_hub: str | None = None,
    private: bool = False,
) -> Path:
    """Fold an adapter that `train` wrote into its base, and return the folder of the full checkpoint.

    Args:
        adapter: A folder or a Hub id.
        base: The LEO that it was trained from, if that has moved.
    """
    from peft import PeftModel  # importing it takes seconds

    source, folder = os.path.expanduser(adapter), Path(out).expanduser()
    settings, record = read_json(source, ADAPTER_CONFIG_NAME), read_json(source, RECORD)
    if not settings or not record:
        raise ValueError(f"{source!r} is no adapter of a LEO: it lacks {RECORD if settings else ADAPTER_CONFIG_NAME}.")
    origin = os.path.expanduser(base or settings["base_model_name_or_path"])
    if os.path.isabs(origin) and not os.path.isdir(origin):
        raise ValueError(f"The adapter's base is not at {origin}; say where it is with --base.")
    check_result_folder(folder, [source, origin], overwrite)
    # From its files, since transformers would load a repository that holds an adapter too with that already on.
    model = load_leo(origin, config=LeoConfig.from_pretrained(origin), state_dict=read_weights(origin))
    model.generation_config = GenerationConfig.from_pretrained(origin)
    model = PeftModel.from_pretrained(model, source).merge_and_unload()
    note_training(model.config, record)
    with result_folder(folder, record) as (staging, files):
        save_leo(model, LeoProcessor.from_pretrained(source), staging)
    if push_to_hub:
        push_leo(folder, files, push_to_hub, private)
    return folder
