"""What all displays share."""

from typing import Any, Self

import numpy as np

from sklearn_meta._data import tables
from sklearn_meta._utils.typing import Array, Table


class Display:
    """Holds computed values, and draws them on request."""

    def _draw(self, ax: Any) -> None:
        raise NotImplementedError

    def plot(self, ax: Any = None) -> Self:
        """Draw the picture, and set ``ax_`` and ``figure_``.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; a new figure by default.

        Returns
        -------
        self
            The display.
        """
        if ax is None:
            try:
                import matplotlib.pyplot as plt
            except ImportError as error:
                raise ImportError(
                    "Displays need matplotlib. Install sklearn_meta with its plot extra, as in "
                    'pip install ".[plot]".'
                ) from error
            _, ax = plt.subplots(layout="constrained")
        self._draw(ax)
        self.ax_, self.figure_ = ax, ax.figure
        return self


def literal(text: Any) -> str:
    """Keep a user's name from being read as mathematics, or hidden from a legend."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def feature_values(X: Table, feature: str | int) -> tuple[Array, str]:
    """Return one column of a table, and its name. A missing number or date is not drawn."""
    X = tables.as_table(X)
    position, names = tables.find_column(X, feature, "feature"), tables.column_names(X)
    column = tables.get_column(X, position)
    is_missing = tables.missing_cells(column)
    present = tables.read_labels(tables.to_values(column)[~is_missing], "feature value")
    gap = np.array({"U": "(missing)", "M": "NaT", "m": "NaT"}.get(present.dtype.kind, np.nan))
    gap = gap.astype(present.dtype) if present.dtype.kind in "mM" else gap
    values = np.append(present, gap)[np.where(is_missing, -1, np.cumsum(~is_missing) - 1)]
    values = values if is_missing.any() else present
    return values, f"column {position}" if names is None else names[position]
