"""Simulate forecasts on the past tasks, within their calendar and beyond a cut in it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from sklearn_meta._data.tasks import Tasks, group_equal
from sklearn_meta._features.folds import Folds
from sklearn_meta._learning.forecast.series import SeriesFit
from sklearn_meta._model.batch import Batch
from sklearn_meta._model.conditioning import condition
from sklearn_meta._model.forecast.history import History
from sklearn_meta._model.forecast.outlook import Forecast, Outlook
from sklearn_meta._model.forecast.target_scale import TargetScale
from sklearn_meta._model.priors import Prior
from sklearn_meta._utils.memory import chunks
from sklearn_meta._utils.typing import Array

# From first rows: the rough total of later rows to predict, and the least and most in each episode.
_N_ROWS, _ROWS_EACH, _GROWTH = 8000, (2, 16), 1.5
# Backtests start from up to this many times, in the last three quarters of the calendar. They read
# this many labelled rows in all, and each predicts some rows within a fifth of the window.
_N_ORIGINS, _N_LABELLED, _N_ASKED = 64, 200_000, 8
# This share of them forget all but their latest rows, up to this many, as if they were young.
_YOUNG_SHARE, _YOUNG_ROWS = 0.4, 24


@dataclass(frozen=True, eq=False)
class Episodes:
    """Later rows, and the outlook on each.

    Attributes
    ----------
    y, variances : ndarray
        The rows' targets, and the posterior's variances there, in the outlook's units.
    rows, origins, sizes : ndarray
        Their positions in the tasks, the times from which they are forecast, their series' sizes.
    weights : ndarray
        Those of an episode's rows add up to one.
    """

    outlook: Outlook
    y: Array
    variances: Array
    rows: Array
    origins: Array
    sizes: Array
    weights: Array

    @classmethod
    def joined(cls, parts: Iterator[list[Array]]) -> "Episodes":
        """Join results of :func:`_flattened`."""
        arrays = list(map(np.concatenate, zip(*parts, strict=True)))
        return cls(Outlook(*arrays[:5]), *arrays[5:])


def _flattened(
    tasks: Tasks, scale: TargetScale, forecast: Forecast, rows: Array, std: Array, origins: Array
) -> list[Array]:
    """Return the fields of :class:`Episodes` for the distinct ``rows`` that lie ahead."""
    sizes, time = forecast.sizes, forecast.points.time
    kept = (np.diff(rows, prepend=-1) > 0) & (time > np.maximum(forecast.fit.history.end, origins))
    weights = tasks.counts[rows] * kept
    weights /= np.maximum(weights.sum(axis=-1, keepdims=True), 1e-300)
    y = scale.relative(scale.targets(tasks.y[rows]), sizes) - forecast.fit.offset
    parts = np.broadcast_arrays(y, (std / sizes) ** 2, rows, origins, sizes, weights)
    return [
        each[kept.ravel()] for each in (*vars(forecast.outlook).values(), *map(np.ravel, parts))
    ]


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


def from_first_rows(
    tasks: Tasks,
    priors: list[Prior],
    folds: Folds,
    scale: TargetScale,
    fit: SeriesFit,
    columns: Array,
    rng: np.random.Generator,
) -> Iterator[list[Array]]:
    """Start each task from 1, 2, 3, 4, 6, 9, ... first rows, and predict a sample of the rest.

    Each is also started once as if it had begun later, which doubles what few tasks can teach. The
    tasks' rows are in time order, and hold the basis's held-out values. Each of the ``priors``
    was learned without one fold.
    """
    sizes, labels, window = tasks.sizes, folds.labels[: len(tasks)], fit.series.terms.window
    counts, slopes = _shot_counts(sizes.max()), fit.slopes_without(labels, len(priors))
    n_asked = int(np.clip(_N_ROWS // (2 * np.sum(sizes[:, None] > counts)), *_ROWS_EACH))
    batch = Batch.of_values(replace(tasks, weights=None), tasks.X, tasks.weights)
    for n_shots, (fold, prior) in product(counts, enumerate(priors)):
        if not len(task := np.flatnonzero((sizes > n_shots) & (labels == fold))):
            continue
        first, n_left = tasks.offsets[task, None, None], sizes[task, None, None] - n_shots
        skipped = (rng.random(n_left.shape) * n_left * [[0], [0.5]]).astype(int)
        first, n_left = first + skipped, n_left - skipped
        rows = first + n_shots + _later_rows(n_left, n_asked, 2 * rng.random(n_left.shape))
        conditioned, query = condition(prior, batch.at(first + np.arange(n_shots))), batch.at(rows)
        plain, history = conditioned.predict(query), conditioned.history(columns, window)
        mean, slope = scale.from_latent(plain)
        asked = tasks.X[rows[..., None], columns], query.time
        forecast = Forecast.of(scale, fit.series, slopes[fold, None, None], history, asked, mean)
        yield _flattened(tasks, scale, forecast, rows, slope * plain.std(), history.end)


def backtests(
    tasks: Tasks, scale: TargetScale, fit: SeriesFit, rng: np.random.Generator
) -> Iterator[list[Array]]:
    """Forecast tasks from times in the past, with the trend that was known by then.

    The tasks' rows are in time order, and hold the columns that forecasts use.
    """
    assert tasks.time is not None
    time, window, task = tasks.time, fit.series.terms.window, tasks.task_of_row
    first, end = tasks.offsets[task], tasks.offsets[task + 1]
    following = np.where(np.arange(len(time)) + 1 < end, np.roll(time, -1), time)
    moves = np.unique(time[following > time])
    origins = np.unique(np.quantile(moves, np.linspace(0.25, 1, _N_ORIGINS), method="lower"))
    slopes, draws = fit.slopes_until(origins), 2 * rng.random((len(origins), 1, 1))
    origin, last = np.nonzero((time <= origins[:, None]) & (origins[:, None] < following))
    # Each is used twice if there are few, as young and old episodes differ.
    count = min(2 * len(last), _N_LABELLED // max(len(window[window < tasks.sizes.max()]), 64))
    picked = np.resize(rng.permutation(len(last)), count)
    origin, last, lengths = origin[picked], last[picked], (last + 1 - first[last])[picked]
    young = np.exp(rng.uniform(0.5, np.log(_YOUNG_ROWS), count)).astype(int)
    lengths = np.where(rng.random(count) < _YOUNG_SHARE, np.minimum(lengths, young), lengths)
    for group in group_equal(np.searchsorted(window[::-1], lengths)):
        back = window[window < lengths[group[0]]]
        for some in map(group.__getitem__, chunks(len(group), len(back) ** 2 + slopes.shape[1])):
            own, latest = origin[some], last[some, None, None]
            known = latest - back
            arrays = time[known], tasks.y[known], tasks.counts[known], tasks.X[known]
            history = History(*arrays, time[first[latest]], lengths[some, None, None])
            # Tasks that start from one time are asked for the same rows, to show what they share.
            n_left = np.minimum(end[latest] - latest - 1, len(window) // 5)
            rows = latest + 1 + _later_rows(n_left, _N_ASKED, draws[own])
            asked = tasks.X[rows], time[rows]
            forecast = Forecast.of(scale, fit.series, slopes[own, None], history, asked, None)
            forecast = replace(forecast, outlook=forecast.outlook.undated(fit.series.terms.is_used))
            yield _flattened(tasks, scale, forecast, rows, np.zeros(1), origins[own, None, None])
