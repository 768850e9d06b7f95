"""Errors that build up with time."""

from typing import Any

import numpy as np

from sklearn_meta._model.latent import side_by_side
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.memory import require_cells
from sklearn_meta._utils.typing import Array


class Drift(Frozen, tag="drift"):
    """The variances of a random ``walk``, an unknown ``slope``, and a ``shock`` at each time.

    Each is a number, or an array with one for each row.
    """

    walk: Any
    slope: Any
    shock: Any = 0.0

    @staticmethod
    def parts(lag: Array) -> Array:
        """Return what multiplies each of the three variances, along a new last axis."""
        return np.stack([lag, lag**2, lag > 0], axis=-1)

    def variance(self, lag: Array) -> Array:
        """Return the variance of the error after a lag."""
        return self.walk * lag + self.slope * lag**2 + self.shock * (lag > 0)

    def factor(self, time: Array, lag: Array, grid: Array | None = None) -> Array:
        """Return a factor of the covariance of the errors that built up over a ``lag`` until then.

        Its columns belong to the ascending times of a ``grid``, by default the distinct times. Rows
        of different tasks that are given the same grid thus share their errors.
        """
        grid = np.unique(time) if grid is None else grid
        require_cells(
            4 * lag.size * len(grid), "The drift over so many times", "Ask for fewer rows"
        )
        walk, slope, shock = (np.sqrt(v)[..., None] for v in (self.walk, self.slope, self.shock))
        time, lag = time[..., None], lag[..., None]
        steps = np.diff(np.clip(grid - time + lag, 0, lag), prepend=0)
        return side_by_side(slope * lag, walk * np.sqrt(steps), shock * (grid == time) * (lag > 0))


class Gaps(Frozen, tag="calendar_gaps"):
    """Stretches of time in which no past task had a row, and the ``drift`` into one.

    ``edges`` holds the start and the end of each in turn.
    """

    edges: Array
    drift: Drift

    def depth(self, time: Array) -> Array:
        """Return how far each time lies inside a gap, or zero."""
        after = np.searchsorted(self.edges, time)
        start, end = (self.edges.take(after - back, mode="clip") for back in (1, 0))
        return np.where(after % 2, np.minimum(time - start, end - time), 0)
