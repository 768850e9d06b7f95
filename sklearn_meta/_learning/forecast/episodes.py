"""Simulate forecasts on held-out past tasks: predict later rows from a task's first rows."""

from dataclasses import dataclass, replace

import numpy as np

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._features.folds import Folds
from sklearn_meta._model.batch import Batch
from sklearn_meta._model.conditioning import condition
from sklearn_meta._model.forecast.outlook import Outlook
from sklearn_meta._model.forecast.series import Series
from sklearn_meta._model.priors import Prior
from sklearn_meta._utils.typing import Array

# The rough total of later rows to predict, and the least and most in each episode.
_N_ROWS, _ROWS_EACH = 6000, (2, 16)
_GROWTH = 1.5


@dataclass(frozen=True, eq=False)
class Episodes:
    """Later rows: the outlook on each, its target, its task, and the posterior's variance there.

    The ``weights`` of an episode's rows add up to one.
    """

    outlook: Outlook
    y: Array
    task: Array
    variances: Array
    weights: Array


def _shot_counts(longest: int) -> list[int]:
    counts = [1]
    while (following := max(counts[-1] + 1, int(counts[-1] * _GROWTH))) < longest:
        counts.append(following)
    return counts


def _later_rows(n_left: Array, count: int, rng: np.random.Generator) -> Array:
    """Sample offsets among the later rows: half uniformly, half log-uniformly (mostly near)."""
    places = (np.arange(count) + rng.random(n_left.shape)) / count
    is_near = (np.arange(count) + rng.integers(2, size=n_left.shape)) % 2 == 0
    return np.sort(np.where(is_near, (n_left + 1) ** places - 1, n_left * places).astype(int))


def run_episodes(
    tasks: Tasks,
    priors: list[Prior],
    folds: Folds,
    series: Series,
    columns: Array,
    rng: np.random.Generator,
) -> Episodes:
    """Start each task from 1, 2, 3, 4, 6, 9, ... first rows, and predict a sample of the rest.

    The tasks' rows are in time order, and hold the basis's held-out values. Each of the ``priors``
    was learned without one fold.
    """
    assert tasks.time is not None
    sizes, labels, found = tasks.sizes, folds.labels[: len(tasks)], []
    counts = _shot_counts(sizes.max())
    n_asked = int(np.clip(_N_ROWS // np.sum(sizes[:, None] > counts), *_ROWS_EACH))
    batch = Batch.of_values(replace(tasks, weights=None), tasks.X, tasks.weights)
    for n_shots in counts:
        for fold, prior in enumerate(priors):
            if not len(task := np.flatnonzero((sizes > n_shots) & (labels == fold))):
                continue
            first, n_left = tasks.offsets[task, None, None], sizes[task, None, None] - n_shots
            support = first + np.arange(n_shots)
            query = batch.at(first + n_shots + _later_rows(n_left, n_asked, rng))
            conditioned = condition(prior, batch.at(support))
            plain, history = conditioned.predict(query), conditioned.history(columns)
            values = query.values[query.index[..., None], columns]
            outlook = Outlook.of(series, history, values, query.time, plain.mean())
            kept = (np.diff(query.index, prepend=-1) > 0) & (query.time > history.end)
            weights = tasks.counts[query.index] * kept
            weights /= np.maximum(weights.sum(axis=-1, keepdims=True), 1e-300)
            parts = query.index.ravel(), plain.std().ravel(), weights.ravel()
            found.append([each[kept.ravel()] for each in (*vars(outlook).values(), *parts)])
    forecasts, description, rows, stds, weights = map(np.concatenate, zip(*found, strict=True))
    outlook = Outlook(forecasts, description)
    return Episodes(outlook, tasks.y[rows], tasks.task_of_row[rows], stds**2, weights)
