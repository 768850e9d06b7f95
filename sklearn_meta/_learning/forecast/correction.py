"""Blend the forecasts of some episodes, and learn to correct what error is left."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.tree import ExtraTreeRegressor

from sklearn_meta._features.forest import Forest
from sklearn_meta._learning.forecast.episodes import Episodes
from sklearn_meta._linalg.blend import blend, variance_parts
from sklearn_meta._linalg.clusters import GRID, snap
from sklearn_meta._model.forecast.correction import Candidate, Correction, nearness
from sklearn_meta._model.forecast.drift import Drift
from sklearn_meta._model.forecast.outlook import LAST_SEASON, LAST_VALUE, POSTERIOR, SERIES
from sklearn_meta._utils.typing import Array

_MAX_FEATURES = 16
# A leaf holds at least this many rows, and this share of all.
_LEAF, _LEAF_SHARE = 5, 8e-4
# The approximate ratio between successive horizons at which weights are fitted.
_RATIO = 4
# Shares fitted on few tasks generalise badly, so they are shrunk to the forests' plain average,
# which is worth this many tasks.
_USUAL_TASKS = 10
# Errors are clipped at these many standard deviations for their mean, and for their variance.
_FARTHEST, _WINSORISED = 6.0, 5.0


@dataclass(frozen=True)
class Recipe:
    """Which forecasts to blend, and which other ones get trees of their own.

    For the blends and the trees, errors are clipped at ``clip`` standard deviations. A forest has
    ``n_rounds`` trees without each fold.
    """

    blended: tuple[int, ...]
    others: tuple[int, ...]
    clip: float
    n_rounds: int


# The last value is unaffected if a model extrapolates badly from a task's first rows.
WITHIN = Recipe((LAST_VALUE, SERIES, POSTERIOR), (LAST_VALUE,), _FARTHEST, 14)
# In backtests one shock may hit all tasks, so large errors are less likely to recur.
BEYOND = Recipe((LAST_VALUE, SERIES, LAST_SEASON), (), 2.0, 8)
BEYOND_WITH_POSTERIOR = replace(BEYOND, blended=(*BEYOND.blended, POSTERIOR))


def _knots(horizon: Array) -> Array:
    """Return horizons that occur, from a short one to a long one in nearly equal ratios."""
    logs, first = np.unique(snap(np.log(horizon)), return_index=True)
    low, high = np.quantile(snap(np.log(horizon)), [0.05, 0.95])
    wanted = np.linspace(low, high, 1 + int(np.ceil((high - low) / np.log(_RATIO))))
    return horizon[first[np.unique(np.searchsorted(logs, wanted))]]


def _typical(errors: Array, weights: Array) -> Array:
    """Return the root mean square of winsorised errors, under each column of ``weights``."""
    squares, shares = np.full(weights.shape[1], np.inf), weights / weights.sum(axis=0)
    for _ in range(3):
        squares = np.sum(
            shares * np.minimum(errors[:, None] ** 2, _WINSORISED**2 * squares), axis=0
        )
    return np.sqrt(squares) + GRID**2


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
    rows: Array,
    target: Array,
    weights: Array,
    folds: Array,
    n_rounds: int,
    rng: np.random.Generator,
) -> tuple[Forest, Array]:
    """Return a forest whose trees each leave out one fold, and its out-of-fold predictions."""
    cells, target, crossed, trees = snap(rows).astype(np.float32), snap(target), 0 * target, []
    leaf = max(_LEAF, int(_LEAF_SHARE * len(target)))
    for held in [folds == fold for fold in range(folds.max() + 1)] * n_rounds:
        tree = ExtraTreeRegressor(
            min_samples_leaf=leaf, max_features=_MAX_FEATURES, random_state=rng.integers(2**31)
        )
        trees.append(tree.fit(cells, target, weights * ~held, check_input=False))
        crossed[held] += tree.predict(cells[held], check_input=False) / n_rounds
    return Forest.of(np.zeros(rows.shape[1]), trees, n_rounds), crossed


def fit_correction(
    episodes: Episodes, task: Array, folds: Array, recipe: Recipe, rng: np.random.Generator
) -> tuple[Correction, Array, Array]:
    """Return the correction, and its errors when each of the ``folds`` is held out from the trees.

    The errors come divided by the tasks' volatilities and clipped, and then as they are.
    """
    outlook, weights = episodes.outlook, episodes.weights
    horizons, errors = _knots(outlook.horizon), outlook.forecasts - episodes.y[:, None]
    near, units = nearness(outlook.horizon, horizons), np.eye(errors.shape[1])
    by_horizon, blended = near * weights[:, None], units[list(recipe.blended)]
    # A few wild rows must not decide the blends.
    limits = recipe.clip * near @ _typical(errors[:, SERIES], by_horizon)
    robust = by_horizon / np.maximum(np.abs(errors[:, SERIES]) / limits, 1)[:, None] ** 2

    alike = np.full(len(blended), 1 / len(blended))
    mixing = _blends(errors @ blended.T, robust, task, alike, pull=1) @ blended
    candidates, found = [Candidate(mixing)], [np.sum(errors * (near @ mixing), axis=1)]
    for start in [mixing, *(0 * mixing + units[other] for other in recipe.others)]:
        sizes = _typical(left := np.sum(errors * (near @ start), axis=1), by_horizon)
        target, far = (np.clip(-left / (near @ sizes), -c, c) for c in (recipe.clip, _FARTHEST))
        # Clipping would move the mean of skewed errors, so that is put back.
        target += np.average(far - target, weights=weights)
        forest, crossed = _forest(outlook.description, target, weights, folds, recipe.n_rounds, rng)
        candidates.append(Candidate(start, forest, sizes))
        found.append(left + crossed * (near @ sizes))
    errors, usual = np.transpose(found), np.sign(np.arange(len(found))) / (len(found) - 1)
    shares = _blends(errors, robust, task, usual, _USUAL_TASKS)

    left = (plain := np.sum(errors * (near @ shares), axis=1)) / outlook.volatility
    limits = _WINSORISED * near @ _typical(left, by_horizon)
    correction = Correction(horizons, tuple(candidates), shares, np.zeros(5))
    return correction, np.clip(left, -limits, limits), plain


def with_variances(
    correction: Correction, episodes: Episodes, errors: Array, known: Array | float = 0.0
) -> Correction:
    """Add the likeliest variances of those errors, beside a ``known`` part."""
    outlook = episodes.outlook
    parts = episodes.variances / outlook.volatility**2, outlook.variance + outlook.noise
    table = np.column_stack([*parts, Drift.parts(outlook.horizon)])
    return replace(correction, variances=variance_parts(table, errors, episodes.weights, known))
