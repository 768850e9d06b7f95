"""The maximum-likelihood prior: a linear mixed model with a full covariance."""

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from sklearn_meta._learning.evidence.design import PriorFit
from sklearn_meta._learning.evidence.profile import Profile, Stacks
from sklearn_meta._linalg.ridge import covariance_factor
from sklearn_meta._model.priors import Component
from sklearn_meta._utils.typing import Array

# L-BFGS restarts after this many iterations, in coordinates that suit the point it has reached.
_ROUND = 30
# A point within this share of a standard error of the maximum is as good as the maximum.
NEAR = 0.05
# Directions with less than this share of the features' variance are rounding.
_NULL = 1e-12


def maximise_likelihood(tasks: Stacks, varies: Array, *, max_iter: int, tol: float) -> PriorFit:
    """Fit the mean, the covariance and the noise to features of similar scale, by L-BFGS.

    The mean and the noise are profiled out. The root is a square matrix with no constraint, so a
    singular covariance is an ordinary point, which EM would only creep toward. Features may be
    dependent; the mean is then the shortest. Only those that ``varies`` marks enter the covariance.
    ``tol`` bounds the gradient, with the root measured in
    roughly its standard errors.
    """
    gram = tasks.gram()[:-1, :-1] / tasks.n_rows
    basis, rank = orthonormal_basis(gram, varies)
    tasks, width = tasks.in_basis(basis), basis.shape[1]

    best = Profile.of(tasks, np.eye(width, rank) * np.sqrt(0.3 / rank), np.zeros(width))
    n_iter, converged = 0, False
    while n_iter < max_iter and not converged:
        best, n_steps, converged = _climb(tasks, best, min(_ROUND, max_iter - n_iter), tol)
        n_iter += n_steps
    factor = basis[:, :rank] @ covariance_factor(best.factor[:rank] @ best.factor[:rank].T)
    component = Component.single(onto_span(gram) @ basis @ best.mean, factor, best.noise)
    uncertainty = best.noise * basis @ np.linalg.solve(best.information, basis.T)
    return PriorFit((component,), best.log_likelihood, uncertainty, n_iter, converged)


def orthonormal_basis(gram: Array, varies: Array) -> tuple[Array, int]:
    """Return combinations whose features are orthonormal, and how many of them vary by task.

    Those come first, so that a root is a square above rows of zeros.
    """
    leading = _orthonormal(np.eye(len(gram))[:, varies], gram)
    others = (np.eye(len(gram)) - leading @ leading.T @ gram)[:, ~varies]
    return np.hstack([leading, _orthonormal(others, gram)]), leading.shape[1]


def _orthonormal(directions: Array, gram: Array) -> Array:
    """Return combinations of directions whose features are orthonormal, leaving out null ones."""
    values, vectors = np.linalg.eigh(directions.T @ gram @ directions)
    keep = values > _NULL * np.trace(gram)
    return directions @ vectors[:, keep] / np.sqrt(values[keep])


def onto_span(gram: Array) -> Array:
    """Return the projection that removes from coefficients whatever no row can show."""
    values, vectors = np.linalg.eigh(gram)
    vectors = vectors[:, values > _NULL * np.trace(gram)]
    return vectors @ vectors.T


def _climb(tasks: Stacks, start: Profile, max_iter: int, tol: float) -> tuple[Profile, int, bool]:
    """Run L-BFGS in coordinates where the curvature at the start is about the identity."""
    (width, rank), best = start.root.shape, start
    left = np.linalg.inv(np.linalg.cholesky(start.information[:rank, :rank]))
    left = left @ np.eye(rank, width)
    # The curvature along a column of the root is about the share of it that a task determines.
    n_tasks = tasks.n_tasks
    shares, vectors = np.linalg.eigh(start.root.T @ start.information @ start.root / n_tasks)
    right = vectors / np.sqrt(np.maximum(shares, 0) + n_tasks**-0.5) @ vectors.T

    def gradient(at: Profile) -> Array:
        return (left @ (at.information - at.gradients.T @ at.gradients) @ at.root @ right).ravel()

    def loss(step: Array) -> tuple[float, Array]:
        nonlocal best
        root = start.root + left.T @ step.reshape(rank, rank) @ right
        at = Profile.of(tasks, root, np.zeros(width)) if step.any() else start
        if at.log_likelihood > best.log_likelihood:
            best = at
        return -at.log_likelihood, gradient(at)

    # The coordinates go stale as the root moves, so only fresh ones can confirm convergence.
    if np.abs(gradient(start)).max() <= 3 * tol:
        return start, 1, True
    options = {"maxiter": max_iter, "ftol": 0, "gtol": tol}
    result = minimize(loss, np.zeros(rank**2), jac=True, method="L-BFGS-B", options=options)
    # Rounding can stall the line search first. That counts only if a fresh start gains nothing,
    # and is near the maximum.
    stalled = result.status != 1 and best.log_likelihood - start.log_likelihood < tol**2
    return best, max(result.nit, 1), bool(stalled and np.abs(gradient(best)).max() <= NEAR)


def slope_left(result: OptimizeResult, bounds: Array) -> float:
    """Return the largest slope where an optimiser stopped, as far as its bounds leave room."""
    return float(np.abs(np.clip(result.x - result.jac, *bounds.T) - result.x).max())
