"""`training.json`: what a run did, as it is stored beside the weights."""

from typing import TypedDict

from ..configuration.configuration_leo import LeoConfig, TrainingSummary
from ..configuration.configuration_v3fusion import Json

FORMAT_VERSION = 1
RECORD = "training.json"


class TrainingRecord(TypedDict):
    """
    Attributes:
        trained: The model's children that learned.
        rows, images: How many it learned from.
        skipped: The number of other rows, by reason.
        losses: By step, the mean loss since the step that is listed before it.
        settings: `TrainingSettings.outcome_settings`.
    """

    format_version: int
    stage: str
    trained: list[str]
    rows: int
    images: int
    skipped: dict[str, int]
    steps: int
    mean_loss: float
    losses: dict[int, float]
    settings: Json


def note_training(config: LeoConfig, record: TrainingRecord) -> None:
    """Bring a config, and so its model card, up to date with a run."""
    trained = record["trained"]
    summary = TrainingSummary(stage=record["stage"], rows=record["rows"], steps=record["steps"], trained=trained)
    config.training_history = [*(config.training_history or ()), summary]
    if record["images"]:
        untrained = config.untrained_projectors
        config.untrained_projectors = [tower for tower in untrained if f"{tower}_projector" not in trained]
