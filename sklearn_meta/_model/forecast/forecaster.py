"""The forecast of a later row, and its spread."""

import numpy as np

from sklearn_meta._features.pooled import Forest
from sklearn_meta._model.forecast.outlook import Outlook, with_growth
from sklearn_meta._model.forecast.series import Series
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array


class Drift(Frozen, tag="drift"):
    """An error that builds up over a lag: a random ``walk``, and an unknown ``slope``."""

    walk: float
    slope: float

    def covariance(self, left: Array, right: Array) -> Array:
        """Return the covariance of that error after two lags."""
        return self.walk * np.minimum(left, right) + self.slope * left * right


class Correction(Frozen, tag="correction"):
    """Weights on an outlook's forecasts; and a linear model and forests that add to them.

    The linear model sees descriptions only between ``low`` and ``high``, where it was learned.
    """

    weights: Array
    slopes: Array
    low: Array
    high: Array
    forests: tuple[Forest, ...]
    forest_weights: Array

    def __call__(self, outlook: Outlook) -> Array:
        """Return the corrected forecasts."""
        blend = outlook.forecasts @ self.weights
        rows = np.clip(outlook.description.reshape(blend.size, -1), self.low, self.high)
        shift = with_growth(rows) @ self.slopes
        for forest, weight in zip(self.forests, self.forest_weights, strict=True):
            shift += weight * forest(rows)
        return blend + shift.reshape(blend.shape)


class Forecaster(Frozen, tag="forecaster"):
    """Forecasts from the basis's functions numbered ``columns``.

    Their variance is ``scale`` squared times the posterior's, plus ``noise``, plus a task's ``own``
    drift over the horizon, plus the ``common`` drift of all tasks after the last time seen.
    """

    columns: Array
    series: Series
    correction: Correction
    scale: float
    noise: float
    own: Drift
    common: Drift

    @property
    def last_time(self) -> float:
        """The last time in the tasks that it learned from."""
        return float(self.series.terms.calendar[-1])

    def lag(self, time: Array, since: Array | float) -> Array:
        """Return the time since then, or zero, in the unit of the drifts."""
        return np.maximum(time - since, 0) / self.series.terms.unit
