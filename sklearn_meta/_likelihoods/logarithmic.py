"""Targets whose logarithm the function describes."""

import numpy as np

from sklearn_meta._likelihoods.base import Likelihood
from sklearn_meta._utils.typing import Array, Locate
from sklearn_meta._utils.warning import warn
from sklearn_meta.exceptions import DataWarning

# Exponents are clipped here, so that squares stay finite however far a function extrapolates.
_LARGEST_LOG = 170.0


def exp(values: Array) -> Array:
    """Exponentiate without overflow."""
    return np.exp(np.minimum(values, _LARGEST_LOG))


def expm1(values: Array) -> Array:
    """Return ``exp(values) - 1`` without overflow, and without losing small values' digits."""
    return np.expm1(np.minimum(values, _LARGEST_LOG))


class LogLink(Likelihood):
    """The moments of the exponential of a Gaussian, times any exposure."""

    link_name, size_name = "log", "exposure"

    @property
    def offset(self) -> Array:
        """The logarithm of the exposure."""
        return np.log(self.sizes)

    def mean(self, center: Array, std: Array) -> Array:
        """Return the mean, which lies above the median ``exp(center)``."""
        return self.sizes * exp(center + std**2 / 2)

    @property
    def limits(self) -> tuple[float, float]:
        """The ends of the positive numbers."""
        return 0.0, np.inf

    def approximating(self, mean: Array, variance: Array, noise: Array) -> tuple[Array, Array]:
        """Match the mean and the variance."""
        of_log = np.log1p((variance + noise) / mean**2)
        return np.log(mean) - self.offset - of_log / 2, np.sqrt(of_log)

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

    def expected(self, f: Array) -> Array:
        """Exponentiate."""
        return self.sizes * exp(f)


class LogNormal(LogLink, tag="lognormal", eq=True):
    """The logarithm of the target is the function plus Gaussian noise.

    With a ``floor``, a target that is not positive counts as that, as below a detection limit.
    """

    floor: float | None = None

    support = "positive numbers"

    def allows(self, y: Array) -> Array:
        """Mark the positive targets."""
        return (y > 0) | (self.floor is not None)

    def link(self, y: Array) -> Array:
        """Return the logarithm of the rate."""
        return np.log((y if self.floor is None else np.where(y > 0, y, self.floor)) / self.sizes)

    def check(self, y: Array, locate: Locate) -> None:
        """Refuse a target that is not positive; with a floor, warn of a negative one."""
        super().check(y, locate)
        if y.min(initial=0) < 0:
            warn(
                f"The learner chose the logarithmic scale, as its past targets were positive, but "
                f"y is {y.min():.6g} in {locate(int(y.argmin()))}. It counts as {self.floor:.6g}. "
                "If targets can be negative, fit with likelihood='gaussian'.",
                DataWarning,
            )

    def surprise(self, y: Array, center: Array, std: Array) -> Array:
        """Return the least ``width`` whose :meth:`interval` holds the target, if any does."""
        return np.where(y > 0, super().surprise(y, center, std), np.inf)

    def log_jacobian(self, y: Array) -> Array:
        """Return minus the targets' logarithms."""
        return -self.link(y) - self.offset

    def interval(self, center: Array, std: Array, width: Array | float) -> tuple[Array, Array]:
        """Return the quantiles."""
        with np.errstate(over="ignore"):
            low, high = self.sizes * np.exp(super().interval(center, std, width))
        return low, high
