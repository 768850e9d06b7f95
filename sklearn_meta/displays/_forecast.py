"""One task's history, its forecast and the band around it."""

from dataclasses import dataclass
from typing import Any, Self

from sklearn_meta._estimators.task_regressor import TaskRegressor, course_of
from sklearn_meta._model.chorus import model_of
from sklearn_meta._utils.typing import Array, Table
from sklearn_meta.displays._base import Display, literal, styled


@dataclass(eq=False)
class ForecastDisplay(Display):
    """A task's labelled rows in time, and the forecast that follows them.

    Parameters
    ----------
    past_times, past_targets : ndarray of shape (n_past,)
        The labelled rows, in time order.
    times, prediction : ndarray of shape (n_steps,)
        The later times, and the forecast there.
    interval : ndarray of shape (n_steps, 2)
        Lower and upper ends.
    coverage : float, default=0.9
        The interval's level.
    time_name, task_name : str, default=""
        The label of the horizontal axis, and the title.
    target_name : str, default="Target"
        The label of the vertical axis.

    Attributes
    ----------
    ax_ : matplotlib Axes
    figure_ : matplotlib Figure
    """

    past_times: Array
    past_targets: Array
    times: Array
    prediction: Array
    interval: Array
    coverage: float = 0.9
    time_name: str = ""
    task_name: str = ""
    target_name: str = "Target"

    @classmethod
    def from_estimator(
        cls,
        estimator: TaskRegressor,
        task: Any,
        horizon: int,
        X: Table | None = None,
        *,
        coverage: float = 0.9,
        groups: Any = None,
        ax: Any = None,
    ) -> Self:
        """Draw one task's forecast.

        Parameters
        ----------
        estimator : TaskRegressor
            Fitted with a time column, and holding its rows.
        task : id
            One of ``estimator.tasks_``; a tuple if several columns make up the id.
        horizon, X, coverage, groups : see :meth:`~sklearn_meta.TaskRegressor.forecast`
            As there. ``X`` needs rows for this task only.
        ax : matplotlib Axes, default=None
            Where to draw.

        Returns
        -------
        ForecastDisplay
            The drawn display.
        """
        if not isinstance(estimator, TaskRegressor):
            raise TypeError(f"Expected a fitted TaskRegressor, got {type(estimator).__name__}.")
        found = course_of(estimator, task, horizon, X, coverage, groups)
        name = estimator.time_ if isinstance(estimator.time_, str) else "time"
        target = model_of(estimator.meta_.chorus_).scaling.columns.target_name or "Target"
        return cls(*found, coverage, name, str(task), target).plot(ax)

    def _draw(self, ax: Any, style: dict[str, Any]) -> None:
        ax.plot(self.past_times, self.past_targets, ".-", color="0.3", linewidth=1, label="history")
        style = styled({"label": "forecast", "marker": "."}, style, "line")
        (line,) = ax.plot(self.times, self.prediction, **style)
        band = {"color": line.get_color(), "label": f"{100 * self.coverage:g}% interval"}
        ax.fill_between(self.times, *self.interval.T, alpha=0.2, linewidth=0, **band)
        names = self.time_name, self.target_name, self.task_name
        ax.set(**dict(zip(["xlabel", "ylabel", "title"], map(literal, names), strict=True)))
        ax.legend()
