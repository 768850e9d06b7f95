"""The maximum-likelihood prior: a linear mixed model with a full covariance."""

from functools import partial

import numpy as np

from sklearn_meta._learning.evidence.design import PriorFit
from sklearn_meta._learning.evidence.profile import Profile, Stacks
from sklearn_meta._learning.lbfgs import Objective, maximise
from sklearn_meta._linalg.ridge import covariance_factor
from sklearn_meta._model.priors import Component
from sklearn_meta._utils.typing import Array

# Directions with less than this share of the features' variance are rounding.
_NULL = 1e-12


def maximise_likelihood(tasks: Stacks, varies: Array, *, max_iter: int, tol: float) -> PriorFit:
    """Fit the mean, the covariance and the noise to features of similar scale, by L-BFGS.

    The mean and the noise are profiled out. The covariance's factor is a square matrix with no
    constraint, so a singular covariance is an ordinary point, which EM would only creep toward.
    Features may be dependent; the mean then has minimum norm. Only the features that ``varies``
    marks enter the covariance.
    """
    gram = tasks.gram()[:-1, :-1] / tasks.n_rows
    basis, rank = orthonormal_basis(gram, varies)
    tasks, width = tasks.in_basis(basis), basis.shape[1]

    best = Profile.of(tasks, np.eye(width, rank) * np.sqrt(0.3 / rank), np.zeros(width))
    best, n_iter, converged = maximise(partial(_around, tasks), best, max_iter, tol)
    factor = basis[:, :rank] @ covariance_factor(best.factor[:rank] @ best.factor[:rank].T)
    component = Component.single(onto_span(gram) @ basis @ best.mean, factor, best.noise)
    uncertainty = best.noise * basis @ np.linalg.solve(best.information, basis.T)
    return PriorFit((component,), best.log_likelihood, uncertainty, n_iter, converged)


def orthonormal_basis(gram: Array, varies: Array) -> tuple[Array, int]:
    """Return combinations whose features are orthonormal, and how many of them vary by task.

    Those come first, so that a covariance factor is a square above rows of zeros.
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
    """Return the projection of coefficients onto the row space of the features."""
    values, vectors = np.linalg.eigh(gram)
    vectors = vectors[:, values > _NULL * np.trace(gram)]
    return vectors @ vectors.T


def _around(tasks: Stacks, start: Profile) -> tuple[Objective[Profile], Array]:
    """Return the log-likelihood around ``start``, with a Hessian near identity, and bounds."""
    (width, rank), origin, n_tasks = (
        start.relative_factor.shape,
        start.relative_factor,
        tasks.n_tasks,
    )
    left = np.linalg.inv(np.linalg.cholesky(start.information[:rank, :rank])) @ np.eye(rank, width)
    # The curvature along a column of the factor is about the share of it that a task determines.
    shares, vectors = np.linalg.eigh(origin.T @ start.information @ origin / n_tasks)
    right = vectors / np.sqrt(np.maximum(shares, 0) + n_tasks**-0.5) @ vectors.T

    def objective(step: Array) -> tuple[Profile, float, Array]:
        relative_factor = origin + left.T @ step.reshape(rank, rank) @ right
        at = Profile.of(tasks, relative_factor, np.zeros(width)) if step.any() else start
        gradient = (
            left @ (at.gradients.T @ at.gradients - at.information) @ at.relative_factor @ right
        )
        return at, at.log_likelihood, gradient.ravel()

    return objective, np.tile([-np.inf, np.inf], (rank**2, 1))
