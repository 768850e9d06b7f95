"""Baselines without meta-learning, scored on the same draws as the learners."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.linear_model import Ridge

from sklearn_meta._data.sources import Source
from sklearn_meta._data.tables import take_rows
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._episodes.draws import Draws
from sklearn_meta._episodes.pooling import offset_ratio, shrunken_offsets
from sklearn_meta._features.kernels import Kernel
from sklearn_meta._features.nystroem import NystroemBasis
from sklearn_meta._linalg.ridge import Spectrum, matvec
from sklearn_meta._model.chorus import Chorus, model_of
from sklearn_meta._preprocessing.column_types import on_source, read_all
from sklearn_meta._preprocessing.measurements import measure_tasks
from sklearn_meta._preprocessing.scaling import Scaling, Standardiser
from sklearn_meta._shards.local import LocalShards
from sklearn_meta._utils.memory import MAX_NARROW
from sklearn_meta._utils.typing import Array, Table

PER_TASK, POOLED, POOLED_OFFSET = "per-task ridge", "pooled ridge", "pooled + offset"
LAST_VALUE = "last value"
ALPHAS = np.logspace(-2, 4, 13)
_LANDMARKS = 512


def per_task_ridge(tasks: Tasks, draws: Draws) -> Array:
    """Return the predictions of ``RidgeCV(ALPHAS)`` on every episode, computed in batches."""
    predictions, kernel = np.zeros(draws.query.shape), Kernel("linear", {})
    if draws.query.all():
        return predictions
    for rows, support in draws.batches(min(tasks.X.shape[1], MAX_NARROW)):
        n_tasks, n_draws, n_shots = support.shape
        cross = kernel.blocks(tasks.X, rows, tasks.X, support.reshape(n_tasks, -1))
        cross = cross.reshape(n_tasks, -1, n_draws, n_shots).transpose(0, 2, 1, 3)
        place = (support - rows[:, None, :1])[..., None]
        # Centring on the support rows stands for an unpenalised intercept.
        cross = cross - cross.mean(axis=-1, keepdims=True)
        cross -= np.take_along_axis(cross, place, axis=2).mean(axis=2, keepdims=True)
        gram, level = np.take_along_axis(cross, place, axis=2), tasks.y[support].mean(-1)[..., None]
        # Centring makes the constant a null vector; add it back so rounding cannot look indefinite.
        spectrum = Spectrum.of(np.ones((n_shots, 1)), tasks.y[support] - level, gram)
        residuals, complements = spectrum.residuals(ALPHAS)
        complements -= ALPHAS / (n_shots + ALPHAS) / n_shots
        errors = (
            np.divide(
                residuals, complements, out=np.zeros_like(complements), where=complements > 1e-14
            )
            ** 2
        )
        # With two rows all penalties tie, and rounding must not be what picks one.
        errors = errors.mean(axis=-2) * (1 + 1e-8 * np.arange(len(ALPHAS)))
        alpha = ALPHAS[errors.argmin(axis=-1)][..., None]
        dual = matvec(spectrum.vectors, spectrum.rotated / (spectrum.eigenvalues + alpha))
        predictions[:, rows] = (level + matvec(cross, dual)).swapaxes(0, 1)
    return predictions


def last_value(tasks: Tasks, support: Array) -> Array:
    """Predict the latest label, or the mean of those that tie; with none, zero."""
    assert tasks.time is not None
    starts, time = tasks.offsets[:-1], np.where(support, tasks.time, -np.inf)
    is_last = support & (time == np.maximum.reduceat(time, starts, axis=1)[:, tasks.task_of_row])
    sums, counts = (np.add.reduceat(is_last * each, starts, axis=1) for each in (tasks.y, 1))
    return (sums / np.maximum(counts, 1))[:, tasks.task_of_row]


def _with_a_column(tasks: Tasks) -> Tasks:
    """Give a table of nothing but ids a column of zeros, as ``Ridge`` needs one."""
    return tasks if tasks.X.shape[1] else tasks.with_data(np.zeros((len(tasks.y), 1)), tasks.y)


class KernelFeatures(BaseEstimator):
    """A preprocessor for inputs that only a learner's kernel can read: that kernel's features."""

    def __init__(self, chorus: Chorus):
        self.chorus = chorus

    def fit(self, X: Table, y: Any) -> Self:
        """Take the learner's landmarks, or else some of these rows, which are in random order."""
        model = model_of(self.chorus)
        kernel, landmarks = model.prior.basis.origin
        if landmarks is None:
            landmarks = model.matrix(take_rows(X, slice(_LANDMARKS)))
        kernel = replace(kernel, offset=0.0, gain=1.0)
        kernel = replace(kernel, gain=1 / float(kernel.diagonal(landmarks).mean() or 1))
        self.basis_ = NystroemBasis.of(kernel, landmarks, constant=False)
        return self

    def transform(self, X: Table) -> Array:
        """Return Nystroem features."""
        return model_of(self.chorus).map(X, self.basis_)


@dataclass(frozen=True, eq=False)
class Baselines:
    """Per-task ridge, pooled ridge, and pooled ridge with a shrunken offset for each task.

    With ``support="first"``, the last labelled value is a fourth baseline.
    """

    scaling: Scaling
    pooled: Ridge
    ratio: float

    @classmethod
    def fit(cls, past: Source, preprocessor: Any, target_range: Any) -> "Baselines":
        """Standardise, pool, and split the residual variance by the method of moments."""
        if preprocessor is None:
            past = on_source(read_all, past, None)
        shards = LocalShards.of(past).gathered()
        measured = measure_tasks(
            shards, preprocessor=preprocessor, target_range=target_range, seed=0
        )
        scaling = measured.scaling
        if not isinstance(preprocessor, KernelFeatures):
            standardiser = Standardiser.of(measured.moments, scaling.standardiser.is_sparse)
            scaling = replace(scaling, standardiser=standardiser)
        tasks = _with_a_column(scaling.prepare(past.take(), cross_fit=True))
        pooled = Ridge().fit(tasks.X, tasks.y)
        return cls(scaling, pooled, offset_ratio(tasks, tasks.y - pooled.predict(tasks.X)))

    def predictions(self, draws: Draws, first_rows: bool) -> dict[str, Array]:
        """Return each baseline's predictions, shaped like the query."""
        tasks = self.scaling.columns.select(type(self).__name__, draws.tasks)
        tasks, support = _with_a_column(self.scaling.prepare(tasks)), ~draws.query
        pooled = self.pooled.predict(tasks.X)
        predictions = {
            PER_TASK: per_task_ridge(tasks, draws),
            POOLED: np.broadcast_to(pooled, support.shape),
            POOLED_OFFSET: pooled + shrunken_offsets(draws, tasks.y - pooled, self.ratio),
        }
        if first_rows:
            predictions[LAST_VALUE] = last_value(replace(tasks, time=draws.tasks.time), support)
        return {name: self.scaling.restore(values) for name, values in predictions.items()}
