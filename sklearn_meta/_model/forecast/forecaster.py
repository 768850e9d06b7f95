"""The forecast of a later row, and its variance."""

from dataclasses import replace
from functools import cache

import numpy as np

from sklearn_meta._model.forecast.correction import Correction
from sklearn_meta._model.forecast.drift import Drift, Gaps
from sklearn_meta._model.forecast.history import History
from sklearn_meta._model.forecast.outlook import Forecast
from sklearn_meta._model.forecast.series import Series
from sklearn_meta._model.forecast.target_scale import TargetScale
from sklearn_meta._model.latent import TINY, Latent, side_by_side
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array


class Forecaster(Frozen, tag="forecaster"):
    """Forecasts the rows after a task's labelled ones, from the basis's functions ``columns``.

    Attributes
    ----------
    last_time : float
        The last time in the tasks that it learned from.
    within, beyond : Correction
        For rows up to that time, of which the past tasks tell much, and for rows after it.
    common : Drift
        What all tasks may do together after that time.
    """

    columns: Array
    scale: TargetScale
    series: Series
    last_time: float
    within: Correction
    beyond: Correction
    common: Drift
    gaps: Gaps | None = None

    def _lag(self, time: Array, since: Array | float) -> Array:
        """Return the time since then, or zero, in the unit of the drifts."""
        return np.maximum(time - since, 0) / self.series.terms.unit

    def __call__(self, latent: Latent, history: History, columns: Array, time: Array) -> Latent:
        """Change the distribution at the rows after the labelled ones."""
        if (time > history.end).any():
            latent = self._ahead(latent.cached(), history, columns, time)
        return self._in_gaps(latent, time)

    def without_history(self, latent: Latent, time: Array) -> Latent:
        """Widen the distribution of a task that has no labelled rows."""
        latent = latent.cached()
        if time.max() > self.last_time and np.isfinite(latent.variances()).all():
            mean, slope = self.scale.from_latent(latent)
            loading = (np.ones(1) if self.scale.typical is None else np.abs(mean)) / (slope + TINY)
            latent = self._with_common(latent, time, self.last_time, loading)
        return self._in_gaps(latent, time)

    def _ahead(self, latent: Latent, history: History, columns: Array, time: Array) -> Latent:
        scale, is_ahead, time = self.scale, time > history.end, np.maximum(time, history.end)
        (posterior, slope), slopes = scale.from_latent(latent), self.series.slopes[None, None]
        forecast = Forecast.of(scale, self.series, slopes, history, (columns, time), posterior)
        fit, outlook, sizes = forecast.fit, forecast.outlook, forecast.sizes

        values, parts = np.empty(time.shape), np.empty((5, *time.shape))
        is_beyond, lag = time > self.last_time, self._lag(time, history.end)
        on_link, shift = np.empty((2, *time.shape))
        for correction, rows in [(self.within, ~is_beyond), (self.beyond, is_beyond)]:
            if rows.any():
                values[rows] = correction(outlook, rows.ravel())
                parts[:, rows] = correction.variances[:, None]
                level, walk, shift[rows] = correction.on_link
                on_link[rows] = (level + walk * correction.reach(lag[rows])) * is_ahead[rows]
        mean = scale.possible(scale.absolute(values + fit.offset, sizes), posterior, history, sizes)

        of_posterior, of_series, *own, noise = parts
        since = np.maximum(history.end, self.last_time)
        unit = outlook.volatility.reshape(time.shape) * sizes
        drift = Drift(*own)
        doubt = np.sqrt(fit.shifted * (1 - fit.shifted)) * fit.shift * sizes
        variance = of_series * outlook.variance.reshape(time.shape) + drift.variance(lag)
        variance, noise = unit**2 * variance + doubt**2, unit**2 * (of_series * fit.noise + noise)
        kept, common = np.sqrt(of_posterior) * slope, self.common.variance(self._lag(time, since))
        center, ratio = scale.to_latent(latent, kept, mean, variance + unit**2 * common, noise)

        ratio, old = is_ahead * ratio, latent.mean()
        stretch = np.where(is_ahead, ratio * kept, 1)[..., None]
        center = np.where(is_ahead, center + shift * on_link, old)
        noise = scale.likelihood.link_noise(noise)
        means = center[..., None] + stretch * (latent.means - old[..., None])
        noises = stretch**2 * latent.noises + (ratio**2 * noise)[..., None]

        def variances() -> Array:
            return stretch**2 * latent.variances() + (ratio**2 * variance + on_link)[..., None]

        @cache
        def added() -> Array:
            blocks = drift.factor(lag, lag), np.sqrt(of_series)[..., None] * forecast.factor()
            own = unit[..., None] * side_by_side(*blocks)
            own = ratio[..., None] * side_by_side(own, doubt[..., None])
            # A random walk of unit variance, which takes that variance as its time.
            walk = Drift(1.0, 0.0).factor
            return side_by_side(own, walk(on_link, on_link)) if on_link.any() else own

        def factor(member: int) -> Array:
            assert latent.factor is not None
            return side_by_side(stretch * latent.factor(member), added())

        found = Latent(means, latent.shares, noises, variances, factor)
        return self._with_common(found, time, since, ratio * unit)

    def _with_common(
        self, latent: Latent, time: Array, since: Array | float, loading: Array
    ) -> Latent:
        """Add a multiple of what all tasks may have done together since then."""
        if not (lag := self._lag(time, since)).any():
            return latent

        def shared(grid: Array | None) -> Array:
            grid = self._lag(np.unique(time) if grid is None else grid, self.last_time)
            factor = self.common.factor(self._lag(time, self.last_time), lag, grid)
            return loading[..., None] * factor

        added = (loading**2 * self.common.variance(lag))[..., None]
        return replace(latent, variances=lambda: latent.variances() + added, shared=shared)

    def _in_gaps(self, latent: Latent, time: Array) -> Latent:
        """Widen the distribution at times that lie far from all past rows."""
        if self.gaps is None or not (lag := self._lag(self.gaps.depth(time), 0)).any():
            return latent
        drift = self.gaps.drift

        def factor(member: int) -> Array:
            assert latent.factor is not None
            return side_by_side(latent.factor(member), drift.factor(lag, lag))

        added = drift.variance(lag)[..., None]
        return replace(latent, variances=lambda: latent.variances() + added, factor=factor)
