"""Partial centring by task, which makes the errors of a random-intercept model independent."""

from dataclasses import dataclass

import numpy as np

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._preprocessing.summaries import Moments
from sklearn_meta._utils.typing import Array


def reliabilities(residuals: Array, tasks: Tasks) -> Array:
    """Return the share of each task's mean that is its intercept, estimated by moments."""
    means, sizes = tasks.means(residuals), tasks.totals
    if len(residuals) == len(tasks):
        return np.zeros(len(tasks))
    noise = np.sum(tasks.weigh(tasks.within(residuals) ** 2)) / max(sizes.sum() - len(tasks), 1)
    between = max(means.var() - np.mean(noise / sizes), 1e-12)
    return between / (between + noise / sizes)


@dataclass(frozen=True, eq=False)
class Centred:
    """Weighted rows less part of their task's mean, which are never formed, so X may be sparse.

    Full centring would lose half of a two-row task, and all of a column that describes the task.
    """

    tasks: Tasks
    moments: Moments
    reliabilities: Array

    @property
    def y(self) -> Array:
        """The targets, treated in the same way."""
        y = self.tasks.y - np.average(self.tasks.y, weights=self.tasks.weights)
        return self.tasks.weigh(self._centre(y), 0.5)

    def times(self, slopes: Array) -> Array:
        """Return the product of the rows with some slopes."""
        values = self.tasks.X @ slopes - self.moments.mean @ slopes
        return self.tasks.weigh(self._centre(values), 0.5)

    def products(self, values: Array) -> Array:
        """Apply the transpose of :meth:`times`."""
        values = self.tasks.weigh(self._centre(self.tasks.weigh(values, -0.5)))
        return self.tasks.X.T @ values - np.multiply.outer(self.moments.mean, values.sum(axis=0))

    def _centre(self, values: Array) -> Array:
        parts = 1 - np.sqrt(1 - self.reliabilities)
        return values - self.tasks.per_row((self.tasks.means(values).T * parts).T)
