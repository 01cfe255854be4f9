"""What recorded members score alone, and by the ways of fusing that need no labels."""

import torch
from numpy.typing import NDArray

from ..evaluation.comparison import RivalScores
from ..modeling.choice_heads import MeanHead
from ..modeling.consensus import ConsensusHead
from .record_set import RecordSet


def plurality_scores(votes: torch.Tensor, scores: torch.Tensor, teams: torch.Tensor) -> torch.Tensor:
    """`(teams, rows)` from `votes` `(rows, members, answers)` and `scores` `(rows, answers)`. Tied answers share."""
    tally = (teams @ votes.permute(1, 2, 0).flatten(1)).unflatten(1, scores.T.shape)
    leads = (tally == tally.amax(1, keepdim=True)) & (tally > 0)
    return (leads * scores.T).sum(1) / leads.sum(1).clamp(min=1)


def baseline_scores(records: RecordSet) -> dict[str, NDArray]:
    """By name, each row's score."""
    everyone = torch.ones(1, len(records.names))
    voting = plurality_scores(records.votes, records.vote_scores, everyone)[0].double().numpy()
    if records.kind == "open":
        consensus = ConsensusHead().rank(records.questions, records.outputs)
        return {"voting": voting, "consensus": records.score_ranking(consensus)}
    # Where no member singles out an option, the mean's first would be a guess.
    is_decided = records.votes.flatten(1).any(1).numpy()
    return {"voting": voting, "mean": records.score_ranking(MeanHead()(records.choice_features)) * is_decided}


def rival_scores(records: RecordSet) -> RivalScores:
    members = dict(zip(records.names, records.member_scores.T, strict=True))
    return RivalScores(members, baseline_scores(records))
