"""Targets whose logarithm the function describes."""

import numpy as np

from sklearn_meta._likelihoods.base import Likelihood
from sklearn_meta._utils.typing import Array

# Exponents are clipped here, so that squares stay finite however far a function extrapolates.
_LARGEST_LOG = 170.0


def exp(values: Array) -> Array:
    """Exponentiate without overflow."""
    return np.exp(np.minimum(values, _LARGEST_LOG))


def expm1(values: Array) -> Array:
    """Return ``exp(values) - 1`` without overflow, and without losing small values' digits."""
    return np.expm1(np.minimum(values, _LARGEST_LOG))


class LogLink(Likelihood):
    """The moments of the exponential of a Gaussian."""

    link_name = "log"

    def mean(self, center: Array, std: Array) -> Array:
        """Return the mean, which lies above the median ``exp(center)``."""
        return exp(center + std**2 / 2)

    def recentred(self, center: Array, std: Array, other: Array) -> Array:
        """Return the center that keeps the same mean when ``std`` becomes ``other``."""
        return center + (std**2 - other**2) / 2

    def std(self, center: Array, std: Array, noise: bool) -> Array:
        """Return the standard deviation."""
        return self.mean(center, std) * np.sqrt(expm1(std**2))

    def covariance(self, center: Array, std: Array, correlation: Array) -> Array:
        """Return the covariance between different rows."""
        mean = self.mean(center, std)
        return expm1(super().covariance(center, std, correlation)) * mean * mean[:, None]

    def observe(self, values: Array, noise: bool, random: np.random.Generator) -> Array:
        """Exponentiate."""
        return exp(values)


class LogNormal(LogLink, tag="lognormal", eq=True):
    """The logarithm of the target is the function plus Gaussian noise."""

    support = "positive numbers"
    remedy = "For counts with zeros, use likelihood='negative_binomial'."

    def allows(self, y: Array) -> Array:
        """Mark the positive targets."""
        return y > 0

    def link(self, y: Array) -> Array:
        """Take logarithms."""
        return np.log(y)

    def log_jacobian(self, total: float) -> float:
        """Return minus the total of the targets' logarithms."""
        return -total

    def interval(self, center: Array, std: Array, width: Array | float) -> tuple[Array, Array]:
        """Return the quantiles."""
        with np.errstate(over="ignore"):
            low, high = np.exp(super().interval(center, std, width))
        return low, high
