"""One regressor for a long table of many tasks."""

from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, RegressorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from sklearn_meta._chorus import intervals
from sklearn_meta._chorus.episodes import predict_by_task, predict_draws
from sklearn_meta._core import checks, tables
from sklearn_meta._core.draws import Draws
from sklearn_meta._core.memory import chunks, require_cells
from sklearn_meta._core.saving import Versioned
from sklearn_meta._core.sources import (
    Source,
    is_task_list,
    read_ids,
    read_tasks,
    require_rows,
    sort_by_id,
)
from sklearn_meta._core.tasks import Tasks, offsets_of
from sklearn_meta._core.typing import Array, Table
from sklearn_meta._estimators.consumer import record_columns, require_linear
from sklearn_meta._estimators.learner import Learner
from sklearn_meta._estimators.meta_ridge_cv import split_tasks


def _id_type(ids: Array) -> str:
    return {"U": "strings", "S": "bytes", "M": "dates", "m": "durations"}.get(
        ids.dtype.kind, "numbers"
    )


class TaskRegressor(Versioned, MetaEstimatorMixin, RegressorMixin, BaseEstimator):
    """Fit a long table, and send each row to its own task's model.

    The learner is fitted on the table, and each task is then what
    ``meta_.make_regressor().fit(rows of the task)`` would give. The regressor keeps those rows, in
    standardised form, so that more can be added.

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
        The ids of the known tasks, sorted.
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

    def __init__(self, meta: Any, *, handle_unknown: str = "prior"):
        self.meta = meta
        self.handle_unknown = handle_unknown

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _learner(self) -> Learner:
        learner = self.meta.estimator if isinstance(self.meta, FrozenEstimator) else self.meta
        if not isinstance(learner, Learner):
            raise TypeError(
                "meta must be a MetaRidge, MetaRidgeCV or BayesianMetaRidge, or one in a "
                f"FrozenEstimator, got {self.meta!r}."
            )
        return learner

    def _prepare(self, learner: Learner, source: Source) -> tuple[Tasks, Array]:
        """Return the tasks in the model's units, and the ids of those that calibration excludes."""
        scaling = learner.chorus_._scaling
        tasks = scaling.columns.select(type(self).__name__, source.take())
        seen = np.zeros(len(tasks), dtype=bool)
        if learner.chorus_.calibrated_shots:
            for record in filter(None, [learner._seen, learner._calibrated_on]):
                seen |= record.known_content(tasks)
                seen |= np.isin(tasks.names, record.known_ids(source.ids))
        return scaling.prepare(tasks), tasks.names[seen]

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Learn from the tasks, and adapt to each of them.

        Parameters
        ----------
        X : long table of shape (n_samples, n_features), or list of (X, y)
            An array, a sparse matrix or a data frame. A list's tasks get the ids 0, 1, ...
        y : array-like of shape (n_samples,)
            A long table's targets.
        groups : array-like of shape (n_samples,), default=None
            The task ids, unless the learner's ``task`` names their column.

        Returns
        -------
        self
            The fitted regressor.
        """
        checks.check_option(self.handle_unknown, "handle_unknown", ["prior", "error"])
        learner = self._learner()
        source = learner._read_past(X, y, groups)
        if learner is self.meta:
            learner = clone(learner).fit(source)
        else:
            check_is_fitted(learner)
            learner = copy(learner)  # Refitting the original must not reach this model.
        by_id = source.subset(np.argsort(source.names, kind="stable"))
        self._known, self._seen_ids = self._prepare(learner, by_id)
        self.meta_, self.tasks_ = learner, self._known.names
        record_columns(self, source.template)
        return self

    def partial_fit(self, X: Table, y: Any, groups: Any = None) -> Self:
        """Add rows to known tasks, or new tasks. The chorus stays as it is.

        Parameters
        ----------
        X : long table of shape (n_samples, n_features)
            An array, a sparse matrix or a data frame.
        y : array-like of shape (n_samples,)
            Targets.
        groups : array-like of shape (n_samples,), default=None
            The task ids, unless the learner's ``task`` names their column.

        Returns
        -------
        self
            The updated regressor. If it was unfitted, this is ``fit``.
        """
        if not hasattr(self, "meta_"):
            return self.fit(X, y, groups)
        source = read_tasks(self._checked(X), y, groups, self.meta_.task)
        self._require_id_type(source.names)
        added, seen_ids = self._prepare(self.meta_, source)
        both = self._known + added
        order, names, sizes = sort_by_id(np.repeat(both.names, both.sizes))
        self._known = Tasks(both.X[order], both.y[order], offsets_of(sizes), names)
        self.tasks_, self._seen_ids = names, np.union1d(self._seen_ids, seen_ids)
        return self

    def _checked(self, X: Table) -> Table:
        check_is_fitted(self)
        if is_task_list(X):
            raise TypeError("Expected a long table with task ids, got a list of tasks. Stack them.")
        X = tables.as_table(X)
        require_rows(X)
        columns = self.meta_.chorus_._scaling.columns
        columns.require_task(X, self.meta_.task, type(self).__name__)
        return X

    def _require_id_type(self, ids: Array) -> None:
        if _id_type(ids) != _id_type(self.tasks_):
            raise ValueError(
                f"Task ids were fitted as {_id_type(self.tasks_)}, such as "
                f"{self.tasks_[0].item()!r}, but arrived as {_id_type(ids)}, such as "
                f"{ids[0].item()!r}. Convert them to the fitted type."
            )

    def _predict(self, X: Table, groups: Any, std: bool) -> tuple[Array, Array, Array]:
        """Return the means, the standard deviations, and each row's place in ``tasks_`` or -1."""
        X = self._checked(X)
        chorus, scaling = self.meta_.chorus_, self.meta_.chorus_._scaling
        ids, position = read_ids(X, groups, self.meta_.task)
        self._require_id_type(ids)
        task = np.minimum(np.searchsorted(self.tasks_, ids), len(self.tasks_) - 1)
        task[self.tasks_[task] != ids] = -1
        if self.handle_unknown == "error" and task.min() < 0:
            raise ValueError(
                f"Expected known tasks, got the unknown ids {np.unique(ids[task < 0])[:5].tolist()}"
                ". Add them with partial_fit, or use handle_unknown='prior'."
            )
        features = X if position is None else tables.drop_column(X, position)
        rows = scaling.rows(chorus._select(features, type(self).__name__))
        mean, spread = predict_by_task(chorus, self._known, rows, task, std)
        return scaling.restore(mean), scaling.y_scale * spread, task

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
        mean, std, _ = self._predict(X, groups, return_std)
        return (mean, std) if return_std else mean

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
        mean, std, task = self._predict(X, groups, std=True)
        chorus = self.meta_.chorus_
        conformal = intervals.wants_conformal(chorus, conformal)
        seen = np.intersect1d(self._seen_ids, self.tasks_[task[task >= 0]])
        if conformal and len(seen):
            raise ValueError(
                f"Conformal intervals hold for unseen tasks, but the learner has seen "
                f"{seen[:3].tolist()}. Leave those out, {intervals.OPT_OUT}"
            )
        sizes, place = np.unique(np.append(self._known.sizes, 0)[task], return_inverse=True)
        multipliers = [intervals.multiplier(chorus, size, coverage, conformal) for size in sizes]
        return intervals.interval(chorus, mean, np.array(multipliers)[place] * std)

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
            R squared over all rows.
        """
        return float(r2_score(y, self.predict(X, groups), sample_weight=sample_weight))

    def task_errors(self, X: Any, y: Any = None, groups: Any = None, *, cv: Any = 5) -> Array:
        """Return each task's leave-one-out error under a chorus learned without that task.

        A task's own prototype holds its targets, so the fitted chorus would flatter it. This fits
        the learner again for each fold of tasks, and changes nothing in this regressor.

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
            chorus = clone(learner).fit(source.subset(train)).chorus_
            draws = Draws.of_all_rows(source.subset(test).take())
            errors[test] = draws.task_means((predict_draws(chorus, draws)[0] - draws.tasks.y) ** 2)
        return errors

    def _affine(self) -> tuple[Array, Array]:
        check_is_fitted(self)
        chorus, n_tasks = self.meta_.chorus_, len(self.tasks_)
        require_linear(chorus)
        probes = chorus._scaling.probes()
        n_probes = probes.shape[0]
        require_cells(n_tasks * n_probes, "coef_", "Use make_regressor on the tasks you need")
        values = np.empty((n_tasks, n_probes))
        for part in chunks(n_tasks, n_probes * chorus._basis.width):
            task, probe = np.meshgrid(np.arange(n_tasks)[part], np.arange(n_probes), indexing="ij")
            means, _ = predict_by_task(
                chorus, self._known, probes[probe.ravel()], task.ravel(), False
            )
            values[part] = means.reshape(task.shape)
        return chorus._scaling.affine(values)

    @property
    def coef_(self) -> Array:
        """A linear model's slopes in the data's units, with a row for each of ``tasks_``."""
        return self._affine()[1]

    @property
    def intercept_(self) -> Array:
        """A linear model's intercept for each of ``tasks_``."""
        return self._affine()[0]
