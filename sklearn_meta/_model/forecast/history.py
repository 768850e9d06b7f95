"""What a forecast needs of a task's labelled rows."""

from functools import cached_property

import numpy as np

from sklearn_meta._linalg.clusters import snap
from sklearn_meta._linalg.ridge import matvec
from sklearn_meta._model.posterior import Posterior
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array

# Earlier rows reach a forecast through the posterior alone, so its cost does not grow with a task.
WINDOW = 64


def in_time_order(y: Array, time: Array) -> Array:
    """Return the rows' order. In a tie, neither the order given nor high labels may decide."""
    return np.lexsort((997 * snap(y) % 1, time))


class History(Frozen, tag="history"):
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
    def of(cls, posterior: Posterior, columns: Array) -> "History":
        """Keep the end of a posterior's support, and those of the basis's functions."""
        support, y, time = posterior.support, posterior.y, posterior.support.times
        latest = in_time_order(y, time)[..., -WINDOW:]
        weights = np.broadcast_to(posterior.roots**2, y.shape)
        index, *kept = (
            np.take_along_axis(each, latest, axis=-1) for each in (support.index, time, y, weights)
        )
        values, start = support.values[index[..., None], columns], time.min(axis=-1, keepdims=True)
        return cls(kept[0], kept[1], kept[2], values, start, posterior.n_rows)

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
