"""Fits the heads for multiple choice."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch.nn.functional import cross_entropy, one_hot
from torch.nn.init import xavier_uniform_

from ..calibration.train_novelty import principal_axes
from ..modeling.choice_heads import ChoiceFeatures, ChoiceHead, PaperMlp, SymmetricHead
from ..modeling.heads import frozen, linear_layer
from ..records.record_set import RecordSet

# Gaussian priors: the precision of each kind of weight.
MEMBER_PRIOR = 1.0
DIFFERENCE_PRIOR = 50.0
STACK_PRIOR = 10.0
GATE_PRIOR = 15.0
TEXT_PRIOR = 1.0

TIE_BREAKER = 1e-3  # the weight of members that all prove useless, so that the first option does not always win
WORD_AXES = 12
IMAGE_AXES = 6
RESIDUAL_UNITS = 16
PAPER_UNITS = 100
MAX_TEXTS = 24
MIN_TEXT_GROUPS = 25


@dataclass
class Examples:
    features: ChoiceFeatures
    labels: torch.Tensor
    groups: np.ndarray

    @classmethod
    def of(cls, records: RecordSet) -> Examples:
        return cls(records.choice_features, records.labels, records.groups)

    def take(self, rows: np.ndarray | slice = slice(None), members: list[int] | None = None) -> Examples:
        return Examples(self.features.take(rows, members), self.labels[rows], self.groups[rows])


class LogitFit(NamedTuple):
    weights: torch.Tensor
    loss: float  # the penalised log loss a row


def conditional_logit(
    inputs: torch.Tensor, examples: Examples, precision: torch.Tensor, start: torch.Tensor | None = None
) -> LogitFit:
    """Weights of `(rows, options, inputs)` by Newton's method, under a Gaussian prior.

    Its `precision` is a matrix, or that matrix's diagonal.
    """
    precision = precision.diag() if precision.ndim == 1 else precision
    rows = len(inputs)
    flat = inputs.flatten(0, 1)
    mask = torch.zeros(inputs.shape[:2]).masked_fill(~examples.features.offered, -torch.inf)
    observed = inputs[torch.arange(rows), examples.labels].sum(0)

    def evaluate(weights: torch.Tensor) -> tuple[torch.Tensor, float]:
        logits = (flat @ weights).view(rows, -1) + mask
        # Options run down the first axis: PyTorch's softmax over a short last axis is several times slower.
        log_probs = logits.T.contiguous().log_softmax(0)
        loss = weights @ precision @ weights / 2 - log_probs.gather(0, examples.labels[None]).double().sum()
        return log_probs.exp().T, float(loss) / rows

    weights = torch.zeros(len(precision)) if start is None else start
    probs, loss = evaluate(weights)
    for _ in range(25):
        weighted = inputs * probs[..., None]
        expected = weighted.sum(1)
        gradient = expected.sum(0) - observed + precision @ weights
        hessian = weighted.flatten(0, 1).T @ flat - expected.T @ expected + precision
        step = torch.linalg.solve(hessian.double(), gradient.double()).float()
        if gradient @ step < 1e-5 * rows:
            break
        loss_before = loss
        probs, loss = evaluate(weights - step)
        while loss > loss_before and step.abs().max() > 1e-5:
            step /= 2
            probs, loss = evaluate(weights - step)
        weights = weights - step
    return LogitFit(weights, loss)


def nonnegative_logit(inputs: torch.Tensor, examples: Examples, precision: torch.Tensor) -> torch.Tensor:
    """The same weights under a `(inputs, inputs)` precision, with those that would be negative held at 0 in turn."""
    weights = torch.zeros(len(precision))
    free = list(range(len(precision)))
    while free:
        covariance = precision.inverse()[free][:, free]
        found = conditional_logit(inputs[..., free], examples, covariance.inverse()).weights
        if found.min() >= 0:
            weights[free] = found
            break
        del free[int(found.argmin())]
    return weights


def pooling_precision(members: int, together: float = MEMBER_PRIOR, apart: float = DIFFERENCE_PRIOR) -> torch.Tensor:
    """`(members, members)`: their common weight is nearly free, and it takes evidence for any to differ from it."""
    common = torch.full((members, members), 1 / max(1, members))
    return together * common + apart * (torch.eye(members) - common)


def position_bias(examples: Examples) -> torch.Tensor:
    """`(members, positions)`: how much more than its fellows a wrong option gets for standing at each position.

    Looking at wrong options alone keeps out where the labels tend to be. A position that is hardly ever right
    holds fillers, whose low scores are no bias, and gets 0.
    """
    offered = examples.features.offered
    log_probs = examples.features.log_probs
    right = one_hot(examples.labels, offered.shape[1]).bool()
    usable = right.sum(0) > 0.02 * offered.sum(0)
    wrong = (offered & ~right & usable)[:, None]
    bias = torch.zeros(log_probs.shape[1:])
    for _ in range(3):
        level = ((log_probs - bias) * wrong).sum(2, keepdim=True) / wrong.sum(2, keepdim=True).clamp(min=1)
        bias = ((log_probs - level) * wrong).sum(0) / (wrong.sum(0) + 20)
        bias = (bias - bias.sum(1, keepdim=True) / usable.sum().clamp(min=1)) * usable
    return bias


def recurring_texts(examples: Examples) -> torch.Tensor:
    """Sorted keys of the options that many groups offer.

    Where all of a row's options always stand in the same places ("A", "B", ...), a prior on their text would be
    one on position, so such rows do not count.
    """
    _, first_of_group = np.unique(examples.groups, return_index=True)
    keys = examples.features.option_keys.numpy()[first_of_group]
    distinct, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    places = np.zeros((len(distinct), keys.shape[1]))
    np.add.at(places, (inverse, np.arange(keys.shape[1])), 1)
    is_fixed = ((places.max(1) > 0.9 * counts) & (counts >= MIN_TEXT_GROUPS)) | (distinct == 0)
    counted = inverse[~is_fixed[inverse].all(1)]
    counts = np.bincount(counted.ravel(), minlength=len(distinct)) * (distinct != 0)
    common = np.argsort(-counts, kind="stable")[:MAX_TEXTS]
    return torch.from_numpy(np.sort(distinct[common[counts[common] >= MIN_TEXT_GROUPS]]))


def fit_symmetric(examples: Examples, form: Literal["pool", "stack", "gated"], debias: bool = False) -> SymmetricHead:
    """Log-linear pooling, stacking, or stacking with gates. `debias` first removes each member's position bias."""
    features = examples.features
    text_keys = torch.zeros(0) if form == "pool" else recurring_texts(examples)
    head = SymmetricHead(
        weights=torch.zeros(0),
        position_bias=position_bias(examples) if debias else None,
        text_keys=None if form == "pool" else text_keys,
    )
    if form == "gated":
        _add_gates(head, features)
    inputs = head.inputs(features)
    texts = (features.option_keys[..., None] == text_keys).float()
    members = features.log_probs.shape[1]
    width = inputs.shape[2]
    priors = [STACK_PRIOR] * 2 * members + [GATE_PRIOR] * width
    further = torch.tensor(priors[: width - members] + [TEXT_PRIOR] * len(text_keys))
    precision = torch.block_diag(pooling_precision(members), further.diag())
    if form == "pool":  # it never counts a member against itself
        weights = nonnegative_logit(inputs, examples, precision)
    else:
        weights = conditional_logit(torch.cat([inputs, texts], dim=2), examples, precision).weights
    if form == "pool" and not weights.any():
        weights += TIE_BREAKER
    head.weights = frozen(weights[:width].clone())
    if form != "pool":
        head.text_bias = frozen(weights[width:].clone())
        head.never_right = frozen(1 - texts[torch.arange(len(texts)), examples.labels].amax(0))
    return head


