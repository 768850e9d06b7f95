"""Blend the forecasts of some episodes, and learn to correct what error is left."""

import numpy as np
from sklearn.tree import ExtraTreeRegressor

from sklearn_meta._features.folds import Folds
from sklearn_meta._features.pooled import Forest
from sklearn_meta._learning.forecast.episodes import Episodes
from sklearn_meta._linalg.blend import blend
from sklearn_meta._linalg.clusters import GRID, snap
from sklearn_meta._model.forecast.correction import Correction, nearness, starting_points
from sklearn_meta._utils.typing import Array

_N_ROUNDS, _LEAF, _MAX_FEATURES = 6, 10, 16
# The approximate ratio between successive horizons at which weights are fitted.
_RATIO = 4
# Shares fitted on few tasks generalise badly, so they are shrunk to defaults worth ten tasks.
_USUAL_SHARES, _USUAL_TASKS = np.array([0, 0.5, 0.5]), 10


def _knots(horizon: Array) -> Array:
    """Return horizons that occur, from a short one to a long one in nearly equal ratios."""
    logs, first = np.unique(snap(np.log(horizon)), return_index=True)
    low, high = np.quantile(snap(np.log(horizon)), [0.05, 0.95])
    wanted = np.linspace(low, high, 1 + int(np.ceil((high - low) / np.log(_RATIO))))
    return horizon[first[np.unique(np.searchsorted(logs, wanted))]]


def _blends(errors: Array, weights: Array, task: Array, usual: Array, pull: float) -> Array:
    """Return blending coefficients for the predictors, one set for each column of ``weights``.

    They are shrunk towards ``usual``, which is worth ``pull`` tasks. The data count as their
    effective number of tasks, which is small if a few tasks make most of the error.
    """
    blends = []
    for each in weights.T:
        losses = np.bincount(task, each * (errors @ usual) ** 2) + 1e-100
        n_telling = losses.sum() ** 2 / (losses @ losses)
        blends.append(blend((errors.T * each) @ errors, usual, pull / n_telling))
    return np.array(blends)


def _forest(
    rows: Array, target: Array, weights: Array, folds: Array, rng: np.random.Generator
) -> tuple[Forest, Array]:
    """Return a forest whose trees each leave out one fold, and its out-of-fold predictions."""
    cells, target, crossed, trees = snap(rows).astype(np.float32), snap(target), 0 * target, []
    for held in [folds == fold for fold in range(folds.max() + 1)] * _N_ROUNDS:
        tree = ExtraTreeRegressor(
            min_samples_leaf=_LEAF, max_features=_MAX_FEATURES, random_state=rng.integers(2**31)
        )
        trees.append(tree.fit(cells[~held], target[~held], weights[~held], check_input=False))
        crossed[held] += tree.predict(cells[held], check_input=False) / _N_ROUNDS
    return Forest.of(np.zeros(rows.shape[1]), trees, _N_ROUNDS), crossed


def fit_correction(
    episodes: Episodes, folds: Folds, rng: np.random.Generator
) -> tuple[Correction, Array]:
    """Return the correction, and its errors when each task is held out from the forests."""
    outlook, y = episodes.outlook, episodes.y[:, None]
    task = np.unique(episodes.task, return_inverse=True)[1]
    labels = np.unique(folds.labels[episodes.task], return_inverse=True)[1]
    # The few tasks that move on in time may all share a fold.
    labels = labels if labels.any() else task % folds.count
    horizons = _knots(outlook.horizon)
    near, n_forecasts = nearness(outlook.horizon, horizons), outlook.forecasts.shape[1]
    weights, alike = near * episodes.weights[:, None], np.full(n_forecasts, 1 / n_forecasts)

    mixing = _blends(outlook.forecasts - y, weights, task, alike, pull=1)
    left = y - starting_points(outlook, near @ mixing)
    sizes = np.sqrt(weights.T @ left**2 / weights.sum(axis=0)[:, None]) + GRID
    forests, errors = [], [-left[:, 0]]
    for target, size in zip(left.T, (near @ sizes).T, strict=True):
        forest, crossed = _forest(outlook.description, target / size, episodes.weights, labels, rng)
        forests.append(forest)
        errors.append(size * crossed - target)
    shares = _blends(np.transpose(errors), weights, task, _USUAL_SHARES, _USUAL_TASKS)
    correction = Correction(horizons, mixing, sizes, tuple(forests), shares)
    return correction, np.sum(np.transpose(errors) * (near @ shares), axis=1)
