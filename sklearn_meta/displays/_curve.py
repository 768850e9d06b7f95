"""The few-shot curve."""

from itertools import cycle
from typing import Any, Self

import numpy as np

from sklearn_meta._evaluation.baselines import LAST_VALUE, PER_TASK, POOLED, POOLED_OFFSET
from sklearn_meta._evaluation.comparison import few_shot_curve
from sklearn_meta._evaluation.results import FewShotCurve
from sklearn_meta._utils.typing import Array
from sklearn_meta.displays._base import Display, literal, styled

_BASELINE_LINES = {PER_TASK: "--", POOLED: ":", POOLED_OFFSET: "-.", LAST_VALUE: "-"}
_MARKERS = "os^Dv"
# Errors that span more than this factor are drawn on a logarithmic axis.
_LOG_RATIO = 10


def _limits(values: dict[str, Array], errors: dict[str, Array], sign: int) -> tuple[float, float]:
    """Return axis limits that span the learners' bands and the best baseline at each point."""
    baselines = [sign * each for name, each in values.items() if name in _BASELINE_LINES]
    shown = [sign * np.fmax.reduce(baselines)]
    for name in values.keys() - _BASELINE_LINES.keys():
        shown += [values[name] + side * errors[name] for side in (-1, 0, 1)]
    return np.fmin.reduce(shown, axis=None), np.fmax.reduce(shown, axis=None)


class FewShotCurveDisplay(Display):
    """The error, or any ``scoring``, against the number of labelled rows, beside the baselines.

    Bands are one standard error over tasks. The axis spans the learners and the best baseline, so
    a poor baseline may run off it.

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

    def _draw(self, ax: Any, style: dict[str, Any]) -> None:
        curve, first = self.curve, self.curve.comparisons[0]
        values = curve.score if first.scoring else curve.mse
        errors = curve.score_standard_error if first.scoring else curve.standard_error
        low, high = _limits(values, errors, 1 if first.scoring else -1)
        markers = cycle(_MARKERS)
        for name, each in values.items():
            if name in _BASELINE_LINES:
                is_off = ((each < low) | (each > high)).all()
                label = name + " (off the scale)" * bool(is_off)
                ax.plot(curve.n_shots, each, _BASELINE_LINES[name], color="0.4", label=label)
                continue
            defaults = {"marker": next(markers), "zorder": 3, "label": literal(name)}
            (line,) = ax.plot(curve.n_shots, each, **styled(defaults, style, "line"))
            band = each - errors[name], each + errors[name]
            ax.fill_between(curve.n_shots, *band, color=line.get_color(), alpha=0.12, linewidth=0)
        if not first.scoring and 0 < _LOG_RATIO * low < high:
            ax.set_yscale("log")
            ax.yaxis.get_major_locator().set_params(subs=[1, 2, 5] if high < 1000 * low else [1])
            ax.yaxis.set_major_formatter("{x:g}")
        if low < high:
            scale = ax.yaxis.get_transform()
            ends = scale.transform([low, high])
            ax.set_ylim(scale.inverted().transform(ends + np.ptp(ends) * np.array([-0.05, 0.1])))
        rows = "First" if first.support == "first" else "Labelled"
        quantity = literal(first.scoring or "Mean squared error")
        ax.set(xlabel=f"{rows} rows from the new task", ylabel=quantity, xticks=curve.n_shots)
        ax.legend()
