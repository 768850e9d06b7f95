"""The gamma likelihood, for positive amounts."""

from typing import ClassVar

import numpy as np
from scipy import special

from sklearn_meta._likelihoods.logarithmic import exp, expm1
from sklearn_meta._likelihoods.rates import Amount
from sklearn_meta._utils.typing import Array


class Gamma(Amount, tag="gamma", eq=True):
    """A positive amount with variance ``dispersion * mean ** 2``."""

    dispersion: float = 0.2

    parameter_ranges: ClassVar = {"dispersion": (1e-8, 20.0)}
    support = "positive numbers"

    def allows(self, y: Array) -> Array:
        """Mark the positive targets."""
        return y > 0

    def link(self, y: Array) -> Array:
        """Return the logarithm of the rate."""
        return np.log(y / self.sizes)

    def latent_step(self, y: Array) -> Array:
        """Return the slope of the link."""
        return 1 / y

    def log_kernel(self, y: Array, f: Array) -> Array:
        """Return the terms in ``f``, less their value at the mode, to keep precision."""
        gap = self.link(y) - f
        return (gap - expm1(gap)) / self.dispersion

    def log_constant(self, y: Array) -> Array:
        """Return the terms of the log-density that :meth:`log_kernel` leaves out."""
        shape = 1 / self.dispersion
        return shape * (np.log(shape) - 1) - special.gammaln(shape) - np.log(y)

    def derivatives(self, y: Array, f: Array) -> tuple[Array, Array]:
        """Return the slope, and minus the curvature."""
        ratio = exp(self.link(y) - f)
        return (ratio - 1) / self.dispersion, ratio / self.dispersion

    def curvature_slope(self, y: Array, f: Array) -> Array:
        """Return the slope of the curvature's logarithm."""
        return -np.ones(f.shape)

    def variance(self, mean: Array, std: Array | float) -> Array:
        """Return the variance around the expected target."""
        return self.dispersion * mean**2 * exp(np.square(std))

    def tail(self, y: Array, f: Array, above: bool) -> Array:
        """Return the probability of an amount above ``y``, or up to it."""
        function = special.gammaincc if above else special.gammainc
        return function(1 / self.dispersion, exp(self.link(y) - f) / self.dispersion)

    def threshold(self, y: Array) -> tuple[Array, Array]:
        """Return the mean and standard deviation of the log of the rate over its noise."""
        shape = 1 / self.dispersion
        mean = self.link(y) + np.log(shape) - special.digamma(shape)
        return mean, np.full(y.shape, np.sqrt(special.polygamma(1, shape)))

    def log_threshold_density(self, y: Array, f: Array) -> Array:
        """Return the logarithm of the slope of :meth:`tail`, up to a constant."""
        return self.log_kernel(y, f)

    def draw(self, f: Array, random: np.random.Generator) -> Array:
        """Draw amounts, which under a large dispersion could underflow."""
        scales = self.dispersion * self.expected(f)
        return np.maximum(random.gamma(1 / self.dispersion, scales), 1e-300)
