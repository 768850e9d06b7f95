"""One model for all tasks, whose prediction becomes a feature.

It is cross-fitted: a past task's feature comes from a model that never saw that task, as a new
task's will. Otherwise the prior would trust the feature too much.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone
from sklearn.tree import ExtraTreeRegressor
from sklearn.utils.parallel import Parallel, delayed

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._features.centring import reliabilities
from sklearn_meta._features.folds import Folds
from sklearn_meta._features.forest import Forest, shrinking
from sklearn_meta._features.trend import slopes_by_fold
from sklearn_meta._linalg.clusters import snap
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.checks import weight_argument
from sklearn_meta._utils.parallel import in_rounds
from sklearn_meta._utils.progress import Tracker, untracked
from sklearn_meta._utils.typing import Array

# A lone task has no folds, so its rows are split into this many.
_ROW_FOLDS = 5
# Each round grows one tree without each fold. The rounds are doubled while rounds times rows are
# few, or while the last doubling removed this share of the out-of-fold error for each round so far.
# Only a table of few rows gets the last doubling.
_ROUNDS, _FEW_ROWS, _GAIN = (1, 2, 4, 8, 16), 10_000, 0.007
# A split tries this many columns at most, which bounds the fit time on wide tables.
_MAX_FEATURES = 20
# The amounts of hierarchical shrinkage that are tried, in rows.
_SHRINKAGES = (0, 10, 30, 100, 300)
# A column is rare if one fold has this share of its variation within tasks.
_MOSTLY = 0.7


class PooledRegressor(Frozen, tag="pooled_regressor"):
    """The user's fitted regressor plus any ``slopes``, and its clones without each fold."""

    regressor: Any
    by_fold: tuple[Any, ...] = ()
    slopes: Array | None = None

    def without(self, fold: int) -> "PooledRegressor":
        """Return the clone that never saw the tasks of one fold."""
        return PooledRegressor(self.by_fold[fold])

    def __call__(self, X: Array) -> Array:
        """Predict standardised rows."""
        predictions = np.asarray(self.regressor.predict(snap(X)), dtype=float)
        if predictions.size != len(X) or not np.isfinite(predictions).all():
            raise ValueError(
                f"mean must predict one finite number for each of {len(X)} rows, but "
                f"{type(self.regressor).__name__} gave shape {predictions.shape} with "
                f"{np.sum(~np.isfinite(predictions))} not finite. Use another regressor."
            )
        return predictions.ravel() + (0 if self.slopes is None else X @ self.slopes)


@dataclass(frozen=True, eq=False)
class PooledFit:
    """A pooled model, and its out-of-fold prediction for each row."""

    model: Forest | PooledRegressor
    crossed: Array


def fit_forest(
    tasks: Tasks,
    folds: Folds,
    rng: np.random.Generator,
    n_jobs: int | None,
    track: Tracker = untracked,
) -> PooledFit:
    """Grow extremely randomised trees on standardised tasks, each without one fold of them."""
    X, y, cells = tasks.X, tasks.y, snap(tasks.X).astype(np.float32)
    # All rounds share the folds. Fresh folds would average to leave-one-task-out, which leaks a
    # task's own targets where tasks share their rows.
    masks = held_out_rows(tasks, folds, rng)
    slopes = slopes_by_fold(tasks, masks)
    trends = slopes @ X.T
    trend = np.sum(trends, axis=0, where=masks)
    line = slopes.mean(axis=0)
    line += _rare_slopes(tasks, masks, trend - X @ line)

    def grow(order: Array, target: Array, fold: int, seed: int) -> tuple[ExtraTreeRegressor, Array]:
        """Return a tree without a fold, and the leaves that the fold's rows reach."""
        tree = ExtraTreeRegressor(
            min_samples_leaf=3, max_features=min(X.shape[1], _MAX_FEATURES), random_state=seed
        )
        held, own = masks[fold], snap(target - trends[fold])
        rows = order[~held[order]]
        weights = None if tasks.weights is None else tasks.weights[rows]
        tree.fit(np.asfortranarray(cells[rows]), own[rows], weights, check_input=False)
        return tree, tree.apply(cells[held], check_input=False)

    def error(fit: PooledFit) -> float:
        return float(tasks.counts @ (y - fit.crossed - task_levels(y - fit.crossed, tasks)) ** 2)

    def doubling(parallel: Parallel) -> Iterator[PooledFit]:
        grown: list[tuple[ExtraTreeRegressor, Array]] = []
        crossed, before, order = trend, np.inf, np.arange(len(y))
        for n_rounds in sizes:
            # Estimate task intercepts from the residuals of the trees so far, so that they do not
            # absorb the effect of the task's columns.
            target = y - task_levels(y - crossed, tasks)
            new = np.arange(len(grown), n_rounds * len(masks)) % len(masks)
            grown += parallel(delayed(grow)(order, target, i, rng.integers(2**31)) for i in new)
            forest = Forest.of(line, [tree for tree, _ in grown], n_rounds)
            shrunk = _shrunk_fits(replace(forest, by_fold=slopes), grown, masks, trend)
            errors = [error(shrunk(each)) for each in _SHRINKAGES]
            # A fold's own trees were tried, but the whole forest averages those of all folds.
            shrinkage = _SHRINKAGES[np.argmin(errors)] // len(masks)
            yield (fit := shrunk(shrinkage))
            if n_rounds * len(y) >= _FEW_ROWS and min(errors) > (1 - _GAIN * n_rounds) * before:
                return
            crossed, before = fit.crossed, min(errors)
            # Trees on a large table grow faster when similar rows are near each other in memory.
            order = np.argsort(grown[0][0].apply(cells, check_input=False), kind="stable")

    sizes = _ROUNDS if len(y) < _FEW_ROWS else _ROUNDS[:-1]
    unchecked = config_context(skip_parameter_validation=True)
    with unchecked, Parallel(n_jobs, require="sharedmem") as parallel:
        return deque(track(doubling(parallel), "grow trees", len(sizes)), maxlen=1).pop()


