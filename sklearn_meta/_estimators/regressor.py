"""The regressor for one new task."""

from dataclasses import replace
from typing import Any, Self

from sklearn.base import RegressorMixin

from sklearn_meta._data.columns import record_columns
from sklearn_meta._data.encoding.encoder import by_row_number
from sklearn_meta._data.sources import read_targets, read_weights, read_y
from sklearn_meta._data.tables import as_table
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._estimators.one_task import OneTaskEstimator
from sklearn_meta._model.adapted import adapt_regression
from sklearn_meta._model.chorus import model_of
from sklearn_meta._utils.checks import check_probability
from sklearn_meta._utils.state import updating
from sklearn_meta._utils.typing import Array, Table


class CPRegressor(RegressorMixin, OneTaskEstimator):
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
        chorus, features = self._chorus_for(table, y, weights)
        scaling = model_of(chorus).scaling
        task = Tasks.single(scaling.rows(features), scaling.targets(y), weights)
        task = replace(task, time=scaling.time(features), extra_noise=scaling.extra_noise(features))
        fitted = adapt_regression(chorus, self.mu, self.lam, task, is_plain=self.chorus is None)
        with updating(self) as draft:
            draft._adapted, draft.loo_predictions_ = fitted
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
        adapted, name = self._fitted()._adapted, type(self).__name__
        return adapted.predict_spread(X, name) if return_std else adapted.predict(X, name)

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
        model_of(self.chorus).prior.tuned(self.mu, self.lam)  # Refuses what fit would.
        return self.chorus.prior_mean(X)

    def predict_interval(
        self, X: Table, coverage: float = 0.9, *, conformal: bool | None = None
    ) -> Array:
        """Give an interval for each row's target.

        A conformal interval covers with probability at least ``coverage``, on average over
        calibration sets, new tasks and their rows. It holds for the ``mu``, ``lam`` and numbers
        of labelled rows that were calibrated, without sample weights; others are refused. The
        labelled rows must be the random or first ones that were calibrated, of a task that the
        learner has not seen, which a regressor cannot always tell. No guarantee covers a time
        after the last one seen, and asking for one warns.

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
        adapted, coverage = self._fitted()._adapted, check_probability(coverage, "coverage")
        return adapted.predict_interval(X, type(self).__name__, coverage, conformal)

    @property
    def coef_(self) -> Array:
        """A linear model's slopes, in the data's units.

        There is one for each of the chorus's ``coef_names``: the columns after encoding.
        """
        return self._fitted()._adapted.coefficients()[1]

    @property
    def intercept_(self) -> float:
        """A linear model's intercept, in the target's units."""
        return float(self._fitted()._adapted.coefficients()[0])
