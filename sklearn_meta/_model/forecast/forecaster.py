"""The forecast of a later row, and its spread."""

import numpy as np

from sklearn_meta._model.forecast.correction import Correction
from sklearn_meta._model.forecast.series import Series
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.memory import require_cells
from sklearn_meta._utils.typing import Array


class Drift(Frozen, tag="drift"):
    """An error that builds up over a lag: a random ``walk``, and an unknown ``slope``."""

    walk: float
    slope: float

    def covariance(self, left: Array, right: Array) -> Array:
        """Return the covariance of that error after two lags."""
        return self.walk * np.minimum(left, right) + self.slope * left * right

    def root(self, lag: Array) -> Array:
        """Return a root of that covariance, with a column for the slope and each distinct step."""
        ends = np.unique(lag)
        require_cells(lag.size * len(ends), "The drift over so many times", "Ask for fewer rows")
        steps = (lag[..., None] >= ends) * np.sqrt(self.walk * np.diff(ends, prepend=0))
        return np.concatenate([np.sqrt(self.slope) * lag[..., None], steps], axis=-1)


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
