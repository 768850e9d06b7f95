"""A mixed model for series: a trend and seasons that all tasks share, and each task's own."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sklearn_meta._linalg.ridge import matvec
from sklearn_meta._model.forecast.seasons import Season
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array

# The passing part of a task's own season fades over this many cycles.
_CYCLES = 6
# The number of a task's variances that do not belong to a season.
_N_PLAIN = 8


def ramps(time: Array, knots: Array) -> Array:
    """Return features of a random walk that is linear between knots and has total variance one."""
    steps = np.diff(knots)
    return np.clip((time[..., None] - knots[:-1]) / steps, 0, 1) * np.sqrt(steps / np.ptp(knots))


@dataclass(frozen=True, eq=False)
class Points:
    """Rows as the series model reads them: times, ages, used columns and each season's waves."""

    time: Array
    age: Array
    columns: Array
    waves: tuple[Array, ...]


class SeriesTerms(Frozen, tag="series_terms"):
    """The model's features and kernels. A task's age is the time since its first row, in ``unit``s.

    Attributes
    ----------
    center, scale : float
        They standardise times.
    calendar, ages : ndarray
        The knots of the trend, which is piecewise linear between them and linear beyond. Its
        values at the calendar's knots are the *common path*.
    memories : ndarray
        The three decay times of the autocorrelated errors, in ``unit``s. The first is one step.
    is_used : ndarray
        Marks the columns that the model reads.
    window : ndarray
        The labelled rows that a forecast reads, counted back from the last, in descending order.
    seasons, lagged : tuple of Season
        The seasons, and those of them whose last cycles lie in the window.
    """

    unit: float
    center: float
    scale: float
    calendar: Array
    ages: Array
    memories: Array
    is_used: Array
    window: Array
    seasons: tuple[Season, ...] = ()
    lagged: tuple[Season, ...] = ()

    @property
    def step(self) -> float:
        """The median time between a task's rows."""
        return float(self.memories[0] * self.unit)

    def dated(self, time: Array) -> Array:
        """Standardise times."""
        return (time - self.center) / self.scale

    def points(self, columns: Array, time: Array, start: Array) -> Points:
        """Describe rows of tasks whose first row is at ``start``."""
        age = (time - start) / self.unit
        time = np.broadcast_to(time, age.shape)
        columns = np.broadcast_to(columns[..., self.is_used], (*age.shape, self.is_used.sum()))
        return Points(time, age, columns, tuple(each.waves(time) for each in self.seasons))

    @cached_property
    def blocks(self) -> list[slice]:
        """The trend's slopes for the columns, the walk in age, each season, and the common path."""
        widths = [self.is_used.sum(), len(self.ages) - 1]
        widths += [*(2 * each.n_harmonics for each in self.seasons), len(self.calendar)]
        ends = np.cumsum([3, *widths]).tolist()
        return list(map(slice, ends, ends[1:]))

    def features(self, points: Points) -> Array:
        """Return a constant, lines in time and in age, and all :attr:`blocks` but the last."""
        lines = np.stack([np.ones_like(points.age), self.dated(points.time), points.age], axis=-1)
        walk = 2 * ramps(points.age, self.ages)
        return np.concatenate([lines, points.columns, walk, *points.waves], axis=-1)

    def places(self, time: Array) -> tuple[Array, Array]:
        """Return the calendar's knot before each time, and the share of the way to the next."""
        places = np.interp(time, self.calendar, np.arange(len(self.calendar)))
        before = np.minimum(places.astype(np.intp), len(self.calendar) - 2)
        return before, places - before

    def trend(self, points: Points, slopes: Array) -> Array:
        """Return the shared trend, for ``slopes`` with as many axes as the times."""
        features, (before, share) = self.features(points), self.places(points.time)
        own, path = np.split(slopes, [features.shape[-1]], axis=-1)
        low, high = (np.take_along_axis(path, before + step, axis=-1) for step in (0, 1))
        return matvec(features, own) + low + share * (high - low)

    @property
    def n_variances(self) -> int:
        """The number of variances that :meth:`kernels` takes."""
        return _N_PLAIN + 4 * len(self.seasons)

    def kernels(self, variances: Array, left: Points, right: Points | None = None) -> list[Any]:
        """Return three parts of the covariance of a task's deviation from the trend.

        The first has its intercept and its slopes in the columns. The second has its slope in time,
        a random walk, an integrated one and the autocorrelated errors. The third has its seasons,
        each smooth and sharp, first lasting and then passing. The ``variances`` are in this order.
        With no ``right``, only the diagonals are returned.
        """

        def inner(own: Array, other: Array, weights: Any) -> Array:
            return (own * weights) @ other.mT if right else np.sum(own**2 * weights, axis=-1)

        other, seasonal = right or left, np.zeros(1)
        a, b = (left.age[..., None], right.age[..., None, :]) if right else (left.age, left.age)
        early, gap = np.minimum(a, b), np.abs(a - b)
        level, of_columns, slope, walk, smooth, *fading = variances[:_N_PLAIN]
        moving = slope * a * b + early * (walk + smooth * early * (early / 3 + gap / 2))
        for variance, memory in zip(fading, self.memories, strict=True):
            if variance:
                moving += variance * np.exp(gap / -memory)
        by_season = self.seasons, variances[_N_PLAIN:].reshape(-1, 2, 2), left.waves, other.waves
        for season, (lasting, passing), own, others in zip(*by_season, strict=True):
            if lasting.any():
                seasonal = seasonal + inner(own, others, lasting @ season.spectra)
            if passing.any():
                decay = np.exp(gap * (-self.unit / _CYCLES / season.period))
                seasonal = seasonal + decay * inner(own, others, passing @ season.spectra)
        return [level + inner(left.columns, other.columns, of_columns), moving, seasonal]


class Series(Frozen, tag="series"):
    """The trend's ``slopes``, and a typical task's ``variances``, the last of them the noise's.

    A task's own variances are estimated from its rows and from ``prior_rows`` typical ones. A row
    that lies more than ``outlying`` standard deviations from its neighbours' course counts less.
    """

    terms: SeriesTerms
    slopes: Array
    variances: Array
    prior_rows: float
    outlying: float

    def kernels(self, left: Points, right: Points | None = None) -> list[Array]:
        """Return :meth:`SeriesTerms.kernels` under the fitted variances."""
        return self.terms.kernels(self.variances[:-1], left, right)

    def noise(self, weights: Array, full_weight: Array) -> Array:
        """Return the noise variance of labelled rows."""
        # The fitted noise variance may be near zero, but a row of low weight must still count less.
        lightness = np.maximum(full_weight / weights - 1, 0)
        return self.variances[-1] / weights + self._step_variance * lightness

    @cached_property
    def _step_variance(self) -> float:
        """The variance of the change in a task's own deviation over its first step."""
        terms, change, ends = self.terms, np.array([-1, 1]), np.array([0, self.terms.step])
        points = terms.points(np.zeros((2, len(terms.is_used))), ends, ends[:1])
        return float(change @ sum(self.kernels(points, points)) @ change)
