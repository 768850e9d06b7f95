"""Choose the rows of a pool to label next."""

import numpy as np
from scipy.stats import norm

from sklearn_meta._likelihoods.base import Likelihood
from sklearn_meta._likelihoods.discrete import Discrete
from sklearn_meta._model.latent import TINY, Latent
from sklearn_meta._utils.typing import Array

GOALS = ["learn", "maximize", "minimize"]
N_SAMPLES = 1024


def _thin(root: Array) -> Array:
    """Return a root of the same covariance, without dependent columns."""
    values, vectors = np.linalg.eigh(root.T @ root)
    return root @ vectors[:, values >= 1e-12 * values[-1]]


def _first_best(gains: Array, is_open: Array) -> int:
    """Return the best row that is open. Rounding must not be what breaks a tie."""
    best = gains[is_open].max()
    return int(np.argmax(is_open & (gains >= best - 1e-9 * abs(best))))


def most_informative(predictive: Latent, likelihood: Likelihood, n: int) -> Array:
    """Pick, one after another, the row whose label most lowers the pool's summed variance."""
    noise, root = predictive.noise()[0, 0], np.empty((predictive.means.shape[2], 0))
    for block in predictive.roots():
        root = _thin(np.hstack([root, block[0, 0]]))
    matters = np.ones(len(root))
    if isinstance(likelihood, Discrete):
        # A label says as much as the loss of a wrong function there is curved.
        center, spread, _ = predictive.moments()[:, 0, 0]
        expected = likelihood.mean(center, spread)
        matters = likelihood.information(expected) + TINY
        noise = 1 / matters
    chosen, is_open = [], np.ones(len(root), dtype=bool)
    for _ in range(n):
        totals = np.einsum("rf,rf->r", root, root) + noise + TINY
        gains = np.einsum("rf,rf->r", root @ (root.T * matters @ root), root) / totals
        chosen.append(row := _first_best(gains, is_open))
        shrink = totals[row] + np.sqrt(totals[row] * noise[row])
        root, is_open[row] = root - np.outer(root @ root[row], root[row] / shrink), False
    return np.array(chosen)


def most_promising(predictive: Latent, sign: float, best: float, is_new: Array, n: int) -> Array:
    """Pick, one after another, the row expected to raise the largest ``sign * function`` most.

    ``best`` is the largest so far, or minus infinity. Rows that are not new come last.
    """
    predictive, gains = predictive.without_noise(), sign * predictive.mean()[0, 0]
    if best > -np.inf:
        spreads = np.sqrt(predictive.variances() + TINY)
        gaps = (sign * predictive.means - best) / spreads
        each = spreads * (gaps * norm.cdf(gaps) + norm.pdf(gaps))
        # Where no row has a chance that can be computed, the highest mean decides.
        gains = np.sum(each * predictive.shares, axis=-1)[0, 0] + 1e-200 * gains
    samples = sign * predictive.sample(N_SAMPLES * (n > 1), np.random.default_rng(0))
    chosen, is_open, alone, tops = [], np.ones(len(gains), dtype=bool), gains, best
    while True:
        allowed = is_open & is_new if (is_open & is_new).any() else is_open
        chosen.append(row := _first_best(gains if gains[allowed].any() else alone, allowed))
        if len(chosen) == n:
            return np.array(chosen)
        is_open[row], tops = False, np.maximum(tops, samples[row])
        gains = np.maximum(samples - tops, 0).mean(axis=1)
