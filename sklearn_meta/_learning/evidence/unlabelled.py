"""The mean for a task with no labelled rows.

The prior's slopes are within-task slopes, which is right once a task's intercept is known. Until
then the columns may predict that intercept, which pooled regressions that ignore tasks capture.
"""

import numpy as np

from sklearn_meta._features.folds import Folds
from sklearn_meta._learning.evidence.design import Design, PriorFit
from sklearn_meta._linalg.blend import blend
from sklearn_meta._model.priors import Component, Unlabelled
from sklearn_meta._utils.typing import Array

# Ridge penalties, with each task weighing one: for the columns alone, and for all features.
_LINEAR_PENALTIES, _FULL_PENALTIES = (0.01, 1, 10), (0.1, 1, 10)
# Smaller mean squared errors are lost in the rounding of the products.
_EXACT = 1e-12


def _pooled_means(gram: Array, n_linear: int) -> list[Array]:
    """Return pooled ridge coefficients for each penalty, given the Gram matrix of ``[F, y]``."""
    width, means = len(gram) - 1, []
    for size, penalties in [(n_linear, _LINEAR_PENALTIES), (width, _FULL_PENALTIES)]:
        for penalty in penalties:
            ridge = np.diag(penalty * (np.arange(size) > 0))
            means.append(np.zeros(width))
            means[-1][:size] = np.linalg.solve(gram[:size, :size] + ridge, gram[:size, -1])
    return means


def _own_mean(components: tuple[Component, ...], gram: Array) -> Array:
    """Return the mean of the single Gaussian, shifted so that it has the targets' total."""
    mean = components[components[0].is_linear].mean.copy()
    mean[0] += gram[0] @ np.append(-mean, 1) / gram[0, 0]
    return mean


def learn_unlabelled(design: Design, folds: Folds, search: PriorFit) -> Unlabelled:
    """Blend the prior mean with pooled ones, and compare its error with the prior mean's."""
    tasks, n_linear = design.tasks, 1 + design.tasks.X.shape[1]
    sqrt_weights, grams = np.sqrt(tasks.counts / tasks.per_row(tasks.totals)), []
    for held in folds.masks(len(tasks))[:, tasks.task_of_row]:
        rows = np.column_stack([part[held] for part in (*design.parts, tasks.y)])
        rows *= sqrt_weights[held, None]
        grams.append(rows.T @ rows)
    total, products = np.sum(grams, axis=0), []

    def candidates(components: tuple[Component, ...], gram: Array) -> Array:
        return np.column_stack([_own_mean(components, gram), *_pooled_means(gram, n_linear)])

    for components, gram in zip(search.held_out, grams, strict=True):
        means = candidates(components, total - gram)
        errors = np.vstack([means, -np.ones(means.shape[1])])
        products.append(errors.T @ gram @ errors)
    errors = np.sum(products, axis=0)
    weights = blend(errors, np.full(len(errors), 1 / len(errors)), 1 / len(tasks))
    mean = candidates(search.components, total) @ weights
    blended, alone = np.maximum([weights @ errors @ weights, errors[0, 0]], _EXACT * len(tasks))
    return Unlabelled(mean, float(np.sqrt(blended / alone)))
