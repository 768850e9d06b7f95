"""The pooled model of a wide table. Shared slopes need no covariance, so every column gets one."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._features.centring import Centred, reliabilities
from sklearn_meta._features.forest import Forest
from sklearn_meta._features.pooled import PooledFit, PooledRegressor
from sklearn_meta._features.trend import wide_slopes_by_fold
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._preprocessing.summaries import Moments, absolute_deviations, departure_scales
from sklearn_meta._utils.typing import Array, Matrix

# The conjugate gradients of a first fit, which only has to show the tasks' levels, and of the rest.
_ROUGH_STEPS, _STEPS = 8, 40
# The prior standard deviation of a selected column's slope may be this many times the others'.
_FAVOUR = 30


class WidePooled(Frozen, tag="wide_pooled"):
    """A linear trend in all columns, plus any model of the ``rest`` on the projected ones.

    It is the mean of the trends without each fold, which are the rows of ``slopes``.
    """

    center: Array
    slopes: Array
    rest: Forest | PooledRegressor | None

    def __call__(self, rows: Matrix, X: Array) -> Array:
        """Predict rows, given also their standardised projection."""
        slopes = self.slopes.mean(axis=0)
        return rows @ slopes - self.center @ slopes + (0 if self.rest is None else self.rest(X))

    def without(self, fold: int) -> "WidePooled":
        """Return the model without the tasks of one fold."""
        rest = None if self.rest is None else self.rest.without(fold)
        return replace(self, slopes=self.slopes[fold : fold + 1], rest=rest)


def fit_wide(
    rows: Matrix,
    projected: Tasks,
    is_selected: Array,
    masks: Array,
    fit_rest: Callable[[Tasks], PooledFit] | None,
) -> tuple[WidePooled, Array]:
    """Return the model, and its out-of-fold prediction for each row."""
    tasks, moments = projected.with_data(rows, projected.y), Moments.of(rows, projected.weights)
    scales = departure_scales(moments, absolute_deviations(rows, moments.mean, tasks.weights))

    def crossed(slopes: Array) -> Array:
        return np.sum(rows @ slopes.T - slopes @ moments.mean, axis=1, where=masks.T)

    centred = Centred(tasks, moments, reliabilities(tasks.y, tasks))
    rough, _ = wide_slopes_by_fold(centred, scales, masks, _ROUGH_STEPS)
    centred = replace(centred, reliabilities=reliabilities(tasks.y - crossed(rough), tasks))
    favoured = [scales * _FAVOUR**is_selected] if is_selected.any() else []
    fits = (wide_slopes_by_fold(centred, each, masks, _STEPS) for each in [scales, *favoured])
    slopes, _ = min(fits, key=lambda fit: fit[1])
    trend = crossed(slopes)
    if fit_rest is None:
        return WidePooled(moments.mean, slopes, None), trend
    rest = fit_rest(projected.with_data(projected.X, tasks.y - trend))
    return WidePooled(moments.mean, slopes, rest.model), trend + rest.crossed
