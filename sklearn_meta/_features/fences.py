"""Split a column whose few farthest cells lie beyond a wide gap.

Such a cell, often a typo, would set the column's slope alone and squash all other values together.
The excess over a fence gets a slope of its own, so a line that does reach that far is still fitted.
"""

import numpy as np

from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array

# Far cells are over _GAP times as far from the median as all others, and a fence is _FENCE times.
# The gap is no whole number, since on a column of counts rounding would then decide.
_GAP, _FENCE = 5.001, 1.25
# At most this share of the cells that differ from the median can be far.
_FEW = 0.1
_ROUNDING = 1e-14


def _fences_of(column: Array) -> tuple[float, float]:
    """Return the lower and the upper fence, each infinite if no cell lies beyond it."""
    column = np.sort(column)
    median = column[(len(column) - 1) // 2 : len(column) // 2 + 1].mean()
    distances = np.sort(np.abs(column - median), kind="stable")
    distances = distances[distances > _ROUNDING * np.abs(column[[0, -1]]).max()]
    top = distances[-int(_FEW * len(distances)) - 1 :]
    reach = _FENCE * top[:-1][top[1:] > _GAP * top[:-1]].min(initial=np.inf)
    low, high = median - reach, median + reach
    return low if column[0] < low else -np.inf, high if column[-1] > high else np.inf


class Fences(Frozen, tag="fences"):
    """Clips some ``columns``, and gives them back their mean and variance by a gain and a shift."""

    columns: Array
    low: Array
    high: Array
    gain: Array
    shift: Array

    @classmethod
    def of(cls, rows: Array, among: Array) -> "Fences | None":
        """Find the fences of the marked columns, if any needs one."""
        columns = np.flatnonzero(among)
        ends = np.reshape([_fences_of(rows[:, j]) for j in columns], (-1, 2))
        if not (is_fenced := np.isfinite(ends).any(axis=1)).any():
            return None
        cells, (low, high) = rows[:, columns[is_fenced]], ends[is_fenced].T
        clipped = np.clip(cells, low, high)
        gain = cells.std(axis=0) / clipped.std(axis=0)
        shift = cells.mean(axis=0) - gain * clipped.mean(axis=0)
        return cls(columns[is_fenced], low, high, gain, shift)

    @property
    def origins(self) -> Array:
        """The column that each excess comes from."""
        return np.tile(self.columns, 2)[np.isfinite(np.append(self.low, self.high))]

    def clipped(self, rows: Array) -> Array:
        """Return the rows without their excesses."""
        rows, cells = rows.copy(), np.clip(rows[:, self.columns], self.low, self.high)
        rows[:, self.columns] = cells * self.gain + self.shift
        return rows

    def __call__(self, rows: Array) -> Array:
        """Return the clipped rows, and then a column for the excess over each fence."""
        cells, has_fence = rows[:, self.columns], np.isfinite(np.append(self.low, self.high))
        excess = np.hstack([np.minimum(cells - self.low, 0), np.maximum(cells - self.high, 0)])
        return np.hstack([self.clipped(rows), excess[:, has_fence]])
