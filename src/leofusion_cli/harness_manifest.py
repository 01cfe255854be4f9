"""Names our model to lmms-eval, which reads this at every start and so must not have to import the package."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lmms_eval.models.registry_v2 import ModelManifest


def manifest() -> ModelManifest:
    from lmms_eval.models.registry_v2 import ModelManifest

    return ModelManifest("leofusion", simple_class_path="leofusion.inference.harness_model.HarnessModel")
