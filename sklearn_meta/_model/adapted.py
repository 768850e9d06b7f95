"""A chorus adapted to one task, as a fitted regressor or classifier holds it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from sklearn_meta._data.hashes import row_hashes
from sklearn_meta._data.reading.task_columns import TaskValues, fill_within
from sklearn_meta._data.rows import Rows
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._model import intervals
from sklearn_meta._model.batch import Batch
from sklearn_meta._model.chorus import Chorus, model_of
from sklearn_meta._model.conditioned import Conditioned
from sklearn_meta._model.conditioning import condition
from sklearn_meta._model.latent import Latent
from sklearn_meta._model.posterior import Posterior
from sklearn_meta._model.predictive import require_samples
from sklearn_meta._model.predictor import Latents, Predictor, predict_task
from sklearn_meta._model.priors import Prior
from sklearn_meta._model.sufficient import SufficientStatistics, is_summed
from sklearn_meta._model.suggestions import N_SAMPLES, most_informative, most_promising
from sklearn_meta._persistence.parts import NOT_SAVED, Frozen
from sklearn_meta._utils.memory import require_gram
from sklearn_meta._utils.typing import Array, Table
from sklearn_meta._utils.warning import warn
from sklearn_meta.exceptions import SeenTaskWarning

# Explaining a prediction by its labelled rows takes a fit for each.
MOST_KEPT_ROWS = 1000


def _prior_of(chorus: Chorus, mu: Any, lam: Any, keeps_mean: bool) -> Prior:
    prior = model_of(chorus).prior.tuned(mu, lam)
    return prior if keeps_mean else prior.without_mean()


class Labelled(Frozen, tag="labelled"):
    """The hashes of a task's labelled rows, and the range of the fitted values at those rows."""

    hashes: Array
    lowest: float
    highest: float


class Adapted(Frozen, tag="adapted"):
    """A chorus, the ``mu`` and ``lam`` used on one task, and its ``posterior`` once fitted.

    Attributes
    ----------
    n_rows, last_time : float
        The number of labelled rows, each counted by its weight, and the time of the latest.
    is_past : bool
        Whether the learner was fitted on this task.
    held_out : Adapted or None
        For a past task, the same fit under the out-of-fold model, if there is one.
    stages : tuple of Adapted
        The task under each of the model's stages.
    values : TaskValues or None
        The labelled rows' values in the task-level columns.
    rows : Tasks or None
        The labelled rows, if they are few. They are never saved.
    """

    chorus: Chorus
    mu: float | None
    lam: float | None
    keeps_mean: bool = True
    posterior: Posterior | None = None
    n_rows: float = 0
    is_weighted: bool = False
    is_past: bool = False
    held_out: "Adapted | None" = None
    last_time: float = -np.inf
    labelled: Labelled | None = None
    stages: tuple["Adapted", ...] = ()
    values: TaskValues | None = None
    rows: Tasks | None = field(default=None, metadata=NOT_SAVED)

    @cached_property
    def prior(self) -> Prior:
        """The prior that the posterior came from."""
        return _prior_of(self.chorus, self.mu, self.lam, self.keeps_mean)

    @property
    def predictor(self) -> Predictor:
        """The predictor for this task, which uses the prior if there is no posterior."""
        model = model_of(self.chorus)
        model = model if self.prior is model.prior else replace(model, prior=self.prior)
        return Predictor(model) if self.posterior is None else _OneTask(model, self)

    def select(self, X: Table, owner: str) -> Table:
        """Check a user's table, and fill the missing values of the columns that describe a task."""
        X = model_of(self.chorus).select(X, owner)
        if self.values is None:
            return X
        ids = np.zeros(X.shape[0], dtype=int)
        return fill_within(self.values.fill(X, ids), self.values.positions, ids)

    def without_row(self, row: int) -> "Adapted":
        """Return the fit to all but one of the labelled rows, as far as means need it."""
        assert self.rows is not None
        others = self.rows.select(np.delete(np.arange(len(self.rows.y)), row))
        if not others.counts.any():
            return Adapted(self.chorus, self.mu, self.lam)
        found = adapt(self.chorus, self.mu, self.lam, others)[0]
        return replace(found, stages=tuple(each.without_row(row) for each in self.stages))

    def suggest(self, X: Table, n: int, goal: str) -> Array:
        """Return the positions of the rows to label next, among checked features."""
        predictor, labelled = self.predictor, self.labelled
        rows, n_rows = predictor.model.scaling.rows(X), X.shape[0]
        latent = predictor.joint(rows, predictor.only_task)
        if n > n_rows:
            raise ValueError(f"n must be at most the pool's {n_rows} rows, got {n}.")
        if goal == "learn":
            return most_informative(latent, self.prior.likelihood.given(rows.inputs), n)
        require_samples(n_rows, N_SAMPLES * (n > 1))
        sign, best, is_new = 1 if goal == "maximize" else -1, -np.inf, np.ones(n_rows, bool)
        if labelled is not None:
            best = max(sign * labelled.lowest, sign * labelled.highest)
            is_new = ~np.isin(row_hashes(rows.X), labelled.hashes)
        return most_promising(latent, sign, best, is_new, n)

    def interval(self, X: Table, coverage: float, conformal: bool | None, noise: bool) -> Array:
        """Return lower and upper ends; refuse conformal ones where no calibration covers them."""
        model = model_of(self.chorus)
        conformal = intervals.wants_conformal(model, conformal, noise)
        mu, lam = model.prior.mu, model.prior.lam
        if conformal and (self.is_weighted or (self.mu, self.lam) != (mu, lam)):
            got = "sample_weight" if self.is_weighted else f"mu={self.mu} and lam={self.lam}"
            raise ValueError(
                f"Intervals are calibrated for mu={mu}, lam={lam} and unweighted rows, but this "
                f"regressor was fitted with {got}. Use the calibrated settings, {intervals.OPT_OUT}"
            )
        if conformal and self.is_past:
            warn(
                f"{intervals.scope(model)}, but the learner was fitted on these "
                f"labelled rows. Use a new task, {intervals.OPT_OUT}",
                SeenTaskWarning,
            )
        return self.predictor.interval(X, coverage=coverage, conformal=conformal, noise=noise)


