"""One regressor for a long table of many tasks."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin, clone
from sklearn.metrics import r2_score

from sklearn_meta._data import tables
from sklearn_meta._data.classes import as_numbers
from sklearn_meta._data.dates import to_local
from sklearn_meta._data.sources import Source, without_named
from sklearn_meta._episodes.draws import Draws
from sklearn_meta._episodes.enclosing import is_being_scored
from sklearn_meta._episodes.nesting import setting_of
from sklearn_meta._episodes.predictions import predict_draws
from sklearn_meta._episodes.record import classes_of, record_of
from sklearn_meta._episodes.splitting import split_tasks
from sklearn_meta._estimators.future import Future, library_of
from sklearn_meta._estimators.learner import reads_text
from sklearn_meta._estimators.regressor import CPRegressor
from sklearn_meta._estimators.table import TableEstimator, warn_of_unknown_tasks
from sklearn_meta._model import intervals
from sklearn_meta._model.forecast.tracking import Tracker
from sklearn_meta._model.table.misses import tracked
from sklearn_meta._preprocessing.column_types import on_source, with_readings
from sklearn_meta._preprocessing.encoding.coding import expecting_unseen_values
from sklearn_meta._utils import checks
from sklearn_meta._utils.threads import single_threaded
from sklearn_meta._utils.typing import Array, Table
from sklearn_meta._utils.warning import quietly


class TaskRegressor(RegressorMixin, TableEstimator):
    """Fit a long table, and send each row to its own task's model.

    The learner is fitted on the table, and each task is then what
    ``meta_.make_regressor().fit(rows of the task)`` would give. The regressor keeps each task's
    posterior, and its rows so that more can be added. It can predict while another thread adds
    them. See :doc:`/serving`.

    A learner fits its own past tasks too well, so their standard deviations and intervals come
    from versions of it that were learned without them. ``MetaRidge`` on few tasks is fitted three
    more times for that.

    Parameters
    ----------
    meta : MetaRidge, MetaRidgeCV, BayesianMetaRidge or CertifiedLearner
        Cloned and fitted. Its ``task`` names the task column; without one, pass ``groups`` to
        every method. Wrap a fitted learner in ``FrozenEstimator`` to use it as it is.
    handle_unknown : {"prior", "error"}, default="prior"
        What a row of a task with no labelled rows gets: the prior mean, or an error.

    Attributes
    ----------
    meta_ : learner
        The fitted learner.
    tasks_ : ndarray of shape (n_tasks,)
        The ids of the known tasks, sorted. Several id columns give a field each.
    time_ : str, int or None
        The learner's time column.
    discounted_rows_ : ndarray of shape (n_discounted,)
        The labels left out as outliers, by their positions among all the rows given to ``fit``
        and then to ``partial_fit``: see :doc:`/whole_table`.
    n_features_in_ : int
        The number of columns seen in ``fit``, a task column included.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if they had any.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn_meta import MetaRidge, TaskRegressor
    >>> table = pd.DataFrame({"store": list("aaabbb"), "price": [1, 2, 3, 1, 2, 3]})
    >>> model = TaskRegressor(MetaRidge(task="store")).fit(table, [9, 7, 5, 5, 3, 1])
    >>> model.predict(pd.DataFrame({"store": ["b", "new", "a"], "price": 2})).round()
    array([3., 5., 7.])
    """

    _tracker: Tracker | None = None
    _library = "pandas"

    def _note_fit(self, template: Table) -> None:
        self._meta_model().scaling.likelihood.require_numbers()
        super()._note_fit(template)
        self._tracker, self._library = None, library_of(template)

    def _note_arrival(self, source: Source) -> None:
        if self._meta_model().prior.forecaster is not None:
            with quietly():  # Any warnings were given when the rows were prepared.
                raw = self._filled(self._selected(source))
                self._tracker = tracked(self._tracker, self._predictor, raw)

    def _require_calibrated(self, ids: Array, task: Array) -> None:
        """Refuse conformal intervals for tasks that were seen, or whose rows have weights."""
        ids, first = np.unique(ids, return_index=True)
        task, record = task[first], record_of(self.meta_)
        seen = self._known.fact("is_seen", task, False)
        # The learner may have been calibrated, or extended, since the rows came.
        for each in filter(None, [record.seen, record.calibrated_on]):
            seen |= each.has_ids(ids)
        if seen.any():
            raise ValueError(
                f"{intervals.scope(self._meta_model())}, but the learner has seen "
                f"{ids[seen][:3].tolist()}. Leave those out, {intervals.OPT_OUT}"
            )
        if (is_weighted := self._known.fact("is_weighted", task, False)).any():
            raise ValueError(
                "Intervals are calibrated for unweighted rows, but task "
                f"{ids[is_weighted][0].item()!r} came with sample_weight. Add it without weights, "
                f"{intervals.OPT_OUT}"
            )

    @single_threaded
    def predict(
        self,
        X: Table,
        groups: Any = None,
        *,
        return_std: bool = False,
        return_cov: bool = False,
        noise: bool = True,
    ) -> Array | tuple[Array, Array]:
        """Predict rows of known and unseen tasks, in the order given.

        Parameters
        ----------
        X : long table of shape (n_samples, n_features)
            Raw rows. A Dask DataFrame gives lazy series, and no covariance.
        groups : array-like of shape (n_samples,), default=None
            The task ids, unless the learner's ``task`` names their column.
        return_std, return_cov, noise : bool
            As in :meth:`CPRegressor.predict`. Rows of different tasks are independent, apart from
            the shocks that a forecaster expects them to share.

        Returns
        -------
        mean : ndarray of shape (n_samples,)
            Predictions.
        std : ndarray of shape (n_samples,)
            Only with ``return_std``.
        cov : ndarray of shape (n_samples, n_samples)
            Only with ``return_cov``.
        """
        state = self._fitted()
        if tables.is_dask(X) and not return_cov:
            method = partial(state.predict, return_std=return_std, noise=noise)
            found = state._lazily(method, X, groups, ["prediction", "std"] if return_std else None)
            return (found["prediction"], found["std"]) if return_std else found
        rows, ids, task = state._read(X, groups)
        if task.max() < 0 and is_being_scored():
            warn_of_unknown_tasks()
        wanted = {"return_std": return_std, "return_cov": return_cov, "noise": noise}
        return state._predictor.mean_with(rows, task, ids, **wanted)

    @single_threaded
    def sample_y(
        self,
        X: Table,
        n_samples: int = 1,
        random_state: Any = 0,
        *,
        groups: Any = None,
        noise: bool = True,
    ) -> Array:
        """Draw the targets of all rows together, as :meth:`CPRegressor.sample_y` does.

        Each id is a task of its own, also an unknown one. Tasks are drawn independently, except
        that after the last time seen a forecaster adds shocks that they share.

        Parameters
        ----------
        X : long table of shape (n_rows, n_features)
            Raw rows.
        n_samples : int, default=1
            The number of draws.
        random_state : int, Generator, RandomState or None, default=0
            The seed. With ``None`` every call gives fresh draws.
        groups : array-like of shape (n_rows,), default=None
            The task ids, unless the learner's ``task`` names their column.
        noise : bool, default=True
            Whether to draw new observations, or else the rows' expected targets.

        Returns
        -------
        ndarray of shape (n_rows, n_samples)
            The draws.
        """
        n_samples, state = checks.check_count(n_samples, "n_samples"), self._fitted()
        rows, ids, task = state._read(X, groups)
        seed = checks.fresh_seed_from(random_state)
        return state._predictor.sample(rows, task, ids, n_samples=n_samples, seed=seed, noise=noise)

    @single_threaded
    def predict_interval(
        self,
        X: Table,
        coverage: float = 0.9,
        *,
        groups: Any = None,
        conformal: bool | None = None,
        noise: bool = True,
    ) -> Array:
        """Give an interval for each row's target, as :meth:`CPRegressor.predict_interval` does.

        A forecaster's own intervals widen after misses among the rows that came through
        ``partial_fit``: see :doc:`/forecasts`.

        Parameters
        ----------
        X : long table of shape (n_samples, n_features)
            Raw rows. A Dask DataFrame gives a lazy one, with the columns lower and upper.
        coverage : float in (0, 1), default=0.9
            The wanted share of targets inside their intervals.
        groups : array-like of shape (n_samples,), default=None
            The task ids, unless the learner's ``task`` names their column.
        conformal : bool, default=None
            Whether to use the calibration of ``meta_``; ``None`` means if there is one. That needs
            tasks which it has not seen, each with a calibrated number of labelled rows.
        noise : bool, default=True
            Whether the interval is for a new observation, or else for the row's expected target.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            Lower and upper ends.
        """
        coverage = checks.check_probability(coverage, "coverage")
        state = self._fitted()
        if tables.is_dask(X):
            method = partial(
                state.predict_interval, coverage=coverage, conformal=conformal, noise=noise
            )
            return state._lazily(method, X, groups, ["lower", "upper"])
        model, (rows, ids, task) = state._meta_model(), state._read(X, groups)
        conformal = intervals.wants_conformal(model, conformal, noise)
        if conformal:
            state._require_calibrated(ids, task)
        stretch: Array | float = 1.0
        if state._tracker and not conformal and (time := model.scaling.time(rows)) is not None:
            stretch = state._tracker.stretch(time, coverage)
        return state._predictor.interval(
            rows, task, coverage=coverage, conformal=conformal, noise=noise, stretch=stretch
        )

    @single_threaded
    def for_task(self, task: Any) -> CPRegressor:
        """Return one task's own fitted regressor, to inspect or to explain.

        Parameters
        ----------
        task : id
            One of ``tasks_``; a tuple if several columns make up the id.

        Returns
        -------
        CPRegressor
            It predicts as this model does for that task, and needs no task column. Later changes
            to this model do not affect it.
        """
        return regressor_of(self, task)

    def _forecast(
        self, tasks: Array, horizon: int, X: Table | None, coverage: float, groups: Any
    ) -> tuple[Future, Array, Array]:
        """Return the next rows of some tasks, by position, with predictions and intervals."""
        library = library_of(X) if X is not None and tables.is_frame(X) else self._library
        future = Future.of(self._predictor, tasks, checks.check_count(horizon, "horizon"), library)
        rows = future.table(X, groups, self.meta_._task)
        ids = None if future.columns.task_positions else future.row_ids
        interval = self.predict_interval(rows, coverage, groups=ids, conformal=False)
        with quietly():
            return future, np.asarray(self.predict(rows, ids)), interval

    @single_threaded
    def forecast(
        self, horizon: int, X: Table | None = None, *, coverage: float = 0.9, groups: Any = None
    ) -> Any:
        """Predict the steps that follow each known task's last labelled row.

        A step is the most common gap between a task's rows, such as a calendar month. Weekdays and
        hours that never had a row are skipped. If rows are not evenly spaced, a step is one unit
        of the time column, or one day.

        Parameters
        ----------
        horizon : int
            The number of steps.
        X : table, default=None
            The later values of any other columns that change within tasks. Its rows are matched by
            the task column and the time column; a data frame may leave out either.
        coverage : float in (0, 1), default=0.9
            The wanted share of targets inside their intervals, which are the model's own.
        groups : array-like of shape (n_samples,), default=None
            The task ids of the rows of ``X``, unless the learner's ``task`` names their column.

        Returns
        -------
        data frame of shape (n_tasks * horizon, 5)
            The id, the time, ``prediction``, ``lower`` and ``upper``, in order of id and time. It
            is of the same library as ``X`` or the fitted table, and otherwise of pandas.
        """
        state = self._fitted()
        tasks = np.arange(len(state._known))
        future, mean, interval = state._forecast(tasks, horizon, X, coverage, groups)
        return future.frame(prediction=mean, lower=interval[:, 0], upper=interval[:, 1])

    @single_threaded
    def score(self, X: Table, y: Any, sample_weight: Any = None, groups: Any = None) -> float:
        """Return the coefficient of determination of the predictions.

        Parameters
        ----------
        X : long table of shape (n_samples, n_features)
            Raw rows. On fitted rows this is a training score; see :meth:`task_errors`.
        y : array-like of shape (n_samples,)
            Targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The rows' weights.
        groups : array-like of shape (n_samples,), default=None
            The task ids, unless the learner's ``task`` names their column.

        Returns
        -------
        float
            R squared over all rows. If none is of a known task, a warning says so.
        """
        state = self._fitted()
        X, y, sample_weight = without_named(X, y, sample_weight)
        rows, _, task = state._read(X, groups)
        if task.max() < 0:
            warn_of_unknown_tasks()
        predictions = state._predictor.mean(rows, task)
        y = as_numbers(tables.unmasked(y), state._meta_model().scaling.likelihood)
        return float(r2_score(y, predictions, sample_weight=sample_weight))

    @single_threaded
    def task_errors(self, X: Any, y: Any = None, groups: Any = None, *, cv: Any = 5) -> Array:
        """Return each task's leave-one-out error under a chorus learned without that task.

        A task's own prototype holds its targets, so the fitted chorus would flatter it. This fits
        the learner again for each fold of tasks, and changes nothing in this regressor. A row is
        predicted from later ones too, so for a forecast's error use ``CalendarSplit``.

        Parameters
        ----------
        X : long table, or list of (X, y)
            The tasks, usually those of ``fit``.
        y : array-like of shape (n_samples,), default=None
            A long table's targets.
        groups : array-like of shape (n_samples,), default=None
            The task ids, unless the learner's ``task`` names their column.
        cv : int, splitter or iterable, default=5
            Splits tasks, as in :class:`MetaRidgeCV`.

        Returns
        -------
        ndarray of shape (n_tasks,)
            Mean squared errors, in ascending order of id. A task of one row is predicted by the
            prior mean, and one that no fold holds out gets NaN.
        """
        learner = self._learner()
        source = learner._read_past(X, y, groups)
        if reads_text(learner):
            source = on_source(with_readings, source, setting_of(learner, "time"))
        errors = np.full(len(source), np.nan)
        for train, test in split_tasks(cv, source):
            fitted = clone(learner).fit(source.subset(train))
            draws = Draws(source.subset(test).coded(classes_of(fitted)).take())
            model, truth = fitted._fitted_model(), draws.tasks.y
            with expecting_unseen_values():
                predictions = predict_draws(model, draws)
            if (likelihood := model.scaling.likelihood).labels is not None:
                truth = likelihood.restored(truth, 0, 1)
            errors[test] = draws.task_means((predictions - truth) ** 2)
        return errors


def course_of(
    model: TaskRegressor, task: Any, horizon: int, X: Table | None, coverage: float, groups: Any
) -> tuple[Array, Array, Array, Array, Array]:
    """Return one task's past times and targets, then its next times, forecasts and intervals."""
    state = model._fitted()
    known, place = state._known, np.array([state._place_of(task)])
    future, mean, interval = state._forecast(place, horizon, X, coverage, groups)
    past, clock = known.rows_of(place, "Drawing a task").tasks, future.clock
    assert past.time is not None
    order, times = np.argsort(past.time, kind="stable"), np.append(past.time, future.times)
    times = clock.values(to_local(times, clock.zone)) if clock.has_dates else times
    return times[order], known.scaling.unscaled(past)[order], times[len(order) :], mean, interval


def regressor_of(model: TableEstimator, task: Any) -> CPRegressor:
    """Return one task's regressor. That of a classifier predicts the mean of its labels."""
    state = model._fitted()
    (likelihood := state._known.scaling.likelihood).require_numbers()
    fit = state._for_task(task, regressor := CPRegressor(state.meta_.chorus_))
    regressor.loo_predictions_ = likelihood.mean_of(fit.left_out)
    regressor.discounted_rows_ = fit.outliers
    return regressor
