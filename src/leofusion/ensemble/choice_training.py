"""Fits the heads for multiple choice."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import cross_entropy, one_hot

from ..modeling.choice_evidence import ChoiceEvidence
from ..modeling.choice_heads import PaperMlp, SymmetricHead

HEADS = ("pool", "stack", "gated", "mlp")
# Gaussian priors: the precision of each kind of weight.
MEMBER_PRIOR, STACK_PRIOR, GATE_PRIOR, TEXT_PRIOR = 1.0, 5.0, 15.0, 1.0
WORD_AXES, IMAGE_AXES, HIDDEN = 12, 6, 16
MAX_TEXTS, MIN_TEXT_GROUPS = 24, 25


@dataclass
class Examples:
    evidence: ChoiceEvidence
    labels: torch.Tensor
    groups: np.ndarray

    def take(self, rows: np.ndarray | slice = slice(None), members: list[int] | None = None) -> Examples:
        return Examples(self.evidence.take(rows, members), self.labels[rows], self.groups[rows])


def conditional_logit(
    features: torch.Tensor, examples: Examples, priors: torch.Tensor, start: torch.Tensor | None = None
) -> tuple[torch.Tensor, float]:
    """Weights of `(rows, options, features)` by Newton's method, and their penalised log loss a row."""
    rows, flat = len(features), features.flatten(0, 1)
    hidden = torch.zeros(features.shape[:2]).masked_fill(~examples.evidence.offered, -torch.inf)
    observed = features[torch.arange(rows), examples.labels].sum(0)

    def evaluate(weights: torch.Tensor) -> tuple[torch.Tensor, float]:
        # Options run down the first axis: PyTorch's softmax over a short last axis is several times slower.
        log_probs = ((flat @ weights).view(rows, -1) + hidden).T.contiguous().log_softmax(0)
        loss = priors @ weights.square() / 2 - log_probs.gather(0, examples.labels[None]).double().sum()
        return log_probs.exp().T, float(loss) / rows

    weights = torch.zeros(len(priors)) if start is None else start
    probs, loss = evaluate(weights)
    for _ in range(25):
        weighted = features * probs[..., None]
        expected = weighted.sum(1)
        gradient = expected.sum(0) - observed + priors * weights
        hessian = weighted.flatten(0, 1).T @ flat - expected.T @ expected + priors.diag()
        step = torch.linalg.solve(hessian.double(), gradient.double()).float()
        if gradient @ step < 1e-5 * rows:
            break
        while (trial := evaluate(weights - step))[1] > loss and step.abs().max() > 1e-5:
            step /= 2
        weights, (probs, loss) = weights - step, trial
    return weights, loss


def position_bias(examples: Examples) -> torch.Tensor:
    """`(members, positions)`: how much more than its fellows a wrong option gets for standing at each position.

    Looking at wrong options alone keeps out where the labels tend to be. A position that is hardly ever right
    holds fillers, whose low scores are no bias, and gets 0.
    """
    offered = examples.evidence.offered
    right = one_hot(examples.labels, offered.shape[1]).bool()
    usable = right.sum(0) > 0.02 * offered.sum(0)
    wrong, log_probs = (offered & ~right & usable)[:, None], examples.evidence.log_probs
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
    keys = examples.evidence.option_keys.numpy()[np.unique(examples.groups, return_index=True)[1]]
    distinct, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
    places = np.zeros((len(distinct), keys.shape[1]))
    np.add.at(places, (inverse, np.arange(keys.shape[1])), 1)
    fixed = ((places.max(1) > 0.9 * counts) & (counts >= MIN_TEXT_GROUPS)) | (distinct == 0)
    counts = np.bincount(inverse[~fixed[inverse].all(1)].ravel(), minlength=len(distinct)) * (distinct != 0)
    common = np.argsort(-counts, kind="stable")[:MAX_TEXTS]
    return torch.from_numpy(np.sort(distinct[common[counts[common] >= MIN_TEXT_GROUPS]]))


