"""A chorus adapted to one task, as a fitted regressor or classifier holds it."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from sklearn_meta._data.hashes import row_hashes
from sklearn_meta._data.reading.task_columns import TaskValues, fill_within
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._model import intervals
from sklearn_meta._model.chorus import Chorus, model_of
from sklearn_meta._model.latent import Latent
from sklearn_meta._model.out_of_fold import corrected, warn_of_past_task
from sklearn_meta._model.posterior import Posterior, Solution, predict_unadapted
from sklearn_meta._model.predictive import Block, Predictive, require_roots, require_samples
from sklearn_meta._model.priors import Prior
from sklearn_meta._model.sufficient import SufficientStatistics, is_tall
from sklearn_meta._model.suggestions import N_SAMPLES, most_informative, most_promising
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._preprocessing.encoding.coding import expecting_unseen_values
from sklearn_meta._utils.memory import chunks, require_gram
from sklearn_meta._utils.typing import Array, Matrix, Table
from sklearn_meta._utils.warning import warn
from sklearn_meta.exceptions import SeenTaskWarning


def _prior_of(chorus: Chorus, mu: Any, lam: Any, keeps_mean: bool) -> Prior:
    prior = model_of(chorus).prior.tuned(mu, lam)
    return prior if keeps_mean else prior.without_mean()


class Labelled(Frozen, tag="labelled"):
    """The hashes of a task's labelled rows, and the lowest and highest function fitted there."""

    hashes: Array
    lowest: float
    highest: float


class Adapted(Frozen, tag="adapted"):
    """A chorus, the settings under which it met a task, and the result; or no task, and none.

    If the task is a past one, ``held_out`` is its fit by a chorus that never saw it, if any.
    ``last_time`` is that of its latest row. ``stages`` are the fits of the model's stages.
    ``values`` are what its labelled rows held in the columns that describe a task.
    """

    chorus: Chorus
    mu: float | None
    lam: float | None
    keeps_mean: bool = True
    solution: Solution | None = None
    is_weighted: bool = False
    is_past: bool = False
    held_out: "Adapted | None" = None
    last_time: float = -np.inf
    labelled: Labelled | None = None
    stages: tuple["Adapted", ...] = ()
    values: TaskValues | None = None

    @cached_property
    def prior(self) -> Prior:
        """The prior that the solution came from."""
        return _prior_of(self.chorus, self.mu, self.lam, self.keeps_mean)

    @property
    def n_rows(self) -> float:
        """The number of labelled rows."""
        return 0 if self.solution is None else self.solution.n_rows

    def at(self, rows: Matrix, time: Array | None = None) -> Latent:
        """Predict standardised rows."""
        if self.solution is None:
            return predict_unadapted(self.prior, rows, time)
        predictive = self.solution.predict(self.prior, self.prior.embed(rows, time=time))
        # With no chorus the rows were centred, and the error of that level is shared by all.
        has_level = self.keeps_mean and not self.chorus.n_tasks
        return predictive.with_level(1 / self.n_rows) if has_level else predictive

    def _select(self, X: Table, owner: str) -> Table:
        """Check a user's table, and fill the gaps in what describes the task."""
        X = model_of(self.chorus).select(X, owner)
        if self.values is None:
            return X
        ids = np.zeros(X.shape[0], dtype=int)
        return fill_within(self.values.fill(X, ids), self.values.positions, ids)

    def scores(self, X: Table, owner: str) -> Array:
        """Return a column of means for each target, in the model's units."""
        model = model_of(self.chorus)
        X = self._select(X, owner)
        time = model.scaling.time(X) if self.prior.forecasts else None
        return model.map_selected(X, lambda *rows: self.at(*rows).mean()[0].T, time)

    def predict(self, X: Table, owner: str) -> Array:
        """Return the means in the target's units."""
        return self._averaged(self._own_means(X, owner), X, owner)

    def _averaged(self, own: Array, X: Table, owner: str) -> Array:
        model = model_of(self.chorus)
        unadapted = (Chorus(stage).prior_mean(X) for _, stage in model.stages)
        adapted = (stage.predict(X, owner) for stage in self.stages)
        return model.averaged(own, unadapted if self.solution is None else adapted)

    def _own_means(self, X: Table, owner: str) -> Array:
        model = model_of(self.chorus)
        if not model.scaling.likelihood.link_name:
            return model.scaling.restore(self.scores(X, owner)[:, 0])
        X = self._select(X, owner)
        return model.outcome(X, lambda *rows: self.at(*rows).moments(), self.n_rows, True).mean()

    def outcome(
        self, X: Table, owner: str, noise: bool = True, conformal: bool = False
    ) -> Predictive:
        """Return each row's distribution, corrected for a past task unless ``conformal``."""
        model, held_out = model_of(self.chorus), None if conformal else self.held_out
        if not conformal and self.is_past and held_out is None:
            warn_of_past_task()

        def moments(*rows: Any) -> Array:
            own = self.at(*rows).moments(noise)
            return own if held_out is None else corrected(own, held_out.at(*rows).moments(noise))

        X = self._select(X, owner)
        intervals.warn_of_times(model, model.scaling.time(X), self.last_time, conformal)
        outcome = model.outcome(X, moments, self.n_rows, noise)
        if not model.stages:
            return outcome
        return replace(outcome, prediction=self._averaged(outcome.mean(), X, owner))

    def _read(self, X: Table, owner: str) -> tuple[Matrix, Array | None]:
        model = model_of(self.chorus)
        X = self._select(X, owner)
        if not np.isfinite(self.prior.mean_noise):
            raise ValueError("With no chorus, a spread needs two labelled rows, got one. Add one.")
        require_roots(X.shape[0], self.prior.basis.width)
        return model.scaling.rows(X), model.scaling.time(X)

    def blocks(self, X: Table, owner: str) -> list[Block]:
        """Return how the rows depend on one another, once their outcome has been found."""
        with expecting_unseen_values():
            rows, time = self._read(X, owner)
        return [(np.arange(rows.shape[0]), (self.held_out or self).at(rows, time))]

    def suggest(self, X: Table, owner: str, n: int, goal: str) -> Array:
        """Return the positions of the rows to label next."""
        (rows, time), labelled = self._read(X, owner), self.labelled
        if n > rows.shape[0]:
            raise ValueError(f"n must be at most the pool's {rows.shape[0]} rows, got {n}.")
        if goal == "learn":
            return most_informative(self.at(rows, time), self.prior.likelihood, n)
        require_samples(rows.shape[0], N_SAMPLES * (n > 1))
        sign, best, is_new = 1 if goal == "maximize" else -1, -np.inf, np.ones(rows.shape[0], bool)
        if labelled is not None:
            best = max(sign * labelled.lowest, sign * labelled.highest)
            is_new = ~np.isin(row_hashes(rows), labelled.hashes)
        return most_promising(self.at(rows, time), sign, best, is_new, n)

    def predict_interval(
        self, X: Table, owner: str, coverage: float, conformal: bool | None
    ) -> Array:
        """Return lower and upper ends; refuse conformal ones where no calibration covers them."""
        model = model_of(self.chorus)
        conformal = intervals.wants_conformal(model, conformal)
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
        width = intervals.multiplier(model, self.n_rows, coverage, conformal, self.is_past)
        return self.outcome(X, owner, conformal=conformal).interval(width)

    def coefficients(self) -> tuple[Array, Array]:
        """Return a linear model's intercept and slopes."""
        assert self.solution is not None
        model = model_of(self.chorus)
        probes = model.probes()
        parts = chunks(probes.shape[0], self.prior.basis.width + self.solution.fits[0].gains.size)
        values = [self.at(probes[part]).mean()[0, 0] for part in parts]
        return model.scaling.affine(np.concatenate(values))


