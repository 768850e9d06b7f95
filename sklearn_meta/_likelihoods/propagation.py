"""Expectation propagation: the sites under which Gaussian formulas give the right moments.

Laplace's method finds the mode instead, which after a few labels that are all alike is far from
the mean. Arrays have any leading axes over tasks, then one over a task's rows.
"""

import numpy as np

from sklearn_meta._likelihoods.discrete import Discrete, Sites
from sklearn_meta._linalg.ridge import matvec
from sklearn_meta._utils.typing import Array

# All of a task's sites move at once, which overshoots where they say the same thing.
STEP = 0.75
_MOST_SWEEPS, _TOLERANCE = 200, 1e-5
_LEAST_VARIANCE = 1e-12


def narrowed(features: Array) -> Array:
    """Return features with the same inner products, and no more columns than rows."""
    if features.shape[-1] <= features.shape[-2]:
        return features
    return np.asarray(np.linalg.qr(features.mT, mode="r")).mT


def marginals(features: Array, residuals: Array, precisions: Array) -> tuple[Array, Array]:
    """Return the posterior mean and variance of ``features @ w`` at its rows, for a standard w."""
    weighted = features * precisions[..., None]
    spread = features @ np.linalg.inv(features.mT @ weighted + np.eye(features.shape[-1]))
    variances = np.einsum("...f,...f->...", spread, features)
    return matvec(spread, matvec(weighted.mT, residuals)), np.maximum(variances, _LEAST_VARIANCE)


def cavities(mean: Array, variance: Array, sites: Sites, power: Array) -> tuple[Array, Array]:
    """Take one copy of each row's own site, to that power, out of its marginal."""
    leverage = np.minimum(power * sites.precisions * variance, 1 - 1e-9)
    return mean + (mean - sites.targets) * leverage / (1 - leverage), variance / (1 - leverage)


def propagate(
    likelihood: Discrete, y: Array, mean: Array, features: Array, weights: Array
) -> tuple[Sites, Array]:
    """Return the sites for a function ``mean + features @ w``. A row counts ``weights`` times.

    Also return what turns the log density of the weighted pseudo-targets into the labels' evidence.
    """
    features, power = narrowed(features), np.minimum(weights, 1)
    sites = likelihood.tangent(y, likelihood.link(y))
    before, change, step = 0 * y + np.inf, 0 * y, np.full((*y.shape[:-1], 1), STEP)
    for sweep in range(_MOST_SWEEPS):
        shift, variance = marginals(features, sites.targets - mean, weights * sites.precisions)
        cavity = cavities(mean + shift, variance, sites, power)
        if sweep:
            earlier, change = change, (shift - before) / np.sqrt(variance)
            # Each task stops by itself, so that its result does not depend on the others.
            step = step * (np.abs(change).max(axis=-1, keepdims=True) > _TOLERANCE * step)
            swing = np.sum(weights * earlier * (change + earlier / 2), axis=-1, keepdims=True)
            step = np.where(swing < 0, step / 2, step)
            if not step.any() or sweep == _MOST_SWEEPS - 1:
                break
        before, sites = shift, sites.toward(likelihood.matched(y, *cavity, power), step)
    trust = 1 + power * sites.precisions * cavity[1]
    of_site = (
        -(np.log(trust) + power * sites.precisions * (sites.targets - cavity[0]) ** 2 / trust) / 2
    )
    of_label = likelihood.log_probability(y, *likelihood.nodes(y, *cavity, power), power)
    return sites, np.sum(weights * ((of_label - of_site) / power + np.log(2 * np.pi) / 2), axis=-1)
