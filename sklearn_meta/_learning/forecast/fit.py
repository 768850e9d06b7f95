"""Learn a forecaster from past tasks with times, using the out-of-fold models."""

from dataclasses import replace

import numpy as np

from sklearn_meta._data.tasks import Tasks, group_equal
from sklearn_meta._features.folds import Folds
from sklearn_meta._features.learned import LearnedBasis
from sklearn_meta._learning.forecast.correction import fit_correction
from sklearn_meta._learning.forecast.episodes import run_episodes
from sklearn_meta._learning.forecast.series import choose_terms, common_drift, fit_series
from sklearn_meta._linalg.blend import variance_parts
from sklearn_meta._model.forecast.forecaster import Drift, Forecaster
from sklearn_meta._model.model import Model
from sklearn_meta._utils.typing import Array

_LEAST_TASKS = 3
MOST_TASKS, _MOST_ROWS = 600, 20_000
_MOST_COLUMNS = 32


def thinned(tasks: Tasks, n_tasks: int) -> Tasks:
    """Sort each task by time, and thin long ones in the middle, as the ends matter most.

    The budget of rows is shared among ``n_tasks`` tasks, of which ``tasks`` may be only some.
    """
    assert tasks.time is not None
    order, most = np.lexsort((tasks.time, tasks.task_of_row)), _MOST_ROWS // n_tasks
    places = (1 - np.cos(np.linspace(0, np.pi, most))) / 2
    kept = [
        np.arange(size) if size <= most else np.unique(np.rint(places * (size - 1)).astype(int))
        for size in tasks.sizes
    ]
    sizes = np.array([len(each) for each in kept])
    rows = np.repeat(tasks.offsets[:-1], sizes) + np.concatenate(kept)
    return tasks.regroup(order[rows], sizes, tasks.names)


def _held_out_values(model: Model, tasks: Tasks, folds: Folds) -> Array:
    labels = tasks.per_row(folds.labels[: len(tasks)])
    values = np.empty((len(labels), model.prior.basis.width))
    for rows in group_equal(labels):
        values[rows] = model.without_folds[labels[rows[0]]].prior.basis(tasks.X[rows])
    return values


def learn_forecaster(
    model: Model, tasks: Tasks, folds: Folds, rng: np.random.Generator
) -> Forecaster | None:
    """Learn from the first past tasks; return ``None`` if too few span more than one time."""
    basis = model.prior.basis
    assert isinstance(basis, LearnedBasis)
    # After the constant, a forecast may use the columns and the pooled model's prediction.
    is_pooled = np.repeat([False, True], [len(basis.standardiser.center), basis.pooled is not None])
    assert model.scaling.clock is not None
    count = min(len(tasks), MOST_TASKS)
    tasks = thinned(tasks.take(np.arange(count)), count)
    assert tasks.time is not None
    if np.sum(tasks.time[tasks.offsets[1:] - 1] > tasks.time[tasks.offsets[:-1]]) < _LEAST_TASKS:
        return None
    tasks = replace(tasks, X=_held_out_values(model, tasks, folds))
    slopes = model.prior.average_mean()[1 : 1 + len(is_pooled)]
    columns = 1 + np.sort(np.argsort(-np.abs(slopes))[:_MOST_COLUMNS])
    narrow = replace(tasks, X=tasks.X[:, columns])
    series = fit_series(narrow, choose_terms(tasks, model.scaling.clock.last))
    priors = [replace(each.prior, outliers=None, heavy_tail=None) for each in model.without_folds]
    episodes = run_episodes(tasks, priors, folds, series, columns, rng)
    correction, errors = fit_correction(episodes, folds, rng)
    horizon = episodes.outlook.horizon
    parts = np.column_stack([episodes.variances, np.ones(len(errors)), horizon, horizon**2])
    scale, noise, *own = variance_parts(parts, errors, episodes.weights).tolist()
    common = common_drift(narrow, series, is_pooled[columns - 1])
    return Forecaster(columns, series, correction, scale**0.5, noise, Drift(*own), common)
