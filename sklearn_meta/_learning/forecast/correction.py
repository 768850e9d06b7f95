"""Blend the forecasts of some episodes, and learn to correct what error is left."""

import numpy as np
from sklearn.tree import ExtraTreeRegressor

from sklearn_meta._features.pooled import Forest
from sklearn_meta._learning.forecast.episodes import Episodes
from sklearn_meta._linalg.blend import blend
from sklearn_meta._linalg.clusters import snap
from sklearn_meta._model.forecast.forecaster import Correction
from sklearn_meta._model.forecast.outlook import LAST_VALUE, with_growth
from sklearn_meta._utils.typing import Array

_N_FOLDS, _N_ROUNDS, _LEAF, _MAX_FEATURES = 5, 3, 10, 16
_PENALTIES = (0.003, 0.03, 0.3, 3)
# Of the three forecasts, the linear correction, and the two forests. A few tasks with large errors
# decide the best weights on the past, so these usual ones count as much as forty tasks.
_USUAL, _USUAL_TASKS = np.array([0, 0, 0, 0.25, 0.375, 0.375]), 40


def _products(predictions: Array, episodes: Episodes) -> Array:
    errors = predictions - episodes.y[:, None]
    return (errors.T * episodes.weights) @ errors


def _linear(rows: Array, target: Array, weights: Array, folds: list[Array]) -> tuple[Array, Array]:
    """Return the slopes of the ridge regression that did best held out, and those predictions."""
    features, weights = with_growth(rows), weights / weights.sum()
    sizes = np.sqrt(weights @ features**2) + 1e-9
    both, identity = np.column_stack([features / sizes, target]), np.eye(len(sizes))
    grams = [(both[held].T * weights[held]) @ both[held] for held in folds]

    def solve(gram: Array, penalty: float) -> Array:
        return np.linalg.solve(gram[:-1, :-1] + penalty * identity, gram[:-1, -1]) / sizes

    total, crossed = sum(grams), np.empty((len(_PENALTIES), len(target)))
    for held, gram in zip(folds, grams, strict=True):
        crossed[:, held] = [features[held] @ solve(total - gram, each) for each in _PENALTIES]
    best = np.argmin((crossed - target) ** 2 @ weights)
    return solve(total, _PENALTIES[best]), crossed[best]


def _forest(
    rows: Array, target: Array, weights: Array, folds: list[Array], rng: np.random.Generator
) -> tuple[Forest, Array]:
    """Return trees that each lack a fold, and each row's prediction by those that lack its own."""
    cells, target, crossed, trees = snap(rows).astype(np.float32), snap(target), 0 * target, []
    for held in folds:
        for seed in rng.integers(2**31, size=_N_ROUNDS):
            tree = ExtraTreeRegressor(
                min_samples_leaf=_LEAF, max_features=_MAX_FEATURES, random_state=seed
            )
            trees.append(tree.fit(cells[~held], target[~held], weights[~held], check_input=False))
            crossed[held] += tree.predict(cells[held], check_input=False) / _N_ROUNDS
    return Forest.of(np.zeros(rows.shape[1]), trees), crossed


def fit_correction(episodes: Episodes, rng: np.random.Generator) -> tuple[Correction, Array]:
    """Return the correction, and its errors on tasks that were held out from its parts."""
    forecasts, rows = episodes.outlook.forecasts, episodes.outlook.description
    y, weights, task = episodes.y, episodes.weights, np.unique(episodes.task, return_inverse=True)[1]
    n_tasks, single = task.max() + 1, np.eye(forecasts.shape[1])
    folds = [task % _N_FOLDS == fold for fold in range(min(_N_FOLDS, n_tasks))]
    mixed = blend(_products(forecasts, episodes), single.mean(axis=0), 1 / n_tasks)
    # One forest starts from the last value, so it owes nothing to a model that extrapolates badly.
    bases = np.array([*single, mixed, mixed, single[LAST_VALUE]])
    candidates = forecasts @ bases.T
    left = y[:, None] - candidates[:, len(single) :]
    slopes, by_line = _linear(rows, left[:, 0], weights, folds)
    forests, by_trees = zip(
        *(_forest(rows, target, weights, folds, rng) for target in left.T[1:]), strict=True
    )
    candidates[:, len(single) :] += np.column_stack([by_line, *by_trees])
    shares = blend(_products(candidates, episodes), _USUAL, _USUAL_TASKS / n_tasks)
    ends = rows.min(axis=0), rows.max(axis=0)
    correction = Correction(shares @ bases, shares[-3] * slopes, *ends, forests, shares[-2:])
    return correction, candidates @ shares - y
