"""One regressor for a long table of many tasks."""

import traceback
import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, RegressorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import r2_score
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from sklearn_meta._data import tables
from sklearn_meta._data.columns import record_columns
from sklearn_meta._data.encoding.coding import expecting_unseen_values
from sklearn_meta._data.ids import find_ids
from sklearn_meta._data.sources import Source, is_task_list, read_ids, read_tasks, require_rows
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._episodes.draws import Draws
from sklearn_meta._episodes.predictions import predict_draws
from sklearn_meta._episodes.record import record_of
from sklearn_meta._episodes.splitting import split_tasks
from sklearn_meta._estimators.learner import Learner
from sklearn_meta._model import intervals
from sklearn_meta._model.chorus import model_of
from sklearn_meta._model.known_tasks import KnownTasks
from sklearn_meta._model.model import Model
from sklearn_meta._persistence.saving import Versioned
from sklearn_meta._utils import checks
from sklearn_meta._utils.state import snapshot, updating
from sklearn_meta._utils.typing import Array, Table

_SCORING_MODULES = ("sklearn.metrics", "sklearn.model_selection._validation")


def _is_being_scored() -> bool:
    # Scorers call predict, and nothing tells it what the call is for.
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    return any(name.startswith(_SCORING_MODULES) for name in callers)


def _warn_of_unknown_tasks() -> None:
    warnings.warn(
        "No scored row belongs to a known task, so the score is that of the prior mean alone, and "
        "settings such as mu and lam will tie. To choose settings for known tasks, split rows with "
        "KFold(shuffle=True); for new tasks, search the learner with make_few_shot_scorer.",
        UserWarning,
        stacklevel=3,
    )


