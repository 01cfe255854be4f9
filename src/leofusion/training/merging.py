"""`merge`: from an adapter to a full checkpoint."""

import os
from functools import partial
from pathlib import Path
from typing import cast

from transformers import GenerationConfig
from transformers.utils import ADAPTER_CONFIG_NAME

from ..composition.checkpoints import read_json, read_weights
from ..composition.publishing import push_leo, save_leo
from ..configuration.configuration_leo import LeoConfig
from ..processing.processing_leo import LeoProcessor
from .record import RECORD, TrainingRecord, note_training
from .results import check_result_folder, write_folder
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
    """Fold an adapter that `train` wrote into its base.

    Args:
        adapter: A folder or a Hub id.
        out: The folder to write.
        base: The LEO that it was trained from, if that has moved.
        overwrite: Replace the result that `out` holds.
        push_to_hub: A Hub repository to upload the checkpoint to.
        private: Make that repository private, if it is new.

    Returns:
        The folder of the full checkpoint.

    Example:
        >>> adapter = train("leo-aligned", "chats.json", "instruct", "leo-lora", lora_rank=16)
        >>> merge(adapter, "leo-merged")
        PosixPath('leo-merged')
    """
    from peft import PeftModel  # importing it takes seconds

    source = os.path.expanduser(adapter)
    folder = Path(out).expanduser()
    adapter_config = read_json(source, ADAPTER_CONFIG_NAME)
    record = cast("TrainingRecord", read_json(source, RECORD))
    if not adapter_config or not record:
        missing = RECORD if adapter_config else ADAPTER_CONFIG_NAME
        raise ValueError(f"{source!r} is no adapter of a LEO: it lacks {missing}.")
    origin = os.path.expanduser(base or adapter_config["base_model_name_or_path"])
    if os.path.isabs(origin) and not os.path.isdir(origin):
        raise ValueError(f"The adapter's base is not at {origin}; say where it is with --base.")
    check_result_folder(folder, [source, origin], overwrite)
    # From its files, since transformers would load a repository that holds an adapter too with that already on.
    model = load_leo(origin, config=LeoConfig.from_pretrained(origin), state_dict=read_weights(origin))
    model.generation_config = GenerationConfig.from_pretrained(origin)
    model = PeftModel.from_pretrained(model, source).merge_and_unload()
    note_training(model.config, record)
    processor = LeoProcessor.from_pretrained(source)
    files = write_folder(folder, record, partial(save_leo, model, processor))
    if push_to_hub:
        push_leo(folder, files, push_to_hub, private)
    return folder
