"""Weights for an average of predictors, and variances that add up from parts."""

import numpy as np
from scipy.optimize import nnls

from sklearn_meta._utils.typing import Array

_JITTER = 1e-9
_N_STEPS = 12


def non_negative_solution(gram: Array, target: Array) -> Array:
    """Minimise ``x @ gram @ x / 2 - target @ x`` over ``x >= 0``."""
    sizes = np.sqrt(np.diag(gram))
    sizes = np.where(sizes > 0, sizes, 1)
    factor = np.linalg.cholesky(gram / sizes / sizes[:, None] + _JITTER * np.eye(len(gram)))
    return (
        nnls(factor.T, np.linalg.solve(factor, target / sizes), maxiter=30 * len(gram))[0] / sizes
    )


def blend(products: Array, usual: Array, pull: float) -> Array:
    """Return non-negative weights that add up to one, given the mean products of the errors.

    They minimise the squared error, relative to the best single predictor's, plus ``pull`` times
    their squared distance from the ``usual`` ones.
    """
    relative = products / max(np.diag(products).min(), _JITTER * np.diag(products).max(), 1e-300)
    # On weights that add up to one the objective is a pure square, w @ gram @ w.
    gaps = np.eye(len(usual)) - usual[:, None]
    weights = non_negative_solution(relative + pull * gaps.T @ gaps + 1, np.ones(len(usual)))
    return weights / weights.sum()


def variance_parts(parts: Array, errors: Array, weights: Array, known: Array | float = 0) -> Array:
    """Return the likeliest ``x >= 0`` for Gaussian errors of variance ``known + parts @ x``."""
    squares = errors**2
    least = max(_JITTER * float(np.average(squares, weights=weights)), 1e-100)
    variances = np.full(len(errors), least / _JITTER)
    for _ in range(_N_STEPS):
        weighted = parts.T * (weights / variances**2)
        solution = non_negative_solution(weighted @ parts, weighted @ (squares - known))
        # Half steps keep every variance away from zero, where the weights would run wild.
        variances = (variances + np.maximum(known + parts @ solution, least)) / 2
    return solution
