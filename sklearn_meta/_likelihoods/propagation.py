"""The Gaussian algebra of expectation propagation, on stacks of tasks."""

import numpy as np

from sklearn_meta._likelihoods.base import Sites
from sklearn_meta._linalg.ridge import matvec
from sklearn_meta._utils.typing import Array

# The damping of parallel site updates, which overshoot when a task's rows are redundant.
STEP = 0.75
_LEAST_VARIANCE = 1e-12


def narrowed(features: Array) -> Array:
    """Return features with the same inner products, and no more columns than rows."""
    if features.shape[-1] <= features.shape[-2]:
        return features
    return np.asarray(np.linalg.qr(features.mT, mode="r")).mT


def marginals(features: Array, residuals: Array, precisions: Array) -> tuple[Array, Array]:
    """Return the posterior mean and variance of ``features @ w`` at its rows, for a standard w."""
    weighted = features * precisions[..., None]
    solved = features @ np.linalg.inv(features.mT @ weighted + np.eye(features.shape[-1]))
    variances = np.einsum("...f,...f->...", solved, features)
    return matvec(solved, matvec(weighted.mT, residuals)), np.maximum(variances, _LEAST_VARIANCE)


def cavities(mean: Array, variance: Array, sites: Sites, power: Array) -> tuple[Array, Array]:
    """Return the cavity means and variances: each marginal divided by its site to ``power``."""
    leverage = np.minimum(power * sites.precisions * variance, 1 - 1e-9)
    return mean + (mean - sites.targets) * leverage / (1 - leverage), variance / (1 - leverage)
