"""Fit the series model: Fisher scoring for a task's variances, and ridge for the shared trend."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._linalg.blend import non_negative_solution
from sklearn_meta._linalg.ridge import matvec, whitening
from sklearn_meta._model.batch import TRACE
from sklearn_meta._model.forecast.history import History
from sklearn_meta._model.forecast.series import Points, Series, SeriesTerms
from sklearn_meta._model.forecast.target_scale import TargetScale
from sklearn_meta._utils.typing import Array

# The trend's likelihood treats runs of _RUN rows as independent. A task's variances are fitted on
# windows of about _MOST_ROWS rows in all.
_RUN, _MOST_ROWS = 64, 4000
# Each round fits the trend, with some updates of its prior, and takes some steps in the variances.
_N_ROUNDS, _N_UPDATES, _N_STEPS, _STEP = 4, 5, 2, 0.85
# A floor on the noise variance, which keeps covariances of order one invertible.
_LEAST_NOISE = 1e-8
# Where all tasks start together, age and date explain the same, and the date is to win.
_AGE_SHARE = 0.01
# How many rows a typical volatility may be worth, and where a row begins to count less.
_PRIOR_ROWS, _OUTLYING = np.array([3.0, 6, 12, 24, 48]), 2.5


@dataclass(frozen=True, eq=False)
class _Runs:
    """Runs of rows in time order, shaped (runs, rows), padded in front with rows of no weight."""

    terms: SeriesTerms
    task: Array
    points: Points
    is_real: Array
    design: Array
    history: History
    scale: TargetScale

    @classmethod
    def of(
        cls, tasks: Tasks, terms: SeriesTerms, scale: TargetScale, window: Array, most: int
    ) -> "_Runs":
        """Cut each task into windows, from its end, and keep the first ``most`` of them."""
        assert tasks.time is not None
        window = window[window < tasks.sizes.max()]
        back = tasks.per_row(tasks.offsets[1:] - 1) - np.arange(len(tasks.y))
        ends = np.flatnonzero(back % (window[0] + 1) == 0)[:most]
        first = tasks.offsets[task := tasks.task_of_row[ends], None]
        is_real, rows = ends[:, None] - window >= first, np.maximum(ends[:, None] - window, first)
        weights = np.where(is_real, 1, TRACE) * tasks.counts[rows]
        arrays = tasks.time[rows], tasks.y[rows], weights, tasks.X[rows], tasks.time[first]
        history = History(*arrays, len(window))
        points = terms.points(history.columns, history.time, history.start)
        before, share = terms.places(points.time)
        path = np.zeros((*rows.shape, len(terms.calendar)))
        np.put_along_axis(path, before[..., None] + [0, 1], np.stack([1 - share, share], -1), -1)
        design = np.concatenate([terms.features(points), path], axis=-1)
        design[~is_real] = 0
        return cls(terms, task, points, is_real, design, history, scale)

    def y(self, slopes: Array) -> Array:
        """Return the targets as the model takes them, which may depend on the trend."""
        return self.scale.of_history(self.history, self.design @ slopes)[0].y * self.is_real

    def covariance(self, variances: Array) -> Array:
        """Return the covariance within each run, which is zero at the padding."""
        total = sum(self.terms.kernels(variances[:-1], self.points, self.points))
        np.einsum("rii->ri", total)[:] += variances[-1] / self.history.weights
        return total * (self.is_real[..., None] & self.is_real[:, None])

    def whitener(self, covariance: Array) -> Array:
        """Return the inverse Cholesky factor of each run's covariance."""
        return whitening(covariance + np.eye(self.is_real.shape[1]) * ~self.is_real[:, None])

    def _squares(self, errors: Array) -> tuple[Array, Array]:
        return np.sum(errors**2, axis=1, keepdims=True), self.is_real.sum(axis=1, keepdims=True)

    def volatilities(self, errors: Array, prior_rows: float) -> Array:
        """Return each run's volatility, given its standardised errors."""
        squares, n_rows = self._squares(errors)
        return np.sqrt((prior_rows + squares) / (prior_rows + n_rows))

    def prior_rows(self, errors: Array) -> float:
        """Return the likeliest degrees of freedom of a Student's t distribution for each run."""
        (squares, n_rows), prior = self._squares(errors), _PRIOR_ROWS
        logs = gammaln((prior + n_rows) / 2) - gammaln(prior / 2) + prior / 2 * np.log(prior)
        logs -= (prior + n_rows) / 2 * np.log(prior + squares)
        return float(prior[logs.sum(axis=0).argmax()])


