"""Simple forecasts of later rows, and the features from which their errors are predicted."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from sklearn_meta._linalg.ridge import clipped_sqrt, matvec
from sklearn_meta._model.forecast.history import History, average
from sklearn_meta._model.forecast.series import Points, Series
from sklearn_meta._model.forecast.series_posterior import SeriesPosterior
from sklearn_meta._model.forecast.target_scale import TargetScale
from sklearn_meta._utils.memory import require_gram
from sklearn_meta._utils.typing import Array

# The columns of an outlook's forecasts.
LAST_VALUE, SERIES, POSTERIOR, LAST_SEASON = range(4)
# A description has this many numbers before the columns. Among them are the gaps of the posterior
# from other forecasts, and some that tell the date.
_N_LEADING, _OF_POSTERIOR, _DATED = 18, [1, 12], [11, 14, 15, 16, 17]
_N_CYCLES = 3
# However low a forecast is, it keeps this share of its series' errors.
_LOWEST = 0.5
# The last residual is compared with those of the stretches between these steps back.
_STRETCHES = (0, 3, 6, 12, 24, 48)


def _stacked(arrays: list[Array], shape: tuple[int, ...]) -> Array:
    stacked = np.empty((*shape, len(arrays)))
    for place, values in enumerate(arrays):
        stacked[..., place] = values
    return stacked


def _by_season(
    history: History, time: Array, period: float, step: float, by_series: Array
) -> tuple[Array, list[Array]]:
    """Return the values a whole number of cycles earlier, and what the last cycles say of them."""
    counts, last = history.between(0, np.inf), average(history.y, history.step(0))

    def mean(mask: Array, default: Array) -> Array:
        total, count = matvec(mask, counts * history.y), matvec(mask, counts)
        return (total + np.maximum(1 - count, 0) * default) / np.maximum(count, 1)

    def at(moment: Array, default: Array) -> Array:
        return mean(np.abs(moment[..., None] - history.time[..., None, :]) < step / 2, default)

    cycle = np.floor((history.end - history.time + step / 2) / period)[..., None, :]
    first, levels = np.ceil((time - history.end - step / 2) / period), [mean(cycle == 0, last)]
    gaps = [by_series - levels[0]]
    for back in range(_N_CYCLES):
        gaps.append(at(time - (first + back) * period, levels[-1] + gaps[-1]) - levels[-1])
        levels.append(mean(cycle == back + 1, levels[-1]))
    surprises, change = [each - gaps[0] for each in gaps[1:]], last - at(history.end - period, last)
    growth = levels[0] - levels[1], levels[1] - levels[2], change, surprises[0] + change
    return levels[0] + gaps[1], [*surprises, np.mean(surprises, axis=0), gaps[0], *growth]


@dataclass(frozen=True, eq=False)
class Outlook:
    """For some rows: ``forecasts`` by the last value, series model, posterior and last season.

    ``description`` holds features that compare each row and its forecasts with the task's latest
    labelled rows. ``variance`` and ``noise`` are the series model's, at a ``volatility`` of one.
    """

    forecasts: Array
    description: Array
    variance: Array
    noise: Array
    volatility: Array

    @property
    def horizon(self) -> Array:
        """The time since the last labelled row, in the series model's unit."""
        return self.description[:, 0]

    def blind(self, hindsight: Array | None, is_used: Array) -> "Outlook":
        """Blank what tells a backtest its date, and take the ``hindsight`` off the posterior.

        If there is none, the posterior is blanked too.
        """
        forecasts, description = self.forecasts.copy(), self.description.copy()
        if hindsight is None:
            description[:, _OF_POSTERIOR] = 0
        else:
            forecasts[:, POSTERIOR] -= hindsight
            description[:, _OF_POSTERIOR] -= hindsight[:, None]
        description[:, _DATED] = 0
        description[:, _N_LEADING:][:, : 2 * len(is_used)] *= np.tile(is_used, 2)
        return replace(self, forecasts=forecasts, description=description)

    @classmethod
    def of(
        cls, fit: SeriesPosterior, points: Points, columns: Array, posterior: Array, size: Array
    ) -> "Outlook":
        """Forecast rows shaped (tasks, draws, rows), given their ``posterior`` means.

        The result is flattened over those three axes, and is less the fit's offset.
        """
        terms, history, time = fit.series.terms, fit.history, points.time
        y, residuals, weights, latest = history.y, fit.residuals, history.weights, history.step(0)
        trend, loadings = fit.trend(points), fit.loadings(points)
        by_series = trend + matvec(loadings, fit.errors)
        variance = np.maximum(fit.kernel(points) - np.sum(loadings**2, axis=-1), 0)
        # The posterior knows nothing of level shifts.
        posterior = (1 - fit.shifted) * (posterior - fit.offset) + fit.shifted * by_series
        last, level, residual = average(y, latest), average(y, weights), average(residuals, latest)
        end = history.end - average(history.end - history.time, latest)
        leading = [
            (time - end) / terms.unit,
            posterior - last,
            by_series - last,
            trend - (last - residual),
            last,
            last - level,
            *(last - average(y, history.step(back)) for back in (1, 2, 4)),
            residual,
            residual - average(residuals, weights),
            terms.dated(end),
            posterior - by_series,
            np.sqrt(average((y - level) ** 2, weights)),
            np.log(history.n_rows),
            terms.dated(time),
            points.age,
            (end - history.start) / terms.unit,
        ]
        scales = fit.volatility, size, history.n_steps, variance + fit.noise, *fit.factors
        errors, later, by_season = fit.step_errors, history.between(0, history.n_steps - 1), last
        stretches = (history.between(*ends) + 1e-6 * weights for ends in pairwise(_STRETCHES))
        trailing = [
            *map(np.log, scales),
            *(average(errors, history.step(back)) for back in (0, 1)),
            np.sum(errors * later, axis=-1, keepdims=True) / history.n_steps,
            *(residual - average(residuals, each) for each in stretches),
            by_series - trend - residual,
        ]
        for season in terms.lagged:
            by_season, more = _by_season(history, time, season.period, terms.step, by_series)
            trailing += [season.phases(time), *more]
        if terms.seasons:
            shared = fit.season(points)
            trailing += [shared, shared - average(fit.season(fit.points), latest)]

        shape, changes = by_series.shape, columns - latest[..., None, :] @ history.columns
        blocks = _stacked(leading, shape), changes, columns + 0 * changes, _stacked(trailing, shape)
        tables = (
            _stacked([last, by_series, posterior, by_season], shape),
            np.concatenate(blocks, -1),
        )
        vectors = _stacked([variance, fit.noise, fit.volatility], shape).reshape(-1, 3).T
        return cls(*(each.reshape(by_series.size, -1) for each in tables), *vectors)


