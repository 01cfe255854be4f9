"""The candidate answers of some open questions with their scores, and the counts that the ranker keeps of them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from ..data.splits import folds
from ..evaluation.metrics import METRICS
from ..modeling.answer_features import QUESTION_WORDS, AnswerFeatures, MemberFeature, lexical_keys
from ..modeling.answer_ranker import RankerInputs, as_written, ranker_inputs
from ..modeling.heads import by_question, responses_of
from ..modeling.text_hashes import look_up
from ..processing.answer_text import normalize_answer
from ..records.record_set import RecordSet

COUNT_FOLDS = 8
SEEN, SCORED, REFERENCE = range(3)  # the three counts under a key; see `ranker_inputs`


@dataclass
class Candidates:
    """
    Attributes:
        scores: `(candidates,)`.
        reference_rows, reference_keys, reference_scores: The rows' reference answers, as if they were candidates.
        groups: `(rows,)`.
    """

    features: AnswerFeatures
    scores: torch.Tensor
    reference_rows: torch.Tensor
    reference_keys: torch.Tensor
    reference_scores: torch.Tensor
    groups: np.ndarray

    @classmethod
    def of(cls, records: RecordSet) -> Candidates:
        features = AnswerFeatures.gather(records.questions, records.outputs)
        metric = METRICS[records.metric]
        forms = np.split(features.forms, features.rows.bincount().cumsum(0)[:-1].numpy())
        scores = []
        reference_rows = []
        reference_keys = []
        reference_scores: list[float] = []
        for row, (question, outputs) in enumerate(zip(records.questions, by_question(records.outputs), strict=True)):
            scores += [metric(text, question.row) for text in as_written(list(forms[row]), responses_of(outputs))]
            references = {normalize_answer(text): metric(text, question.row) for text in question.row["answers"]}
            reference_rows += [row] * len(references)
            reference_keys.append(lexical_keys(question.text, list(references)))
            reference_scores += references.values()
        return cls(
            features=features,
            scores=torch.tensor(scores),
            reference_rows=torch.tensor(reference_rows),
            reference_keys=torch.from_numpy(np.concatenate(reference_keys)),
            reference_scores=torch.tensor(reference_scores),
            groups=records.groups,
        )

    def take(self, rows: np.ndarray, members: list[int] | None = None) -> Candidates:
        """The ascending `rows`, with the candidates that `members` said."""
        whole = self.features
        index = torch.from_numpy(rows)
        members = list(range(whole.by_member.shape[1])) if members is None else members
        kept = torch.isin(whole.rows, index) & whole.by_member[:, members, MemberFeature.SAID].any(1)
        features = AnswerFeatures(
            rows=torch.searchsorted(index, whole.rows[kept]),
            forms=whole.forms[kept.numpy()],
            by_member=whole.by_member[kept][:, members],
            neighbour_keys=whole.neighbour_keys[kept][:, members],
            shape=whole.shape[kept],
            lexical_keys=whole.lexical_keys[kept],
        )
        references = torch.isin(self.reference_rows, index)
        return Candidates(
            features=features,
            scores=self.scores[kept],
            reference_rows=torch.searchsorted(index, self.reference_rows[references]),
            reference_keys=self.reference_keys[references],
            reference_scores=self.reference_scores[references],
            groups=self.groups[rows],
        )

    def padded(self, values: torch.Tensor) -> torch.Tensor:
        """`(candidates,)` to `(rows, most candidates)`."""
        return pad_sequence(values.split(self.features.rows.bincount().tolist()), batch_first=True)


class Counts(NamedTuple):
    keys: torch.Tensor  # sorted
    totals: torch.Tensor  # (keys, 3)
    inputs: RankerInputs  # with each candidate's counts from other groups' rows alone, as a new row's will be


def count_candidates(candidates: Candidates, seed: int) -> Counts:
    features = candidates.features
    fold_of_row = torch.zeros(len(candidates.groups), dtype=torch.long)
    for number, fold in enumerate(folds(candidates.groups, seed, COUNT_FOLDS)):
        fold_of_row[fold.test] = number
    keys, by_fold = _counts_by_fold(candidates, fold_of_row)
    kept = _worth_keeping(by_fold.sum(1))
    keys = keys[kept]
    totals = by_fold.sum(1)[kept]
    others = (totals[:, None] - by_fold[kept]).clamp(min=0)
    others = others * _worth_keeping(others)[..., None]
    others = torch.cat([torch.zeros(1, COUNT_FOLDS, 3), others])  # for a key that is not in the table
    positions = torch.arange(1, len(keys) + 1)
    own_fold = fold_of_row[features.rows]
    lexical = others[look_up(features.lexical_keys, keys, positions), own_fold[:, None]]
    neighbours = others[look_up(features.neighbour_keys, keys, positions), own_fold[:, None, None]]
    return Counts(keys, totals, ranker_inputs(features, lexical, neighbours))


def _counts_by_fold(candidates: Candidates, fold_of_row: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The sorted keys, and their counts `(keys, folds, 3)`."""
    features = candidates.features
    own_keys = torch.cat([features.lexical_keys[:, :-QUESTION_WORDS], features.neighbour_keys.flatten(1)], dim=1)
    has_key = own_keys != 0
    reference_has_key = candidates.reference_keys != 0
    # One entry for each key of each candidate, and then for each key of each reference.
    candidate = has_key.nonzero()[:, 0]
    reference = reference_has_key.nonzero()[:, 0]
    entry_keys = torch.cat([own_keys[has_key], candidates.reference_keys[reference_has_key]])
    entry_rows = torch.cat([features.rows[candidate], candidates.reference_rows[reference]])
    amounts = torch.zeros(len(entry_keys), 3)
    amounts[: len(candidate), SEEN] = 1
    amounts[: len(candidate), SCORED] = candidates.scores[candidate]
    amounts[len(candidate) :, REFERENCE] = candidates.reference_scores[reference]
    keys, index = np.unique(entry_keys.numpy(), return_inverse=True)
    cell = torch.from_numpy(index) * COUNT_FOLDS + fold_of_row[entry_rows]
    by_fold = torch.zeros(len(keys) * COUNT_FOLDS, 3).index_add(0, cell, amounts)
    return torch.from_numpy(keys), by_fold.view(len(keys), COUNT_FOLDS, 3)


def _worth_keeping(counts: torch.Tensor) -> torch.Tensor:
    return (counts[..., SEEN] >= 3) | (counts[..., SCORED] + counts[..., REFERENCE] > 1e-3)
