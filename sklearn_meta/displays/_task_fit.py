"""One task's fit along one feature."""

from typing import Any, Self

import numpy as np

from sklearn_meta._data import tables
from sklearn_meta._data.classes import as_numbers
from sklearn_meta._data.reading.readings import read_columns
from sklearn_meta._estimators.regressor import CPRegressor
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
    ):
        self.values, self.prediction = values, prediction
        self.interval, self.prior = interval, prior
        self.feature_name, self.coverage, self.points = feature_name, coverage, points
        self.is_held = is_held

    @classmethod
    def from_estimator(
        cls,
        estimator: CPRegressor,
        X: Table,
        y: Any = None,
        *,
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
        estimator : CPRegressor
            Fitted to the task.
        X : table of shape (n_samples, n_features)
            Rows of the task, which give the values of ``feature``.
        y : array-like of shape (n_samples,), default=None
            Their targets, to be marked.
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
        if not hasattr(estimator, "chorus"):
            raise TypeError(
                f"Expected a fitted CPRegressor, got {type(estimator).__name__}. Get one from the "
                "make_regressor of a learner that has a chorus_."
            )
        X = _as_read(estimator, X)
        features, time = _layout(estimator, X)
        predict: Any = estimator.predict
        if feature is None:
            feature = leading_column(X, features, predict) if time is None else time
        position = tables.find_column(X, feature, "feature")
        values, name = feature_values(X, position)
        chorus = estimator.chorus
        own = GAUSSIAN if chorus is None else model_of(chorus).scaling.likelihood
        points = {} if y is None else {"other rows": (values, np.asarray(as_numbers(y, own)))}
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
        ax.set(xlabel=literal(self.feature_name) + note, ylabel="Target")
        ax.legend()
