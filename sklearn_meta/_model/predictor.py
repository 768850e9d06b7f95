"""From a user's rows to predictions, for no known task, for one, or for a table of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from sklearn_meta._data.rows import Rows
from sklearn_meta._data.tables import take_rows
from sklearn_meta._data.tasks import group_equal
from sklearn_meta._model import intervals
from sklearn_meta._model.batch import Batch
from sklearn_meta._model.conditioning import without_rows
from sklearn_meta._model.latent import Latent
from sklearn_meta._model.model import Model
from sklearn_meta._model.out_of_fold import warn_of_past_task
from sklearn_meta._model.posterior import Posterior
from sklearn_meta._model.predictive import (
    Block,
    Predictive,
    expectations,
    require_covariance,
    require_samples,
)
from sklearn_meta._model.priors import Prior
from sklearn_meta._utils.memory import SHARD_CELLS, chunks, require_cells
from sklearn_meta._utils.typing import Array, Table
from sklearn_meta._utils.warning import quietly

# Rows are encoded in pieces of this many numbers.
ENCODED_CELLS = 4 * SHARD_CELLS
# The positions of some rows, shaped (tasks, 1, rows), and their distribution.
Latents = Iterator[tuple[Array, Latent]]


def predict_task(prior: Prior, posterior: Posterior, rows: Rows, with_std: bool = True) -> Latents:
    """Predict rows of one task, a bounded number at a time."""
    n_rows, posterior = rows.X.shape[0], posterior if with_std else posterior.without_covariance()
    for part in chunks(n_rows, posterior.means.shape[-1]):
        batch = Batch.of(prior, rows[part] if part.start or part.stop < n_rows else rows)
        yield part.start + batch.index, posterior.predict(prior, batch)


@dataclass(frozen=True, eq=False)
class Predictor:
    """A model, and the posteriors of its known tasks. This base class has no known tasks.

    Methods take checked features ``X``. ``task`` has the position of each row's task among the
    known ones, or -1; by default all rows are of the predictor's ``only_task``. A subclass
    overrides the methods from :meth:`latents` to :meth:`stages`.
    """

    model: Model

    only_task: ClassVar[int] = -1

    def latents(self, rows: Rows, task: Array, with_std: bool) -> Latents:
        """Predict rows of known tasks, in the model's units and in ascending order of task."""
        raise NotImplementedError

    def posterior(self, task: int) -> Posterior:
        """Return a known task's posterior, with all its members."""
        raise NotImplementedError

    def n_labelled(self, task: Array) -> Array:
        """Return the number of labelled rows of each row's task."""
        return np.zeros(len(task))

    def last_times(self, task: Array) -> Array | float:
        """Return the time of the latest labelled row of each row's task."""
        return -np.inf

    def folds(self, task: Array) -> Array:
        """Return the fold of each row's task if the learner was fitted on it, and else -1."""
        return np.full(len(task), -1)

    def held_out(self, fold: int) -> "Predictor | None":
        """Return a predictor of the same tasks under that fold's out-of-fold model, if any."""
        return None

    def stages(self) -> Iterator["Predictor"]:
        """Yield a predictor of the same tasks under each of the model's stages."""
        return (Predictor(stage) for _, stage in self.model.stages)

    def _tasks(self, X: Table, task: Array | None) -> Array:
        return np.full(X.shape[0], self.only_task) if task is None else task

    def _encoded(self, X: Table, task: Array, timed: bool) -> Iterator[tuple[Any, Rows]]:
        """Yield the positions of some rows, in ascending order of task, and those rows encoded."""
        scaling, order = self.model.scaling, task.argsort(kind="stable")
        width = 1 if scaling.standardiser.is_sparse else len(scaling.standardiser.center)
        if len(parts := list(chunks(len(task), width, ENCODED_CELLS))) == 1:
            rows = scaling.rows(X, timed=timed)
            yield (slice(None), rows) if task[order[0]] == task[order[-1]] else (order, rows[order])
            return
        for place in map(order.__getitem__, parts):
            some, locate = take_rows(X, place), lambda row, place=place: f"row {place[row]}"
            yield place, scaling.rows(some, locate, timed)

    def _summaries(
        self, rows: Rows, task: Array, with_std: bool, summary: Callable[[Latent], Array]
    ) -> Array:
        """Predict encoded rows, and return ``summary`` of the result with a column per row."""
        prior, n_unknown, result = self.model.prior, int(task.searchsorted(0)), np.empty(0)
        parts = []
        if n_unknown:
            unknown = rows[:n_unknown] if n_unknown < len(task) else rows
            parts.append((0, predict_task(prior, without_rows(prior), unknown, with_std)))
        if n_unknown < len(task):
            known = rows[n_unknown:] if n_unknown else rows
            parts.append((n_unknown, self.latents(known, task[n_unknown:], with_std)))
        for start, latents in parts:
            for positions, latent in latents:
                figures = summary(latent)
                result = result if result.size else np.empty((len(figures), len(task)))
                result[:, start + positions] = figures
        return result

    def _moments(self, rows: Rows, task: Array, with_std: bool, noise: bool = True) -> Array:
        return self._summaries(rows, task, with_std, lambda each: each.moments(with_std, noise))

    def _own_expectations(self, X: Table, task: Array) -> Array:
        scaling, timed = self.model.scaling, self.model.prior.forecaster is not None
        with_std = scaling.likelihood.mean_needs_std
        moments = np.empty((3 if with_std else 1, len(task)))
        for place, rows in self._encoded(X, task, timed):
            moments[:, place] = self._moments(rows, task[place], with_std)
        return expectations(scaling, moments, X, lambda: self.n_labelled(task))

    def _averaged(self, own: Array, X: Table, task: Array) -> Array:
        return self.model.averaged(own, (each.expectations(X, task) for each in self.stages()))

    def expectations(self, X: Table, task: Array | None = None) -> Array:
        """Return the expected targets, or any labels' probabilities along a new first axis."""
        task = self._tasks(X, task)
        return self._averaged(self._own_expectations(X, task), X, task)

    def mean(self, X: Table, task: Array | None = None) -> Array:
        """Return the expected targets."""
        return self.model.scaling.likelihood.mean_of(self.expectations(X, task))

    def scores(self, X: Table) -> Array:
        """Return the latent means of ``only_task``, with a column for each output."""

        def by_target(latent: Latent) -> Array:
            return latent.mean().swapaxes(0, 1)[:, None]

        pieces = self._encoded(X, task := self._tasks(X, None), timed=False)
        return np.hstack([self._summaries(rows, task[p], False, by_target) for p, rows in pieces]).T

    def _stated_moments(self, rows: Rows, task: Array, fold: int, noise: bool) -> Array:
        """Return the moments of rows whose tasks are all in one fold.

        A model fits its own past tasks too well. Their stated standard deviation is therefore the
        root mean squared error of its mean under the out-of-fold model.
        """
        if fold < 0 or (other := self.held_out(fold)) is None:
            return self._moments(rows, task, True, noise)
        own = self._moments(rows, task, self.model.scaling.likelihood.mean_needs_std)
        mean, _, std = other._moments(rows, task, True, noise)
        stated = np.hypot(std, own[0] - mean)
        return np.stack([own[0], own[1] if len(own) > 1 else stated, stated])

    def distribution(
        self, X: Table, task: Array | None = None, noise: bool = True, conformal: bool = False
    ) -> Predictive:
        """Return the rows' distributions. Unless ``conformal``, those of past tasks are widened."""
        model, task = self.model, self._tasks(X, task)
        if (time := model.scaling.time(X)) is not None:
            intervals.warn_of_times(model, time, self.last_times(task), conformal)
        folds = np.full(len(task), -1) if conformal else self.folds(task)
        moments, positions = np.empty((3, len(task))), np.arange(len(task))
        extra = np.empty(len(task))
        for place, rows in self._encoded(X, task, timed=True):
            extra[place] = model.prior.basis.extra_std(rows.X)
            for some in group_equal(folds[place]):
                own = positions[place][some]
                moments[:, own] = self._stated_moments(rows[some], task[own], folds[own[0]], noise)
        if folds.max() >= 0 and self.held_out(folds.max()) is None:
            warn_of_past_task()
        result = Predictive.of(model.scaling, moments, X, self.n_labelled(task), noise)
        if extra.any():
            result = replace(result, stated=np.hypot(result.stated, extra))
        if not model.stages:
            return result
        averaged = self._averaged(result.expectations(), X, task)
        return replace(result, prediction=model.scaling.likelihood.mean_of(averaged))

    def joint(self, rows: Rows, task: int) -> Latent:
        """Return the joint distribution of one task's encoded rows."""
        prior, n_rows = self.model.prior, rows.X.shape[0]
        if not np.isfinite(prior.mean_noise):
            raise ValueError(
                "With no chorus, a covariance needs two labelled rows, got one. Add one."
            )
        require_cells(
            16 * n_rows * prior.basis.width, f"Treating {n_rows:,} rows jointly", "Ask for fewer"
        )
        posterior = without_rows(prior) if task < 0 else self.posterior(task)
        return posterior.predict(prior, Batch.of(prior, rows))

    def _blocks(self, X: Table, task: Array, ids: Array | None) -> Iterator[Block]:
        """Yield each task's row positions and joint distribution, unknown ``ids`` included."""
        with quietly():  # Any warnings were given when the rows were first encoded.
            rows, folds = self.model.scaling.rows(X), self.folds(task)
        for some in group_equal(task if ids is None else np.unique(ids, return_inverse=True)[1]):
            predictor = (folds[some[0]] >= 0 and self.held_out(folds[some[0]])) or self
            yield some, predictor.joint(rows[some], task[some[0]])

    def _times(self, X: Table) -> Array | None:
        return None if (time := self.model.scaling.time(X)) is None else np.unique(time)

    def mean_with(
        self,
        X: Table,
        task: Array | None = None,
        ids: Array | None = None,
        *,
        return_std: bool,
        return_cov: bool,
        noise: bool,
    ) -> Array | tuple[Array, Array]:
        """Return the expected targets, with their standard deviations or covariance if asked."""
        if not (return_std or return_cov):
            return self.mean(X, task)
        if return_std and return_cov:
            raise ValueError(
                "Expected at most one of return_std and return_cov, got both. The standard "
                "deviations are the square roots of the covariance's diagonal."
            )
        require_covariance(X.shape[0] * bool(return_cov))
        found = self.distribution(X, task := self._tasks(X, task), noise)
        if return_std:
            return found.mean(), found.std()
        return found.mean(), found.covariance(self._blocks(X, task, ids), self._times(X))

    def sample(
        self,
        X: Table,
        task: Array | None = None,
        ids: Array | None = None,
        *,
        n_samples: int,
        seed: int,
        noise: bool,
    ) -> Array:
        """Return joint draws of the rows' targets."""
        require_samples(X.shape[0], n_samples)
        found = self.distribution(X, task := self._tasks(X, task), noise)
        return found.sample(self._blocks(X, task, ids), n_samples, seed, self._times(X))

    def interval(
        self,
        X: Table,
        task: Array | None = None,
        *,
        coverage: float,
        conformal: bool,
        noise: bool = True,
        stretch: Array | float = 1.0,
    ) -> Array:
        """Return the lower and upper ends of the rows' intervals, widened by any ``stretch``."""
        task = self._tasks(X, task)
        widths = stretch * self.widths(X, task, coverage, conformal, noise)
        return self.distribution(X, task, noise, conformal).interval(widths)

    def widths(
        self, X: Table, task: Array, coverage: float, conformal: bool, noise: bool = True
    ) -> Array:
        """Return half-widths in standard deviations; past tasks' may use their measured errors."""
        model, is_past = self.model, (self.folds(task) >= 0) & (noise and not conformal)
        if model.prior.forecaster is not None and (time := model.scaling.time(X)) is not None:
            is_past &= time <= self.last_times(task)  # Past errors were measured between rows.
        # Counts are never negative, so a negative sign can mark past tasks.
        cases, place = np.unique((1 - 2 * is_past) * self.n_labelled(task), return_inverse=True)
        widths = [intervals.multiplier(model, abs(n), coverage, conformal, n < 0) for n in cases]
        return np.array(widths)[place]

    def coefficients(self, n_tasks: int) -> tuple[Array, Array]:
        """Return the intercept and slopes of each known task, under a linear model."""
        probes, width = Rows(self.model.probes(), None), self.model.prior.basis.width
        n_probes = probes.X.shape[0]
        require_cells(n_tasks * n_probes, "coef_", "Use make_regressor on the tasks you need")
        values = np.empty((n_tasks, n_probes))
        for part in chunks(n_tasks, n_probes * width):
            task, probe = np.meshgrid(np.arange(n_tasks)[part], np.arange(n_probes), indexing="ij")
            values[part] = self._moments(probes[probe.ravel()], task.ravel(), False).reshape(
                task.shape
            )
        return self.model.scaling.affine(values)
