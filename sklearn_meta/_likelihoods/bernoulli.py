"""The Bernoulli likelihood, for binary targets."""

from dataclasses import replace
from typing import Self

import numpy as np
from scipy.special import expit

from sklearn_meta._likelihoods.bounded import LOGISTIC_VARIANCE, Bounded, softplus
from sklearn_meta._utils.typing import Array


class Bernoulli(Bounded, tag="bernoulli"):
    """The function is the log-odds of the second of two ``classes``, which are coded 0 and 1."""

    classes: Array
    largest, support = 1.0, "0 or 1"

    @property
    def labels(self) -> Array:
        """The classes."""
        return self.classes

    def with_labels(self, classes: Array) -> Self:
        """Return the likelihood for these classes."""
        return replace(self, classes=np.array(classes))

    def latent(self, y: Array) -> Array:
        """Return the working response of one Newton step from log-odds of zero."""
        return 4 * y - 2

    def link(self, y: Array) -> Array:
        """Return the same, as these targets need no standardising."""
        return self.latent(y)

    def log_kernel(self, y: Array, f: Array) -> Array:
        """Return the whole log-probability."""
        return -softplus((1 - 2 * y) * f)

    def log_constant(self, y: Array) -> Array:
        """Return zeros."""
        return np.zeros(y.shape)

    def derivatives(self, y: Array, f: Array) -> tuple[Array, Array]:
        """Return the slope, and minus the curvature."""
        sign = 2 * y - 1
        other = expit(-sign * f)
        return sign * other, other * (1 - other)

    def curvature_slope(self, y: Array, f: Array) -> Array:
        """Return the slope of the curvature's logarithm."""
        return 1 - 2 * expit(f)

    def tail(self, y: Array, f: Array, above: bool) -> Array:
        """Return the probability of a 1, or of a 0."""
        return expit(f if above else -f)

    def threshold(self, y: Array) -> tuple[Array, Array]:
        """Return the mean and standard deviation of the logistic distribution."""
        return np.zeros(y.shape), np.full(y.shape, np.sqrt(LOGISTIC_VARIANCE))

    def log_threshold_density(self, y: Array, f: Array) -> Array:
        """Return the log-density of the logistic distribution."""
        return f - 2 * softplus(f)

    def information(self, mean: Array) -> Array:
        """Return the expected curvature."""
        return mean * (1 - mean)

    def expected(self, f: Array) -> Array:
        """Return the probability of a 1."""
        return expit(f)

    def mean(self, center: Array, std: Array) -> Array:
        """Return the probability of a 1."""
        return self.chance(np.zeros(1), center, std, above=True)

    @property
    def limits(self) -> tuple[float, float]:
        """The ends of the probabilities."""
        return 0.0, 1.0

    def expectations(self, center: Array, std: Array) -> Array:
        """Return the probabilities of a 0 and of a 1, along a new first axis."""
        second = self.mean(center, std)
        return np.array([1 - second, second])

    def observed_std(self, center: Array, std: Array) -> Array:
        """Return the standard deviation of the label."""
        return np.sqrt(self.expectations(center, std).prod(axis=0))

    def draw(self, f: Array, random: np.random.Generator) -> Array:
        """Draw zeros and ones."""
        return (random.random(f.shape) < expit(f)).astype(float)


YES_OR_NO = Bernoulli(np.arange(2))
