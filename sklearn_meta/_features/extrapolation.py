"""Functions that are zero at all past rows, and stand for what those rows could not show."""

import numpy as np

from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array


class Extrapolation(Frozen, tag="extrapolation"):
    """The side to which each ``constant`` column departs, and then the distance beyond the past.

    A constant column departs if it is further than its ``tolerance`` from its ``value``. Only the
    side counts, as such a column has shown no unit. The distance is from the box between ``low``
    and ``high`` in some ``columns``, each multiplied by one of the ``weights``.

    A distance that ``is_apart`` is no function of the basis, and moves no prediction. It is a
    standard deviation on the link's scale, of at most ``widest``, for intervals.
    """

    constant: Array
    value: Array
    tolerance: Array
    columns: Array
    low: Array
    high: Array
    weights: Array
    is_apart: bool
    widest: float

    @property
    def width(self) -> int:
        """The number of functions."""
        return len(self.constant) + (not self.is_apart)

    def held(self, rows: Array) -> Array:
        """Return the rows with no departures, which is how the other functions have to see them."""
        if len(self.constant):
            rows = rows.copy()
            rows[:, self.constant] = self.value
        return rows

    def __call__(self, rows: Array) -> Array:
        """Evaluate the functions."""
        moves = rows[:, self.constant] - self.value
        sides = np.sign(moves) * (np.abs(moves) > self.tolerance)
        return sides if self.is_apart else np.column_stack([sides, self._distance(rows)])

    def extra_std(self, rows: Array) -> Array | float:
        """Return the standard deviation that the functions leave out."""
        return self.widest * np.tanh(self._distance(rows) / self.widest) if self.is_apart else 0.0

    def _distance(self, rows: Array) -> Array:
        cells = rows[:, self.columns]
        beyond = (cells - np.minimum(np.maximum(cells, self.low), self.high)) * self.weights
        return np.sqrt(np.einsum("ij,ij->i", beyond, beyond))