class TaskRegressor(Versioned, MetaEstimatorMixin, RegressorMixin, BaseEstimator):
    """Fit a long table, and send each row to its own task's model.

    The learner is fitted on the table, and each task is then what
    ``meta_.make_regressor().fit(rows of the task)`` would give. The regressor keeps those rows, in
    standardised form, so that more can be added. It can predict while another thread adds them.

    A learner fits its own past tasks too well, so their standard deviations and intervals come
    from versions of it that were learned without them. ``MetaRidge`` on few tasks is fitted three
    more times for that.

    Parameters
    ----------
    meta : MetaRidge, MetaRidgeCV or BayesianMetaRidge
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

    __metadata_request__fit = {"groups": True}
    __metadata_request__partial_fit = {"groups": True}
    __metadata_request__predict = {"groups": True}
    __metadata_request__score = {"groups": True}

    _known: KnownTasks

    def __init__(self, meta: Any, *, handle_unknown: str = "prior"):
        self.meta = meta
        self.handle_unknown = handle_unknown

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        learner = getattr(self.meta, "estimator", self.meta)
        tags.input_tags.allow_nan = (
            isinstance(learner, Learner) and get_tags(learner).input_tags.allow_nan
        )
        return tags

    def _learner(self) -> Learner:
        learner = self.meta.estimator if isinstance(self.meta, FrozenEstimator) else self.meta
        if not isinstance(learner, Learner):
            raise TypeError(
                "meta must be a MetaRidge, MetaRidgeCV or BayesianMetaRidge, or one in a "
                f"FrozenEstimator, got {self.meta!r}."
            )
        return learner

    def _prepare(self, source: Source, all_seen: bool = False) -> tuple[Tasks, Array, Array]:
        """Return the tasks in the model's units; and mark those fitted, and those calibrated on."""
        scaling, record = model_of(self.meta_.chorus_).scaling, record_of(self.meta_)
        tasks = scaling.columns.select(type(self).__name__, source.take())
        fitted, calibrated = (
            np.full(len(tasks), all_seen)
            if all_seen or seen is None
            else seen.known_content(tasks) | (source.has_ids & seen.has_ids(source.names))
            for seen in (record.seen, record.calibrated_on)
        )
        return scaling.prepare_labelled(tasks), fitted, calibrated

    def fit(self, X: Any, y: Any = None, groups: Any = None, sample_weight: Any = None) -> Self:
        """Learn from the tasks, and adapt to each of them.

        Parameters
        ----------
        X : long table of shape (n_samples, n_features), or list of (X, y)
            An array, a sparse matrix or a data frame. A list's tasks get the ids 0, 1, ...
        y : array-like of shape (n_samples,)
            A long table's targets.
        groups : array-like of shape (n_samples,), default=None
            The task ids, unless the learner's ``task`` names their column.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of ``k`` counts a row ``k`` times.

        Returns
        -------
        self
            The fitted regressor.
        """
        checks.check_option(self.handle_unknown, "handle_unknown", ["prior", "error"])
        learner = self._learner()
        source = learner._read_past(X, y, groups, sample_weight)
        is_frozen = learner is not self.meta
        if is_frozen:
            check_is_fitted(learner)
        # Refitting a frozen learner's original must not reach this model.
        learner = snapshot(learner) if is_frozen else clone(learner).fit(source)
        by_id = source.subset(np.argsort(source.names, kind="stable"))
        with updating(self) as draft:
            draft.meta_, draft.tasks_ = learner, by_id.names
            tasks, fitted, calibrated = draft._prepare(by_id, all_seen=not is_frozen)
            learner._cross_fit(by_id.subset(np.flatnonzero(fitted)).repeated())
            if (past := learner._fitted_model().past) is not None:
                learner._task_record = learner._task_record.with_folds(
                    by_id.names, past.folds(tasks)
                )
            seen_ids = by_id.names[fitted | calibrated]
            draft._known = KnownTasks(tasks, seen_ids, learner._fitted_model().scaling)
            record_columns(draft, source.template)
        return self

    def partial_fit(self, X: Table, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Add rows to known tasks, or new tasks. The chorus stays as it is.

        Parameters
        ----------
        X : long table of shape (n_samples, n_features)
            An array, a sparse matrix or a data frame.
        y : array-like of shape (n_samples,)
            Targets.
        groups : array-like of shape (n_samples,), default=None
            The task ids, unless the learner's ``task`` names their column.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of ``k`` counts a row ``k`` times.

        Returns
        -------
        self
            The updated regressor. If it was unfitted, this is ``fit``.
        """
        if not hasattr(self, "meta_"):
            return self.fit(X, y, groups, sample_weight)
        with updating(self) as draft:
            source = read_tasks(draft._checked(X), y, groups, draft.meta_.task)
            source = source.weighted(sample_weight)
            draft._known.find(source.names)
            added, fitted, calibrated = draft._prepare(source)
            draft._known = draft._known.extended(added, source.names[fitted | calibrated])
            draft.tasks_ = draft._known.tasks.names
        return self

    def _fitted(self) -> Self:
        """Return a snapshot of the fitted regressor."""
        check_is_fitted(self)
        state = snapshot(self)
        state.meta_ = snapshot(state.meta_)
        return state

    def _checked(self, X: Table) -> Table:
        if is_task_list(X):
            raise TypeError("Expected a long table with task ids, got a list of tasks. Stack them.")
        X = tables.as_table(X)
        require_rows(X, needs_columns=False)
        self._meta_model().scaling.columns.require_task(X, self.meta_.task, type(self).__name__)
        return X

    def _meta_model(self) -> Model:
        model = model_of(self.meta_.chorus_)
        if self._known.scaling not in (None, model.scaling):
            raise ValueError(
                "Expected meta_ as this regressor fitted it, but it has been refitted or replaced, "
                "and the rows held are in the old one's units. Call fit on the regressor."
            )
        return model

    def _read(self, X: Table, groups: Any) -> tuple[Table, Array, Array]:
        """Return the checked features, their ids, and their places in ``tasks_`` or -1."""
        X = self._checked(X)
        ids, positions = read_ids(X, groups, self.meta_.task)
        task = self._known.find(ids)
        if self.handle_unknown == "error" and task.min() < 0:
            raise ValueError(
                f"Expected known tasks, got the unknown ids {np.unique(ids[task < 0])[:5].tolist()}"
                ". Add them with partial_fit, or use handle_unknown='prior'."
            )
        features = tables.drop_columns(X, positions)
        return self._meta_model().select(features, type(self).__name__), ids, task

    def _predict(self, X: Table, task: Array) -> Array:
        model = self._meta_model()
        rows, time = model.scaling.rows(X), model.scaling.time(X) if model.prior.forecasts else None
        return model.scaling.restore(self._known.predict(model.prior, rows, time, task)[0])

    def _predict_spread(self, X: Table, task: Array, conformal: bool = False) -> tuple[Array, ...]:
        """Return means and standard deviations; unless ``conformal``, mark past tasks' rows."""
        model, known = self._meta_model(), self._known
        rows, is_past = model.scaling.rows(X), np.zeros(len(task), dtype=bool)
        time = model.scaling.time(X)
        intervals.warn_of_times(model, time, known.last_times(task), conformal)
        if not conformal:
            folds = record_of(self.meta_).folds_of(self.tasks_)
            (mean, spread), is_past = known.predict_spread(model, folds, rows, time, task)
        else:
            mean, spread = known.predict(model.prior, rows, time, task, std=True)
        spread = model.scaling.restore_spread(spread, X, known.n_labelled(task))
        return model.scaling.restore(mean), spread, is_past

    def _require_unseen(self, ids: Array) -> None:
        ids, record = np.unique(ids), record_of(self.meta_)
        seen = find_ids(self._known.seen_ids, ids) >= 0
        # The learner may have been calibrated, or extended, since the rows came.
        for each in filter(None, [record.seen, record.calibrated_on]):
            seen |= each.has_ids(ids)
        if seen.any():
            raise ValueError(
                f"Conformal intervals hold for unseen tasks, but the learner has seen "
                f"{ids[seen][:3].tolist()}. Leave those out, {intervals.OPT_OUT}"
            )

    def predict(
        self, X: Table, groups: Any = None, *, return_std: bool = False
    ) -> Array | tuple[Array, Array]:
        """Predict rows of known and unseen tasks, in the order given.

        Parameters
        ----------
        X : long table of shape (n_samples, n_features)
            Raw rows.
        groups : array-like of shape (n_samples,), default=None
            The task ids, unless the learner's ``task`` names their column.
        return_std : bool, default=False
            Whether to return the standard deviation of a new observation too, noise included.

        Returns
        -------
        mean : ndarray of shape (n_samples,)
            Predictions.
        std : ndarray of shape (n_samples,)
            Only with ``return_std``.
        """
        state = self._fitted()
        rows, _, task = state._read(X, groups)
        if task.max() < 0 and _is_being_scored():
            _warn_of_unknown_tasks()
        if return_std:
            mean, std, _ = state._predict_spread(rows, task)
            return mean, std
        return state._predict(rows, task)

    def predict_interval(
        self, X: Table, coverage: float = 0.9, *, groups: Any = None, conformal: bool | None = None
    ) -> Array:
        """Give an interval for each row's target, as :meth:`CPRegressor.predict_interval` does.

        Parameters
        ----------
        X : long table of shape (n_samples, n_features)
            Raw rows.
        coverage : float in (0, 1), default=0.9
            The wanted share of targets inside their intervals.
        groups : array-like of shape (n_samples,), default=None
            The task ids, unless the learner's ``task`` names their column.
        conformal : bool, default=None
            ``None`` means conformal if ``meta_`` is calibrated. That needs tasks which it has not
            seen, each with a calibrated number of labelled rows.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            Lower and upper ends.
        """
        coverage = checks.check_probability(coverage, "coverage")
        state = self._fitted()
        model, (rows, ids, task) = state._meta_model(), state._read(X, groups)
        conformal = intervals.wants_conformal(model, conformal)
        if conformal:
            state._require_unseen(ids)
            state._known.require_unweighted(task)
        mean, std, is_past = state._predict_spread(rows, task, conformal)
        # Sizes are never negative, so a sign can mark past tasks.
        signed = np.where(is_past, -1, 1) * state._known.n_labelled(task)
        cases, place = np.unique(signed, return_inverse=True)
        multipliers = [
            intervals.multiplier(model, abs(case), coverage, conformal, case < 0) for case in cases
        ]
        return intervals.interval(model, mean, np.array(multipliers)[place] * std)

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
        rows, _, task = state._read(X, groups)
        if task.max() < 0:
            _warn_of_unknown_tasks()
        predictions = state._predict(rows, task)
        return float(r2_score(tables.unmasked(y), predictions, sample_weight=sample_weight))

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
        errors = np.full(len(source), np.nan)
        for train, test in split_tasks(cv, len(source)):
            model = model_of(clone(learner).fit(source.subset(train)).chorus_)
            draws = Draws(source.subset(test).take())
            with expecting_unseen_values():
                predictions, _ = predict_draws(model, draws)
            errors[test] = draws.task_means((predictions - draws.tasks.y) ** 2)
        return errors

    @property
    def coef_(self) -> Array:
        """A linear model's slopes in the data's units, with a row for each of ``tasks_``."""
        state = self._fitted()
        return state._known.coefficients(state._meta_model())[1]

    @property
    def intercept_(self) -> Array:
        """A linear model's intercept for each of ``tasks_``."""
        state = self._fitted()
        return state._known.coefficients(state._meta_model())[0]
