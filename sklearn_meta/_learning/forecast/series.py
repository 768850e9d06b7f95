"""Fit the series model: Fisher scoring for its variances, and ridge for its trend."""

import numpy as np

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._linalg.blend import non_negative_solution, variance_parts
from sklearn_meta._linalg.ridge import matvec
from sklearn_meta._model.forecast.forecaster import Drift
from sklearn_meta._model.forecast.series import Series, SeriesTerms
from sklearn_meta._utils.typing import Array

_N_KNOTS = 24
# The likelihood treats runs of _RUN rows as independent. The variances are fitted on a subsample of
# about _MOST_ROWS rows.
_RUN, _MOST_ROWS = 24, 4000
_N_STEPS, _STEP = 7, 0.85
# A floor on the noise variance, which keeps covariances of order one invertible.
_LEAST_NOISE = 1e-8
_WALK_PENALTIES = (0.01, 1e8)


def _knots(values: Array) -> Array:
    return np.unique(np.quantile(values, np.linspace(0, 1, _N_KNOTS), method="nearest"))


def starts_of(tasks: Tasks) -> Array:
    """Return the time of the first row of each row's task. Rows are in time order."""
    assert tasks.time is not None
    return tasks.per_row(tasks.time[tasks.offsets[:-1]])


def choose_terms(tasks: Tasks, last_time: float) -> SeriesTerms:
    """Choose the time unit, knots and decay times, invariant to the origin and scale of time."""
    assert tasks.time is not None
    ages = tasks.time - starts_of(tasks)
    unit, steps = float(np.sqrt(np.mean(tasks.within(ages) ** 2))), np.diff(ages)
    memories = np.geomspace(np.median(steps[steps > 0]) / unit, 1.5, 3)
    calendar = _knots(np.append(tasks.time, last_time))
    return SeriesTerms(unit, calendar, _knots(ages) / unit, memories)


def _runs(tasks: Tasks) -> Array:
    """Return runs of each task's rows, padded with -1."""
    length = min(_RUN, tasks.sizes.max())
    place = np.arange(len(tasks.y)) - tasks.per_row(tasks.offsets[:-1])
    firsts = np.flatnonzero(place % length == 0)
    runs = firsts[:, None] + np.arange(length)
    return np.where(runs < tasks.per_row(tasks.offsets[1:])[firsts, None], runs, -1)


def fit_series(tasks: Tasks, terms: SeriesTerms) -> Series:
    """Fit the series model to tasks with rows in time order and the features that forecasts use."""
    assert tasks.time is not None
    runs = _runs(tasks)
    is_real, time, start = runs >= 0, tasks.time[runs], starts_of(tasks)[runs[:, :1]]
    time, identity = np.where(is_real, time, start), np.eye(runs.shape[1])
    noise = identity / tasks.counts[runs][..., None]
    kernels = np.stack([*terms.kernels(time, time, start), noise])
    kernels *= is_real[..., None] & is_real[:, None]
    design = terms.features(tasks.X[runs], time, start) * is_real[..., None]
    y, padding = tasks.y[runs] * is_real, identity * ~is_real[..., None]
    flat, penalty = design.reshape(y.size, -1), 1.0 * (np.arange(design.shape[-1]) > 0)

    count, some = len(kernels), slice(None, None, -(-y.size // _MOST_ROWS))
    variances, sampled = np.full(count, 0.3 / count), kernels[:, some]
    for _ in range(_N_STEPS):
        inverse = np.linalg.inv(np.tensordot(variances, kernels, 1) + padding)
        whitened = (inverse @ design).reshape(flat.shape).T
        covariance = np.linalg.inv(whitened @ flat + np.diag(penalty))
        slopes = covariance @ (whitened @ y.ravel())
        # MacKay's update of the random walks' penalties. On a linear trend, unneeded walks would
        # absorb part of the slope, and they are constant beyond the last knot.
        for walk in terms.walks:
            n_used = np.sum(1 - penalty[walk] * np.diag(covariance)[walk])
            size = slopes[walk] @ slopes[walk] + 1e-100
            penalty[walk] = np.clip(n_used / size, *_WALK_PENALTIES)
        scores, products = matvec(inverse, y - design @ slopes)[some], inverse[some] @ sampled
        information = products.reshape(count, -1) @ products.mT.reshape(count, -1).T
        squares = np.sum(matvec(sampled, scores) * scores, axis=(1, 2))
        variances += _STEP * (non_negative_solution(information, squares) - variances)
        variances[-1] = max(variances[-1], _LEAST_NOISE)
    return Series(terms, slopes, variances)


def _common_path(tasks: Tasks, series: Series, is_pooled: Array) -> Array:
    """Return the trend at each calendar knot, at the mean features and the mean task age there.

    The pooled model also uses the time, so the non-linear part of its prediction is included.
    """
    assert tasks.time is not None
    calendar = series.terms.calendar
    knot = np.searchsorted(calendar, tasks.time)

    def at_knots(values: Array) -> Array:
        means = np.bincount(knot, values) / np.maximum(np.bincount(knot), 1)
        return np.pad(means, (0, len(calendar) - len(means)), "edge")

    plain, pooled = (tasks.within(tasks.X[:, each]) for each in (~is_pooled, is_pooled))
    bends = pooled.sum(axis=1) - plain @ np.linalg.lstsq(plain, pooled.sum(axis=1), 1e-9)[0]
    columns = tasks.X.mean(axis=0) + at_knots(bends)[:, None] * is_pooled
    return series.trend(columns, calendar, calendar - at_knots(tasks.time - starts_of(tasks)))


def common_drift(tasks: Tasks, series: Series, is_pooled: Array) -> Drift:
    """Estimate how the error of linearly extrapolating the common trend grows with the horizon.

    ``is_pooled`` marks the column that holds the pooled model's prediction, if one does.
    """
    terms, path = series.terms, _common_path(tasks, series, is_pooled)
    knots = (terms.calendar - terms.calendar[0]) / terms.unit
    early, late = np.triu_indices(len(knots), 1)
    # Extrapolate from at least a third of the knots, if there are enough of them.
    kept = early >= min(len(knots) // 3, len(knots) - 2)
    early, late = early[kept], late[kept]
    lag = knots[late] - knots[early]
    slopes = (path[early] - path[0]) / np.where(early > 0, knots[early], 1)
    errors = path[late] - path[early] - slopes * lag
    return Drift(
        *variance_parts(np.column_stack([lag, lag**2]), errors, np.ones(len(lag))).tolist()
    )
