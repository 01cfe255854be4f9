"""Trains the light head for open questions."""

from collections.abc import Callable, Sequence

import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from ..modeling.answer_features import MemberFeature
from ..modeling.answer_ranker import AnswerRanker, RankerInputs, may_answer, row_max
from ..modeling.heads import linear_layer
from .candidate_counts import Candidates, Counts, count_candidates

INPUT_UNITS = 64
RIVAL_UNITS = 16
HIDDEN_UNITS = 32
BATCH_ROWS = 48
EPOCHS = 15
MIN_STEPS = 250
LEARNING_RATE = 4e-3
WEIGHT_DECAY = 1.0
DROPOUT = 0.3

type DrawMembers = Callable[[int, int], torch.Tensor]  # for so many rows and members, `(rows, members)` who answers


def any_subset(rows: int, members: int) -> torch.Tensor:
    """Everyone for half the rows, and a random subset of a random size for the rest."""
    sizes = torch.randint(1, 2 * members + 1, (rows, 1))
    return (torch.rand(rows, members).argsort(1) < sizes).float()


def any_prefix(rows: int, members: int) -> torch.Tensor:
    """Everyone for half the rows, and the first few for the rest."""
    sizes = torch.randint(1, 2 * members + 1, (rows, 1))
    return (torch.arange(members) < sizes).float()


def masked_logits(
    head: AnswerRanker, inputs: RankerInputs, rows: torch.Tensor, asked: torch.Tensor, drop: float = 0
) -> tuple[torch.Tensor, torch.Tensor]:
    """Which candidates exist when only the `asked` members, `(candidates or 1, members)`, answer; and their logits."""
    kept = (inputs.by_member[..., MemberFeature.SAID] * asked).any(1).nonzero()[:, 0]
    mask = asked if len(asked) == 1 else asked[kept]
    return kept, head(inputs.own[kept], inputs.by_member[kept] * mask[..., None], rows[kept], drop)


def train_ranker(
    candidates: Candidates,
    draw_members: DrawMembers,
    seed: int,
    *,
    ratings: bool,
    long_answers: bool,
    best: int = 0,
    as_sure_as: Sequence[torch.Tensor] = (),
) -> AnswerRanker:
    """`ratings`, `long_answers` and `best` are as in `AnswerRanker`.

    A ranker grows bolder with its rows, but stops and scores are set on rankers that saw fewer. So for each prefix
    of the team, its top logits get the mean and spread of the `(rows,)` confidences in `as_sure_as`.
    """
    counts = count_candidates(candidates, seed)
    own, by_member = counts.inputs
    _, members, member_width = by_member.shape
    width = own.shape[1] + (members + 1) * member_width
    head = AnswerRanker(
        input_layer=linear_layer(_random_weight(INPUT_UNITS, width), torch.zeros(INPUT_UNITS)),
        hidden_layer=linear_layer(_random_weight(HIDDEN_UNITS, INPUT_UNITS), torch.zeros(HIDDEN_UNITS)),
        rival_layer=linear_layer(_random_weight(HIDDEN_UNITS, RIVAL_UNITS)),
        output_weight=_random_weight(HIDDEN_UNITS),
        skip_weight=torch.zeros(width),
        output_bias=candidates.scores.mean().logit(1e-3)[None],
        count_keys=counts.keys,
        counts=counts.totals,
        rescale=torch.zeros(len(as_sure_as), 2),
        members=members,
        ratings=ratings,
        best=best,
        long_answers=long_answers,
    )
    _optimise(head, candidates, counts, draw_members)
    for size, confidence in enumerate(as_sure_as, start=1):
        head.rescale[size - 1] = _scale_and_shift(head, candidates, counts, size, confidence)
    return head


def _random_weight(*shape: int) -> torch.Tensor:
    return torch.randn(shape) * 0.5 / shape[-1] ** 0.5


def _optimise(head: AnswerRanker, candidates: Candidates, counts: Counts, draw_members: DrawMembers) -> None:
    row_count = len(candidates.groups)
    sizes = candidates.features.rows.bincount()
    starts = sizes.cumsum(0) - sizes
    steps = max(MIN_STEPS, EPOCHS * row_count // BATCH_ROWS)
    tables = ("count_keys", "counts", "rescale")
    trained = [tensor.requires_grad_() for name, tensor in head.named_parameters() if name not in tables]
    optimizer = torch.optim.AdamW(trained, weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=steps, pct_start=0.1)
    order = torch.cat([torch.randperm(row_count) for _ in range(steps * BATCH_ROWS // row_count + 1)])
    for batch in order.split(BATCH_ROWS)[:steps]:
        # For each candidate of the batch: its row within the batch, and its position among all candidates.
        rows = torch.arange(len(batch)).repeat_interleave(sizes[batch])
        starts_in_batch = sizes[batch].cumsum(0) - sizes[batch]
        index = torch.arange(len(rows)) + (starts[batch] - starts_in_batch)[rows]
        inputs = RankerInputs(counts.inputs.own[index], counts.inputs.by_member[index])
        asked = draw_members(len(batch), head.members)[rows]
        kept, logits = masked_logits(head, inputs, rows, asked, DROPOUT)
        optimizer.zero_grad()
        _loss(logits, candidates.scores[index[kept]], rows[kept]).backward()
        optimizer.step()
        schedule.step()
    head.requires_grad_(False)


def _loss(logits: torch.Tensor, scores: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """Cross-entropy of each candidate keeps its value calibrated; that within each row puts the best one on top."""
    shifted = logits - row_max(logits.detach(), rows)
    row_sums = torch.zeros(int(rows[-1]) + 1).index_add(0, rows, shifted.exp())
    log_probs = shifted - row_sums[rows].log()
    return (binary_cross_entropy_with_logits(logits, scores, reduction="sum") - log_probs @ scores) / BATCH_ROWS


def _scale_and_shift(
    head: AnswerRanker, candidates: Candidates, counts: Counts, size: int, confidence: torch.Tensor
) -> torch.Tensor:
    """`(2,)` for the first `size` members."""
    rows = candidates.features.rows
    prefix = (torch.arange(head.members) < size).float()[None]
    kept, logits = masked_logits(head, counts.inputs, rows, prefix)
    allowed = may_answer(candidates.features, list(range(size)), is_whole_team=head.members == 1)[kept]
    logits = logits.masked_fill(~allowed, -torch.inf)
    top = logits[allowed & (logits == row_max(logits, rows[kept]))]
    wanted = confidence.logit(1e-3)
    scale = (wanted.std() / top.std().clamp(min=1e-3)).clamp(0.05, 5)
    return torch.stack([scale, wanted.mean() - scale * top.mean()])