class _TrendPrior:
    """The covariance of the trend's slopes, as a sum of parts whose variances are learned.

    The common path is a random walk, plus autocorrelated errors, plus a shock at each knot. Without
    the shocks, whatever all tasks did together at one time would pass for a season.
    """

    def __init__(self, terms: SeriesTerms, variance: float):
        columns, ages, *seasons, path = terms.blocks
        time = (terms.calendar - terms.calendar[0]) / terms.unit
        gaps, of_age = np.abs(time - time[:, None]), _AGE_SHARE * np.eye(len(terms.ages) - 1)
        self._parts = [(slice(1, 2), np.eye(1)), (slice(2, 3), of_age[:1, :1]), (ages, of_age)]
        for block, season in zip(seasons, terms.seasons, strict=True):
            self._parts += [(block, np.diag(each)) for each in season.spectra]
        self._parts += [(path, np.minimum(time, time[:, None])), (path, np.eye(len(time)))]
        self._parts += [(path, np.exp(-gaps / memory)) for memory in terms.memories[:2]]
        self._variances, self._fixed = np.full(len(self._parts), variance), np.zeros(path.stop)
        self._fixed[0], self._fixed[columns] = 100, 1

    def covariance(self) -> Array:
        """Return the sum of the parts."""
        total = np.diag(self._fixed)
        for variance, (block, part) in zip(self._variances, self._parts, strict=True):
            total[block, block] += variance * part
        return total

    def update(self, gram: Array, moments: Array) -> None:
        """Take one step of MacKay's iteration towards the likeliest variances."""
        system = np.eye(len(gram)) + gram @ self.covariance()
        solved = np.linalg.solve(system, np.column_stack([gram, moments]))
        for place, (block, part) in enumerate(self._parts):
            size = solved[block, -1] @ part @ solved[block, -1]
            expected = max(np.sum(solved[block, block] * part), 1e-300)
            self._variances[place] *= np.clip(size / expected, 0.1, 10)


def _slopes(prior: Array, sums: Array) -> Array:
    """Return the posterior mean, given the products of whitened features and targets."""
    return prior @ np.linalg.solve(np.eye(len(prior)) + sums[:-1, :-1] @ prior, sums[:-1, -1])


@dataclass(frozen=True, eq=False)
class SeriesFit:
    """A series model, and the regression that gave its trend.

    The ``table`` has the features and then the target of each row, whitened in time order. A row of
    it thus depends on no later row, and on no other task.
    """

    series: Series
    table: Array
    time: Array
    task: Array
    prior: Array

    def slopes_until(self, origins: Array) -> Array:
        """Return the slopes that the rows up to each of some ascending times would have given."""
        parts, sums, slopes = np.searchsorted(origins, self.time), 0.0, []
        for table in (self.table[parts == number] for number in range(len(origins))):
            slopes.append(_slopes(self.prior, sums := sums + table.T @ table))
        return np.array(slopes)

    def slopes_without(self, labels: Array, n_folds: int) -> Array:
        """Return the slopes that the tasks outside each fold would have given."""
        tables = (self.table[labels[self.task] == fold] for fold in range(n_folds))
        total = sum(by_fold := [each.T @ each for each in tables])
        return np.array([_slopes(self.prior, total - each) for each in by_fold])


def fit_series(tasks: Tasks, terms: SeriesTerms, scale: TargetScale) -> SeriesFit:
    """Fit the series model to tasks with rows in time order and the features that forecasts use."""
    runs = _Runs.of(tasks, terms, scale, np.arange(_RUN)[::-1], len(tasks.y))
    n_windows = _MOST_ROWS // min(len(terms.window), tasks.sizes.max())
    some, count = _Runs.of(tasks, terms, scale, terms.window, n_windows), terms.n_variances + 1
    kernels = np.stack([some.covariance(each) for each in np.eye(count)])
    y = runs.y(slopes := np.zeros(runs.design.shape[-1]))
    change = np.mean(np.diff(y)[runs.is_real[:, :-1]] ** 2) + _LEAST_NOISE
    variances = np.append(y[runs.is_real].var(), np.full(count - 1, change / count))
    prior, volatilities = _TrendPrior(terms, change), np.ones((len(y), 1))
    for _ in range(_N_ROUNDS):
        whitener = runs.whitener(runs.covariance(variances)) / volatilities[..., None]
        design, y = whitener @ runs.design, matvec(whitener, runs.y(slopes))
        table = np.column_stack([design[runs.is_real], y[runs.is_real]])
        sums = table.T @ table
        for _ in range(_N_UPDATES):
            prior.update(sums[:-1, :-1], sums[:-1, -1])
        slopes = _slopes(prior.covariance(), sums)
        errors = (y - design @ slopes) * volatilities
        volatilities = runs.volatilities(errors, prior_rows := runs.prior_rows(errors))

        residuals = some.y(slopes) - some.design @ slopes
        for _ in range(_N_STEPS):
            whitener = some.whitener(np.tensordot(variances, kernels, 1))
            errors, products = matvec(whitener, residuals), whitener.mT @ whitener @ kernels
            scores = matvec(whitener.mT, errors) / some.volatilities(errors, prior_rows)
            information = products.reshape(count, -1) @ products.mT.reshape(count, -1).T
            squares = np.sum(matvec(kernels, scores) * scores, axis=(1, 2))
            variances += _STEP * (non_negative_solution(information, squares) - variances)
            variances[-1] = max(variances[-1], _LEAST_NOISE)
    series = Series(terms, slopes, variances, prior_rows, _OUTLYING)
    task = runs.task.repeat(runs.is_real.sum(axis=1))
    return SeriesFit(series, table, runs.points.time[runs.is_real], task, prior.covariance())
