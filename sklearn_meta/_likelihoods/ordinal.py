"""The cumulative logit likelihood, for ratings and other ordered classes."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit

from sklearn_meta._likelihoods.base import values_of
from sklearn_meta._likelihoods.bernoulli import YES_OR_NO
from sklearn_meta._likelihoods.bounded import Bounded, softplus
from sklearn_meta._utils.typing import Array

_GAP_RANGE = (1e-4, 20.0)


class Ordinal(Bounded, tag="ordinal"):
    """The log-odds of a class above the ``k``-th are the function less the ``k``-th cut point.

    Targets are positions among the ``classes``, while predictions are in their :attr:`values`.

    Attributes
    ----------
    gaps : ndarray of shape (n_classes - 2,)
        The distances between the cut points, of which the one at ``anchor`` is zero.
    scores : ndarray of shape (n_classes,)
        The log-odds of each class's middle rank among the past targets, which stand for it on the
        scale of the link.
    """

    classes: Array
    gaps: Array
    scores: Array
    anchor: int = 0

    support = "the position of a class"

    @classmethod
    def of(cls, classes: Array) -> Self:
        """Return the likelihood for classes in ascending order, before anything is learned."""
        return cls(np.array(classes), np.ones(len(classes) - 2), np.arange(len(classes)) - 0.5)

    @property
    def labels(self) -> Array:
        """The classes, in ascending order."""
        return self.classes

    def with_labels(self, classes: Array) -> Self:
        """Return the likelihood for these classes."""
        return self.of(classes)

    @property
    def facts(self) -> list[tuple[str, str]]:
        """The classes in order, and the cut points between them."""
        cuts = ", ".join(f"{each:.4g}" for each in self.cuts)
        return [("Classes", " < ".join(map(str, self.classes))), ("Cut points", cuts)]

    def totals(self, y: Array, weights: Array) -> Array:
        """Count each class."""
        return np.bincount(y.astype(int), weights, len(self.classes))

    def started(self, totals: Array) -> Self:
        """Take the cut points that give the classes their shares."""
        shares = (totals + 0.5) / np.sum(totals + 0.5)
        cuts, middles = logit(np.cumsum(shares)[:-1]), logit(np.cumsum(shares) - shares / 2)
        anchor, gaps = int(np.abs(cuts).argmin()), np.clip(np.diff(cuts), *_GAP_RANGE)
        return replace(self, gaps=gaps, scores=middles - cuts[anchor], anchor=anchor)

    @property
    def theta(self) -> Array:
        """The logarithms of the gaps."""
        return np.log(self.gaps)

    @property
    def bounds(self) -> Array:
        """The range of each entry of :attr:`theta`."""
        return np.tile(np.log(_GAP_RANGE), (len(self.gaps), 1))

    def with_theta(self, theta: Array) -> Self:
        """Return the likelihood with other gaps."""
        return replace(self, gaps=np.exp(theta))

    @property
    def cuts(self) -> Array:
        """The cut points."""
        cuts = np.append(0, np.cumsum(self.gaps))
        return cuts - cuts[self.anchor]

    @property
    def values(self) -> Array:
        """The number that stands for each class."""
        return values_of(self.classes)

    @property
    def largest(self) -> Any:
        """The position of the last class."""
        return len(self.classes) - 1.0

    @property
    def limits(self) -> tuple[float, float]:
        """The values of the first class and the last."""
        return float(self.values[0]), float(self.values[-1])

    def link(self, y: Array) -> Array:
        """Return the classes' scores."""
        return self.scores[y.astype(int)]

    def restored(self, y: Array, origin: float, unit: float) -> Array:
        """Return the classes' values."""
        return self.values[y.astype(int)]

    def _ends(self, y: Array) -> tuple[Array, Array]:
        ends, place = np.r_[-np.inf, self.cuts, np.inf], y.astype(int)
        return ends[place], ends[place + 1]

    def log_kernel(self, y: Array, f: Array) -> Array:
        """Return the log-probabilities of a yes at the cut below, and of a no at the one above."""
        low, high = self._ends(y)
        return -softplus(low - f) - softplus(f - high)

    def log_constant(self, y: Array) -> Array:
        """Return the term in the distance between those two cut points."""
        return np.log(-np.expm1(np.subtract(*self._ends(y))))

    def _misses(self, y: Array, f: Array) -> tuple[Array, Array]:
        low, high = self._ends(y)
        return expit(low - f), expit(f - high)

    def derivatives(self, y: Array, f: Array) -> tuple[Array, Array]:
        """Return the slope, and minus the curvature."""
        below, above = self._misses(y, f)
        return below - above, below * (1 - below) + above * (1 - above)

    def curvature_slope(self, y: Array, f: Array) -> Array:
        """Return the slope of the curvature's logarithm."""
        below, above = (p * (1 - p) * (1 - 2 * p) for p in self._misses(y, f))
        return (above - below) / np.maximum(self.derivatives(y, f)[1], 1e-300)

    def chance(self, y: Array, center: Array, std: Array, above: bool) -> Array:
        """Return the probability of a class above ``y``, or up to it."""
        return YES_OR_NO.chance(np.zeros(1), center - self.cuts[y.astype(int)], std, above)

    def expectations(self, center: Array, std: Array) -> Array:
        """Return each class's probability, along a new first axis."""
        above = np.array([YES_OR_NO.mean(center - cut, std) for cut in self.cuts])
        return np.maximum(-np.diff(above, axis=0, prepend=1, append=0), 0)

    def information(self, mean: Array) -> Array:
        """Return about the expected curvature: a third, except near the ends."""
        low, high = self.limits
        return np.minimum(np.minimum(mean - low, high - mean) * self.largest / (high - low), 1 / 3)

    def expected(self, f: Array) -> Array:
        """Return the expected value."""
        steps = zip(np.diff(self.values), self.cuts, strict=True)
        return self.values[0] + sum(step * expit(f - cut) for step, cut in steps)

    def mean(self, center: Array, std: Array) -> Array:
        """Return the expected value."""
        return np.tensordot(self.values, self.expectations(center, std), 1)

    def observed_std(self, center: Array, std: Array) -> Array:
        """Return the standard deviation of the class's value."""
        chances = self.expectations(center, std)
        return np.sqrt(np.sum(chances * (self.values[:, None] - self.values @ chances) ** 2, 0))

    def draw(self, f: Array, random: np.random.Generator) -> Array:
        """Draw classes, and return their values."""
        return self.values[np.searchsorted(self.cuts, random.logistic(f))]

    def interval(self, center: Array, std: Array, width: Array | float) -> tuple[Array, Array]:
        """Return the values of the first and the last class in the interval."""
        low, high = (self.restored(each, 0, 1) for each in super().interval(center, std, width))
        return low, high
