"""The regressor for one new task."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.exceptions import NotFittedError

from sklearn_meta._data.classes import as_numbers, code_classes
from sklearn_meta._data.columns import record_columns
from sklearn_meta._data.sources import read_targets, read_weights, read_y, without_named
from sklearn_meta._data.tables import as_table, by_row_number
from sklearn_meta._estimators.explanations import BY, frame_like, influences, parts
from sklearn_meta._estimators.one_task import OneTaskEstimator
from sklearn_meta._model.adapted import Adapted
from sklearn_meta._model.chorus import model_of
from sklearn_meta._model.suggestions import GOALS
from sklearn_meta._utils.checks import check_count, check_option, check_probability, fresh_seed_from
from sklearn_meta._utils.state import updating
from sklearn_meta._utils.threads import single_threaded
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
        Each row's prediction by an exact refit on the other rows. Under a
        :class:`BayesianMetaRidge`, what the whole fit made of discrete or odd labels stays fixed.
    discounted_rows_ : ndarray of shape (n_discounted,)
        The positions of the labels that were left out as outliers: see :doc:`/whole_table`.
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

    @single_threaded
    def fit(self, X: Table, y: Any, sample_weight: Any = None) -> Self:
        """Adapt to one task. Nothing of an earlier ``fit`` is kept.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Raw rows, with the past tasks' columns. Their task column may be left in.
        y : array-like of shape (n_samples,)
            Targets; under ``likelihood="bernoulli"`` or ``"ordinal"``, the past tasks' labels.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of ``k`` counts a row ``k`` times. If the chorus was learned with relative
            weights, these are on their scale: see :doc:`/whole_table`.

        Returns
        -------
        self
            The fitted regressor.
        """
        table, y, sample_weight = without_named(as_table(X), y, sample_weight)
        y, likelihood = read_y(y, table.shape[0]), self._likelihood
        likelihood.require_numbers()
        y = y if likelihood.labels is None else code_classes(y, likelihood.labels)
        y, weights = read_targets(y, by_row_number), read_weights(sample_weight, len(y))
        adapted, left_out, discounted = self._regress(table, y, weights)
        with updating(self) as draft:
            draft._adapted, draft.discounted_rows_ = adapted, discounted
            draft.loo_predictions_ = likelihood.mean_of(left_out)
            record_columns(draft, table)
        return self

    def _predict(self, adapted: Adapted, X: Table, **wanted: Any) -> Array | tuple[Array, Array]:
        return adapted.predictor.mean_with(adapted.select(X, type(self).__name__), **wanted)

    def _unadapted(self, method: str) -> Adapted:
        if self.chorus is None:
            raise NotFittedError(
                f"Without fit, {method} needs a chorus, but chorus is None. Use a fitted "
                "learner's make_regressor()."
            )
        self._likelihood.require_numbers()
        prior = model_of(self.chorus).prior.tuned(self.mu, self.lam)  # Checks mu and lam.
        return Adapted(self.chorus, prior.mu, prior.lam)

    def _current(self, method: str) -> Adapted:
        """Return the fit, or the prior if there is none yet."""
        return getattr(self, "_adapted", None) or self._unadapted(method)

    @single_threaded
    def predict(
        self, X: Table, return_std: bool = False, return_cov: bool = False, *, noise: bool = True
    ) -> Array | tuple[Array, Array]:
        """Predict rows of the fitted task.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Raw rows.
        return_std : bool, default=False
            Whether to return each row's standard deviation too.
        return_cov : bool, default=False
            Whether to return the rows' covariance instead. One that would not fit in
            scikit-learn's ``working_memory`` is refused.
        noise : bool, default=True
            Whether those are of new observations, or else of the rows' expected targets. With a
            ``target_range``, they are those of the clipped distribution.

        Returns
        -------
        mean : ndarray of shape (n_samples,)
            The expected targets, clipped to the chorus's ``target_range`` if it has one. Under
            ``likelihood="bernoulli"`` they are probabilities of the second class.
        std : ndarray of shape (n_samples,)
            Only with ``return_std``.
        cov : ndarray of shape (n_samples, n_samples)
            Only with ``return_cov``.
        """
        adapted = self._fitted()._adapted
        return self._predict(adapted, X, return_std=return_std, return_cov=return_cov, noise=noise)

    @single_threaded
    def predict_prior(
        self, X: Table, return_std: bool = False, return_cov: bool = False, *, noise: bool = True
    ) -> Array | tuple[Array, Array]:
        """Predict as for a task with no labelled rows. This needs no ``fit``.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Raw rows.
        return_std, return_cov, noise : bool
            As in :meth:`predict`.

        Returns
        -------
        mean : ndarray of shape (n_samples,)
            The chorus's prior mean.
        std or cov : ndarray
            Only if asked for.
        """
        adapted = self._unadapted("predict_prior")
        return self._predict(adapted, X, return_std=return_std, return_cov=return_cov, noise=noise)

    @single_threaded
    def sample_y(
        self, X: Table, n_samples: int = 1, random_state: Any = 0, *, noise: bool = True
    ) -> Array:
        """Draw the targets of all rows together; before ``fit``, from the prior.

        The rows of one draw share the errors of the task's level and slopes, so sums, maxima and
        differences of them get the right variance. Calibration does not change the draws. Under
        :class:`MetaRidge` they are Gaussian, and so a little narrower than its intervals.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_features)
            Raw rows.
        n_samples : int, default=1
            The number of draws.
        random_state : int, Generator, RandomState or None, default=0
            The seed. With ``None`` every call gives fresh draws.
        noise : bool, default=True
            Whether to draw new observations, or else the rows' expected targets.

        Returns
        -------
        ndarray of shape (n_rows, n_samples)
            Inside the chorus's ``target_range`` if it has one. Two classes come as 0 and 1.
        """
        adapted = self._current("sample_y")
        n_samples, seed = check_count(n_samples, "n_samples"), fresh_seed_from(random_state)
        X = adapted.select(X, type(self).__name__)
        return adapted.predictor.sample(X, n_samples=n_samples, seed=seed, noise=noise)

    @single_threaded
    def suggest(self, X_pool: Table, n: int = 1, *, goal: str = "learn") -> Array:
        """Choose the rows to label next; before ``fit``, the first ones.

        Parameters
        ----------
        X_pool : array-like, sparse matrix or data frame of shape (n_candidates, n_features)
            Raw rows that could be labelled.
        n : int, default=1
            How many to choose. Each allows for those before it, so they can be labelled together.
        goal : {"learn", "maximize", "minimize"}, default="learn"
            ``"learn"`` lowers the expected error on the pool most. The others seek the best
            expected target, by expected improvement, and put rows that are labelled already last.

        Returns
        -------
        ndarray of shape (n,)
            Distinct positions in ``X_pool``, the most useful first.
        """
        check_option(goal, "goal", GOALS)
        adapted, n = self._current("suggest"), check_count(n, "n")
        return adapted.suggest(adapted.select(X_pool, type(self).__name__), n, goal)

    @single_threaded
    def predict_interval(
        self, X: Table, coverage: float = 0.9, *, conformal: bool | None = None, noise: bool = True
    ) -> Array:
        """Give an interval for each row's target.

        After calibration on unseen tasks, it covers with probability at least ``coverage``, on
        average over calibration sets, new tasks and their rows. After ``calibrate(cv=...)`` that
        coverage is only an estimate. Either is for the ``mu``, ``lam`` and numbers of labelled rows
        that were calibrated, without sample weights; others are refused. The labelled rows must be
        the random or first ones that were calibrated, of a task that the learner has not seen,
        which a regressor cannot always tell. Neither speaks of a time after the last one seen, and
        asking for one warns.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Raw rows.
        coverage : float in (0, 1), default=0.9
            The wanted share of targets inside their intervals.
        conformal : bool, default=None
            Whether to use the calibration; ``None`` means if there is one. ``False`` gives the
            model's own interval.
        noise : bool, default=True
            Whether the interval is for a new observation, or else for the row's expected target,
            such as a rate times its exposure. That one is always the model's own.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            Lower and upper ends, inside the chorus's ``target_range`` if it has one.
        """
        adapted, coverage = self._fitted()._adapted, check_probability(coverage, "coverage")
        return adapted.interval(adapted.select(X, type(self).__name__), coverage, conformal, noise)

    @single_threaded
    def explain(self, X: Table, *, by: str = "part") -> Any:
        """Say how much of each prediction comes from the past tasks, and how much from this one.

        For the contributions of columns, give this regressor to ``sklearn.inspection`` or to shap.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_samples, n_features)
            Raw rows.
        by : {"part", "row"}, default="part"
            ``"row"`` fits the task again without each labelled row, of which there may be 1,000.
            A saved regressor holds no rows, and must be fitted again for it.

        Returns
        -------
        data frame
            By part, the ``prior`` is what :meth:`predict_prior` gives, ``task`` is what the
            labelled rows add, and ``prediction`` is their sum. By row, there is a line for each
            ``row`` of ``X`` and each ``labelled_row``, both by position. Its ``influence`` is the
            prediction less what it would be without that labelled row. Rows that agree can stand
            in for one another, so influences need not add up to ``task``.
        """
        check_option(by, "by", BY)
        adapted = self._fitted()._adapted
        if self.chorus is None:
            raise ValueError(
                "explain needs a chorus to compare with, but chorus is None. Use a fitted "
                "learner's make_regressor()."
            )
        rows = adapted.select(X, type(self).__name__)
        if by == "part":
            return frame_like(X, parts(adapted.predictor, rows, None, False), keeps_index=True)
        return frame_like(X, influences(adapted, rows, np.arange(rows.shape[0]), False))

    def score(self, X: Table, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination of the predictions.

        Parameters
        ----------
        X, y, sample_weight : see :meth:`fit`
            Other rows of the task. Labels count as the numbers that predictions average.

        Returns
        -------
        float
            R squared.
        """
        X, y, sample_weight = without_named(X, y, sample_weight)
        return float(super().score(X, as_numbers(y, self._likelihood), sample_weight))

    @property
    def coef_(self) -> Array:
        """A linear model's slopes, in the data's units.

        There is one for each of the chorus's ``coef_names``: the columns after encoding.
        """
        return self._fitted()._adapted.predictor.coefficients(1)[1][0]

    @property
    def intercept_(self) -> float:
        """A linear model's intercept, in the target's units."""
        return float(self._fitted()._adapted.predictor.coefficients(1)[0][0])
