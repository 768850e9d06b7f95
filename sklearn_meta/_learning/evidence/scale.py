"""Choose between the raw and the logarithmic scale of a positive target, on held-out tasks."""

from dataclasses import replace

import numpy as np

from sklearn_meta._data.tables import to_dense
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._features.folds import Folds
from sklearn_meta._features.trend import slopes_by_fold
from sklearn_meta._learning.evidence.options import Options
from sklearn_meta._learning.evidence.sample import draw_sample
from sklearn_meta._preprocessing.measurements import Measurements
from sklearn_meta._preprocessing.scaling import Standardiser
from sklearn_meta._preprocessing.summaries import Moments
from sklearn_meta._shards.base import Shards
from sklearn_meta._utils.typing import Array
from sklearn_meta._utils.warning import quietly

_N_ROWS, _N_COLUMNS = 5000, 64
# The logarithm has to gain this much log density for each row, and this much in all.
_GAIN_EACH, _GAIN = 0.1, 5.0
# Its squared error may be this share higher, or within this many standard errors.
_TOLERANCE, _BY_CHANCE = 0.02, 2.0


def _columns(tasks: Tasks) -> Array:
    """Return the standardised columns that have most to do with the targets, on either scale."""
    if tasks.X.dtype == object:
        return np.empty((len(tasks.y), 0))
    moments, roots = Moments.of(tasks.X), np.sqrt(tasks.y)
    strengths = np.abs(tasks.X.T @ (roots - roots.mean())) * moments.inverse_std
    X = to_dense(tasks.X[:, np.argsort(-strengths)[:_N_COLUMNS]])
    return Standardiser.of(Moments.of(X))(X)


def _left_out(tasks: Tasks, folds: Folds) -> tuple[Array, Array]:
    """Predict each row by out-of-fold slopes and its task's other rows; also give the variance."""
    masks = folds.masks(len(tasks))[:, tasks.task_of_row]
    trend = np.sum(masks * (slopes_by_fold(tasks, masks) @ tasks.X.T), axis=0)
    residuals = tasks.y - trend - np.mean(tasks.y - trend)
    sums, n_others = (
        tasks.per_row(np.add.reduceat(residuals, tasks.offsets[:-1])),
        tasks.per_row(tasks.sizes - 1),
    )
    # By moments, the intercepts' variance is what the variance within tasks leaves.
    total, n_free = residuals.var() + 1e-12 * tasks.y.var(), len(residuals) - len(tasks)
    within = np.sum(tasks.within(residuals) ** 2) / n_free if n_free else total
    between = max(total - within, 0) * (1 - 1e-9)
    share = between / (total - between + n_others * between)
    mean = tasks.y - residuals + share * (sums - residuals)
    return mean, (total - between) * (1 + share)


def prefers_logarithm(shards: Shards, measured: Measurements, options: Options) -> bool:
    """Tell whether a plain mixed model describes the targets better on that scale.

    Its predictions must also be no worse in squared error, for which the raw scale is the safe one.
    """
    with quietly():
        sample = draw_sample(shards, measured, replace(options, max_samples=_N_ROWS))
    tasks = replace(sample.tasks, y=(y := sample.raw.y[sample.used]), weights=None)
    folds = Folds.of(len(tasks), options.n_folds, np.random.default_rng(options.seed))
    X, found = _columns(tasks), []
    for linked in (y, np.log(y)):
        mean, variance = _left_out(tasks.with_data(X, linked), folds)
        found.append((mean, variance, -((linked - mean) ** 2 / variance + np.log(variance)) / 2))
    (raw, _, of_raw), (mean, variance, of_log) = found
    gain = np.sum(of_log - np.log(y) - of_raw)
    # As in the model, predictions are bounded by the past targets, and have their total.
    predicted = np.exp(np.minimum(mean + variance / 2, np.log(y.max())))
    losses = (predicted * y.sum() / predicted.sum() - y) ** 2 - (errors := (raw - y) ** 2)
    by_task = np.add.reduceat(losses, tasks.offsets[:-1])
    allowed = max(_TOLERANCE * errors.sum(), _BY_CHANCE * np.sqrt(len(tasks)) * by_task.std())
    return bool(gain > max(_GAIN_EACH * len(y), _GAIN) and losses.sum() < allowed)
