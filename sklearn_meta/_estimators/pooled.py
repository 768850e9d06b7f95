"""The usual rival: any regressor on all past rows, and an offset for each new task."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, RegressorMixin, clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from sklearn_meta._data import tables
from sklearn_meta._data.columns import record_columns
from sklearn_meta._data.ordering import in_canonical_order
from sklearn_meta._data.sources import (
    Source,
    read_targets,
    read_tasks,
    read_weights,
    read_y,
    without_named,
)
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._episodes.pooling import Pooled, Pooling, as_frame, offset_ratio, pooled_of
from sklearn_meta._episodes.record import Record, Recording
from sklearn_meta._likelihoods.base import values_of
from sklearn_meta._persistence.saving import Versioned
from sklearn_meta._preprocessing.column_types import on_source, read_all
from sklearn_meta._preprocessing.measurements import measure_tasks
from sklearn_meta._preprocessing.scaling import require_in_range
from sklearn_meta._shards.local import LocalShards
from sklearn_meta._utils.checks import check_target_range, weight_argument
from sklearn_meta._utils.state import snapshot, updating
from sklearn_meta._utils.typing import Array, ColumnKeys, Table

_N_FOLDS = 3


class PooledLearner(Versioned, Recording, Pooling, MetaEstimatorMixin, BaseEstimator):
    """Fit any regressor to the rows of all past tasks, and shift it for each new task.

    The shift is the mean residual of the new task's labelled rows, shrunk toward zero as a random
    intercept is. The amount is learned from the residuals of held-out past tasks, which takes three
    more fits. This is the usual alternative to learning from tasks, so use it in
    :func:`~sklearn_meta.model_selection.compare`, or as the ``baseline`` of a certificate.

    Parameters
    ----------
    estimator : regressor
        Cloned and fitted, without the task column. Unless it is a pipeline, a table that has text,
        categories or dates is first encoded as for :class:`MetaRidge`.
    target_range, task, time : see :class:`PerTaskLearner`
        As there.

    Attributes
    ----------
    estimator_ : regressor
        The fit to all past rows.
    n_features_in_, feature_names_in_ : see :class:`MetaRidge`
        As there.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> from sklearn_meta import PooledLearner
    >>> tasks = [([[0], [1], [2]], [level, level + 1, level + 2]) for level in range(6)]
    >>> regressor = PooledLearner(LinearRegression()).fit(tasks).make_regressor()
    >>> regressor.fit([[0], [1]], [10, 11]).predict([[5]]).round(1)
    array([15.])
    """

    __metadata_request__fit = {"groups": True}

    _pooled: Pooled

    def __init__(
        self,
        estimator: Any,
        *,
        target_range: tuple[float, float] | None = None,
        task: ColumnKeys | None = None,
        time: str | int | None = "auto",
    ):
        self.estimator = estimator
        self.target_range = target_range
        self.task = task
        self.time = time

    def __sklearn_is_fitted__(self) -> bool:
        return pooled_of(self) is not None

    @property
    def estimator_(self) -> Any:
        """The regressor as it was fitted to all past rows."""
        check_is_fitted(self)
        return self._pooled.regressor

    def _fitted_to(self, tasks: Tasks) -> Any:
        weights = weight_argument(self.estimator, tasks.weights, "estimator")
        return clone(self.estimator).fit(tasks.X, tasks.y, **weights)

    def _ratio(self, tasks: Tasks) -> float:
        """Measure the residuals out of fold, as a flexible model learns its own tasks' levels."""
        if len(tasks) == 1:
            return np.inf
        folds, residuals = np.arange(len(tasks)) % _N_FOLDS, tasks.y.copy()
        for is_held in (tasks.per_row(folds == fold) for fold in np.unique(folds)):
            model = self._fitted_to(tasks.select(np.flatnonzero(~is_held)))
            held = tables.take_rows(tasks.X, np.flatnonzero(is_held))
            residuals[is_held] -= np.ravel(model.predict(held))
        return offset_ratio(tasks, residuals)

    def fit(self, X: Any, y: Any = None, groups: Any = None, sample_weight: Any = None) -> Self:
        """Learn from past tasks.

        Parameters
        ----------
        X : list of (X, y), or long table
            Tasks of any sizes.
        y : array-like of shape (n_samples,), default=None
            A long table's targets.
        groups : array-like of shape (n_samples,), default=None
            A long table's task ids, unless ``task`` names their column.
        sample_weight : array-like of shape (n_samples,), default=None
            Passed on to the estimator.

        Returns
        -------
        self
            The fitted learner.
        """
        if not hasattr(self.estimator, "predict") or is_classifier(self.estimator):
            raise TypeError(f"estimator must be a regressor, got {self.estimator!r}.")
        X, y, sample_weight = without_named(X, y, sample_weight)
        source = read_tasks(X, y, groups, self.task).weighted(sample_weight)
        limits, scaling = check_target_range(self.target_range), None
        learned = _with_values(source)
        is_typed = tables.is_frame(source.template) and not isinstance(self.estimator, Pipeline)
        if is_typed and set(tables.untyped_columns(source.template)) - set(source.task_positions):
            learned = on_source(read_all, learned, None)
            shards = LocalShards.of(learned).gathered()
            scaling = measure_tasks(shards, preprocessor=None, target_range=None, seed=0).scaling
        tasks = in_canonical_order(learned.take())[0]
        require_in_range(tasks.y, limits, tasks.locate)
        if scaling is not None:
            rows = scaling.prepare(tasks, cross_fit=True).X
            tasks = tasks.with_data(as_frame(rows, source.template), tasks.y)
        pooled = Pooled(
            self._fitted_to(tasks), learned.columns, scaling, self._ratio(tasks), limits
        )
        with updating(self) as draft:
            draft._pooled, draft._task_record = pooled, Record.of(source, limits, None)
            record_columns(draft, source.template)
        return self

    def make_regressor(self) -> "OffsetRegressor":
        """Return an unfitted regressor for a new task.

        Returns
        -------
        OffsetRegressor
            It holds the present fit, and later fits of this learner do not affect it.
        """
        check_is_fitted(self)
        return OffsetRegressor(snapshot(self))


