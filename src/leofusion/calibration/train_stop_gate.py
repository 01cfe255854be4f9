"""Fits the gates that say when a cheap view of a picture is enough. They need no labels."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from ..configuration.configuration_v3fusion import MemberConfig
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


class FittedGate(NamedTuple):
    module: StopGate
    out_of_fold: torch.Tensor  # (rows,)


def fit_gate(asked: RecordSet, early: torch.Tensor, later: torch.Tensor, seed: int) -> FittedGate | None:
    """From the `(rows, candidates)` values after the `asked` members, and after more. `None` with nothing to learn."""
    inputs = gate_inputs(asked.questions, asked.outputs, early.amax(1))
    is_enough = (early.argmax(1) == later.argmax(1)).numpy()
    splits = folds(asked.groups, seed, FOLDS)
    if not inputs.isfinite().all() or any(len(set(is_enough[fold.train])) < 2 for fold in splits):
        return None
    gated = torch.zeros(len(inputs))
    for train, test in splits:
        gated[test] = _fit_gate(inputs[train], is_enough[train])(inputs[test])
    return FittedGate(_fit_gate(inputs, is_enough), gated)


def gated_views(
    records: RecordSet, pool: Mapping[str, MemberConfig], values: Callable[[frozenset[int]], torch.Tensor], seed: int
) -> dict[int, torch.Tensor]:
    """For each member that is a cheaper view of another's model, `(rows,)` how likely the dearest is to agree."""
    gated: dict[int, torch.Tensor] = {}
    models = [pool[name].model or name for name in records.names]
    for member, name in enumerate(records.names):
        views = [other for other, model in enumerate(models) if model == models[member]]
        dearest = max(views, key=records.costs.__getitem__)
        if dearest != member:
            gate = fit_gate(records.take(names=[name]), values(frozenset([member])), values(frozenset([dearest])), seed)
            gated |= {member: gate.out_of_fold} if gate else {}
    return gated


def fit_stop_gates(team: RecordSet, predictions: OutOfFold, seed: int) -> dict[int, StopGate]:
    """By the number of members consulted, those that make the cascade cheaper. `predictions` gains their outputs."""
    size_of_team = len(team.names)
    whole = predictions.values[size_of_team]
    gates = {}
    for size in sorted(set(predictions.values) - {size_of_team}):
        gate = fit_gate(team.take(names=team.names[:size]), predictions.values[size], whole, seed)
        if gate is None:
            continue
        gated = gate.out_of_fold
        with_gate = replace(predictions, gated=predictions.gated | {size: gated})
        if cascade_cost(with_gate, team.costs) < WORTH_IT * cascade_cost(predictions, team.costs):
            predictions.gated[size] = gated
            gates[size] = gate.module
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
