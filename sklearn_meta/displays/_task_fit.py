"""One task's fit along one feature."""

from typing import Any, Self

import numpy as np

from sklearn_meta._data.classes import as_targets
from sklearn_meta._estimators.regressor import CPRegressor
from sklearn_meta._model.chorus import model_of
from sklearn_meta._utils.typing import Array, Table
from sklearn_meta.displays._base import Display, feature_values, literal

_LABELLED, _OTHER = {"color": "C3", "zorder": 3}, {"color": "0.6", "s": 10}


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
    ):
        self.values, self.prediction = values, prediction
        self.interval, self.prior = interval, prior
        self.feature_name, self.coverage, self.points = feature_name, coverage, points

    @classmethod
    def from_estimator(
        cls,
        estimator: CPRegressor,
        X: Table,
        y: Any = None,
        *,
        feature: str | int = 0,
        support: tuple[Table, Any] | None = None,
        coverage: float = 0.9,
        conformal: bool | None = None,
        ax: Any = None,
    ) -> Self:
        """Predict some rows, and draw them in the order of one feature.

        Parameters
        ----------
        estimator : CPRegressor
            Fitted to the task.
        X : table of shape (n_samples, n_features)
            The rows to predict. For smooth lines, vary ``feature`` and hold the others fixed.
        y : array-like of shape (n_samples,), default=None
            Their targets, to be marked.
        feature : str or int, default=0
            The name or position of the column on the horizontal axis.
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
        values, name = feature_values(X, feature)
        chorus = estimator.chorus
        classes = None if chorus is None else model_of(chorus).scaling.likelihood.labels
        points = {} if y is None else {"other rows": (values, np.asarray(as_targets(y, classes)))}
        if support is not None:
            labelled, _ = feature_values(support[0], feature)
            points["labelled rows"] = labelled, np.asarray(as_targets(support[1], classes))
        return cls(
            values,
            np.asarray(estimator.predict(X)),
            estimator.predict_interval(X, coverage, conformal=conformal),
            None if chorus is None else np.asarray(estimator.predict_prior(X)),
            feature_name=name,
            coverage=coverage,
            points=points,
        ).plot(ax)

    def _draw(self, ax: Any) -> None:
        order = np.argsort(self.values, kind="stable")
        values = self.values[order]
        (line,) = ax.plot(values, self.prediction[order], label="this task")
        band = {"color": line.get_color(), "alpha": 0.15, "linewidth": 0}
        ax.fill_between(
            values, *self.interval[order].T, label=f"{100 * self.coverage:g}% interval", **band
        )
        if self.prior is not None:
            ax.plot(values, self.prior[order], "--", color="0.4", label="prior")
        for name, points in (self.points or {}).items():
            style = _LABELLED if name == "labelled rows" else _OTHER
            ax.scatter(*points, label=literal(name), **style)
        ax.set(xlabel=literal(self.feature_name), ylabel="Target")
        ax.legend()
