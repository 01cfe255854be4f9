"""Trains a LEO."""

from .merging import merge
from .settings import TrainingSettings
from .stages import train

__all__ = ["TrainingSettings", "merge", "train"]
