"""Target encoding of categories with many levels, as random effects crossed with the tasks.

The model is ``y = X @ slopes + task intercept + sum of the row's level effects + noise``. The task
intercepts are integrated out, which weighs each task's rows by ``W - ratio w w' / (1 + ratio
sum(w))`` for weights ``w`` on the diagonal of ``W``. Every step is a sum over shards, so it runs on
Dask too.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse, stats

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._preprocessing.encoding.intercepts import Intercepts, variances
from sklearn_meta._shards.base import Shards
from sklearn_meta._utils.typing import Array

N_FOLDS = 10
# Rounds of estimating the variances and solving for the effects; enough to nearly converge.
_N_ROUNDS = 3
# Conjugate gradients stop when the residual has fallen by this factor, or after so many steps.
_TOLERANCE, _MAX_STEPS = 1e-3, 30
# A column counts only if its variance is this many standard errors above zero. Its effects would
# otherwise be noise, which standardising would give the weight of a real column.
_SIGNIFICANT = 3
# Task-specific effects matter if they explain this share of the residual variance within tasks.
_OWN_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class Crossed:
    """The crossed random-effects model, in the scaled units of the initial fit ``start``.

    The shards' rows hold the constant and the columns, then a code for each category, then a fold.
    Codes are numbered consecutively across categories, and ``owners`` has the category of each.

    Attributes
    ----------
    variances : ndarray of shape (n_categories,)
        The prior variance of each category's effects.
    information : ndarray of shape (n_codes,)
        The effective weight of each level's rows, after the task intercepts are integrated out.
    solutions : ndarray of shape (width + n_codes, n_systems)
        The slopes and the effects. The last system has all tasks, and any other lacks one fold.
    is_task_level : ndarray of shape (n_categories,)
        Whether each task has only one level.
    """

    start: Intercepts
    owners: Array
    noise: float
    ratio: float
    variances: Array
    information: Array
    solutions: Array
    is_task_level: Any = None

    @property
    def width(self) -> int:
        """The number of slopes."""
        return len(self.start.slopes)

    @property
    def effects(self) -> Array:
        """The effects in each system."""
        return self.solutions[self.width :]

    def posterior_variances(self) -> Array:
        """Return the approximate posterior variance of each effect."""
        prior = self.variances[self.owners]
        return prior / (1 + prior * self.information / self.noise)


def fit_crossed(shards: Shards, start: Intercepts, n_levels: list[int]) -> Crossed:
    """Estimate the variances, then the effects with and without each fold."""
    owners = np.repeat(np.arange(len(n_levels)), n_levels)
    zeros, solution = np.zeros(len(owners)), np.pad(start.slopes, (0, len(owners)))[:, None]
    fit = Crossed(start, owners, start.noise, start.ratio, np.zeros(len(n_levels)), zeros, solution)
    for done in range(_N_ROUNDS + 1):
        fit = _with_variances(shards, fit)
        if not fit.variances.any():
            break
        solutions = fit.solutions.copy()
        solutions[fit.width :] *= fit.variances[owners, None] > 0
        if done == _N_ROUNDS:
            # Restart from zero, so that no fold's effects leak the targets of its own tasks.
            solutions[fit.width :] = 0
            solutions = np.tile(solutions, N_FOLDS + 1)
        fit = _solved(shards, replace(fit, solutions=solutions))
    return fit


def _design(tasks: Tasks, width: int, n_codes: int) -> tuple[Array, Any]:
    codes = tasks.X[:, width:-1].astype(np.intp)
    starts = np.arange(0, codes.size + 1, codes.shape[1])
    cells = np.ones(codes.size), codes.ravel(), starts
    return tasks.X[:, :width], sparse.csr_array(cells, (len(codes), n_codes))


def _weighed(tasks: Tasks, ratio: float, values: Array) -> Array:
    shares = ratio * tasks.totals / (1 + ratio * tasks.totals)
    return tasks.weigh(values - tasks.per_row(shares[:, None] * tasks.means(values)))


def _gradients(width: int, ratio: float, solutions: Array, with_y: bool, tasks: Tasks) -> Any:
    X, Z = _design(tasks, width, len(solutions) - width)
    residuals = with_y * tasks.y[:, None] - X @ solutions[:width] - Z @ solutions[width:]
    weighed = _weighed(tasks, ratio, residuals)
    weighed[:, :-1] *= tasks.X[:, -1:] != np.arange(solutions.shape[1] - 1)
    return (np.vstack([X.T @ weighed, Z.T @ weighed]),)


def _solved(shards: Shards, fit: Crossed) -> Crossed:
    """Solve the mixed-model equations of all systems together, by conjugate gradients."""
    width, prior = fit.width, fit.variances[fit.owners, None]
    penalties = np.vstack([np.full((width, 1), fit.noise), _quotient(fit.noise, prior)])
    inverses = fit.posterior_variances()[:, None] / fit.noise

    def gradients(at: Array, with_y: bool) -> Array:
        step = partial(_gradients, width, fit.ratio, at, with_y)
        return shards.sum(step, "fit effects")[0] - penalties * at

    solutions, residuals = fit.solutions.copy(), gradients(fit.solutions, True)
    directions, sizes, first = 0 * solutions, np.ones(solutions.shape[1]), None
    for _ in range(_MAX_STEPS):
        scaled = np.vstack([fit.start.covariance @ residuals[:width], inverses * residuals[width:]])
        previous, sizes = sizes, np.einsum("ij,ij->j", residuals, scaled)
        first = sizes if first is None else first
        if (sizes <= _TOLERANCE**2 * first).all():
            break
        directions = scaled + _quotient(sizes, previous) * directions
        change = gradients(directions, False)
        lengths = _quotient(sizes, -np.einsum("ij,ij->j", directions, change))
        solutions += lengths * directions
        residuals += lengths * change
    return replace(fit, solutions=solutions)


def _quotient(above: Array | float, below: Array) -> Array:
    return np.divide(above, below, np.zeros(below.shape), where=below > 0)


def _level_sums(width: int, ratio: float, solution: Array, tasks: Tasks) -> Any:
    """Return the sufficient statistics for the variances: sums by level, and residual squares."""
    effects = solution[width:, 0]
    X, Z = _design(tasks, width, len(effects))
    residuals = tasks.y[:, None] - X @ solution[:width] - Z @ solution[width:]
    repeat = partial(np.repeat, repeats=tasks.X.shape[1] - width - 1)
    pairs, place = np.unique(
        repeat(tasks.task_of_row) * len(effects) + Z.indices, return_inverse=True
    )
    task, level = np.divmod(pairs, len(effects))
    counts, totals = np.bincount(place, repeat(tasks.counts)), tasks.totals[task]
    weights = counts - counts**2 * ratio / (1 + ratio * totals)
    scores = (
        np.bincount(place, repeat(_weighed(tasks, ratio, residuals))) + weights * effects[level]
    )
    terms = scores, scores**2, scores**4, weights, weights**2, counts - counts**2 / totals
    by_level = np.array([np.bincount(level, each, len(effects)) for each in terms])
    squares = np.sum(tasks.weigh(tasks.within(residuals) ** 2)), np.sum(tasks.means(residuals) ** 2)
    return (by_level, *squares, tasks.totals.sum(), len(tasks), np.sum(1 / tasks.totals))


def _with_variances(shards: Shards, fit: Crossed) -> Crossed:
    """Estimate a category's variance from pairs of tasks that share a level.

    Under the model, the product of two tasks' scores has the mean ``variance * weight * weight``.
    No row is paired with itself or its own task, so neither noise nor a row id passes for an
    effect.
    """
    step = partial(_level_sums, fit.width, fit.ratio, fit.solutions)
    (by_level, within, between, n_rows, n_tasks, inverse_sizes) = shards.sum(step, "fit effects")
    scores, squares, fourths, weights, squared_weights, within_weights = by_level
    total = partial(np.bincount, fit.owners)
    fit = replace(fit, information=weights, is_task_level=total(within_weights) < 1e-9 * n_rows)
    unknown = fit.posterior_variances() / fit.noise
    # Once a variance is known, these weights make the estimate efficient.
    worth = np.where(unknown > 0, unknown, 1 / (1 + weights)) ** 2
    products = total(worth * (scores**2 - squares))
    error = np.sqrt(2 * total(worth**2 * np.maximum(squares**2 - fourths, 0)))
    expected = total(worth * (weights**2 - squared_weights))
    is_real = (products > _SIGNIFICANT * error) & (expected > 1e-9 * total(worth * weights**2))
    used_within, used = unknown @ within_weights, unknown @ weights
    n_between = fit.start.is_task_level[:-1].sum()
    noise, ratio = variances(
        (within, n_rows - n_tasks - used_within - (fit.width - n_between)),
        (between, n_tasks - (used - used_within) - n_between),
        inverse_sizes / n_tasks,
    )
    return replace(fit, noise=noise, ratio=ratio, variances=_quotient(products * is_real, expected))


def _cell_sums(width: int, solution: Array, tasks: Tasks) -> Any:
    """Sum the squared residuals within tasks, and within each category's levels in each task."""
    X, Z = _design(tasks, width, len(solution) - width)
    residuals, sums = tasks.y - X @ solution[:width] - Z @ solution[width:], []

    def squares(groups: Array, values: Array) -> list[float]:
        place = np.unique(groups, return_inverse=True)[1]
        means = np.bincount(place, values) / np.bincount(place)
        return [np.sum((values - means[place]) ** 2), len(values) - len(means)]

    for codes in Z.indices.reshape(len(X), -1).T:
        cells = tasks.task_of_row * Z.shape[1] + codes
        # Copies of a row, like its weight, say nothing of how well a level's rows agree.
        kept = np.unique(cells + 1j * residuals.round(9), return_index=True)[1]
        sums.append([squares(each[kept], residuals[kept]) for each in (tasks.task_of_row, cells)])
    return (np.array(sums),)


def differ_by_task(shards: Shards, fit: Crossed) -> Array:
    """Mark the categories whose levels clearly act differently in each task, by an F test."""
    (sums,) = shards.sum(partial(_cell_sums, fit.width, fit.solutions[:, -1]), "fit effects")
    (in_tasks, n_in_tasks), (in_cells, n_in_cells) = sums.transpose(1, 2, 0)
    n_between, noise = n_in_tasks - n_in_cells, _quotient(in_cells, n_in_cells)
    ratio = _quotient(_quotient(in_tasks - in_cells, n_between), noise)
    is_clear = stats.f.sf(ratio, n_between, n_in_cells) < stats.norm.sf(_SIGNIFICANT)
    # Each level must come often enough in a task for its effect there to be learned.
    are_repeated = n_in_cells > n_between
    return is_clear & are_repeated & (noise < (1 - _OWN_SHARE) * _quotient(in_tasks, n_in_tasks))
