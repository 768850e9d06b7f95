"""Counts, whose mean is the exponential of the function."""

from typing import ClassVar

import numpy as np
from scipy import special

from sklearn_meta._likelihoods.discrete import Discrete
from sklearn_meta._likelihoods.logarithmic import LogLink, exp, expm1
from sklearn_meta._utils.typing import Array


class Counts(LogLink, Discrete):
    """A count with variance ``mean + dispersion * mean ** 2``."""

    support = "counts (whole numbers from 0)"
    remedy = "For positive amounts use likelihood='lognormal', and otherwise 'gaussian'."
    dispersion: float = 0.0

    def allows(self, y: Array) -> Array:
        """Mark the counts."""
        return (y >= 0) & (y < self.largest) & (y % 1 == 0)

    def link(self, y: Array) -> Array:
        """Return ``log(y + 0.5)``; the half count removes most of the logarithm's bias."""
        return np.log(y + 0.5)

    def stabilised(self, y: Array) -> Array:
        """Take square roots."""
        return np.sqrt(y)

    def log_threshold_density(self, y: Array, f: Array) -> Array:
        """Return the logarithm of the slope of :meth:`tail`, up to a constant."""
        return self.log_kernel(y + 1, f)

    def information(self, mean: Array) -> Array:
        """Return the expected curvature."""
        return mean / (1 + self.dispersion * mean)

    def typical_noise(self, variance: float, mean: float) -> float:
        """Return the log-variance of a log-normal with the same coefficient of variation."""
        return float(np.log1p(1 / max(mean, 1e-12) + self.dispersion))

    def approximating(self, mean: Array, variance: Array, noise: Array) -> tuple[Array, Array]:
        """Give the rate what the count's own noise leaves of the variance, or at least a little."""
        left = (variance + noise - mean - self.dispersion * mean**2) / (1 + self.dispersion)
        return super().approximating(mean, np.maximum(left, variance / 4), 0 * noise)

    def std(self, center: Array, std: Array, noise: bool) -> Array:
        """Return the standard deviation of the count, or of its rate."""
        mean, of_rate = self.mean(center, std), super().std(center, std, noise)
        of_count = of_rate**2 + mean + self.dispersion * (of_rate**2 + mean**2)
        return np.sqrt(of_count) if noise else of_rate

    def observe(self, values: Array, noise: bool, random: np.random.Generator) -> Array:
        """Return counts, or their rates."""
        rates = exp(values)
        if noise and self.dispersion:
            rates = random.gamma(1 / self.dispersion, self.dispersion * rates)
        return random.poisson(np.minimum(rates, self.largest)).astype(float) if noise else rates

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
        return y * gap - (y + 0.5) * expm1(gap)

    def log_constant(self, y: Array) -> Array:
        """Return the terms of the log-probability that :meth:`log_kernel` leaves out."""
        return y * self.link(y) - (y + 0.5) - special.gammaln(y + 1)

    def derivatives(self, y: Array, f: Array) -> tuple[Array, Array]:
        """Return the slope, and minus the curvature."""
        rate = exp(f)
        return y - rate, rate

    def curvature_slope(self, y: Array, f: Array) -> Array:
        """Return the slope of the curvature's logarithm."""
        return np.ones(f.shape)

    def tail(self, y: Array, f: Array, above: bool) -> Array:
        """Return the probability of a count above ``y``, or up to it."""
        return (special.gammainc if above else special.gammaincc)(y + 1, exp(f))

    def threshold(self, y: Array) -> tuple[Array, Array]:
        """Return the mean and standard deviation of the log waiting time for event ``y + 1``."""
        return special.digamma(y + 1), np.sqrt(special.polygamma(1, y + 1))


class NegativeBinomial(Counts, tag="negative_binomial", eq=True):
    """Poisson, at a rate that a gamma variable of mean one multiplies in each row."""

    dispersion: float = 0.5

    # From as good as Poisson to nearly all zeros.
    parameter_ranges: ClassVar = {"dispersion": (1e-6, 1e2)}

    def _odds(self, f: Array) -> Array:
        return f + np.log(self.dispersion)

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
        mean = special.digamma(y + 1) - special.digamma(size) + np.log(size)
        return mean, np.sqrt(special.polygamma(1, y + 1) + special.polygamma(1, size))