@dataclass(frozen=True, eq=False)
class Forecast:
    """The outlook on some ``points``, the fit that it came from, and the series' ``sizes``."""

    fit: SeriesPosterior
    points: Points
    outlook: Outlook
    sizes: Array

    @classmethod
    def of(
        cls,
        scale: TargetScale,
        series: Series,
        slopes: Array,
        history: History,
        query: tuple[Array, Array],
        posterior: Array,
    ) -> "Forecast":
        """Forecast the rows whose columns and times are the ``query``."""
        known = series.terms.points(history.columns, history.time, history.start)
        history, sizes = scale.of_history(history, trend := series.terms.trend(known, slopes))
        fit = SeriesPosterior.of(series, slopes, history, known, history.y - trend)
        points = series.terms.points(*query, history.start)
        posterior = scale.relative(posterior, sizes)
        outlook = Outlook.of(fit, points, query[0], posterior, sizes / (scale.typical or 1))
        if scale.typical is not None:  # Errors are larger in a high season, and after growth.
            then = 1 + fit.offset + average(fit.history.y, fit.history.weights)
            now = 1 + fit.offset + outlook.forecasts[:, SERIES].reshape(points.age.shape)
            levels = np.maximum(now / np.maximum(then, _LOWEST), _LOWEST)
            outlook = replace(outlook, volatility=outlook.volatility * levels.ravel())
        return cls(fit, points, outlook, sizes)

    def factor(self) -> Array:
        """Return a factor of the series model's covariance between the rows."""
        require_gram(self.points.age.shape[-1])
        loadings = self.fit.loadings(self.points)
        return clipped_sqrt(self.fit.kernel(self.points, self.points) - loadings @ loadings.mT)
