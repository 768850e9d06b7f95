"""A plain regressor in the role of a learner that learns nothing."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, RegressorMixin, clone
from sklearn.utils.validation import check_is_fitted

from sklearn_meta._data.sources import Source, read_tasks
from sklearn_meta._episodes.enclosing import chosen_among
from sklearn_meta._episodes.record import Recording
from sklearn_meta._episodes.seen import Seen
from sklearn_meta._persistence.saving import Versioned
from sklearn_meta._utils.checks import check_target_range
from sklearn_meta._utils.typing import Array, ColumnKeys, Table


class ClippedRegressor(Versioned, MetaEstimatorMixin, RegressorMixin, BaseEstimator):
    """A regressor whose predictions stay in the range for which it was certified.

    Get one from the ``make_regressor`` of a :class:`PerTaskLearner` or of a sieve.
    """

    def __init__(self, regressor: Any, target_range: tuple[float, float]):
        self.regressor = regressor
        self.target_range = target_range

    def fit(self, X: Table, y: Any) -> Self:
        """Fit a clone of the regressor."""
        self.regressor_ = clone(self.regressor, safe=False).fit(X, y)
        return self

    def predict(self, X: Table) -> Array:
        """Predict, and clip."""
        check_is_fitted(self)
        return np.clip(self.regressor_.predict(X), *self.target_range)


class PerTaskLearner(Versioned, Recording, MetaEstimatorMixin, BaseEstimator):
    """Fit a plain regressor to each new task alone, ignoring the past ones.

    It lets scorers, :func:`~sklearn_meta.certify` and searches treat any regressor as a learner.

    Parameters
    ----------
    estimator : regressor or classifier
        Cloned for each task. It gets raw rows, without the task column.
    target_range : (float, float), default=None
        The range of every possible target, to which predictions are clipped. An end may be
        ``None``, but a bound on the mean error needs both.
    task : str, int or list of them, default=None
        The name or position of a long table's task column, or of several that make up the id.
    time : str, int or None, default="auto"
        The name or position of a column of numbers or dates that orders a task's rows. ``"auto"``
        takes the one column of dates that varies within tasks, if there is exactly one. It stays a
        feature. Scores, calibrations and certificates then use a task's first rows.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn_meta import PerTaskLearner
    >>> regressor = PerTaskLearner(Ridge(), target_range=(0, 10)).make_regressor()
    >>> regressor.fit([[0], [1], [2]], [1, 5, 9]).predict([[1], [50]])
    array([ 5., 10.])
    """

    __metadata_request__fit = {"groups": True}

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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags

    def fit(self, X: Any = None, y: Any = None, groups: Any = None) -> Self:
        """Learn nothing, but note the tasks, since a search may choose this learner on them.

        Parameters
        ----------
        X, y, groups : optional
            Past tasks, as for :class:`MetaRidge`. Anything else is ignored.

        Returns
        -------
        self
            The learner.
        """
        ignored = None
        # A Source comes from our own searches, which keep their own record.
        if X is not None and not isinstance(X, Source):
            with suppress(TypeError, ValueError):
                ignored = Seen.of(read_tasks(X, y, groups, self.task))
        record = replace(self._task_record, ignored=ignored)
        if chosen_among() > 1:
            record = replace(record.with_seen(ignored), was_searched=True)
        self._task_record = record
        return self

    def make_regressor(self) -> Any:
        """Return an unfitted regressor for a new task.

        Returns
        -------
        regressor
            A clone, which clips its predictions if there is a ``target_range``.
        """
        regressor, limits = clone(self.estimator), check_target_range(self.target_range)
        return regressor if limits is None else ClippedRegressor(regressor, limits)
