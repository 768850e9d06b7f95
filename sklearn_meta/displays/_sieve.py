"""A search's scores as a heat map."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from sklearn_meta._utils.typing import Array
from sklearn_meta.bounds._certificate import rounded_up
from sklearn_meta.displays._base import Display, literal


def _shown(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else literal(value)


class SieveDisplay(Display):
    """The bound or error of each pair of two settings, with the winner outlined.

    Parameters
    ----------
    values : ndarray of shape (n_rows, n_columns)
        Minus the scores, so lower is better; NaN where a pair was not tried.
    rows, columns : list
        The values of the two settings.
    row_name, column_name : str
        Their names.
    winner : (int, int)
        The row and column of the winner.
    """

    def __init__(
        self,
        values: Array,
        *,
        rows: list[Any],
        columns: list[Any],
        row_name: str,
        column_name: str,
        winner: tuple[int, int],
    ):
        self.values, self.winner = values, winner
        self.rows, self.columns = rows, columns
        self.row_name, self.column_name = row_name, column_name

    @classmethod
    def from_estimator(
        cls, estimator: Any, *, x: str = "lam", y: str = "mu", ax: Any = None
    ) -> Self:
        """Draw a fitted search. Each cell shows its best over any other settings.

        Parameters
        ----------
        estimator : SieveSearchCV, MetaRidgeCV or GridSearchCV
            Fitted, with a single scorer.
        x, y : str, default="lam" and "mu"
            The settings on the two axes.
        ax : matplotlib Axes, default=None
            Where to draw.

        Returns
        -------
        SieveDisplay
            The drawn display.
        """
        check_is_fitted(estimator, "cv_results_")
        params, scores = estimator.cv_results_["params"], estimator.cv_results_["mean_test_score"]
        if not all(x in each and y in each for each in params):
            raise ValueError(
                f"Every candidate must set {x!r} and {y!r}, but the search has "
                f"{sorted({name for each in params for name in each})}. Pass two as x and y."
            )
        rows, columns = (list({repr(p[name]): p[name] for p in params}.values()) for name in (y, x))
        cells = [(rows.index(each[y]), columns.index(each[x])) for each in params]
        values = np.full((len(rows), len(columns)), np.nan)
        np.fmin.at(values, tuple(np.transpose(cells)), -scores)
        winner = cells[estimator.best_index_]
        return cls(
            values, rows=rows, columns=columns, row_name=y, column_name=x, winner=winner
        ).plot(ax)

    def _draw(self, ax: Any, style: dict[str, Any]) -> None:
        from matplotlib.patches import Rectangle

        # A few hopeless settings would otherwise leave all the good ones the same colour.
        truncation = np.nanpercentile(self.values, 80)
        defaults = {"origin": "lower", "aspect": "auto", "cmap": "viridis_r"}
        defaults |= {} if "norm" in style else {"vmax": truncation}
        image = ax.imshow(self.values, **defaults | style)
        ax.figure.colorbar(image, ax=ax, extend="max", label="Bound or error (lower is better)")
        for (row, column), value in np.ndenumerate(self.values):
            if np.isfinite(value):
                lightness = np.dot(image.cmap(image.norm(value))[:3], [0.3, 0.6, 0.1])
                color = "white" if lightness < 0.5 else "black"
                label = f"{rounded_up(value, 3):.3g}"
                ax.text(column, row, label, ha="center", va="center", color=color, size=8)
        corner = (self.winner[1] - 0.5, self.winner[0] - 0.5)
        ax.add_patch(Rectangle(corner, 1, 1, fill=False, color="red", linewidth=3, clip_on=False))
        ax.set_xticks(range(len(self.columns)), map(_shown, self.columns))
        ax.set_yticks(range(len(self.rows)), map(_shown, self.rows))
        ax.set(xlabel=literal(self.column_name), ylabel=literal(self.row_name))
        if len(self.columns) > 7:
            ax.tick_params(axis="x", labelrotation=45)
