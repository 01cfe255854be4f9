"""V3Fusion's Algorithm 1."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.mixture import GaussianMixture


def adaptive_threshold(uncertainties: ArrayLike, alpha: float = 10.0, seed: int = 0) -> float:
    """Where the lower of two Gaussians ends, if they fit better than one by `alpha`; else the mean plus two sigma."""
    values = np.asarray(uncertainties, dtype=float)
    mean = values.mean()
    sigma = values.std()
    if sigma > 1e-9:
        mixture = GaussianMixture(2, random_state=seed).fit(values[:, None])
        clusters = mixture.predict(values[:, None])
        gain = mixture.score_samples(values[:, None]).sum() - stats.norm.logpdf(values, mean, sigma).sum()
        if gain > alpha and 0 < clusters.sum() < len(values):
            return float(min(values[clusters == 0].max(), values[clusters == 1].max()))
    return float(mean + 2 * sigma)
