import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

from leofusion.calibration.adaptive_threshold import adaptive_threshold
from leofusion.modeling.heads import mutual_information


def test_two_clusters_are_cut_where_the_lower_ends():
    random = np.random.default_rng(0)
    low = random.normal(0.1, 0.02, 300)
    high = random.normal(0.8, 0.05, 100)
    assert adaptive_threshold(np.concatenate([high, low])) == low.max()


@pytest.mark.parametrize("spread", [0.0, 0.1])
def test_one_cluster_is_cut_at_two_sigma(spread):
    values = np.random.default_rng(0).normal(0.5, spread, 400)
    assert adaptive_threshold(values) == pytest.approx(values.mean() + 2 * values.std())


@given(st.integers(0, 10**6), st.integers(1, 5), st.integers(2, 10))
def test_uncertainty_is_the_members_mean_divergence_from_their_mean(seed, members, options):
    probs = np.random.default_rng(seed).dirichlet(np.full(options, 0.3), size=members)
    expected = np.mean([entropy(own, probs.mean(0)) for own in probs])
    assert mutual_information(torch.tensor(probs)[None]).item() == pytest.approx(expected, abs=1e-9)
