"""What all displays share."""

from typing import Any, Self

import numpy as np

from sklearn_meta._utils.typing import Array


class Display:
    """Holds computed values, and draws them on request."""

    def _draw(self, ax: Any, style: dict[str, Any]) -> None:
        raise NotImplementedError

    def plot(self, ax: Any = None, **kwargs: Any) -> Self:
        """Draw the picture, and set ``ax_`` and ``figure_``.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; a new figure by default.
        **kwargs : dict
            Matplotlib's keywords for the main lines, bars or image, such as ``color``.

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
        self._draw(ax, kwargs)
        self.ax_, self.figure_ = ax, ax.figure
        return self


def literal(text: Any) -> str:
    """Escape text, so that matplotlib neither reads it as mathtext nor hides it from a legend."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def on_axis(values: Any) -> Any:
    """Return values to plot. Text becomes the labels of ticks, so it is made literal."""
    values = np.asarray(values)
    return np.array(list(map(literal, values.tolist()))) if values.dtype.kind == "U" else values


def styled(defaults: dict[str, Any], style: dict[str, Any], artist: str) -> dict[str, Any]:
    """Return ``defaults`` overridden by the user's ``style``, resolving matplotlib's aliases."""
    from matplotlib import cbook, lines, patches

    kind = {"line": lines.Line2D, "bar": patches.Rectangle}[artist]
    return defaults | cbook.normalize_kwargs(style, kind)


def draw_along(ax: Any, values: Array, heights: Array, **style: Any) -> Any:
    """Draw a line in the order of ``values``, or marks if they are text and have no order."""
    order = np.argsort(values, kind="stable")
    marks = {"linestyle": "", "marker": "_", "markersize": 14, "markeredgewidth": 2}
    style |= marks if values.dtype.kind == "U" else {}
    return ax.plot(on_axis(values[order]), heights[order], **style)[0]
