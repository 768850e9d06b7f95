"""The maximum-likelihood prior: a linear mixed model with a full covariance."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from sklearn_meta._core.evidence import Evidence, TaskStacks, square_root
from sklearn_meta._core.priors import GaussianPrior

# L-BFGS restarts after this many iterations, in coordinates that suit the point it has reached.
_ROUND = 30


@dataclass(frozen=True, eq=False)
class Maximum:
    """The prior of greatest likelihood, and how the search for it went."""

    prior: GaussianPrior
    log_likelihood: float
    n_iter: int
    converged: bool


def maximise_likelihood(tasks: TaskStacks, *, max_iter: int, tol: float) -> Maximum:
    """Fit the mean, the covariance and the noise by maximum likelihood.

    The mean and the noise are profiled out. The root is a square matrix with no constraint, so a
    singular covariance is an ordinary point, which EM would only creep toward.

    Parameters
    ----------
    tasks : TaskStacks
        Past tasks, with features of similar scale. They may be linearly dependent.
    max_iter : int
        Most L-BFGS iterations.
    tol : float
        Size of the gradient's entries at convergence, with the root measured in roughly its
        standard errors.

    Returns
    -------
    Maximum
        The mean and the covariance lie in the span of the rows.
    """
    values, vectors = np.linalg.eigh(tasks.gram()[:-1, :-1] / tasks.sizes.sum())
    keep = values > 1e-12 * values[-1]
    basis = vectors[:, keep] / np.sqrt(values[keep])
    tasks, width = tasks.in_basis(basis), basis.shape[1]

    best = Evidence.of(tasks, np.eye(width) * np.sqrt(0.3 / width), np.zeros(width))
    n_iter, converged = 0, False
    while n_iter < max_iter and not converged:
        best, n_steps, converged = _climb(tasks, best, min(_ROUND, max_iter - n_iter), tol)
        n_iter += n_steps
    factor = basis @ square_root(best.factor @ best.factor.T)
    prior = GaussianPrior(basis @ best.mean, factor, best.noise, 1.0, 0, 1.0)
    return Maximum(prior, best.log_likelihood, n_iter, converged)


def _climb(
    tasks: TaskStacks, start: Evidence, max_iter: int, tol: float
) -> tuple[Evidence, int, bool]:
    """Run L-BFGS in coordinates where the curvature at the start is about the identity."""
    width, best = tasks.width, start
    left = np.linalg.inv(np.linalg.cholesky(start.information))
    # The curvature along a column of the root is about the share of it that a task determines.
    n_tasks = len(tasks.sizes)
    shares, vectors = np.linalg.eigh(start.root.T @ start.information @ start.root / n_tasks)
    right = vectors / np.sqrt(np.maximum(shares, 0) + n_tasks**-0.5) @ vectors.T

    def gradient(at: Evidence) -> np.ndarray:
        return (left @ (at.information - at.pulls.T @ at.pulls) @ at.root @ right).ravel()

    def loss(step: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        root = start.root + left.T @ step.reshape(width, width) @ right
        at = Evidence.of(tasks, root, np.zeros(width)) if step.any() else start
        if at.log_likelihood > best.log_likelihood:
            best = at
        return -at.log_likelihood, gradient(at)

    # The coordinates go stale as the root moves, so only fresh ones can confirm convergence.
    if np.abs(gradient(start)).max() <= 3 * tol:
        return start, 1, True
    options = {"maxiter": max_iter, "ftol": 0, "gtol": tol}
    result = minimize(loss, np.zeros(width**2), jac=True, method="L-BFGS-B", options=options)
    # Rounding can stall the line search first. That counts only if a fresh start gains nothing.
    stalled = result.status != 1 and best.log_likelihood - start.log_likelihood < tol**2
    return best, max(result.nit, 1), bool(stalled)
