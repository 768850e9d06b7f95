"""The forecast of a later row, and its variance."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sklearn_meta._model.forecast.correction import Correction
from sklearn_meta._model.forecast.history import History
from sklearn_meta._model.forecast.outlook import Outlook
from sklearn_meta._model.forecast.series import Series
from sklearn_meta._model.latent import Latent, side_by_side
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

    def factor(self, lag: Array) -> Array:
        """Return a factor of the covariance, with a column for the slope and for each step."""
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

    def __call__(
        self, latent: Latent, is_moved: Array, history: History, columns: Array, time: Array
    ) -> Latent:
        """Change the marked members' distribution at the rows after the labelled ones."""
        if not (is_ahead := time > history.end).any():
            return latent
        time, shares = np.maximum(time, history.end), latent.shares * is_moved
        mean = replace(latent, shares=shares / shares.sum(axis=-1, keepdims=True)).mean()
        outlook = Outlook.of(self.series, history, columns, time, mean)
        ahead = self.correction(outlook).reshape(mean.shape)[..., None]
        moves = is_ahead[..., None] & is_moved
        scale = np.where(moves, self.scale, 1)
        means = np.where(moves, ahead + scale * (latent.means - mean[..., None]), latent.means)
        unseen = self.lag(time, np.maximum(history.end, self.last_time))
        drifts = [(self.own, self.lag(time, history.end)), (self.common, unseen)]
        noises = scale**2 * latent.noises + moves * self.noise
        return _widened(replace(latent, means=means, noises=noises), scale, is_moved, drifts)

    def without_history(self, latent: Latent, time: Array) -> Latent:
        """Add the common drift to the distribution of a task that has no labelled rows."""
        ones = np.ones(latent.means.shape[-1])
        return _widened(latent, ones, ones, [(self.common, self.lag(time, self.last_time))])


def _widened(
    latent: Latent, scale: Array, is_moved: Array, drifts: Sequence[tuple[Drift, Array]]
) -> Latent:
    """Scale the function's standard deviation, and add drifts over lags to the marked members."""

    def variances() -> Array:
        added = (drift.covariance(lag, lag)[..., None] * is_moved for drift, lag in drifts)
        return sum(added, scale**2 * latent.variances())

    def factor(member: int) -> Array:
        assert latent.factor is not None
        added = (drift.factor(lag) for drift, lag in drifts if is_moved[..., member].any())
        return side_by_side(scale[..., member, None] * latent.factor(member), *added)

    return replace(latent, variances=variances, factor=factor)
