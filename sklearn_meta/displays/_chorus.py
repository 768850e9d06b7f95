"""The main directions in which past tasks differ."""

from typing import Any, Self

import numpy as np

from sklearn_meta._data import tables
from sklearn_meta._data.sources import stacked
from sklearn_meta._evaluation.wrappers import unwrap
from sklearn_meta._model.chorus import model_of
from sklearn_meta._preprocessing.scaling import Standardiser
from sklearn_meta._preprocessing.summaries import Moments
from sklearn_meta._utils.checks import check_count
from sklearn_meta._utils.memory import require_cells
from sklearn_meta._utils.typing import Array, Table
from sklearn_meta.displays._base import Display, draw_along, literal, styled
from sklearn_meta.displays._rows import feature_values, held

_MAX_BARS = 12


class ChorusDisplay(Display):
    """The principal functions of the learned kernel: the main ways in which tasks differ.

    Parameters
    ----------
    directions : ndarray of shape (n_directions, n_positions)
        Each direction's loading on each column, or its value at each row.
    shares : ndarray of shape (n_directions,)
        Each one's share of the variation among tasks.
    positions : sequence
        The columns' names, or the rows' values of one feature.
    feature_name : str, default=None
        That feature's name; ``None`` draws loadings as bars.
    """

    def __init__(
        self, directions: Array, shares: Array, positions: Any, *, feature_name: str | None = None
    ):
        self.directions, self.shares = directions, shares
        self.positions, self.feature_name = positions, feature_name

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        n_directions: int = 3,
        feature: str | int | None = None,
        ax: Any = None,
    ) -> Self:
        """Find the directions that matter most on some rows, and draw them.

        Parameters
        ----------
        estimator : fitted learner
            Its ``chorus_features`` are decomposed.
        X : table, or list of (X, y)
            Typical rows, such as the past ones.
        n_directions : int, default=3
            How many to show.
        feature : str or int, default=None
            Draw each direction along this column, with the others held at a typical row. By
            default, draw its least-squares loadings on the standardised columns, which for a
            non-linear kernel is a summary.
        ax : matplotlib Axes, default=None
            Where to draw.

        Returns
        -------
        ChorusDisplay
            The drawn display.
        """
        learner, X = unwrap(estimator), tables.as_table(stacked(X))
        vectors, sizes, axes = np.linalg.svd(learner.chorus_features(X), full_matrices=False)
        count = check_count(n_directions, "n_directions")
        shares = (sizes**2 / (np.sum(sizes**2) or 1))[:count]
        values = (vectors * sizes)[:, :count]
        signs = np.where(values.sum(axis=0) < 0, -1, 1)

        def at(rows: Table) -> Array:
            return learner.chorus_features(rows) @ axes[:count].T * signs

        if feature is not None:
            positions, name = feature_values(X, feature)
            along = at(held(X, tables.find_column(X, feature, "feature"), at))
            return cls(along.T, shares, positions, feature_name=name).plot(ax)

        chorus = learner.chorus_
        if model_of(chorus).scaling.encoder.is_opaque:
            raise ValueError(
                "Loadings need columns of numbers, but this kernel reads objects or row numbers. "
                "Pass their column as feature, or plot the learner's chorus_features(X)."
            )
        rows = model_of(chorus).matrix(X)
        require_cells(4 * np.prod(rows.shape), "Finding loadings", "Pass fewer rows, or a feature")
        rows = Standardiser.of(Moments.of(rows))(rows)
        loadings = np.linalg.lstsq(np.column_stack([np.ones(len(rows)), rows]), values * signs)[0]
        return cls(loadings.T, shares, ["intercept", *chorus.coef_names]).plot(ax)

    def _draw(self, ax: Any, style: dict[str, Any]) -> None:
        labels = [f"direction {i + 1} ({share:.0%})" for i, share in enumerate(self.shares)]
        if self.feature_name is None:
            self._draw_bars(ax, labels, style)
        else:
            for direction, label in zip(self.directions, labels, strict=True):
                line = styled({"label": label}, style, "line")
                draw_along(ax, np.asarray(self.positions), direction, **line)
            ax.axhline(0, color="black", linewidth=0.8)
            ylabel = "Deviation from the prior (standardised)"
            ax.set(xlabel=literal(self.feature_name), ylabel=ylabel)
        above = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "frameon": False}
        ax.legend(title="Share of variation among tasks", ncols=3, fontsize="small", **above)

    def _draw_bars(self, ax: Any, labels: list[str], style: dict[str, Any]) -> None:
        loadings, names = self.directions, list(self.positions)
        # Tasks differ most in their intercept, whose bar would dwarf those of the slopes.
        if len(names) > 1 and names[0] == "intercept":
            levels, loadings, names = loadings[:, 0], loadings[:, 1:], names[1:]
            labels = [f"{a}\nintercept {b:+z.2f}" for a, b in zip(labels, levels, strict=True)]
        shown = np.sort(np.argsort(-np.abs(loadings).max(axis=0))[:_MAX_BARS])
        places, height = np.arange(len(shown)), 0.8 / len(labels)
        for i, (direction, label) in enumerate(zip(loadings, labels, strict=True)):
            bars = styled({"height": height, "label": label}, style, "bar")
            ax.barh(places - 0.4 + (i + 0.5) * height, direction[shown], **bars)
        ax.set_yticks(places, [literal(names[j]) for j in shown])
        ax.axvline(0, color="black", linewidth=0.8)
        ax.set(xlabel="Loading on the standardised column", ylim=(len(shown) - 0.5, -0.5))
