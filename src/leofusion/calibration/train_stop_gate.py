"""Fits the gates that say when a cheap view of a picture is enough. They need no labels."""

from dataclasses import replace

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from ..data.splits import folds
from ..modeling.choice_heads import WORD_BINS
from ..modeling.stop_gate import StopGate, gate_inputs
from ..records.record_set import RecordSet
from .out_of_fold import OutOfFold
from .stopping import cascade_cost
from .train_novelty import principal_axes

IMAGE_AXES = 8
IMAGE_SCALE = 0.3  # the spread of those axes, against words of length one
FOLDS = 5
WORTH_IT = 0.97  # of the cascade's cost without the gate


def fit_stop_gates(team: RecordSet, predictions: OutOfFold, seed: int) -> dict[int, StopGate]:
    """By the number of members consulted, those that make the cascade cheaper. `predictions` gains their outputs."""
    size_of_team = len(team.names)
    whole = predictions.values[size_of_team].argmax(1)
    gates = {}
    for size in sorted(set(predictions.values) - {size_of_team}):
        confidence, picks = predictions.values[size].max(1)
        inputs = gate_inputs(team.questions, team.outputs[:size], confidence)
        is_enough = (picks == whole).numpy()
        splits = folds(team.groups, seed, FOLDS)
        if not inputs.isfinite().all() or any(len(set(is_enough[fold.train])) < 2 for fold in splits):
            continue
        gated = torch.zeros(len(inputs))
        for train, test in splits:
            gated[test] = _fit_gate(inputs[train], is_enough[train])(inputs[test])
        with_gate = replace(predictions, gated=predictions.gated | {size: gated})
        if cascade_cost(with_gate, team.costs) < WORTH_IT * cascade_cost(predictions, team.costs):
            predictions.gated[size] = gated
            gates[size] = _fit_gate(inputs, is_enough)
    return gates


def _fit_gate(inputs: torch.Tensor, is_enough: np.ndarray) -> StopGate:
    """The embedding is read along its principal axes, which are then folded into the weights."""
    direct, embeddings = inputs.split([1 + WORD_BINS, inputs.shape[1] - 1 - WORD_BINS], dim=1)
    axes = torch.zeros(0, 0)
    if embeddings.shape[1]:
        principal = principal_axes(embeddings, IMAGE_AXES)
        axes = principal.axes * IMAGE_SCALE / principal.spread
    centre = embeddings.mean(0)
    model = LogisticRegression(max_iter=300).fit(torch.cat([direct, (embeddings - centre) @ axes], dim=1), is_enough)
    direct_weights, axis_weights = torch.tensor(model.coef_[0]).float().split([direct.shape[1], axes.shape[1]])
    image_weights = axes @ axis_weights
    bias = torch.tensor(model.intercept_).float() - centre @ image_weights
    return StopGate(torch.cat([direct_weights, image_weights]), bias)
