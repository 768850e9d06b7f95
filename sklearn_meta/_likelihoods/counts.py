"""Counts, whose mean is the exponential of the function."""

from typing import ClassVar

import numpy as np
from scipy import special

from sklearn_meta._likelihoods.discrete import Discrete
from sklearn_meta._likelihoods.logarithmic import exp, expm1
from sklearn_meta._likelihoods.rates import Rate
from sklearn_meta._utils.typing import Array


class Counts(Rate, Discrete):
    """A count with variance ``mean + dispersion * mean ** 2``."""

    support = "counts (whole numbers from 0)"
    dispersion: float = 0.0

    def _shifted(self, y: Array) -> Array:
        """Add half a count, or less where so little exposure would make a zero look high."""
        return y + np.minimum(0.5, max(self.usual_target, 1) * self.sizes / self.usual_size)

    def link(self, y: Array) -> Array:
        """Return the logarithm of the rate; the half count removes most of its bias."""
        return np.log(self._shifted(y) / self.sizes)

    def stabilised(self, y: Array) -> Array:
        """Take the square root of the rate."""
        return np.sqrt(y / self.sizes)

    def log_threshold_density(self, y: Array, f: Array) -> Array:
        """Return the logarithm of the slope of :meth:`tail`, up to a constant."""
        return self.log_kernel(y + 1, f)

    def variance(self, mean: Array, std: Array | float) -> Array:
        """Return the variance around the expected count."""
        return mean + self.dispersion * mean**2 * exp(np.square(std))

    def draw(self, f: Array, random: np.random.Generator) -> Array:
        """Draw counts."""
        rates = self.expected(f)
        if self.dispersion:
            rates = random.gamma(1 / self.dispersion, self.dispersion * rates)
        return random.poisson(np.minimum(rates, self.largest)).astype(float)

    def interval(self, center: Array, std: Array, width: Array | float) -> tuple[Array, Array]:
        """Return the quantiles, of which the upper one may be infinite."""
        low, high = super().interval(center, std, width)
        return low, np.where(high < self.largest, high, np.inf)


class Poisson(Counts, tag="poisson", eq=True):
    """Counts whose variance equals their mean."""

    misfit = (
        "likelihood='poisson' expects a variance equal to the mean, but these counts vary more, so "
        "intervals will be too narrow. Use likelihood='negative_binomial'."
    )

    @property
    def rivals(self) -> tuple["NegativeBinomial", ...]:
        """Negative binomials of many dispersions."""
        return tuple(map(NegativeBinomial, np.geomspace(1e-4, 10, 8)))

    def log_kernel(self, y: Array, f: Array) -> Array:
        """Return the terms in ``f``, less their value near the mode, to keep precision."""
        gap = f - self.link(y)
        return y * gap - self._shifted(y) * expm1(gap)

    def log_constant(self, y: Array) -> Array:
        """Return the terms of the log-probability that :meth:`log_kernel` leaves out."""
        return y * np.log(self._shifted(y)) - self._shifted(y) - special.gammaln(y + 1)

    def derivatives(self, y: Array, f: Array) -> tuple[Array, Array]:
        """Return the slope, and minus the curvature."""
        rate = self.expected(f)
        return y - rate, rate

    def curvature_slope(self, y: Array, f: Array) -> Array:
        """Return the slope of the curvature's logarithm."""
        return np.ones(f.shape)

    def tail(self, y: Array, f: Array, above: bool) -> Array:
        """Return the probability of a count above ``y``, or up to it."""
        return (special.gammainc if above else special.gammaincc)(y + 1, self.expected(f))

    def threshold(self, y: Array) -> tuple[Array, Array]:
        """Return the mean and standard deviation of the log waiting time for event ``y + 1``."""
        return special.digamma(y + 1) - self.offset, np.sqrt(special.polygamma(1, y + 1))


class NegativeBinomial(Counts, tag="negative_binomial", eq=True):
    """Poisson, at a rate that a gamma variable of mean one multiplies in each row."""

    dispersion: float = 0.5

    # From as good as Poisson to nearly all zeros.
    parameter_ranges: ClassVar = {"dispersion": (1e-6, 1e2)}

    def _odds(self, f: Array) -> Array:
        return f + np.log(self.sizes * self.dispersion)

    def log_kernel(self, y: Array, f: Array) -> Array:
        """Return the terms of the log-probability that depend on ``f``."""
        odds = self._odds(f)
        both = np.log1p(np.exp(-np.abs(odds)))
        return y * (np.minimum(odds, 0) - both) - (np.maximum(odds, 0) + both) / self.dispersion

    def log_constant(self, y: Array) -> Array:
        """Return the terms of the log-probability that do not depend on ``f``."""
        size = 1 / self.dispersion
        return -special.betaln(y + 1, size) - np.log(y + size)

    def derivatives(self, y: Array, f: Array) -> tuple[Array, Array]:
        """Return the slope, and minus the curvature."""
        odds, size = exp(self._odds(f)), 1 / self.dispersion
        rest = 1 / (1 + odds)
        return (y - size * odds) * rest, (y + size) * odds * rest**2

    def curvature_slope(self, y: Array, f: Array) -> Array:
        """Return the slope of the curvature's logarithm."""
        return 1 - 2 * special.expit(self._odds(f))

    def tail(self, y: Array, f: Array, above: bool) -> Array:
        """Return the probability of a count above ``y``, or up to it."""
        odds, size = self._odds(f), 1 / self.dispersion
        if above:
            return special.betainc(y + 1, size, special.expit(odds))
        return special.betainc(size, y + 1, special.expit(-odds))

    def threshold(self, y: Array) -> tuple[Array, Array]:
        """Return the mean and standard deviation of the log of a ratio of two gamma variables."""
        size = 1 / self.dispersion
        mean = special.digamma(y + 1) - special.digamma(size) + np.log(size) - self.offset
        return mean, np.sqrt(special.polygamma(1, y + 1) + special.polygamma(1, size))