@dataclass(frozen=True, eq=False)
class _OneTask(Predictor):
    """A predictor for a single adapted task."""

    adapted: Adapted

    only_task = 0

    def _with_level(self, latent: Latent) -> Latent:
        # Without a chorus the targets were centred, and all rows share the error of that mean.
        has_level = self.adapted.keeps_mean and not self.model.n_tasks
        return latent.with_level(1 / self.adapted.n_rows) if has_level else latent

    def latents(self, rows: Rows, task: Array, with_std: bool) -> Latents:
        for positions, latent in predict_task(self.model.prior, self.posterior(0), rows, with_std):
            yield positions, self._with_level(latent) if with_std else latent

    def joint(self, rows: Rows, task: int) -> Latent:
        return self._with_level(super().joint(rows, task))

    def posterior(self, task: int) -> Posterior:
        assert self.adapted.posterior is not None
        return self.adapted.posterior

    def n_labelled(self, task: Array) -> Array:
        return np.full(len(task), self.adapted.n_rows)

    def last_times(self, task: Array) -> float:
        return self.adapted.last_time

    def folds(self, task: Array) -> Array:
        return np.full(len(task), 0 if self.adapted.is_past else -1)

    def held_out(self, fold: int) -> Predictor | None:
        return None if self.adapted.held_out is None else self.adapted.held_out.predictor

    def stages(self) -> Iterator[Predictor]:
        return (each.predictor for each in self.adapted.stages)


def with_values(adapted: Adapted, X: Table) -> Adapted:
    """Store the labelled rows' values in the task-level columns, to impute later rows."""
    if not (positions := model_of(adapted.chorus).scaling.columns.task_level):
        return adapted
    return replace(adapted, values=TaskValues.of(Tasks.single(X, np.zeros(X.shape[0])), positions))


def adapt(
    chorus: Chorus, mu: Any, lam: Any, task: Tasks, keeps_mean: bool = True
) -> tuple[Adapted, Conditioned | SufficientStatistics]:
    """Adapt to a task in the model's units, whose ``y`` may have a column for each target."""
    model = model_of(chorus)
    if (approximate := model.prior.for_task_of(len(task.y))) is not model.prior:
        chorus = Chorus(replace(model, prior=approximate))
    if task.weights is not None:
        task = task.select(np.flatnonzero(task.weights))
    prior = _prior_of(chorus, mu, lam, keeps_mean)
    if prior.exact_share:
        require_gram(len(task.y))
    if task.y.ndim == 1 and is_summed(prior, np.array(len(task.y))):
        solved: Conditioned | SufficientStatistics = SufficientStatistics(prior, task)
    else:
        solved = condition(prior, Batch.of(prior, task))
    # Class scores have no variance, and without a chorus one row cannot estimate the noise.
    posterior = solved.posterior(keeps_mean and bool(np.isfinite(prior.mean_noise)))
    facts: Any = {"n_rows": task.totals[0].item(), "is_weighted": task.weights is not None}
    facts["last_time"] = -np.inf if task.time is None else float(task.time.max())
    return Adapted(chorus, prior.mu, prior.lam, keeps_mean, posterior, **facts), solved