def with_values(adapted: Adapted, X: Table) -> Adapted:
    """Note what the checked features of the labelled rows say about their task."""
    if not (positions := model_of(adapted.chorus).scaling.columns.task_level):
        return adapted
    return replace(adapted, values=TaskValues.of(Tasks.single(X, np.zeros(X.shape[0])), positions))


def adapt(
    chorus: Chorus, mu: Any, lam: Any, task: Tasks, keeps_mean: bool = True
) -> tuple[Adapted, Posterior | SufficientStatistics]:
    """Adapt to a task in the model's units, whose ``y`` may have a column for each target."""
    model = model_of(chorus)
    if (approximate := model.prior.for_task_of(len(task.y))) is not model.prior:
        chorus = Chorus(replace(model, prior=approximate))
    if task.weights is not None:
        task = task.select(np.flatnonzero(task.weights))
    prior = _prior_of(chorus, mu, lam, keeps_mean)
    if prior.exact_share:
        require_gram(len(task.y))
    if task.y.ndim == 1 and is_tall(prior, np.array(len(task.y))):
        posterior: Posterior | SufficientStatistics = SufficientStatistics(prior, task)
    else:
        support = prior.embed(task.X, task.extra_noise, task.time)
        posterior = prior.condition(support, np.atleast_2d(task.y.T)[None], task.weights)
    mu, lam, is_weighted = prior.mu, prior.lam, task.weights is not None
    last = -np.inf if task.time is None else float(task.time.max())
    adapted = Adapted(chorus, mu, lam, keeps_mean, posterior.solve(), is_weighted, last_time=last)
    return adapted, posterior
