"""The regressor for one new task."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from sklearn_meta._chorus import intervals
from sklearn_meta._chorus.encoding import by_row_number
from sklearn_meta._chorus.posterior import Model, Posterior, leave_one_out, predict_unadapted
from sklearn_meta._core.checks import check_probability
from sklearn_meta._core.memory import chunks
from sklearn_meta._core.sources import read_targets, read_y
from sklearn_meta._core.tables import as_table
from sklearn_meta._core.tasks import Tasks
from sklearn_meta._core.typing import Array, Rows, Table
from sklearn_meta._estimators.consumer import (
    Consumer,
    predict_rows,
    read_weights,
    record_columns,
    require_linear,
)
from sklearn_meta._estimators.state import updating

# In standard deviations of the past targets. One or two such labels may be mere outliers.
_FAR = 3


def _warn_if_labels_are_ignored(posterior: Posterior, rows: Rows, y: Array) -> None:
    prior, _ = predict_unadapted(posterior.model, posterior.model.embed(rows))
    before, after = np.median(y - prior), np.median(y - predict_rows(posterior, rows)[:, 0])
    if abs(before) > _FAR and after / before > 0.75:
        warnings.warn(
            f"This task's labels lie {abs(before):.1f} standard deviations from the prior, but "
            "past tasks differed so little, or lam is so large, that predictions stay near the "
            "prior. Check the labels' units, or use MetaRidge with a smaller lam.",
            UserWarning,
            stacklevel=3,
        )


class CPRegressor(RegressorMixin, Consumer):
    """Ridge regression on a new task, under what was learned from past ones.

    On ``m`` rows it minimises ``mean((f(x) - y) ** 2) + lam * ||f - prior mean|| ** 2``, with the
    norm of the kernel ``(1 - mu) * base kernel + mu * chorus kernel``. So scikit-learn's
    ``alpha`` is ``lam * m``; with sample weights, ``m`` is their sum. Under a Bayesian chorus the
    penalty is the learned noise variance instead.

    Parameters
    ----------
    chorus : Chorus, default=None
        A fitted learner's ``chorus_``. With ``None`` this is ``Ridge(alpha=lam * m)``, with its
        unpenalised intercept.
    mu : float in [0, 1], default=None
        The chorus's share of the kernel. ``None`` means as the chorus was learned.
    lam : float, default=None
        The penalty per row. ``None`` means as the chorus was learned, or 0.01 with no chorus.

    Attributes
    ----------
    loo_predictions_ : ndarray of shape (n_samples,)
        Each row's prediction by an exact refit on the other rows.
    n_features_in_ : int
        The number of columns seen in ``fit``.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if they had any.

    Examples
    --------
    >>> from sklearn_meta import CPRegressor, MetaRidge
    >>> from sklearn_meta.datasets import make_linear_environment
    >>> *past, (X, y) = make_linear_environment().sample(100, n_samples=20)
    >>> regressor = CPRegressor(MetaRidge().fit(past).chorus_).fit(X[:5], y[:5])
    >>> regressor.predict_interval(X[5:]).shape
    (15, 2)
    """

    # Whether the rows are a past task's; and if so, their fit by a chorus that never saw it.
    _is_past = False
    _held_out: Posterior | None = None

    def _recognise(
        self, model: Model, rows: Rows, y: Array, weights: Array | None
    ) -> tuple[bool, Posterior | None]:
        if self.chorus is None or (past := self.chorus._past) is None:
            return False, None
        (fold,) = past.folds(Tasks(rows, y, np.array([0, len(y)]), np.zeros(1)))
        if fold < 0 or not past.without:
            return bool(fold >= 0), None
        model = replace(model, chorus=self.chorus._without(fold)._for_task_of(len(y)))
        return True, self._adapt(model, rows, y[None], weights, around_prior=True)[0]

    def fit(self, X: Table, y: Any, sample_weight: Any = None) -> Self:
        """Adapt to one task. Nothing of an earlier ``fit`` is kept.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Raw rows, with the past tasks' columns. Their task column may be left in.
        y : array-like of shape (n_samples,)
            Targets.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of ``k`` counts a row ``k`` times.

        Returns
        -------
        self
            The fitted regressor.
        """
        table = as_table(X)
        y = read_targets(read_y(y, table.shape[0]), by_row_number)
        weights = read_weights(sample_weight, len(y))
        model, X = self._model_for(table, y, weights)
        scaling = model.chorus._scaling
        rows, y = scaling.rows(X), scaling.targets(y)
        posterior, solved = self._adapt(model, rows, y[None], weights, around_prior=True)

        used = np.ones(len(y), dtype=bool) if weights is None else weights > 0
        held_out = np.empty(len(y))
        held_out[used] = y[used] - leave_one_out(model, solved, self.chorus is None)[0, 0]
        if not used.all():
            held_out[~used] = predict_rows(posterior, rows[~used])[:, 0]

        if self.chorus is not None and len(y) > 2 and abs(np.median(y - held_out)) > _FAR:
            _warn_if_labels_are_ignored(posterior, rows, y)

        with updating(self) as draft:
            draft._posterior = posterior
            draft._is_past, draft._held_out = self._recognise(model, rows, y, weights)
            draft._n_rows = len(y) if weights is None else float(weights.sum())
            draft._is_weighted = weights is not None
            draft.loo_predictions_ = scaling.restore(held_out)
            record_columns(draft, table)
        return self

    def predict(self, X: Table, return_std: bool = False) -> Array | tuple[Array, Array]:
        """Predict rows of the fitted task.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Raw rows.
        return_std : bool, default=False
            Whether to return the standard deviation of a new observation too, noise included.

        Returns
        -------
        mean : ndarray of shape (n_samples,)
            Predictions, inside the chorus's ``target_range`` if it has one.
        std : ndarray of shape (n_samples,)
            Only with ``return_std``.
        """
        state, _ = self._fitted()
        if not return_std:
            return state._predict(X, state._posterior, std=False)[0]
        if state._held_out is not None:
            mean, _ = state._predict(X, state._posterior, std=False)
            return mean, intervals.spread_around(mean, *state._predict(X, state._held_out))
        if state._is_past:
            intervals.warn_of_past_task()
        return state._predict(X, state._posterior)

    def _predict(self, X: Table, posterior: Posterior, std: bool = True) -> tuple[Array, Array]:
        chorus = posterior.model.chorus
        columns = chorus._map(X, partial(predict_rows, posterior, std=std), type(self).__name__)
        return chorus._scaling.restore(columns[:, 0]), chorus._scaling.y_scale * columns[:, -1]

    def predict_prior(self, X: Table) -> Array:
        """Predict as for a task with no labelled rows. This needs no ``fit``.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Raw rows.

        Returns
        -------
        ndarray of shape (n_samples,)
            The chorus's prior mean.
        """
        if self.chorus is None:
            raise ValueError(
                "predict_prior needs a chorus, but chorus is None. Use a fitted learner's "
                "make_regressor()."
            )
        return Model.of(self.chorus, self.mu, self.lam).chorus.prior_mean(X)

    def predict_interval(
        self, X: Table, coverage: float = 0.9, *, conformal: bool | None = None
    ) -> Array:
        """Give an interval for each row's target.

        A conformal interval covers with probability at least ``coverage``, on average over
        calibration sets, new tasks and their rows. It holds for the ``mu``, ``lam`` and numbers
        of labelled rows that were calibrated, without sample weights; others are refused. The
        labelled rows must be random ones of a task that the learner has not seen, which a
        regressor cannot always tell.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Raw rows.
        coverage : float in (0, 1), default=0.9
            The wanted share of targets inside their intervals.
        conformal : bool, default=None
            ``None`` means conformal if the chorus is calibrated. ``False`` gives the model's own
            interval, which has no guarantee.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            Lower and upper ends, inside the chorus's ``target_range`` if it has one.
        """
        (state, chorus), coverage = self._fitted(), check_probability(coverage, "coverage")
        conformal, model = intervals.wants_conformal(chorus, conformal), state._posterior.model
        if conformal and (state._is_weighted or (model.mu, model.lam) != (chorus.mu, chorus.lam)):
            got = "sample_weight" if state._is_weighted else f"mu={model.mu} and lam={model.lam}"
            raise ValueError(
                f"Intervals are calibrated for mu={chorus.mu}, lam={chorus.lam} and unweighted "
                f"rows, but this regressor was fitted with {got}. Use the calibrated settings, "
                f"{intervals.OPT_OUT}"
            )
        if conformal and state._is_past:
            warnings.warn(
                "Conformal intervals hold for unseen tasks, but the learner was fitted on these "
                f"labelled rows. Use a new task, {intervals.OPT_OUT}",
                UserWarning,
                stacklevel=2,
            )
        multiplier = intervals.multiplier(
            chorus, state._n_rows, coverage, conformal, state._is_past
        )
        mean, std = state._predict(X, state._posterior) if conformal else state.predict(X, True)
        return intervals.interval(chorus, mean, multiplier * std)

    def _affine(self) -> tuple[Array, Array]:
        state, chorus = self._fitted()
        require_linear(chorus)
        probes = chorus._scaling.probes()
        parts = chunks(probes.shape[0], chorus._basis.width + len(state.loo_predictions_))
        values = [predict_rows(state._posterior, probes[part])[:, 0] for part in parts]
        return chorus._scaling.affine(np.concatenate(values))

    @property
    def coef_(self) -> Array:
        """A linear model's slopes, in the data's units.

        There is one for each column after one-hot encoding, or after the user's preprocessor.
        """
        return self._affine()[1]

    @property
    def intercept_(self) -> float:
        """A linear model's intercept, in the target's units."""
        return float(self._affine()[0])