def _add_gates(head: SymmetricHead, features: ChoiceFeatures) -> None:
    words = principal_axes(features.words, WORD_AXES)
    head.word_mean = frozen(words.mean)
    head.word_axes = frozen(words.axes)
    embeddings = features.embeddings[0]
    if embeddings is None:
        return
    embeddings = embeddings[embeddings.isfinite().all(1)]
    if len(embeddings) > 1:
        images = principal_axes(embeddings, IMAGE_AXES)
        head.image_mean = frozen(images.mean)
        head.image_axes = frozen(images.axes * 0.15 / images.spread)  # about the spread of the question's axes


def fit_with_residual(examples: Examples, debias: bool) -> SymmetricHead:
    """Stacking, and a small MLP that learns what it leaves."""
    head = fit_symmetric(examples, "stack", debias)
    inputs = head.inputs(examples.features)
    head.residual_layer = linear_layer(torch.randn(RESIDUAL_UNITS, inputs.shape[2]) * 0.1, torch.zeros(RESIDUAL_UNITS))
    head.residual_weight = frozen(torch.zeros(RESIDUAL_UNITS))
    trained = [tensor.requires_grad_() for tensor in (*head.residual_layer.parameters(), head.residual_weight)]
    optimizer = torch.optim.Adam(trained, lr=0.02, weight_decay=10 / len(inputs))
    for _ in range(60):
        optimizer.zero_grad()
        _log_loss(head.logits(examples.features, inputs), examples).backward()
        optimizer.step()
    return head.requires_grad_(False)


# What the default recipe tries, from the simplest. Each takes `Examples` and `debias`.
CHOICE_HEADS: dict[str, Callable[..., ChoiceHead]] = {
    "pool": partial(fit_symmetric, form="pool"),
    "stack": partial(fit_symmetric, form="stack"),
    "gated": partial(fit_symmetric, form="gated"),
    "mlp": fit_with_residual,
}


def fit_paper_mlp(train: Examples, validation: Examples, epochs: int = 500) -> PaperMlp:
    """Appendix A: two layers of 100, Xavier's start and Adam. The epoch with the lowest validation loss is kept."""
    _, members, options = train.features.log_probs.shape
    head = PaperMlp(
        input_layer=linear_layer(
            xavier_uniform_(torch.empty(PAPER_UNITS, members * options)), torch.zeros(PAPER_UNITS)
        ),
        hidden_layer=linear_layer(xavier_uniform_(torch.empty(PAPER_UNITS, PAPER_UNITS)), torch.zeros(PAPER_UNITS)),
        output_weight=xavier_uniform_(torch.empty(options, PAPER_UNITS)),
        output_bias=torch.zeros(options),
    ).requires_grad_()
    optimizer = torch.optim.Adam(head.parameters(), lr=1e-3)
    lowest = torch.inf
    best_weights = head.state_dict()
    for _ in range(epochs):
        optimizer.zero_grad()
        _log_loss(head.logits(train.features), train).backward()
        optimizer.step()
        with torch.no_grad():
            loss = float(_log_loss(head.logits(validation.features), validation))
        if loss < lowest:
            lowest = loss
            best_weights = copy.deepcopy(head.state_dict())
    head.load_state_dict(best_weights)
    return head.requires_grad_(False)


def _log_loss(logits: torch.Tensor, examples: Examples) -> torch.Tensor:
    return cross_entropy(logits.masked_fill(~examples.features.offered, -torch.inf), examples.labels)