def _with_values(source: Source) -> Source:
    """Replace the codes of any classes by the numbers that scores take them for."""
    if source.classes is None:
        return source
    return replace(source, y=values_of(source.classes)[source.y.astype(int)], classes=None)


class OffsetRegressor(Versioned, RegressorMixin, BaseEstimator):
    """A pooled model's predictions, plus a shrunken offset for one task.

    Get one from the ``make_regressor`` of a :class:`PooledLearner`. Fitting sets ``offset_``.
    """

    def __init__(self, learner: PooledLearner):
        self.learner = learner

    def __sklearn_clone__(self) -> "OffsetRegressor":
        return OffsetRegressor(self.learner)

    @property
    def _model(self) -> Pooled:
        check_is_fitted(self.learner)
        return self.learner._pooled

    def fit(self, X: Table, y: Any, sample_weight: Any = None) -> Self:
        """Find the task's offset. A weight of ``k`` counts a row ``k`` times."""
        table, y, sample_weight = without_named(tables.as_table(X), y, sample_weight)
        y = read_targets(read_y(y, table.shape[0]), tables.by_row_number)
        weights = read_weights(1.0 if sample_weight is None else sample_weight, len(y))
        assert weights is not None
        residuals = y - self._model.shared(table, type(self).__name__)
        self.offset_ = float(weights @ residuals / (weights.sum() + self._model.ratio))
        return self

    def predict(self, X: Table) -> Array:
        """Predict rows of the fitted task."""
        check_is_fitted(self)
        return self._model.clip(self._model.shared(X, type(self).__name__) + self.offset_)
