"""One task's fit along one feature."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sklearn_meta._data import tables
from sklearn_meta._data.classes import as_numbers
from sklearn_meta._data.reading.readings import read_columns
from sklearn_meta._data.sources import name_of, read_y, without_named
from sklearn_meta._estimators.regressor import CPRegressor
from sklearn_meta._estimators.table import TableEstimator, rows_of_task
from sklearn_meta._estimators.task_regressor import regressor_of
from sklearn_meta._likelihoods.base import GAUSSIAN
from sklearn_meta._model.chorus import model_of
from sklearn_meta._utils.typing import Array, Table
from sklearn_meta._utils.warning import quietly
from sklearn_meta.displays._base import Display, draw_along, literal, on_axis, styled
from sklearn_meta.displays._rows import feature_values, held, leading_column

_LABELLED, _OTHER = {"color": "C3", "zorder": 3}, {"color": "0.6", "s": 10}


def _layout(estimator: CPRegressor, X: Table) -> tuple[Array, int | None]:
    """Return the positions in ``X``, which may have task columns, of the features and the time."""
    if estimator.chorus is None:
        return np.arange(X.shape[1]), None
    scaling = model_of(estimator.chorus).scaling
    with quietly():
        features = np.delete(np.arange(X.shape[1]), scaling.columns.split(X, "CPRegressor")[1])
    return features, None if scaling.clock is None else int(features[scaling.clock.position])


def _as_read(estimator: CPRegressor, X: Table) -> Table:
    """Convert a table as the regressor does, so that dates in text are drawn as dates."""
    X = tables.as_table(X)
    if estimator.chorus is None:
        return X
    readings = model_of(estimator.chorus).scaling.columns.readings
    by_place = dict(zip(_layout(estimator, X)[0].tolist(), readings, strict=False))
    return read_columns(X, tuple(map(by_place.get, range(X.shape[1]))))


def _of_task(
    estimator: TableEstimator, X: Table, y: Any, groups: Any, task: Any
) -> tuple[Any, Any]:
    """Return one task's rows and targets. A table without ids is all of that task."""
    check_is_fitted(estimator)
    if groups is None and X.shape[1] == estimator.meta_.chorus_.n_features:
        return X, y
    if not len(rows := rows_of_task(estimator, X, groups, task)):
        raise ValueError(f"Expected rows of task {task!r} in X, got none. They give the axis.")
    return tables.take_rows(X, rows), None if y is None else read_y(y, X.shape[0])[rows]


