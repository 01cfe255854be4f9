"""Trains the light head for open questions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.utils.rnn import pad_sequence

from ..evaluation.metrics import METRICS
from ..modeling.answer_evidence import QUESTION_WORDS, SAID, AnswerEvidence, lexical_keys
from ..modeling.answer_ranker import AnswerRanker, as_written, count_features, may_answer, row_max
from ..modeling.heads import look_up
from ..processing.answer_text import normalize_answer
from .pool import Pool
from .splits import folds

HIDDEN, RIVALS, SECOND = 64, 16, 32
BATCH_ROWS, EPOCHS, MIN_STEPS = 48, 15, 250
RATE, DECAY, DROPOUT = 4e-3, 1.0, 0.3
COUNT_FOLDS = 8


@dataclass
class Candidates:
    """A pool's candidates with what each earns, and its reference answers under the same keys."""

    evidence: AnswerEvidence
    credit: torch.Tensor
    reference_rows: torch.Tensor
    reference_keys: torch.Tensor
    reference_credit: torch.Tensor
    groups: np.ndarray

    @classmethod
    def of(cls, pool: Pool) -> Candidates:
        evidence, metric = AnswerEvidence.gather(pool.questions, pool.opinions), METRICS[pool.metric]
        forms = np.split(evidence.forms, evidence.rows.bincount().cumsum(0)[:-1].numpy())
        credit, rows, keys, earned = [], [], [], list[float]()
        for row, (question, opinions) in enumerate(zip(pool.questions, zip(*pool.opinions, strict=True), strict=True)):
            credit += [
                metric(text, question.row) for text in as_written(list(forms[row]), [o.text or "" for o in opinions])
            ]
            references = {normalize_answer(text): metric(text, question.row) for text in question.row["answers"]}
            rows += [row] * len(references)
            keys.append(lexical_keys(question.text, list(references)))
            earned += references.values()
        reference = torch.tensor(rows), torch.from_numpy(np.concatenate(keys)), torch.tensor(earned)
        return cls(evidence, torch.tensor(credit), *reference, pool.groups)

    def take(self, rows: np.ndarray, members: list[int] | None = None) -> Candidates:
        """The ascending `rows`, with the candidates that `members` said."""
        e, index = self.evidence, torch.from_numpy(rows)
        members = list(range(e.by_member.shape[1])) if members is None else members
        kept = torch.isin(e.rows, index) & e.by_member[:, members, SAID].any(1)
        by_member = e.by_member[kept][:, members], e.neighbour_keys[kept][:, members]
        evidence = AnswerEvidence(
            torch.searchsorted(index, e.rows[kept]),
            e.forms[kept.numpy()],
            *by_member,
            e.shape[kept],
            e.lexical_keys[kept],
        )
        own = torch.isin(self.reference_rows, index)
        references = torch.searchsorted(index, self.reference_rows[own]), self.reference_keys[own]
        return Candidates(evidence, self.credit[kept], *references, self.reference_credit[own], self.groups[rows])

    def padded(self, values: torch.Tensor) -> torch.Tensor:
        """`(candidates,)` to `(rows, most candidates)`."""
        return pad_sequence(values.split(self.evidence.rows.bincount().tolist()), batch_first=True)


def count_keys(candidates: Candidates, seed: int) -> tuple[dict[str, torch.Tensor], torch.Tensor, torch.Tensor]:
    """The table of counts, and each candidate's counts from other groups' rows alone, as a new row's will be."""
    e = candidates.evidence
    own = torch.cat([e.lexical_keys[:, :-QUESTION_WORDS], e.neighbour_keys.flatten(1)], dim=1)
    present = own != 0
    where = present.nonzero()[:, 0]
    said = candidates.reference_keys != 0
    which = said.nonzero()[:, 0]
    keys, index = np.unique(torch.cat([own[present], candidates.reference_keys[said]]).numpy(), return_inverse=True)
    fold = torch.zeros(len(candidates.groups), dtype=torch.long)
    for number, (_, rows) in enumerate(folds(candidates.groups, seed, COUNT_FOLDS)):
        fold[rows] = number
    amounts = torch.zeros(len(index), 3)
    amounts[: len(where), 0], amounts[: len(where), 1] = 1, candidates.credit[where]
    amounts[len(where) :, 2] = candidates.reference_credit[which]
    cell = torch.from_numpy(index) * COUNT_FOLDS + fold[torch.cat([e.rows[where], candidates.reference_rows[which]])]
    by_fold = torch.zeros(len(keys) * COUNT_FOLDS, 3).index_add(0, cell, amounts).view(len(keys), COUNT_FOLDS, 3)
    total = by_fold.sum(1)
    kept = _worth_keeping(total)
    table_keys, total, by_fold = torch.from_numpy(keys)[kept], total[kept], by_fold[kept]
    others = (total[:, None] - by_fold).clamp(min=0)
    others = torch.cat([torch.zeros(1, COUNT_FOLDS, 3), others * _worth_keeping(others)[..., None]])
    positions = torch.arange(1, len(table_keys) + 1)
    lexical = others[look_up(e.lexical_keys, table_keys, positions), fold[e.rows][:, None]]
    neighbours = others[look_up(e.neighbour_keys, table_keys, positions), fold[e.rows][:, None, None]]
    return {"count_keys": table_keys, "counts": total}, lexical, neighbours