def principal_axes(vectors: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The mean, `(width, axes)` directions and each one's standard deviation."""
    mean = vectors.mean(0)
    _, spread, axes = torch.svd_lowrank(vectors - mean, q=min(count + 8, *vectors.shape), niter=3)
    kept = spread[:count] > 1e-3 * spread[0].clamp(min=1e-3)
    return mean, axes[:, :count][:, kept], spread[:count][kept] / len(vectors) ** 0.5


def fit_symmetric(examples: Examples, head: str, debias: bool) -> SymmetricHead:
    """One of `HEADS`: log-linear pooling, stacking, stacking with gates, or stacking with a small MLP."""
    evidence, members = examples.evidence, len(examples.evidence.embeddings)
    tensors = {"position_bias": position_bias(examples)} if debias else {}
    if head != "pool":
        tensors["text_keys"] = recurring_texts(examples)
    if head == "gated":
        tensors["word_mean"], tensors["word_axes"], _ = principal_axes(evidence.words, WORD_AXES)
        if (images := evidence.embeddings[0]) is not None and len(images := images[images.isfinite().all(1)]) > 1:
            tensors["image_mean"], axes, spread = principal_axes(images, IMAGE_AXES)
            tensors["image_axes"] = axes * 0.15 / spread  # about the spread of the question's axes
    features = SymmetricHead(tensors).features(evidence)
    texts = (evidence.option_keys[..., None] == tensors.get("text_keys", torch.zeros(0))).float()
    priors = [MEMBER_PRIOR] * members + [STACK_PRIOR] * 2 * members + [GATE_PRIOR] * features.shape[2]
    precision = torch.tensor(priors[: features.shape[2]] + [TEXT_PRIOR] * texts.shape[2])
    weights, _ = conditional_logit(torch.cat([features, texts], dim=2), examples, precision)
    while head == "pool" and weights.min() < 0:  # pooling never counts a member against itself
        features[..., weights.argmin()] = 0
        weights, _ = conditional_logit(features, examples, precision)
    tensors["weights"] = weights[: features.shape[2]].clone()
    if head != "pool":
        tensors["text_bias"] = weights[features.shape[2] :].clone()
        tensors["never_right"] = 1 - texts[torch.arange(len(texts)), examples.labels].amax(0)
    return _with_mlp(tensors, features, examples) if head == "mlp" else SymmetricHead(tensors, kind="symmetric")


def _with_mlp(tensors: dict[str, torch.Tensor], features: torch.Tensor, examples: Examples) -> SymmetricHead:
    """Learns what the stack leaves."""
    hidden = {
        "hidden_in": torch.randn(HIDDEN, features.shape[2]) * 0.1,
        "hidden_bias": torch.zeros(HIDDEN),
        "hidden_out": torch.zeros(HIDDEN),
    }
    head = SymmetricHead(tensors | hidden, kind="symmetric")
    trained = [head.tensors[name].requires_grad_() for name in hidden]
    optimizer = torch.optim.Adam(trained, lr=0.02, weight_decay=10 / len(features))
    for _ in range(60):
        optimizer.zero_grad()
        _log_loss(head.logits(examples.evidence, features), examples).backward()
        optimizer.step()
    return head.requires_grad_(False)


def fit_paper_mlp(train: Examples, validation: Examples, epochs: int = 500) -> PaperMlp:
    """Appendix A: two layers of 100, Xavier's start and Adam. The epoch with the lowest validation loss is kept."""
    _, members, options = train.evidence.log_probs.shape
    tensors = {}
    for layer, (inputs, outputs) in enumerate(((members * options, 100), (100, 100), (100, options))):
        tensors[f"weight_{layer}"] = torch.nn.init.xavier_uniform_(torch.empty(outputs, inputs))
        tensors[f"bias_{layer}"] = torch.zeros(outputs)
    head = PaperMlp(tensors, kind="paper_mlp").requires_grad_()
    optimizer, best = torch.optim.Adam(head.parameters(), lr=1e-3), torch.inf
    for _ in range(epochs):
        optimizer.zero_grad()
        _log_loss(head.logits(train.evidence), train).backward()
        optimizer.step()
        with torch.no_grad():
            if (loss := float(_log_loss(head.logits(validation.evidence), validation))) < best:
                best, tensors = loss, {name: tensor.detach().clone() for name, tensor in head.tensors.items()}
    return PaperMlp(tensors, kind="paper_mlp")


def _log_loss(logits: torch.Tensor, examples: Examples) -> torch.Tensor:
    return cross_entropy(logits.masked_fill(~examples.evidence.offered, -torch.inf), examples.labels)