class TaskFitDisplay(Display):
    """One task's predictions with their interval, beside the prior.

    Parameters
    ----------
    values : ndarray of shape (n_samples,)
        The feature on the horizontal axis.
    prediction : ndarray of shape (n_samples,)
        The task's own predictions.
    interval : ndarray of shape (n_samples, 2)
        Their intervals.
    prior : ndarray of shape (n_samples,) or None
        The predictions before any labelled row.
    feature_name : str
        The feature's name.
    coverage : float
        The intervals' coverage.
    points : dict of str to (ndarray, ndarray), default=None
        Named sets of feature values and targets to mark.
    is_held : bool, default=False
        Whether to say that the predictions hold other columns fixed.
    target_name, task_name : str, default=None
        The label of the vertical axis, and the title.
    """

    def __init__(
        self,
        values: Array,
        prediction: Array,
        interval: Array,
        prior: Array | None,
        *,
        feature_name: str,
        coverage: float,
        points: dict[str, tuple[Array, Array]] | None = None,
        is_held: bool = False,
        target_name: str | None = None,
        task_name: str | None = None,
    ):
        self.values, self.prediction = values, prediction
        self.interval, self.prior = interval, prior
        self.feature_name, self.coverage, self.points = feature_name, coverage, points
        self.is_held, self.target_name, self.task_name = is_held, target_name, task_name

    @classmethod
    def from_estimator(
        cls,
        estimator: CPRegressor | TableEstimator,
        X: Table,
        y: Any = None,
        *,
        task: Any = None,
        groups: Any = None,
        feature: str | int | None = None,
        hold_others: bool | None = None,
        support: tuple[Table, Any] | None = None,
        coverage: float = 0.9,
        conformal: bool | None = None,
        ax: Any = None,
    ) -> Self:
        """Predict along one feature, and draw.

        Parameters
        ----------
        estimator : CPRegressor, TaskRegressor or TaskClassifier
            Fitted to the task, or to a table that has it.
        X : table of shape (n_samples, n_features)
            Rows of the task, which give the values of ``feature``. For a table estimator, rows of
            other tasks may be among them.
        y : array-like of shape (n_samples,), default=None
            Their targets, to be marked.
        task : id, default=None
            For a table estimator, one of its ``tasks_``.
        groups : array-like of shape (n_samples,), default=None
            For a table estimator, the task ids, unless the learner's ``task`` names their column.
        feature : str or int, default=None
            The name or position of the column on the horizontal axis. By default it is the
            learner's ``time``, or else the one of the first 100 that moves the predictions most.
        hold_others : bool, default=None
            Whether to hold the other columns at a typical row of ``X``, or to predict the rows as
            they are, as for columns that follow from ``feature``. ``None`` holds them unless
            ``feature`` is the time.
        support : (X, y), default=None
            The labelled rows, to be marked.
        coverage, conformal : see :meth:`~sklearn_meta.CPRegressor.predict_interval`
            As there.
        ax : matplotlib Axes, default=None
            Where to draw.

        Returns
        -------
        TaskFitDisplay
            The drawn display.
        """
        X, y = without_named(tables.as_table(X), y)
        target, marked = name_of(y), "other rows"
        if isinstance(estimator, TableEstimator) and task is not None:
            X, y = _of_task(estimator, X, y, groups, task)
            estimator, marked = regressor_of(estimator, task), "its rows"
        elif task is not None or not isinstance(estimator, CPRegressor):
            raise TypeError(
                "Expected a fitted CPRegressor, or a table estimator and the id of a task, got "
                f"{type(estimator).__name__} and task={task!r}. Use a learner's make_regressor, "
                "or pass task= with a TaskRegressor."
            )
        X = _as_read(estimator, X)
        features, time = _layout(estimator, X)
        predict: Any = estimator.predict
        if feature is None:
            feature = leading_column(X, features, predict) if time is None else time
        position = tables.find_column(X, feature, "feature")
        values, name = feature_values(X, position)
        if (chorus := estimator.chorus) is not None:
            target = target or model_of(chorus).scaling.columns.target_name
        own = GAUSSIAN if chorus is None else model_of(chorus).scaling.likelihood
        points = {} if y is None else {marked: (values, np.asarray(as_numbers(y, own)))}
        if support is not None:
            rows = _as_read(estimator, support[0])
            # One of the two tables may have a task column that the other lacks.
            places = dict(zip(features.tolist(), _layout(estimator, rows)[0].tolist(), strict=True))
            labelled, _ = feature_values(rows, places.get(position, feature))
            points["labelled rows"] = labelled, np.asarray(as_numbers(support[1], own))
        is_held = len(features) > 1 and bool(
            position != time if hold_others is None else hold_others
        )
        X = held(X, position, predict) if is_held else X
        return cls(
            values,
            predict(X),
            estimator.predict_interval(X, coverage, conformal=conformal),
            None if chorus is None else np.asarray(estimator.predict_prior(X)),
            feature_name=name,
            coverage=coverage,
            points=points,
            is_held=is_held,
            target_name=target,
            task_name=None if task is None else str(task),
        ).plot(ax)

    def _draw(self, ax: Any, style: dict[str, Any]) -> None:
        style = styled({"label": "this task"}, style, "line")
        line = draw_along(ax, self.values, self.prediction, **style)
        band = {"color": line.get_color(), "label": f"{100 * self.coverage:g}% interval"}
        if self.values.dtype.kind == "U":
            rows = np.unique(self.values, return_index=True)[1] if self.is_held else slice(None)
            levels = on_axis(self.values[rows])
            ax.vlines(levels, *self.interval[rows].T, alpha=0.2, linewidth=14, **band)
        else:
            order = np.argsort(self.values, kind="stable")
            limits = self.interval[order].T
            ax.fill_between(self.values[order], *limits, alpha=0.15, linewidth=0, **band)
        if self.prior is not None:
            draw_along(ax, self.values, self.prior, linestyle="--", color="0.4", label="prior")
        for name, (values, targets) in (self.points or {}).items():
            marks = _LABELLED if name == "labelled rows" else _OTHER
            ax.scatter(on_axis(values), targets, label=literal(name), **marks)
        note = " (lines hold the other columns fixed)" * self.is_held
        ax.set(
            xlabel=literal(self.feature_name) + note, ylabel=literal(self.target_name or "Target")
        )
        if self.task_name is not None:
            ax.set_title(literal(self.task_name))
        ax.legend()
