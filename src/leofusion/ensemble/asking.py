"""`ask`: one answer, from an ensemble or from any single VLM."""

import os
from collections.abc import Sequence
from typing import Any

from transformers import PreTrainedConfig
from transformers.utils import find_adapter_config_file

from ..configuration.configuration_v3fusion import V3FusionConfig
from ..modeling.modeling_v3fusion import V3FusionModel
from ..pipelines.pipeline_v3fusion import V3FusionPipeline
from ..registration_v3fusion import DEFAULT_ENSEMBLE


def load_pipeline(model: Any = None, **settings: Any) -> V3FusionPipeline:
    """A pipeline from an ensemble's folder or Hub id, or from one VLM as a team of one. A pipeline stays as it is."""
    if hasattr(model, "answer_windows"):
        if settings:
            raise ValueError(f"A pipeline keeps its own settings: give {', '.join(settings)} to `pipeline` instead.")
        return model
    if not isinstance(model, str | os.PathLike | None):
        return V3FusionPipeline(members=[model], **settings)
    source = os.path.expanduser(model or DEFAULT_ENSEMBLE)
    config = _config_of(source)
    if not config and not _is_adapter(source):
        raise ValueError(f"Unknown model {source!r}: it is neither a checkpoint folder nor a Hub model within reach.")
    if config.get("model_type") == V3FusionConfig.model_type:
        return V3FusionPipeline(V3FusionModel.from_pretrained(source), **settings)
    return V3FusionPipeline(members=[source], **settings)


def _config_of(source: str) -> dict[str, Any]:
    try:
        return PreTrainedConfig.get_config_dict(source)[0]
    except OSError, ValueError:
        return {}


def _is_adapter(source: str) -> bool:
    try:
        return find_adapter_config_file(source) is not None
    except OSError, ValueError:
        return False


def ask(
    image: Any, question: str, choices: Sequence[str] | None = None, model: Any = None, hint: str = "", **settings: Any
) -> dict[str, Any]:
    """Answer with `model`, by default the packaged ensemble. `settings` are those of `V3FusionPipeline`."""
    return load_pipeline(model, **settings)(image=image, question=question, choices=choices, hint=hint)
