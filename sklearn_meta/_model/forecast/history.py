"""What a forecast needs of a task's labelled rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sklearn_meta._linalg.clusters import snap
from sklearn_meta._linalg.ridge import matvec
from sklearn_meta._utils.typing import Array

# Earlier rows reach a forecast through the posterior alone, so its cost does not grow with a task.
WINDOW = 64


def in_time_order(y: Array, time: Array) -> Array:
    """Sort rows by time. Ties are broken by a hash of the label, which favours no row."""
    return np.lexsort((997 * snap(y) % 1, time))


@dataclass(frozen=True, eq=False)
class History:
    """The latest labelled rows in time order, shaped (tasks, draws, rows).

    ``start`` is the time of the very first row, and ``n_rows`` counts them all. ``columns`` has
    one more axis, of the features that forecasts use.
    """

    time: Array
    y: Array
    weights: Array
    columns: Array
    start: Array
    n_rows: Array | float

    @classmethod
    def of(cls, time: Array, y: Array, weights: Array, columns: Array, n_rows: Any) -> "History":
        """Keep the latest of a batch's labelled rows."""
        latest, weights = in_time_order(y, time)[..., -WINDOW:], np.broadcast_to(weights, y.shape)
        kept = [np.take_along_axis(each, latest, axis=-1) for each in (time, y, weights)]
        columns = np.take_along_axis(columns, latest[..., None], axis=-2)
        return cls(kept[0], kept[1], kept[2], columns, time.min(axis=-1, keepdims=True), n_rows)

    @property
    def end(self) -> Array:
        """The time of the last row."""
        return self.time[..., -1:]

    @property
    def full_weight(self) -> Array:
        """The weight from which a row counts in full: one, or the largest if that is less."""
        return np.minimum(self.weights.max(axis=-1, keepdims=True), 1)

    def shares(self, steps_back: int | None = None) -> Array:
        """Return weights that average the rows of one time, so many before the last; or all rows.

        A history that is too short gives its earliest time. A time whose rows weigh less than one
        row is only that part of a step, and earlier times make up the rest.
        """
        if steps_back is None:
            return self.weights / self.weights.sum(axis=-1, keepdims=True)
        within, near, far = self._steps
        low = np.minimum(steps_back, far[..., :1] - 1)
        return within * (np.clip(far, low, low + 1) - np.clip(near, low, low + 1))

    @cached_property
    def _steps(self) -> tuple[Array, Array, Array]:
        """Each row's share in its time, and how many steps back that time begins and ends."""
        weights, others = self.weights, self.time[..., None, :]
        total = matvec(others == self.time[..., None], weights)
        length = np.minimum(total / self.full_weight, 1)
        near = matvec(others > self.time[..., None], length * weights / total)
        return weights / total, near, near + length
