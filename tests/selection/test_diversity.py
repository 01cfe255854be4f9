from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy
from sklearn.metrics import cohen_kappa_score

from leofusion.records.baselines import plurality_scores
from leofusion.selection import diversity
from leofusion.selection.cka import focal_cka, focal_similarities
from leofusion.selection.pruning import every_team, most_diverse
from tests.support import plain_forms


def failures_of(seed, members, rows=60):
    random = np.random.default_rng(seed)
    return (random.random((rows, 1)) + random.random((rows, members)) < random.uniform(0.5, 1.1, members)).astype(float)


def members_of(team):
    return team.nonzero()[:, 0].tolist()


@given(st.integers(0, 10**6), st.integers(2, 6), st.booleans())
def test_focal_diversity_is_eq_4(seed, members, one_never_fails):
    failures = failures_of(seed, members)
    failures[:, 0] *= not one_never_fails
    teams = torch.cat(list(every_team(members, members)))
    fast = diversity.focal_diversity(diversity.cofailure_counts(torch.tensor(failures).float()), teams)
    assert fast.tolist() == pytest.approx(
        [plain_forms.focal_diversity(failures, members_of(t)) for t in teams], abs=1e-5
    )


@given(st.integers(0, 10**6), st.integers(2, 7), st.integers(2, 7))
def test_the_exact_search_finds_what_a_loop_over_teams_finds(seed, members, limit):
    failures = failures_of(seed, members)
    found = members_of(most_diverse(diversity.cofailure_counts(torch.tensor(failures).float()), limit))
    teams = [team for size in range(2, limit + 1) for team in combinations(range(members), size)]
    best = max(plain_forms.focal_diversity(failures, list(team)) for team in teams)
    assert 2 <= len(found) <= limit
    assert plain_forms.focal_diversity(failures, found) == pytest.approx(best, abs=1e-4)


def fleiss(own):
    raters = own.shape[1]
    failing = own.sum(1)
    agreement = ((failing**2 + (raters - failing) ** 2 - raters) / (raters * (raters - 1))).mean()
    chance = own.mean() ** 2 + (1 - own.mean()) ** 2
    return (agreement - chance) / (1 - chance)


def over_pairs(measure):
    return lambda own: np.mean([measure(a, b) for a, b in combinations(own.T, 2)])


RIVALS = {
    "fleiss_kappa": lambda own: 1 - fleiss(own),
    "correlation": over_pairs(lambda a, b: 1 - np.corrcoef(a, b)[0, 1]),
    "disagreement": over_pairs(lambda a, b: (a != b).mean()),
    "cohen_kappa": over_pairs(lambda a, b: 1 - cohen_kappa_score(a, b)),
    "binary_entropy": lambda own: entropy([own.mean(1), 1 - own.mean(1)], base=2).mean(),
}


@pytest.mark.parametrize("name", diversity.RIVAL_MEASURES)
def test_rival_measures_equal_their_definitions(name):
    failures = failures_of(1, 4)
    teams = torch.cat(list(every_team(4, 4)))
    fast = diversity.RIVAL_MEASURES[name](torch.tensor(failures).float(), teams)
    assert fast.tolist() == pytest.approx([RIVALS[name](failures[:, members_of(team)]) for team in teams], abs=1e-5)


def test_plurality_voting_shares_the_score_of_a_tie():
    votes = torch.eye(3)[torch.tensor([[0, 0, 1], [0, 1, 2], [1, 1, 0]])]
    scores = torch.eye(3)[[0, 0, 0]]
    scored = plurality_scores(votes, scores, torch.tensor([[1.0, 1, 1], [0, 1, 1]]))
    assert scored.flatten().tolist() == pytest.approx([1, 1 / 3, 0, 0.5, 0, 0.5])


@given(st.integers(0, 10**6), st.sampled_from([0.0, 50.0]))
def test_focal_cka_is_eq_2_on_each_member_s_failures(seed, offset):
    random = np.random.default_rng(seed)
    failures = torch.tensor(failures_of(seed, 3, rows=300))
    failures[5:, 2] = 0  # too few, so all rows count
    common = random.normal(size=(300, 4))
    embeddings = [torch.tensor(common @ random.normal(size=(4, n)) + random.normal(size=(300, n))) for n in (5, 9, 40)]
    fast = focal_similarities([(x + offset).float() for x in embeddings], failures)
    for focal, rows in enumerate([failures[:, 0] > 0, failures[:, 1] > 0, slice(None)]):
        plain = [plain_forms.cka(embeddings[focal][rows], other[rows]) for other in embeddings]
        assert fast[focal].tolist() == pytest.approx(plain, abs=1e-3)


def test_focal_cka_finds_a_twin_behind_a_rotation_and_a_scale():
    torch.manual_seed(0)
    own, stranger = torch.randn(2, 400, 16)
    twin = 7 * own @ torch.linalg.qr(torch.randn(16, 16))[0] + 3
    similarities = focal_similarities([own, twin, stranger], torch.tensor(failures_of(0, 3, rows=400)))
    twins, strangers = focal_cka(similarities, torch.tensor([[1.0, 1, 0], [1, 0, 1]])).tolist()
    assert twins == pytest.approx(0, abs=1e-3)
    assert strangers > 0.8
