"""One model for all tasks, whose prediction becomes a feature.

It is cross-fitted: a past task's feature comes from a model that never saw that task, as a new
task's will. Otherwise the prior would trust the feature too much.
"""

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
from sklearn_meta._features.trend import slopes_by_fold
from sklearn_meta._linalg.clusters import GRID, snap
from sklearn_meta._persistence.parts import Frozen, Part
from sklearn_meta._utils.checks import weight_argument
from sklearn_meta._utils.typing import Array

# A lone task has no folds, so its rows are split into this many.
_ROW_FOLDS = 5
# Each round grows one tree without each fold. On few rows trees are noisy but cheap, so rounds are
# added, within these bounds, until rounds times rows reaches _ROWS_IN_ALL.
_N_ROUNDS, _MOST_ROUNDS, _ROWS_IN_ALL = 8, 16, 64_000
# A split tries this many columns at most, which bounds the fit time on wide tables.
_MAX_FEATURES = 20
# Checking which rows have reached a leaf costs as much as a step, so it is done every few steps.
_ROWS_AT_ONCE, _STEPS_AT_ONCE = 2048, 5


class Forest(Frozen, tag="forest"):
    """A linear trend plus the mean of some trees, which are held as flat arrays of nodes.

    Node ``i`` sends a row ``x`` to its second successor if ``x[columns[i]] > values[i]``.
    A leaf has a negative column, the prediction as its value, and itself as both successors. On a
    few rows, walking all the trees at once from their ``roots`` is much faster than a call to each.
    Any ``by_fold`` holds the trend's slopes without each fold, and ``slopes`` is then their mean.
    """

    slopes: Array
    roots: Array
    columns: Array
    values: Array
    successors: Array
    n_rounds: int = _N_ROUNDS
    by_fold: Array | None = None

    @classmethod
    def of(cls, slopes: Array, trees: list[ExtraTreeRegressor], n_rounds: int) -> "Forest":
        """Flatten fitted trees, which come in rounds of one for each fold."""
        roots = np.cumsum([0] + [tree.tree_.node_count for tree in trees[:-1]])
        columns, values, successors = [], [], []
        for root, nodes in zip(roots, (tree.tree_ for tree in trees), strict=True):
            columns.append(nodes.feature.astype(np.int16))
            # Rows are snapped to a grid, so a threshold can move down to it and fit in 32 bits.
            thresholds = np.floor(nodes.threshold / GRID) * GRID
            numbers = np.where(nodes.feature < 0, nodes.value[:, 0, 0], thresholds)
            values.append(numbers.astype(np.float32))
            pairs = np.column_stack([nodes.children_left, nodes.children_right])
            pairs = np.where(pairs < 0, np.arange(len(pairs))[:, None], pairs)
            successors.append((root + pairs).astype(np.int32))
        flat = np.concatenate(columns), np.concatenate(values), np.concatenate(successors)
        return cls(slopes, roots, *flat, n_rounds)

    def __call__(self, X: Array) -> Array:
        """Predict standardised rows. Columns after those that it was fitted on are ignored."""
        predictions = X[:, : len(self.slopes)] @ self.slopes
        for start in range(0, len(X), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            found = self.values.take(self._leaves(snap(X[rows])))
            predictions[rows] += found.sum(axis=0, dtype=float) / len(found)
        return predictions

    def without(self, fold: int) -> "Forest":
        """Return the trend and the trees that never saw the tasks of one fold."""
        slopes = self.slopes if self.by_fold is None else self.by_fold[fold]
        return replace(self, slopes=slopes, roots=self.roots.reshape(self.n_rounds, -1)[:, fold])

    def _leaves(self, X: Array) -> Array:
        cells, successors = X.ravel(), self.successors.ravel()
        # Tree by tree, so that each one's nodes stay in cache.
        nodes = np.repeat(self.roots, len(X))
        starts = np.tile(np.arange(len(X)) * X.shape[1], len(self.roots))
        leaves, walking = np.empty_like(nodes), np.arange(len(nodes))
        while len(walking):
            for _ in range(_STEPS_AT_ONCE):
                found = cells.take(starts + self.columns.take(nodes), mode="clip")
                nodes = successors.take(nodes + nodes + (found > self.values.take(nodes)))
                nodes = nodes.astype(np.intp)
            leaves[walking], left = nodes, (self.columns.take(nodes) >= 0).nonzero()[0]
            walking, nodes, starts = walking.take(left), nodes.take(left), starts.take(left)
        return leaves.reshape(-1, len(X))


class PooledRegressor(Part, tag="pooled_regressor"):
    """The user's fitted regressor, and its clones that were fitted without each fold."""

    regressor: Any
    by_fold: tuple[Any, ...] = ()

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
        return predictions.ravel()


@dataclass(frozen=True, eq=False)
class PooledFit:
    """A pooled model, and its out-of-fold prediction for each row."""

    model: Forest | PooledRegressor
    crossed: Array


def fit_forest(
    tasks: Tasks, folds: Folds, rng: np.random.Generator, n_jobs: int | None
) -> PooledFit:
    """Grow extremely randomised trees on standardised tasks, each without one fold of them."""
    X, y, cells = tasks.X, tasks.y, snap(tasks.X).astype(np.float32)
    # All rounds share the folds. Fresh folds would average to leave-one-task-out, which leaks a
    # task's own targets where tasks share their rows.
    masks, total, trees = held_out_rows(tasks, folds, rng), np.zeros(len(y)), []
    slopes = slopes_by_fold(tasks, masks)
    trends = slopes @ X.T
    trend = np.sum(trends, axis=0, where=masks)
    n_rounds = min(max(_ROWS_IN_ALL // len(y), _N_ROUNDS), _MOST_ROUNDS)

    def grow(target: Array, held: Array, seed: int) -> ExtraTreeRegressor:
        tree = ExtraTreeRegressor(
            min_samples_leaf=3, max_features=min(X.shape[1], _MAX_FEATURES), random_state=seed
        )
        weights = None if tasks.weights is None else tasks.weights[~held]
        return tree.fit(cells[~held], target[~held], sample_weight=weights, check_input=False)

    unchecked = config_context(skip_parameter_validation=True)
    with unchecked, Parallel(n_jobs, require="sharedmem") as parallel:
        for done in range(n_rounds):
            # Estimate task intercepts from the residuals of the trees so far, so that they do not
            # absorb the effect of the task's columns.
            target = y - task_levels(y - trend - total / max(done, 1), tasks)
            grown = parallel(
                delayed(grow)(snap(target - own), held, rng.integers(2**31))
                for own, held in zip(trends, masks, strict=True)
            )
            for tree, held in zip(grown, masks, strict=True):
                total[held] += tree.predict(cells[held], check_input=False)
            trees += grown
    forest = replace(Forest.of(slopes.mean(axis=0), trees, n_rounds), by_fold=slopes)
    return PooledFit(forest, trend + total / n_rounds)


def fit_regressor(
    regressor: Any, tasks: Tasks, folds: Folds, rng: np.random.Generator, n_jobs: int | None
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
    *models, final = Parallel(n_jobs)(
        delayed(clone(regressor).fit)(
            some.X, some.y, **weight_argument(regressor, some.weights, "mean")
        )
        for some in map(tasks.with_data(snap(X), target).select, kept)
    )
    crossed = np.empty(len(y))
    for model, held in zip(models, masks, strict=True):
        crossed[held] = PooledRegressor(model)(X[held])
    pooled = PooledRegressor(final, tuple(models))
    return PooledFit(pooled, crossed)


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
