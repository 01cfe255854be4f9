"""Fits a `ProbeHead`: ridge regression for each member, stacked on what it predicts for groups that it did not see."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import nll_loss, one_hot, pad

from ..modeling.choice_heads import ChoiceFeatures
from ..modeling.probe_head import ProbeHead, class_numbers, paired_keys, pooled
from .train_choice_heads import MEMBER_PRIOR, Examples, nonnegative_logit, pooling_precision

PENALTIES = (0.02, 0.2, 2.0)  # for features whose mean square length is 1
CONSTANT = 0.5  # the feature that gives the intercept
PROBE_PRIOR = 0.02
PROBE_DIFFERENCE_PRIOR = 1.0
RECURRING_ROWS = 10  # of a question, for its options to be classes of its own
SEEN_ROWS = 3  # that offer an option, for it to be a class


class Probe(NamedTuple):
    weight: torch.Tensor  # (classes, width)
    bias: torch.Tensor
    held_out: torch.Tensor  # (rows, classes) each row's prediction without its group


class Ridge:
    """One decomposition of a member's `(rows, width)` embeddings serves every target and penalty."""

    def __init__(self, embeddings: torch.Tensor, groups: NDArray) -> None:
        self.centre = embeddings.mean(0)
        centred = (embeddings - self.centre).double()
        self.scale = centred.square().sum(1).mean().sqrt().clamp(min=1e-9)
        self.inputs = pad(centred / self.scale, (0, 1), value=CONSTANT)
        is_wide = len(self.inputs) <= self.inputs.shape[1]
        squares, axes = torch.linalg.eigh(self.inputs @ self.inputs.T if is_wide else self.inputs.T @ self.inputs)
        kept = squares > 1e-9
        self.squares = squares[kept]
        self.basis = axes[:, kept] if is_wide else self.inputs @ axes[:, kept] / self.squares.sqrt()
        self.blocks = list(_blocks(groups))

    def fit(self, targets: torch.Tensor, penalty: float) -> Probe:
        """To `(rows, classes)` targets."""
        targets = targets.double()
        projected = self.basis.T @ targets
        errors = self._held_out_errors(targets, projected, penalty)
        weights = self.inputs.T @ (self.basis @ (projected / (self.squares + penalty)[:, None]))
        weight = (weights[:-1] / self.scale).T.float()
        bias = CONSTANT * weights[-1].float() - weight @ self.centre
        return Probe(weight, bias, (targets - errors).float())

    def _held_out_errors(self, targets: torch.Tensor, projected: torch.Tensor, penalty: float) -> torch.Tensor:
        """A group's are its residuals, divided by its block of I - H, where H is the hat matrix."""
        shrunk = self.basis * (self.squares / (self.squares + penalty))
        errors = targets - shrunk @ projected
        for rows in self.blocks:
            hat = shrunk[rows] @ self.basis[rows].mT
            errors[rows] = torch.linalg.solve(torch.eye(rows.shape[1]) - hat, errors[rows])
        return errors


def _blocks(groups: NDArray) -> Iterator[torch.Tensor]:
    """For each size of group, `(groups, size)` their rows."""
    _, numbers, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.argsort(numbers, kind="stable")
    for size in np.unique(sizes):
        yield torch.from_numpy(order[sizes[numbers[order]] == size].reshape(-1, size))


def class_keys_of(features: ChoiceFeatures) -> torch.Tensor:
    """Sorted. "yes" to "Is it cracked?" is another class than "yes" to "Is it daylight?"."""
    _, question, counts = features.question_keys.unique(return_inverse=True, return_counts=True)
    asked_often = features.offered & (counts[question] >= RECURRING_ROWS)[:, None]
    pairs = paired_keys(features)
    _, first = np.unique(pairs[asked_often].numpy(), return_index=True)
    options, questions = features.option_keys[asked_often][torch.from_numpy(first)].unique(return_counts=True)
    is_own = asked_often & torch.isin(features.option_keys, options[questions > 1])
    keys, counts = torch.where(is_own, pairs, features.option_keys)[features.offered].unique(return_counts=True)
    return keys[counts >= SEEN_ROWS]


def has_embeddings(table: torch.Tensor | None) -> bool:
    return table is not None and table.ndim == 2 and bool(table.isfinite().all())


class Stack(NamedTuple):
    head: ProbeHead
    held_out: torch.Tensor  # (rows, options) probabilities, from probes that did not see the row's group


