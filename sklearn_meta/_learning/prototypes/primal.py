"""Prototypes for a kernel with finite features, from sufficient statistics summed over shards."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._features.basis import Basis
from sklearn_meta._learning.prototypes import prototypes
from sklearn_meta._learning.prototypes.setup import Settings
from sklearn_meta._linalg import ridge
from sklearn_meta._model.priors import Component
from sklearn_meta._shards.base import Shards, add
from sklearn_meta._utils.typing import Array


def _weighted(basis: Basis, tasks: Tasks) -> Iterator[tuple[Array, Array, Array, Array | None]]:
    """Yield the positions, features, targets and mean weights of batches of equal-sized tasks.

    Each task's weights are normalised to mean one, so that the tasks share one penalty.
    """
    for positions, rows in tasks.batches(basis.width):
        features, y, scales = _features(basis, tasks, rows), tasks.y[rows], None
        if tasks.weights is not None:
            scales = tasks.weights[rows].mean(axis=1, keepdims=True)
            roots = np.sqrt(tasks.weights[rows] / scales)
            features, y = features * roots[..., None], y * roots
        yield positions, features, y, scales


def _features(basis: Basis, tasks: Tasks, rows: Array) -> Array:
    first, last = rows[0, 0], rows[-1, -1]
    # Shards are sorted by size, so a batch is usually a run of rows that needs no copy.
    index = slice(first, last + 1) if last + 1 - first == rows.size else rows.ravel()
    return basis(tasks.X[index]).reshape(*rows.shape, -1)


def _mean_equations(basis: Basis, lam: float, tasks: Tasks) -> Any:
    response, target = np.zeros((basis.width, basis.width)), np.zeros(basis.width)
    second_moment = np.zeros_like(response)
    for _, features, y, scales in _weighted(basis, tasks):
        A, b = ridge.summed_response(features, y, lam * y.shape[1])
        features = features if scales is None else features * np.sqrt(scales[..., None])
        flat = features.reshape(-1, basis.width)
        response += A
        target += b
        second_moment += flat.T @ flat
    return (response, target, second_moment)


def _fit_each(basis: Basis, mean: Array, lam: float, kappa: float | None, tasks: Tasks) -> Any:
    weights, squares = np.empty((len(tasks), basis.width)), 0.0
    for positions, features, y, scales in _weighted(basis, tasks):
        residuals = y - features @ mean
        weights[positions] = fitted = ridge.coefficients(features, residuals, lam * y.shape[1])
        residuals -= ridge.matvec(features, fitted)
        squares += np.vdot(residuals, residuals if scales is None else scales * residuals)
    if kappa is not None:
        weights *= prototypes.clipping((weights**2).sum(axis=1), kappa)[:, None]
    return (weights.T @ weights, squares, len(tasks), tasks.totals.sum()), weights


def fit_primal(
    shards: Shards,
    basis: Basis,
    settings: Settings,
    lam: float,
    earlier: prototypes.Prototypes | None,
) -> prototypes.Prototypes:
    """Fit the prior mean and the prototypes to tasks in the model's units.

    Earlier tasks count towards the mean in full; their prototypes stay as they were.
    """
    equations: tuple[Any, ...] = ()
    mean = np.zeros(basis.width)
    if not settings.fixed:
        equations = shards.sum(partial(_mean_equations, basis, lam), "fit the prior mean")
        equations = equations if earlier is None else add(earlier.progress[0], equations)
        mean = np.linalg.solve(
            equations[0] + prototypes.MEAN_PENALTY * np.eye(basis.width), equations[1]
        )

    step = partial(_fit_each, basis, mean, lam, settings.kappa)
    sums, weights = shards.sum_and_list(step, "fit prototypes")
    if earlier is not None:
        sums = add(earlier.progress[1], sums)
        if weights is not None:
            weights = None if earlier.weights is None else np.vstack([earlier.weights, weights])
    outer, squares, n_tasks, n_rows = sums
    if settings.fixed:
        gain = prototypes.worst_case_gain(settings, lam, n_tasks)
    else:
        gain = prototypes.unit_gain(np.vdot(outer, equations[2]) / n_rows)
    noise = prototypes.noise_level(squares, n_rows, 0 if settings.fixed else np.trace(equations[0]))
    component = Component.single(mean, ridge.psd_sqrt(gain * outer), noise)
    return prototypes.Prototypes(basis, component, n_tasks, weights, (equations, sums))
