"""Two plain priors that stand by for the cases in which the learned mixture does badly."""

from dataclasses import replace

import numpy as np

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._learning.evidence.design import Design
from sklearn_meta._learning.evidence.profile import NOISE_FLOOR, Profile
from sklearn_meta._learning.evidence.shrunk import Estimate, block_variances, fit_diagonal
from sklearn_meta._model.priors import Component
from sklearn_meta._utils.typing import Array

# At any ordinary weight, the vague prior would explain a mere outlier as a wild task.
_FALLBACK_WEIGHT = 1e-12
_MAX_INTERCEPT_WEIGHT = 0.9
_N_QUERIES = 8


def vague_prior(design: Design) -> Component:
    """Return a prior that takes over when a task's rows rule out all the others.

    Without it, past tasks that are all alike would make the model ignore a new task's rows.
    """
    variances = block_variances(design.stacks, design.blocks.of_mean)
    variances[0] = 10
    mean, factor = np.zeros(len(variances)), np.diag(np.sqrt(variances))
    return Component.of(mean, factor, 1.0, _FALLBACK_WEIGHT)


def intercept_prior(
    design: Design, folds: list[Profile], *, max_iter: int, tol: float
) -> tuple[Component, Estimate]:
    """Fit a linear model with a random intercept, and weigh it for tasks of one row.

    One row says little about a task's slopes. Where tasks lie in different regions, the learned
    prior moves the slopes all the same, and one that moves only the level does better. The
    likelihood of whole tasks does not show this, so the error is measured on held-out tasks.

    Parameters
    ----------
    design : Design
        Past tasks.
    folds : list of Profile
        The learned prior, with task t held out of fit ``t % len(folds)``.
    max_iter, tol : int, float
        As for :func:`fit_diagonal`.

    Returns
    -------
    prior : Component
        In a group of its own. Its weight for one row may be 0.
    fit : Estimate
        How its fit went.
    """
    linear = Design(design.tasks)
    fit = fit_diagonal(linear.stacks, linear.blocks, n_varying=1, max_iter=max_iter, tol=tol)
    labels = np.arange(len(design.tasks)) % len(folds)
    own = [Profile.of(linear.stacks, fit.root, fit.penalty, labels != i) for i in range(len(folds))]
    errors = _one_row_errors(design, folds)
    gains = errors - _one_row_errors(linear, own)
    weight = _cautious_slope(errors, gains, design.tasks)

    at = Profile.of(linear.stacks, fit.root, fit.penalty)
    embed = np.eye(design.stacks.width, linear.stacks.width)
    prior = Component.of(embed @ at.mean, embed @ at.factor, at.noise, _FALLBACK_WEIGHT)
    return replace(prior, one_row_weights=np.array([weight]), groups=np.array([1])), fit


def _cautious_slope(errors: Array, gains: Array, tasks: Tasks) -> float:
    """Return the w that minimises ``|errors - w * gains|``, plus its standard error over tasks.

    This is the one-standard-error rule: the simpler prior gets the benefit of the doubt.
    """
    products, squares = (
        np.add.reduceat((gains * other).sum(axis=1), tasks.offsets[:-1])
        for other in (errors, gains)
    )
    total = squares.sum() + NOISE_FLOOR
    best = products.sum() / total
    standard_error = np.linalg.norm(products - best * squares) / total
    return float(np.clip(best + standard_error, 0, _MAX_INTERCEPT_WEIGHT))


def _one_row_errors(design: Design, folds: list[Profile]) -> Array:
    """Return the weighted errors of predicting, from each row, the next few of its task."""
    tasks, features = design.tasks, np.hstack(design.parts)
    labels = tasks.per_row(np.arange(len(tasks)) % len(folds))
    residuals, scores = design.tasks.y.copy(), np.empty((len(features), folds[0].root.shape[1]))
    for fold, at in enumerate(folds):
        held = labels == fold
        residuals[held] -= features[held] @ at.mean
        scores[held] = features[held] @ at.root
    duals = residuals / (1 + np.einsum("ij,ij->i", scores, scores))

    sizes, starts = tasks.per_row(tasks.sizes), tasks.per_row(tasks.offsets[:-1])
    steps = np.arange(1, _N_QUERIES + 1)[:, None]
    queries = starts + (np.arange(len(features)) - starts + steps) % sizes
    covariances = np.stack([np.einsum("ij,ij->i", scores, scores[rows]) for rows in queries])
    # Every task counts alike, and no row predicts itself.
    shares = (steps < sizes) / (sizes * np.clip(sizes - 1, 1, _N_QUERIES))
    return ((residuals[queries] - covariances * duals) * np.sqrt(shares)).T
