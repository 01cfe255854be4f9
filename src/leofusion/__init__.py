"""Answer questions about images with LEO and V3Fusion. Importing this registers both with transformers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .configuration.configuration_leo import LeoConfig
from .configuration.configuration_v3fusion import V3FusionConfig
from .modeling.modeling_leo import LeoForConditionalGeneration
from .modeling.modeling_v3fusion import V3FusionModel
from .pipelines.members import Member
from .pipelines.pipeline_v3fusion import V3FusionPipeline
from .processing.member_outputs import MemberOutput
from .processing.processing_leo import LeoProcessor
from .processing.questions import Question
from .registration_leo import register_leo
from .registration_v3fusion import register_v3fusion

if TYPE_CHECKING:
    from .composition import compose
    from .data import read_questions
    from .fitting.fit import fit
    from .fitting.recalibrate import recalibrate
    from .inference.asking import ask
    from .inference.evaluating import evaluate
    from .inference.predicting import predict
    from .inference.recording import record
    from .reviewing.review import review
    from .serving import serve
    from .training import merge, train

__all__ = [
    "LeoConfig",
    "LeoForConditionalGeneration",
    "LeoProcessor",
    "Member",
    "MemberOutput",
    "Question",
    "V3FusionConfig",
    "V3FusionModel",
    "V3FusionPipeline",
    "ask",
    "compose",
    "evaluate",
    "fit",
    "merge",
    "predict",
    "read_questions",
    "recalibrate",
    "record",
    "review",
    "serve",
    "train",
]

# Imported when first used, so that answering a question does not wait for the libraries that fitting needs.
_LAZY = {
    "ask": ".inference.asking",
    "compose": ".composition",
    "evaluate": ".inference.evaluating",
    "fit": ".fitting.fit",
    "merge": ".training",
    "predict": ".inference.predicting",
    "read_questions": ".data",
    "recalibrate": ".fitting.recalibrate",
    "record": ".inference.recording",
    "review": ".reviewing.review",
    "serve": ".serving",
    "train": ".training",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name], __name__), name)


register_leo()
register_v3fusion()
