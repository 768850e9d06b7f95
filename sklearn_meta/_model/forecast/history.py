"""What a forecast needs of a task's labelled rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sklearn_meta._linalg.clusters import snap
from sklearn_meta._linalg.ridge import matvec
from sklearn_meta._utils.typing import Array


def in_time_order(y: Array, time: Array) -> Array:
    """Sort rows by time. Ties are broken by a hash of the label, which favours no row."""
    return np.lexsort((997 * snap(y) % 1, time))


def average(values: Array, weights: Array) -> Array:
    """Return the weighted mean along the last axis, which is kept."""
    return np.sum(values * weights, -1, keepdims=True) / np.sum(weights, -1, keepdims=True)


@dataclass(frozen=True, eq=False)
class History:
    """The latest labelled rows in time order, shaped (tasks, draws, rows).

    ``start`` is the time of the very first row, and ``n_rows`` counts them all. ``columns`` has
    one more axis, of the features that forecasts use.

    The rows of one time make a *step*. A time whose rows weigh less than one row is only that part
    of a step, so that a weight near zero is as good as no row, and a weight of two as two rows.
    """

    time: Array
    y: Array
    weights: Array
    columns: Array
    start: Array
    n_rows: Array | float

    @classmethod
    def of(
        cls, time: Array, y: Array, weights: Array, columns: Array, n_rows: Any, window: Array
    ) -> "History":
        """Keep those of a batch's labelled rows that lie ``window`` rows before the last."""
        latest = in_time_order(y, time)[..., -1 - window[window < y.shape[-1]]]
        weights = np.broadcast_to(weights, y.shape)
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

    @cached_property
    def ties(self) -> Array:
        """A matrix with a one for each pair of rows of the same time."""
        return 1.0 * (self.time[..., None, :] == self.time[..., None])

    @cached_property
    def _steps(self) -> tuple[Array, Array, Array]:
        """Each row's share in its time, and how many steps back that time begins and ends."""
        total = matvec(self.ties, self.weights)
        within, length = self.weights / total, np.minimum(total / self.full_weight, 1)
        near = matvec(1.0 * (self.time[..., None, :] > self.time[..., None]), length * within)
        return within, near, near + length

    @property
    def steps_after(self) -> Array:
        """The number of steps after each row's."""
        return self._steps[1]

    @property
    def n_steps(self) -> Array:
        """The number of steps."""
        return self._steps[2][..., :1]

    def between(self, near: Array | float, far: Array | float) -> Array:
        """Return each row's part in the steps that lie from ``near`` to ``far`` steps back."""
        within, *ends = self._steps
        return within * (np.clip(ends[1], near, far) - np.clip(ends[0], near, far))

    def step(self, steps_back: int) -> Array:
        """Return weights that average one step's rows. A short history gives its earliest."""
        low = np.minimum(steps_back, self.n_steps - 1)
        return self.between(low, low + 1)