def _worth_keeping(counts: torch.Tensor) -> torch.Tensor:
    return (counts[..., 0] >= 3) | (counts[..., 1:].sum(-1) > 1e-3)


def masked_logits(
    head: AnswerRanker,
    own: torch.Tensor,
    by_member: torch.Tensor,
    rows: torch.Tensor,
    asked: torch.Tensor,
    drop: float = 0,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Which candidates exist when only the `asked` members, `(candidates or 1, members)`, answer; and their logits."""
    kept = (by_member[..., SAID] * asked).any(1).nonzero()[:, 0]
    heard = by_member[kept] * (asked if len(asked) == 1 else asked[kept])[..., None]
    return kept, head.logits(own[kept], heard, rows[kept], drop)


def train_ranker(
    candidates: Candidates,
    draw_members: Callable[[int], torch.Tensor],
    seed: int,
    as_sure_as: Sequence[torch.Tensor] = (),
    **settings: object,
) -> AnswerRanker:
    """`draw_members(rows)` says which members each row of a batch hears, `(rows, members)`.

    A ranker grows bolder with its rows, but stops and scores are set on rankers that saw fewer. So for each prefix
    of the team, its top logits get the mean and spread of the `(rows,)` confidences in `as_sure_as`.
    """
    table, lexical, neighbours = count_keys(candidates, seed)
    own, by_member = count_features(candidates.evidence, lexical, neighbours)
    members, width = by_member.shape[1], own.shape[1] + (by_member.shape[1] + 1) * by_member.shape[2]
    shapes = {
        "weight_0": (HIDDEN, width),
        "weight_1": (SECOND, HIDDEN),
        "rivals": (SECOND, RIVALS),
        "weight_2": (SECOND,),
    }
    weights = {name: torch.randn(shape) * 0.5 / shape[-1] ** 0.5 for name, shape in shapes.items()}
    weights |= {"bias_0": torch.zeros(HIDDEN), "bias_1": torch.zeros(SECOND), "direct": torch.zeros(width)}
    weights["bias_2"] = candidates.credit.mean().logit(1e-3)[None]
    head = AnswerRanker(weights | table, kind="ranker", members=members, **settings)
    count, sizes = len(candidates.groups), candidates.evidence.rows.bincount()
    steps, starts = max(MIN_STEPS, EPOCHS * count // BATCH_ROWS), sizes.cumsum(0) - sizes
    optimizer = torch.optim.AdamW(
        [head.tensors[name].requires_grad_() for name in weights], weight_decay=DECAY, fused=True
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, RATE, total_steps=steps, pct_start=0.1)
    order = torch.cat([torch.randperm(count) for _ in range(steps * BATCH_ROWS // count + 1)])
    for batch in order.split(BATCH_ROWS)[:steps]:
        rows = torch.arange(len(batch)).repeat_interleave(sizes[batch])
        index = torch.arange(len(rows)) + (starts[batch] - sizes[batch].cumsum(0) + sizes[batch])[rows]
        kept, logits = masked_logits(head, own[index], by_member[index], rows, draw_members(len(batch))[rows], DROPOUT)
        optimizer.zero_grad()
        _loss(logits, candidates.credit[index[kept]], rows[kept]).backward()
        optimizer.step()
        schedule.step()
    head.requires_grad_(False)
    rescale = torch.zeros(len(as_sure_as), 2)
    for last, confidence in enumerate(as_sure_as):
        prefix, rows = (torch.arange(members) <= last).float()[None], candidates.evidence.rows
        kept, logits = masked_logits(head, own, by_member, rows, prefix)
        allowed = may_answer(candidates.evidence, list(range(last + 1)), is_whole_team=members == 1)[kept]
        logits = logits.masked_fill(~allowed, -torch.inf)
        top = logits[allowed & (logits == row_max(logits, rows[kept]))]
        wanted = confidence.logit(1e-3)
        rescale[last, 0] = (wanted.std() / top.std().clamp(min=1e-3)).clamp(0.05, 5)
        rescale[last, 1] = wanted.mean() - rescale[last, 0] * top.mean()
    head.tensors["rescale"] = torch.nn.Parameter(rescale, requires_grad=False)
    return head


def _loss(logits: torch.Tensor, credit: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    """Cross-entropy of each candidate keeps its value calibrated; that within each row puts the best one on top."""
    shifted = logits - row_max(logits.detach(), rows)
    log_probs = shifted - torch.zeros(int(rows[-1]) + 1).index_add(0, rows, shifted.exp())[rows].log()
    return (binary_cross_entropy_with_logits(logits, credit, reduction="sum") - log_probs @ credit) / BATCH_ROWS
