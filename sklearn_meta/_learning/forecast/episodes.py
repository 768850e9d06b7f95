"""Simulate forecasts on the past tasks, within their calendar and beyond a cut in it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sklearn_meta._data.tasks import Tasks, group_equal
from sklearn_meta._learning.forecast.series import SeriesFit
from sklearn_meta._model.batch import Batch
from sklearn_meta._model.conditioning import condition
from sklearn_meta._model.forecast.history import History, average
from sklearn_meta._model.forecast.outlook import Forecast, Outlook
from sklearn_meta._model.forecast.target_scale import TargetScale
from sklearn_meta._model.priors import Prior
from sklearn_meta._utils.memory import chunks
from sklearn_meta._utils.typing import Array

# From first rows: the rough total of later rows to predict, and the least and most in each episode.
_N_ROWS, _ROWS_EACH, _GROWTH = 8000, (2, 16), 1.5
# Backtests start from up to this many times, in the last three quarters of the calendar. They read
# this many labelled rows in all, and each predicts some rows within a fifth of the window.
_N_ORIGINS, _N_LABELLED, _N_ASKED = 64, 160_000, 10
# This share of them forget all but their latest rows, up to this many, as if they were young.
_YOUNG_SHARE, _YOUNG_ROWS = 0.5, 16
# In a backtest, the posterior gets an even spread of at most this many of the labelled rows.
_POSTERIOR_ROWS = 64
# An episode counts at most this many times as much as another of its task.
_MOST_WEIGHT = 3


@dataclass(frozen=True, eq=False)
class Episodes:
    """Later rows, and the outlook on each.

    Attributes
    ----------
    y, variances : ndarray
        The rows' targets, and the posterior's variances there, in the outlook's units.
    rows, origins, sizes : ndarray
        Their positions in the tasks, the times from which they are forecast, their series' sizes.
    rooms : ndarray
        The :meth:`TargetScale.room` of their series.
    weights : ndarray
        Those of an episode's rows add up to about one.
    """

    outlook: Outlook
    y: Array
    variances: Array
    rows: Array
    origins: Array
    sizes: Array
    rooms: Array
    weights: Array

    @classmethod
    def joined(cls, parts: Iterator[list[Array]]) -> "Episodes":
        """Join what a :class:`Simulator` yields."""
        arrays = list(map(np.concatenate, zip(*parts, strict=True)))
        return cls(Outlook(*arrays[:5]), *arrays[5:])


def _shot_counts(longest: int) -> list[int]:
    counts = [1]
    while (following := max(counts[-1] + 1, int(counts[-1] * _GROWTH))) < longest:
        counts.append(following)
    return counts


def _later_rows(n_left: Array, count: int, draws: Array) -> Array:
    """Pick offsets among the later rows: half uniformly, half log-uniformly (mostly near).

    ``draws`` are uniform between 0 and 2.
    """
    places, is_near = (np.arange(count) + draws % 1) / count, (np.arange(count) + draws) % 2 < 1
    return np.sort(np.where(is_near, (n_left + 1) ** places - 1, n_left * places).astype(int))


@dataclass(frozen=True, eq=False)
class Simulator:
    """Makes episodes of tasks whose rows are in time order, and hold the basis's held-out values.

    Each of the ``priors`` was learned without the tasks that have its number among the ``labels``.
    They are conditioned on the ``batch``, which has the same rows with any exposures or trials.
    """

    tasks: Tasks
    batch: Batch
    priors: list[Prior]
    labels: Array
    columns: Array
    scale: TargetScale
    fit: SeriesFit
    rng: np.random.Generator

    @cached_property
    def _usual_sizes(self) -> Array:
        """The mean absolute target of each row's task."""
        return self.tasks.per_row(self.tasks.means(np.abs(self.scale.targets(self.tasks.y))))

    def _posterior(self, known: Array, rows: Array) -> Array:
        """Stack the posterior's means and standard deviations at ``rows``, as targets."""
        found = np.empty((2, *rows.shape))
        for some in group_equal(folds := self.labels[self.tasks.task_of_row[rows[:, 0, 0]]]):
            conditioned = condition(self.priors[folds[some[0]]], self.batch.at(known[some]))
            latent = conditioned.predict(self.batch.at(rows[some]))
            mean, slope = self.scale.from_latent(latent := latent.cached())
            found[:, some] = mean, slope * latent.std()
        return found

    def _forecast(
        self, first: Array, last: Array, start: Array, rows: Array, slopes: Array, posterior: Array
    ) -> Iterator[tuple[Array, Forecast]]:
        """Forecast ``rows`` from those between ``first`` and ``last``, in batches of one length."""
        tasks, window, lengths = self.tasks, self.fit.series.terms.window, last - first + 1
        assert tasks.time is not None
        for group in group_equal(np.searchsorted(window[::-1], lengths.ravel())):
            back = window[window < lengths[group[0]].item()]
            for some in map(
                group.__getitem__, chunks(len(group), len(back) ** 2 + slopes.shape[-1])
            ):
                known, asked = last[some] - back, rows[some]
                arrays = tasks.time[known], tasks.y[known], tasks.counts[known]
                columns, later = (tasks.X[each[..., None], self.columns] for each in (known, asked))
                history = History(*arrays, columns, tasks.time[start[some]], lengths[some])
                query = later, tasks.time[asked]
                yield (
                    some,
                    Forecast.of(
                        self.scale, self.fit.series, slopes[some], history, query, posterior[some]
                    ),
                )

    def _flattened(
        self, forecast: Forecast, rows: Array, std: Array, origins: Array
    ) -> list[Array]:
        """Return the fields of :class:`Episodes` for the distinct ``rows`` that lie ahead."""
        tasks, scale, sizes = self.tasks, self.scale, forecast.sizes
        kept = (np.diff(rows, prepend=-1) > 0) & (forecast.points.time > origins)
        weights = tasks.counts[rows] * kept
        weights /= np.maximum(weights.sum(axis=-1, keepdims=True), 1e-300)
        if scale.typical is not None:
            # A size that is too small by chance inflates relative errors, and so the totals.
            weights *= sizes / np.maximum(self._usual_sizes[rows], sizes / _MOST_WEIGHT)
        y = scale.relative(scale.targets(tasks.y[rows]), sizes) - forecast.fit.offset
        rooms = scale.room(forecast.fit.history, sizes)
        parts = np.broadcast_arrays(y, (std / sizes) ** 2, rows, origins, sizes, rooms, weights)
        arrays = *vars(forecast.outlook).values(), *map(np.ravel, parts)
        return [each[kept.ravel()] for each in arrays]

    def from_first_rows(self) -> Iterator[list[Array]]:
        """Start each task from 1, 2, 3, 4, 6, 9, ... first rows, and predict a sample of the rest.

        Each is also started once as if it had begun later, which doubles what few tasks can teach.
        """
        tasks, slopes = self.tasks, self.fit.slopes_without(self.labels, len(self.priors))
        counts = _shot_counts(tasks.sizes.max())
        n_asked = int(np.clip(_N_ROWS // (2 * np.sum(tasks.sizes[:, None] > counts)), *_ROWS_EACH))
        for n_shots in counts:
            task = np.flatnonzero(tasks.sizes > n_shots).repeat(2)[:, None, None]
            n_left, draws = tasks.sizes[task] - n_shots, self.rng.random((2, *task.shape))
            skipped = (draws[0] * n_left / 4).astype(int)
            skipped[::2] = 0
            last = (first := tasks.offsets[task] + skipped) + n_shots - 1
            rows = last + 1 + _later_rows(n_left - skipped, n_asked, 2 * draws[1])
            mean, std = self._posterior(first + np.arange(n_shots), rows)
            own = slopes[self.labels[task[:, 0]]]
            for some, forecast in self._forecast(first, last, first, rows, own, mean):
                yield self._flattened(forecast, rows[some], std[some], forecast.fit.history.end)

    def _cuts(self) -> tuple[Array, Array, Array]:
        """Pick ascending times; and for each backtest one's number, and the last row until then."""
        tasks, time, window = self.tasks, self.tasks.time, self.fit.series.terms.window
        assert time is not None
        following = np.where(np.diff(tasks.task_of_row, append=-1) == 0, np.roll(time, -1), time)
        moves, places = np.unique(time[following > time]), np.linspace(0.25, 1, _N_ORIGINS)
        origins = np.unique(np.quantile(moves, places, method="lower"))
        origin, last = np.nonzero((time <= origins[:, None]) & (origins[:, None] < following))
        most = _N_LABELLED // max(np.sum(window < tasks.sizes.max()), _POSTERIOR_ROWS)
        picked = self.rng.permutation(len(last))[:most]
        return origins, origin[picked, None], last[picked, None, None]

    def _spread_posterior(self, first: Array, last: Array, rows: Array) -> Array:
        """Return the posterior's means, given an even spread of the rows from first to last."""
        counts, means = np.array(_shot_counts(_POSTERIOR_ROWS + 1)), np.empty(rows.shape)
        kinds = np.searchsorted(counts, (last - first).ravel() + 1, "right") - 1
        for group in group_equal(kinds):
            shares = np.linspace(0, 1, counts[kinds[group[0]]])
            for part in chunks(len(group), len(shares) * self.tasks.X.shape[1]):
                some = group[part]
                known = last[some] - np.rint(shares * (last - first)[some]).astype(int)
                means[some] = self._posterior(known, rows[some])[0]
        return means

    def backtests(self, with_posterior: bool) -> Iterator[list[Array]]:
        """Forecast tasks from times in the past, with the trend that was known by then."""
        tasks, rng, series, (origins, origin, last) = (
            self.tasks,
            self.rng,
            self.fit.series,
            self._cuts(),
        )
        assert tasks.time is not None
        start, end = (tasks.offsets[tasks.task_of_row[last] + step] for step in (0, 1))
        young = np.exp(rng.uniform(0.5, np.log(_YOUNG_ROWS), last.shape)).astype(int)
        first = np.maximum(start, (last + 1 - young) * (rng.random(last.shape) < _YOUNG_SHARE))
        # Tasks that start from one time are asked for the same rows, to show what they share.
        n_left = np.minimum(end - last - 1, len(series.terms.window) // 5)
        rows = last + 1 + _later_rows(n_left, _N_ASKED, 2 * rng.random((len(origins), 1))[origin])

        slopes = self.fit.slopes_until(origins)[origin]
        mean = self._spread_posterior(first, last, rows) if with_posterior else np.zeros(rows.shape)
        for some, forecast in self._forecast(first, last, start, rows, slopes, mean):
            # The priors learned what all tasks went on to do, so that is taken out again.
            fit, later = forecast.fit, series.slopes[None, None] - slopes[some]
            known, asked = (series.terms.trend(p, later) for p in (fit.points, forecast.points))
            hindsight = (asked - average(known, fit.history.weights)).ravel()
            outlook = forecast.outlook.blind(
                hindsight if with_posterior else None, series.terms.is_used
            )
            # The posterior's variance goes unused: no backtest shows how it grows beyond the end.
            blind, origin_times = replace(forecast, outlook=outlook), origins[origin[some], None]
            yield self._flattened(blind, rows[some], np.zeros(1), origin_times)
