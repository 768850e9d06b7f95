"""A mixed model for series: a trend that all tasks share, and errors that persist in time."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from sklearn_meta._linalg.ridge import matvec
from sklearn_meta._model.forecast.history import History
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array


def ramps(time: Array, knots: Array) -> Array:
    """Return features of a random walk that is linear between knots and has total variance one."""
    steps = np.diff(knots)
    return np.clip((time[..., None] - knots[:-1]) / steps, 0, 1) * np.sqrt(steps / np.ptp(knots))


class SeriesTerms(Frozen, tag="series_terms"):
    """The model's features and kernels. A task's age is the time since its first row, in ``unit``s.

    The trend is piecewise linear between ``calendar`` and ``ages`` knots, and linear beyond them.
    ``memories`` are the decay times of the autocorrelated errors, in ``unit``s.
    """

    unit: float
    calendar: Array
    ages: Array
    memories: Array

    @property
    def walks(self) -> tuple[slice, slice]:
        """The slices of the features that hold the random walks in calendar time and in age."""
        n_calendar, n_ages = len(self.calendar) - 1, len(self.ages) - 1
        return slice(-n_calendar - n_ages, -n_ages), slice(-n_ages, None)

    def features(self, columns: Array, time: Array, start: Array) -> Array:
        """Return the trend's features, the constant first."""
        calendar, age = self.calendar, (time - start) / self.unit
        line = (time - calendar.mean()) / calendar.std()
        own = [np.ones_like(age), np.broadcast_to(line, age.shape), age]
        blocks = [columns, 2 * ramps(time, calendar), 2 * ramps(age, self.ages)]
        blocks = [np.broadcast_to(block, (*age.shape, block.shape[-1])) for block in blocks]
        return np.concatenate([np.stack(own, axis=-1), *blocks], axis=-1)

    def kernels(self, left: Array, right: Array, start: Array) -> Iterator[Array]:
        """Yield the kernels of a task's own deviation from the trend.

        They are its intercept, slope, random walk and integrated random walk, then an exponential
        kernel for each of ``memories``.
        """
        a, b = ((time - start) / self.unit for time in (left, right))
        a, b = a[..., :, None], b[..., None, :]
        early, late = np.minimum(a, b), np.maximum(a, b)
        yield from (np.ones_like(early), a * b, early, early**2 * (3 * late - early) / 6)
        yield from (np.exp((early - late) / memory) for memory in self.memories)


class Series(Frozen, tag="series"):
    """The trend's ``slopes``, and a variance for each kernel, then for the noise."""

    terms: SeriesTerms
    slopes: Array
    variances: Array

    def trend(self, columns: Array, time: Array, start: Array) -> Array:
        """Predict the shared trend, without labels, for a task whose first row is at ``start``."""
        return self.terms.features(columns, time, start) @ self.slopes

    def own_part(self, history: History, residuals: Array, time: Array) -> Array:
        """Carry the labelled rows' residuals from the trend forward to later times."""

        def kernel(left: Array) -> Array:
            parts = self.terms.kernels(left, history.time, history.start)
            return np.asarray(sum(map(np.multiply, self.variances[:-1], parts)))

        # The fitted noise variance may be near zero, but a row of low weight must still count less.
        lightness = np.maximum(history.full_weight / history.weights - 1, 0)
        noise = self.variances[-1] / history.weights + self._step_variance * lightness
        noise = np.eye(residuals.shape[-1]) * noise[..., None]
        dual = np.linalg.solve(kernel(history.time) + noise, residuals[..., None])[..., 0]
        return matvec(kernel(time), dual)

    @cached_property
    def _step_variance(self) -> float:
        """The variance of the change in a task's own deviation over a first step of median size."""
        ends, change = np.array([0, self.terms.memories[0] * self.terms.unit]), np.array([-1, 1])
        parts = [change @ kernel @ change for kernel in self.terms.kernels(ends, ends, ends[:1])]
        return float(self.variances[:-1] @ parts)
