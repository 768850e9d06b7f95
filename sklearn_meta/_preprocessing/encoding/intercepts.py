"""A rough random-intercept model of the past rows, from one pass over them.

It is not used to predict. It estimates the variance that a missing value or a new level adds, and
initialises the fit of the target encodings.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._utils.typing import Array

# The floor on the noise variance, for a target of unit variance.
LEAST_VARIANCE = 1e-6


def scatter(tasks: Tasks) -> tuple[Any, ...]:
    """Return the sufficient statistics for :meth:`Intercepts.of`, from roughly centred data."""
    rows = np.column_stack([np.ones(len(tasks.y)), tasks.X, tasks.y])
    means, totals = tasks.means(rows), tasks.totals
    within = tasks.weigh(rows - tasks.per_row(means), 0.5)
    products = within.T @ within
    return products, means.T @ means, products + means.T * totals @ means, np.sum(1 / totals)


@dataclass(frozen=True, eq=False)
class Intercepts:
    """A random-intercept fit to the constant, columns and target, each divided by its ``scale``.

    Attributes
    ----------
    scale : ndarray of shape (width + 2,)
        The root mean square of the constant, each column and the target, or 1 where it is zero.
    products : ndarray of shape (width + 2, width + 2)
        The Gram matrix of the scaled constant, columns and target.
    is_task_level : ndarray of shape (width + 2,)
        Whether each is constant within every task.
    slopes : ndarray of shape (width + 1,)
        The coefficients of the constant and the columns, under a ridge penalty of ``noise``.
    covariance : ndarray of shape (width + 1, width + 1)
        The covariance of the slopes, divided by the noise variance.
    noise, ratio : float
        The noise variance, and the variance of the task intercepts divided by it.
    """

    scale: Array
    products: Array
    is_task_level: Array
    slopes: Array
    covariance: Array
    noise: float
    ratio: float

    @classmethod
    def of(cls, within: Array, between: Array, total: Array, inverse_sizes: float) -> "Intercepts":
        """Alternate between the slopes and the two variances, taking tasks as equally large."""
        n_rows, n_tasks = total[0, 0], between[0, 0]
        scale = np.sqrt(np.diag(total) / n_rows)
        scale[scale == 0] = 1
        within, between, total = (
            each / scale / scale[:, None] for each in (within, between, total)
        )
        noise, level = 1.0, 1.0
        for _ in range(5):
            gram = within / noise + between / level
            inverse = np.linalg.inv(gram[:-1, :-1] + np.eye(len(gram) - 1))
            contrast = np.append(-inverse @ gram[:-1, -1], 1)
            spare_rows = n_rows - n_tasks - np.vdot(inverse, within[:-1, :-1]) / noise
            spare_tasks = n_tasks - np.vdot(inverse, between[:-1, :-1]) / level
            noise, ratio = variances(
                (contrast @ within @ contrast, spare_rows),
                (contrast @ between @ contrast, spare_tasks),
                inverse_sizes / n_tasks,
            )
            level = noise * (ratio + inverse_sizes / n_tasks)
        is_task_level = np.diag(within) < 1e-20 * n_rows
        return cls(scale, total, is_task_level, -contrast[:-1], inverse / noise, noise, ratio)


def variances(
    within: tuple[float, float], between: tuple[float, float], inverse_size: float
) -> tuple[float, float]:
    """Return ``noise`` and ``ratio`` from sums of squares and their degrees of freedom.

    ``within`` is that pair for the residuals within tasks, ``between`` for the tasks' mean
    residuals.
    """
    of_means = between[0] / max(between[1], 1)
    noise = max(
        within[0] / within[1] if within[1] >= 1 else of_means / inverse_size, LEAST_VARIANCE
    )
    return noise, max(of_means / noise - inverse_size, 0)
