"""Choose the rows of a pool to label next."""

import numpy as np
from scipy.stats import norm

from sklearn_meta._likelihoods.base import Likelihood
from sklearn_meta._model.latent import TINY, Latent
from sklearn_meta._utils.typing import Array

GOALS = ["learn", "maximize", "minimize"]
N_SAMPLES = 1024


def _thin(factor: Array) -> Array:
    """Return a factor of the same covariance, without dependent columns."""
    values, vectors = np.linalg.eigh(factor.T @ factor)
    return factor @ vectors[:, values >= 1e-12 * values[-1]]


def _first_best(gains: Array, is_open: Array) -> int:
    """Return the first open row whose gain is the largest, up to rounding error."""
    best = gains[is_open].max()
    return int(np.argmax(is_open & (gains >= best - 1e-9 * abs(best))))


def most_informative(latent: Latent, likelihood: Likelihood, n: int) -> Array:
    """Pick, one after another, the row whose label most lowers the pool's summed variance."""
    noise, factor = latent.noise()[0, 0], np.empty((latent.means.shape[2], 0))
    for block in latent.factors():
        factor = _thin(np.hstack([factor, block[0, 0]]))
    # Each row's variance is weighted by the Fisher information of a label there.
    expected = likelihood.mean(*latent.moments()[:2, 0, 0])
    matters, noise = (
        likelihood.information(expected) + TINY,
        likelihood.label_noise(noise, expected),
    )
    chosen, is_open = [], np.ones(len(factor), dtype=bool)
    for _ in range(n):
        totals = np.einsum("rf,rf->r", factor, factor) + noise + TINY
        gains = np.einsum("rf,rf->r", factor @ (factor.T * matters @ factor), factor) / totals
        chosen.append(row := _first_best(gains, is_open))
        shrink = totals[row] + np.sqrt(totals[row] * noise[row])
        factor, is_open[row] = factor - np.outer(factor @ factor[row], factor[row] / shrink), False
    return np.array(chosen)


def most_promising(latent: Latent, sign: float, best: float, is_new: Array, n: int) -> Array:
    """Pick, one after another, the row expected to raise the largest ``sign * function`` most.

    ``best`` is the largest so far, or minus infinity. Rows that are not new come last.
    """
    latent, gains = latent.without_noise(), sign * latent.mean()[0, 0]
    if best > -np.inf:
        stds = np.sqrt(latent.variances() + TINY)
        gaps = (sign * latent.means - best) / stds
        each = stds * (gaps * norm.cdf(gaps) + norm.pdf(gaps))
        # Where the expected improvement underflows in every row, the highest mean decides.
        gains = np.sum(each * latent.shares, axis=-1)[0, 0] + 1e-200 * gains
    samples = sign * latent.sample(N_SAMPLES * (n > 1), np.random.default_rng(0))
    chosen, is_open, alone, tops = [], np.ones(len(gains), dtype=bool), gains, best
    while True:
        allowed = is_open & is_new if (is_open & is_new).any() else is_open
        chosen.append(row := _first_best(gains if gains[allowed].any() else alone, allowed))
        if len(chosen) == n:
            return np.array(chosen)
        is_open[row], tops = False, np.maximum(tops, samples[row])
        gains = np.maximum(samples - tops, 0).mean(axis=1)
