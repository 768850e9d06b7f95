"""A chorus adapted to one task, as a fitted regressor or classifier holds it."""

import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._model import intervals
from sklearn_meta._model.chorus import Chorus, model_of
from sklearn_meta._model.past import spread_around, warn_of_past_task
from sklearn_meta._model.posterior import Posterior, Solution, predict_unadapted
from sklearn_meta._model.predictive import Predictive
from sklearn_meta._model.priors import Prior
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.memory import chunks, require_gram
from sklearn_meta._utils.typing import Array, Rows, Table

# In standard deviations of the past targets. One or two such labels may be mere outliers.
_FAR = 3


def _prior_of(chorus: Chorus, mu: Any, lam: Any, keeps_mean: bool) -> Prior:
    prior = model_of(chorus).prior.tuned(mu, lam)
    return prior if keeps_mean else prior.without_mean()


class Adapted(Frozen, tag="adapted"):
    """A chorus, the settings under which it met a task, and the result.

    If the task is a past one, ``held_out`` is its fit by a chorus that never saw it, if any.
    ``last_time`` is that of its latest row.
    """

    chorus: Chorus
    mu: float | None
    lam: float | None
    keeps_mean: bool
    solution: Solution
    is_weighted: bool
    is_past: bool = False
    held_out: "Adapted | None" = None
    last_time: float = -np.inf

    @cached_property
    def prior(self) -> Prior:
        """The prior that the solution came from."""
        return _prior_of(self.chorus, self.mu, self.lam, self.keeps_mean)

    def at(self, rows: Rows, time: Array | None = None) -> Predictive:
        """Predict standardised rows."""
        return self.solution.predict(self.prior, self.prior.embed(rows, time=time))

    def scores(self, X: Table, owner: str) -> Array:
        """Return a column of means for each target, in the model's units."""
        model = model_of(self.chorus)
        X = model.select(X, owner)
        time = model.scaling.time(X) if self.prior.forecasts else None
        return model.map_selected(X, lambda *rows: self.at(*rows).mean()[0].T, time)

    def predict(self, X: Table, owner: str) -> Array:
        """Return the means in the target's units."""
        return model_of(self.chorus).scaling.restore(self.scores(X, owner)[:, 0])

    def predict_spread(self, X: Table, owner: str, conformal: bool = False) -> tuple[Array, Array]:
        """Return means and standard deviations, corrected for a past task unless ``conformal``."""
        model, held_out = model_of(self.chorus), None if conformal else self.held_out
        if not conformal and self.is_past and held_out is None:
            warn_of_past_task()

        def both(rows: Rows, time: Array | None) -> Array:
            own = self.at(rows, time)
            mean, other = own.mean(), own if held_out is None else held_out.at(rows, time)
            return np.vstack([mean[0], spread_around(mean, other.mean(), other.spread())[0]]).T

        X, scaling = model.select(X, owner), model.scaling
        time = scaling.time(X)
        intervals.warn_of_times(model, time, self.last_time, conformal)
        mean, spread = model.map_selected(X, both, time).T
        return scaling.restore(mean), scaling.restore_spread(spread, X, self.solution.n_rows)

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
            warnings.warn(
                "Conformal intervals hold for unseen tasks, but the learner was fitted on these "
                f"labelled rows. Use a new task, {intervals.OPT_OUT}",
                UserWarning,
                stacklevel=3,
            )
        width = intervals.multiplier(model, self.solution.n_rows, coverage, conformal, self.is_past)
        mean, std = self.predict_spread(X, owner, conformal)
        return intervals.interval(model, mean, width * std)

    def coefficients(self) -> tuple[Array, Array]:
        """Return a linear model's intercept and slopes."""
        model = model_of(self.chorus)
        probes = model.probes()
        parts = chunks(probes.shape[0], self.prior.basis.width + self.solution.fits[0].gains.size)
        values = [self.at(probes[part]).mean()[0, 0] for part in parts]
        return model.scaling.affine(np.concatenate(values))


def adapt(
    chorus: Chorus, mu: Any, lam: Any, task: Tasks, keeps_mean: bool = True
) -> tuple[Adapted, Posterior]:
    """Adapt to a task in the model's units, whose ``y`` may have a column for each target."""
    model = model_of(chorus)
    if (approximate := model.prior.for_task_of(len(task.y))) is not model.prior:
        chorus = Chorus(replace(model, prior=approximate))
    if task.weights is not None:
        task = task.select(np.flatnonzero(task.weights))
    prior = _prior_of(chorus, mu, lam, keeps_mean)
    if prior.exact_share:
        require_gram(len(task.y))
    support = prior.embed(task.X, task.extra_noise, task.time)
    posterior = prior.condition(support, np.atleast_2d(task.y.T)[None], task.weights)
    mu, lam, is_weighted = prior.mu, prior.lam, task.weights is not None
    last = -np.inf if task.time is None else float(task.time.max())
    adapted = Adapted(chorus, mu, lam, keeps_mean, posterior.solve(), is_weighted, last_time=last)
    return adapted, posterior


def adapt_regression(
    chorus: Chorus, mu: Any, lam: Any, task: Tasks, is_plain: bool
) -> tuple[Adapted, Array]:
    """Adapt, and recognise a past task; also return the leave-one-out predictions."""
    (adapted, posterior), model = adapt(chorus, mu, lam, task), model_of(chorus)
    used = np.ones(len(task.y), dtype=bool) if task.weights is None else task.weights > 0
    left_out = np.empty(len(used))
    left_out[used] = posterior.leave_one_out(free_intercept=is_plain).mean()[0, 0]
    if not used.all():
        unused = task.select(np.flatnonzero(~used))
        left_out[~used] = adapted.at(unused.X, unused.time).mean()[0, 0]
    gaps = task.y - left_out
    if not is_plain and len(gaps) > 2 and abs(gaps).max() > _FAR and abs(np.median(gaps)) > _FAR:
        _warn_if_labels_are_ignored(adapted, task)
    if model.past is not None and (fold := model.past.folds(task)[0]) >= 0:
        other = adapt(Chorus(model.without(fold)), mu, lam, task)[0] if model.past.without else None
        adapted = replace(adapted, is_past=True, held_out=other)
    return adapted, model.scaling.restore(left_out)


def _warn_if_labels_are_ignored(adapted: Adapted, task: Tasks) -> None:
    before = np.median(task.y - predict_unadapted(adapted.prior, task.X, task.time).mean())
    after = np.median(task.y - adapted.at(task.X, task.time).mean())
    if abs(before) > _FAR and after / before > 0.75:
        warnings.warn(
            f"This task's labels lie {abs(before):.1f} standard deviations from the prior, but "
            "past tasks differed so little, or lam is so large, that predictions stay near the "
            "prior. Check the labels' units, or use MetaRidge with a smaller lam.",
            UserWarning,
            stacklevel=4,
        )
