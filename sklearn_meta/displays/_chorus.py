"""The main directions in which past tasks differ."""

from typing import Any, Self

import numpy as np

from sklearn_meta._data.scaling import Standardiser
from sklearn_meta._data.sources import stacked
from sklearn_meta._data.summaries import Moments
from sklearn_meta._evaluation.wrappers import unwrap
from sklearn_meta._model.chorus import model_of
from sklearn_meta._utils.checks import check_count
from sklearn_meta._utils.memory import require_cells
from sklearn_meta._utils.typing import Array
from sklearn_meta.displays._base import Display, feature_values, literal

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
            Draw each direction's values against this column. By default, draw its least-squares
            loadings on the standardised columns, which for a non-linear kernel is a summary.
        ax : matplotlib Axes, default=None
            Where to draw.

        Returns
        -------
        ChorusDisplay
            The drawn display.
        """
        learner, X = unwrap(estimator), stacked(X)
        vectors, sizes, _ = np.linalg.svd(learner.chorus_features(X), full_matrices=False)
        count = check_count(n_directions, "n_directions")
        shares = (sizes**2 / (np.sum(sizes**2) or 1))[:count]
        values = (vectors * sizes)[:, :count]
        values *= np.where(values.sum(axis=0) < 0, -1, 1)
        if feature is not None:
            positions, name = feature_values(X, feature)
            return cls(values.T, shares, positions, feature_name=name).plot(ax)

        chorus = learner.chorus_
        rows = model_of(chorus).rows(X)
        require_cells(4 * np.prod(rows.shape), "Finding loadings", "Pass fewer rows, or a feature")
        rows = Standardiser.of(Moments.of(rows))(rows)
        loadings = np.linalg.lstsq(np.column_stack([np.ones(len(rows)), rows]), values)[0]
        return cls(loadings.T, shares, ["intercept", *chorus.coef_names]).plot(ax)

    def _draw(self, ax: Any) -> None:
        labels = [f"direction {i + 1} ({share:.0%})" for i, share in enumerate(self.shares)]
        if self.feature_name is not None:
            for direction, label in zip(self.directions, labels, strict=True):
                ax.scatter(self.positions, direction, s=8, label=label)
            ax.set(
                xlabel=literal(self.feature_name), ylabel="Deviation from the prior (standardised)"
            )
        else:
            shown = np.sort(np.argsort(-np.abs(self.directions).max(axis=0))[:_MAX_BARS])
            places, height = np.arange(len(shown)), 0.8 / len(labels)
            for i, (direction, label) in enumerate(zip(self.directions, labels, strict=True)):
                ax.barh(places - 0.4 + (i + 0.5) * height, direction[shown], height, label=label)
            ax.set_yticks(places, [literal(self.positions[j]) for j in shown])
            ax.axvline(0, color="black", linewidth=0.8)
            ax.set(xlabel="Loading on the standardised column", ylim=(len(shown) - 0.5, -0.5))
        ax.legend(title="Share of variation among tasks")