@dataclass
class ProbeTrainer:
    """Heads for any team, from one set of rows.

    Attributes:
        readers: The members that read the question.
        are_names: Whether the options say by themselves what is asked.
    """

    examples: Examples
    readers: Sequence[int]
    are_names: bool

    def __post_init__(self) -> None:
        self.ridge = cache(self._ridge)
        self.stack = cache(self._stack)
        self.class_keys = class_keys_of(self.examples.features)
        self.classes = class_numbers(self.examples.features, self.class_keys)

    def head(self, team: Sequence[int]) -> ProbeHead:
        return self.stack(tuple(team)).head

    def held_out(self, team: frozenset[int]) -> torch.Tensor:
        return self.stack(tuple(sorted(team))).held_out

    def _ridge(self, member: int) -> Ridge | None:
        table = self.examples.features.embeddings[member]
        return Ridge(table, self.examples.groups) if table is not None and has_embeddings(table) else None

    def _stack(self, team: tuple[int, ...]) -> Stack:
        """The penalty rises for as long as that lowers the held-out log loss."""
        best = self._stack_under(team, PENALTIES[0])
        for penalty in PENALTIES[1:]:
            stack = self._stack_under(team, penalty)
            if self._log_loss(stack) >= self._log_loss(best):
                break
            best = stack
        return best

    def _log_loss(self, stack: Stack) -> float:
        return float(nll_loss(stack.held_out.clamp(min=1e-6).log(), self.examples.labels))

    def _stack_under(self, team: tuple[int, ...], penalty: float) -> Stack:
        examples = self.examples.take(members=list(team))
        features = examples.features
        said = features.log_probs.transpose(1, 2)
        pool_weights = nonnegative_logit(said, examples, MEMBER_PRIOR * torch.eye(len(team)))
        start = pooled(features, pool_weights)
        errors = self._by_class(one_hot(examples.labels, start.shape[1]) - start)
        ridges = [self.ridge(member) for member in team]
        probes = [ridge.fit(errors, penalty) for ridge in ridges if ridge]

        corrections = [probe.held_out.gather(1, self.classes.clamp(min=0)) * (self.classes >= 0) for probe in probes]
        inputs = torch.cat([said, torch.stack([start, *corrections], dim=2)], dim=2)
        precision = torch.block_diag(
            torch.tensor([MEMBER_PRIOR] * len(team) + [PROBE_PRIOR]).diag(),
            pooling_precision(len(probes), PROBE_PRIOR, PROBE_DIFFERENCE_PRIOR),
        )
        weights = nonnegative_logit(inputs, examples, precision)
        member_weights, probe_weights = weights.split([len(team) + 1, len(probes)])
        weighted = list(zip(probe_weights, probes, strict=True))
        no_probe = torch.zeros(len(self.class_keys), 0)
        head = ProbeHead(
            class_keys=self.class_keys.clone(),
            probe_weight=torch.cat([no_probe, *(weight * probe.weight for weight, probe in weighted)], dim=1),
            probe_bias=sum((weight * probe.bias for weight, probe in weighted), no_probe.sum(1)),
            pool_weights=pool_weights,
            weights=member_weights.clone(),
            question_keys=self._recurring_questions.clone(),
            widths=[len(ridge.centre) if ridge else 0 for ridge in ridges],
            scorers=[position for position, member in enumerate(team) if self._tells_apart[member]],
            any_wording=self.are_names and not any(member in self.readers for member in team),
        )
        return Stack(head, (inputs @ weights).masked_fill(~features.offered, -torch.inf).softmax(-1))

    def _by_class(self, values: torch.Tensor) -> torch.Tensor:
        """`(rows, options)` to `(rows, classes)`."""
        table = torch.zeros(len(values), len(self.class_keys))
        return table.scatter_add(1, self.classes.clamp(min=0), values * (self.classes >= 0))

    @cached_property
    def _recurring_questions(self) -> torch.Tensor:
        keys, counts = self.examples.features.question_keys.unique(return_counts=True)
        return torch.cat([torch.zeros(1, dtype=torch.int64), keys[counts >= SEEN_ROWS]])  # 0 is no question's key

    @cached_property
    def _tells_apart(self) -> list[bool]:
        features = self.examples.features
        lowest = features.probs.masked_fill(~features.offered[:, None], 1).amin(2)
        return (features.probs.amax(2) > lowest).any(0).tolist()