def _shrunk_fits(
    forest: Forest, grown: list[tuple[ExtraTreeRegressor, Array]], masks: Array, trend: Array
) -> Callable[[float], PooledFit]:
    """Return the fit as a function of the shrinkage, given the trees and the rows' leaves."""
    leaves = np.empty((forest.n_rounds, len(trend)), dtype=np.intp)
    for index, (root, (_, reached)) in enumerate(zip(forest.roots, grown, strict=True)):
        leaves[index // len(masks), masks[index % len(masks)]] = root + reached
    shrunk = shrinking(forest, [tree for tree, _ in grown])

    def fit(shrinkage: float) -> PooledFit:
        model = shrunk(shrinkage)
        return PooledFit(model, trend + model.values[leaves].mean(axis=0, dtype=float))

    return fit


def fit_regressor(
    regressor: Any,
    tasks: Tasks,
    folds: Folds,
    rng: np.random.Generator,
    n_jobs: int | None,
    track: Tracker = untracked,
) -> PooledFit:
    """Fit clones of a regressor to targets less task intercepts: without each fold, and to all."""
    X, y = tasks.X, tasks.y
    regressor = clone(regressor)
    for name, value in regressor.get_params().items():
        if name.split("__")[-1] == "random_state" and value is None:
            regressor.set_params(**{name: int(rng.integers(2**31))})
    target = snap(y - task_levels(y - X @ within_slopes(tasks), tasks))
    masks = held_out_rows(tasks, folds, rng)
    kept = (np.flatnonzero(~held) for held in (*masks, np.zeros(len(y), dtype=bool)))
    calls = (
        delayed(clone(regressor).fit)(
            some.X, some.y, **weight_argument(regressor, some.weights, "mean")
        )
        for some in map(tasks.with_data(snap(X), target).select, kept)
    )
    *models, final = track(in_rounds(calls, n_jobs), "fit the mean", len(masks) + 1)
    crossed = np.empty(len(y))
    for model, held in zip(models, masks, strict=True):
        crossed[held] = PooledRegressor(model)(X[held])
    slopes = _rare_slopes(tasks, masks, crossed - PooledRegressor(final)(X))
    return PooledFit(PooledRegressor(final, tuple(models), slopes), crossed)


def _rare_slopes(tasks: Tasks, masks: Array, gaps: Array) -> Array:
    """Return slopes that close the ``gaps`` from a whole model to its out-of-fold predictions.

    They are zero unless a column varies mostly in one fold. That fold's predictions lack its
    effect, so the prior learns it, and a new row would get it again from the whole model.
    """
    squares, slopes = masks @ tasks.weigh(tasks.within(tasks.X) ** 2), np.zeros(tasks.X.shape[1])
    is_rare = squares.max(axis=0) > _MOSTLY * squares.sum(axis=0)
    slopes[is_rare] = within_slopes(tasks.with_data(tasks.X[:, is_rare], gaps))
    return slopes


def held_out_rows(tasks: Tasks, folds: Folds, rng: np.random.Generator) -> Array:
    """Return a mask of the held-out rows, shaped (folds, rows)."""
    if len(tasks) > 1:
        return folds.masks(len(tasks))[:, tasks.task_of_row]
    n_rows = len(tasks.y)
    return Folds.of(n_rows, _ROW_FOLDS, rng).masks(n_rows)


def within_slopes(tasks: Tasks) -> Array:
    """Return the ridge slopes that all tasks share, when each has its own intercept."""
    centred = tasks.within(tasks.X)
    weighted = tasks.weigh(centred).T
    return np.linalg.solve(weighted @ centred + 10 * np.eye(centred.shape[1]), weighted @ tasks.y)


def task_levels(residuals: Array, tasks: Tasks) -> Array:
    """Return each row's random intercept, with the variances estimated by moments."""
    means = tasks.means(residuals)
    return tasks.per_row((means - means.mean()) * reliabilities(residuals, tasks))
