"""The few-shot curve."""

from typing import Any, Self

from sklearn_meta._evaluation.baselines import LAST_VALUE, PER_TASK, POOLED, POOLED_OFFSET
from sklearn_meta._evaluation.comparison import few_shot_curve
from sklearn_meta._evaluation.results import FewShotCurve
from sklearn_meta.displays._base import Display, literal

_BASELINE_LINES = {PER_TASK: "--", POOLED: ":", POOLED_OFFSET: "-.", LAST_VALUE: "-"}


class FewShotCurveDisplay(Display):
    """The error against the number of labelled rows, beside the baselines.

    Bands are one standard error over tasks.

    Parameters
    ----------
    curve : FewShotCurve
        From :func:`~sklearn_meta.model_selection.few_shot_curve`.
    """

    def __init__(self, curve: FewShotCurve):
        self.curve = curve

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any = None, *, ax: Any = None, **params: Any
    ) -> Self:
        """Cross-validate over tasks, and draw.

        Parameters
        ----------
        estimator : learner, or list or dict of them
            Cloned and fitted on each fold.
        X : list of (X, y), or long table
            The tasks.
        y : array-like of shape (n_samples,), default=None
            A long table's targets.
        ax : matplotlib Axes, default=None
            Where to draw.
        **params : dict
            Passed to :func:`~sklearn_meta.model_selection.few_shot_curve`, such as ``support``.

        Returns
        -------
        FewShotCurveDisplay
            The drawn display.
        """
        return cls(few_shot_curve(estimator, X, y, **params)).plot(ax)

    def _draw(self, ax: Any) -> None:
        shots, errors = self.curve.n_shots, self.curve.standard_error
        for name, mse in self.curve.mse.items():
            style: dict[str, Any] = {"marker": "o", "zorder": 3}
            if name in _BASELINE_LINES:
                style = {"color": "0.4", "linestyle": _BASELINE_LINES[name]}
            (line,) = ax.plot(shots, mse, label=literal(name), **style)
            low, high = mse - errors[name], mse + errors[name]
            ax.fill_between(shots, low, high, color=line.get_color(), alpha=0.12, linewidth=0)
        rows = "First" if self.curve.comparisons[0].support == "first" else "Labelled"
        ax.set(xlabel=f"{rows} rows from the new task", ylabel="Mean squared error", xticks=shots)
        ax.legend()
