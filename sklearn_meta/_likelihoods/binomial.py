"""The binomial likelihood, for successes out of a known number of trials."""

from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from sklearn_meta._likelihoods.bernoulli import YES_OR_NO
from sklearn_meta._likelihoods.bounded import Bounded, softplus
from sklearn_meta._utils.typing import Array

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(21)
# From this many successes and failures, an approximate tail is within 0.0001.
_MANY = 100


class Binomial(Bounded, tag="binomial", eq=True):
    """Successes whose log-odds are the function, plus a Gaussian of variance ``dispersion``.

    That term is a row's own, like a random effect for each observation in a mixed model.
    """

    dispersion: float = 0.1

    parameter_ranges: ClassVar = {"dispersion": (1e-8, 9.0)}
    size_name, size_support = "trials", "whole numbers from 0"
    support = "the number of successes, from 0 to the row's trials,"
    remedy = "Multiply shares by their trials, and correct any typo. Or use"
    misfit = (
        "These successes vary more than a binomial's, so as in glmer the standard errors are too "
        "small. Predictions allow for it. Use shrinkage='auto' for errors that do."
    )

    @property
    def row_variance(self) -> float:
        """The dispersion."""
        return self.dispersion

    @property
    def classical(self) -> Self:
        """The plain binomial."""
        return replace(self, dispersion=0.0)

    def started(self, totals: Array) -> Self:
        """Leave out the dispersion if no row has two trials, since nothing could show it."""
        found = super().started(totals)
        return found if totals[3] > totals[2] else found.classical

    @property
    def largest(self) -> Any:
        """The trials."""
        return self.sizes

    @property
    def limits(self) -> tuple[float, float]:
        """The ends of the expected successes in a row of the usual size."""
        return 0.0, self.usual_size

    def allows_sizes(self) -> Array:
        """Mark the whole numbers of trials."""
        return (self.sizes >= 0) & (self.sizes < 2.0**52) & (self.sizes % 1 == 0)

    def link(self, y: Array) -> Array:
        """Return the empirical log-odds."""
        return np.log((y + 0.5) / (self.sizes - y + 0.5))

    def log_kernel(self, y: Array, f: Array) -> Array:
        """Return the terms of the log-probability that depend on ``f``."""
        both = np.log1p(np.exp(-np.abs(f)))
        return y * np.minimum(f, 0) - (self.sizes - y) * np.maximum(f, 0) - self.sizes * both

    def log_constant(self, y: Array) -> Array:
        """Return the logarithm of the binomial coefficient."""
        return -special.betaln(y + 1, self.sizes - y + 1) - np.log(self.sizes + 1)

    def derivatives(self, y: Array, f: Array) -> tuple[Array, Array]:
        """Return the slope, and minus the curvature."""
        yes, no = special.expit(f), special.expit(-f)
        return y * no - (self.sizes - y) * yes, self.sizes * yes * no

    def curvature_slope(self, y: Array, f: Array) -> Array:
        """Return the slope of the curvature's logarithm."""
        return 1 - 2 * special.expit(f)

    def _failures(self, y: Array) -> Array:
        return np.maximum(self.sizes - y, 1)  # A row of no trials has no tail to ask for.

    def tail(self, y: Array, f: Array, above: bool) -> Array:
        """Return the probability of more than ``y`` successes, or of up to ``y``."""
        a, b, f = np.broadcast_arrays(y + 1, self._failures(y), f)
        a, b, f = (a, b, f) if above else (b, a, -f)
        # The exact function's cost grows with the counts, and Camp and Paulson's error falls.
        root = np.exp(np.minimum(f + np.log(b / a), 300) / 3)
        gap = root * (1 - 1 / (9 * b)) - (1 - 1 / (9 * a))
        found, few = special.ndtr(3 * gap / np.sqrt(root**2 / b + 1 / a)), np.minimum(a, b) < _MANY
        found[few] = special.betainc(a[few], b[few], special.expit(f[few]))
        return found

    def threshold(self, y: Array) -> tuple[Array, Array]:
        """Return the mean and standard deviation of the log-odds of a beta variable."""
        both = np.array([y + 1, self._failures(y)])
        return np.subtract(*special.digamma(both)), np.sqrt(special.polygamma(1, both).sum(axis=0))

    def log_threshold_density(self, y: Array, f: Array) -> Array:
        """Return the log-density of those log-odds, up to a constant."""
        return (y + 1) * f - (y + 1 + self._failures(y)) * softplus(f)

    def information(self, mean: Array) -> Array:
        """Return the expected curvature, less what the row's own term hides."""
        plain = mean * (1 - mean / np.maximum(self.sizes, 1e-300))
        return plain / (1 + self.dispersion * plain)

    def expected(self, f: Array) -> Array:
        """Return the expected successes, averaged over the row's own term."""
        pairs = zip(np.sqrt(self.dispersion) * _NODES, _WEIGHTS / _WEIGHTS.sum(), strict=True)
        return self.sizes * sum(weight * special.expit(f + node) for node, weight in pairs)

    def mean(self, center: Array, std: Array) -> Array:
        """Return the expected successes."""
        return self.sizes * YES_OR_NO.mean(center, np.sqrt(std**2 + self.dispersion))

    def observed_std(self, center: Array, std: Array) -> Array:
        """Return the standard deviation of the successes."""
        std, trials = np.sqrt(std**2 + self.dispersion), self.sizes
        of_one, of_chance = (YES_OR_NO.std(center, std, noise) ** 2 for noise in (True, False))
        return np.sqrt(trials * np.maximum(of_one + (trials - 1) * of_chance, 0))

    def draw(self, f: Array, random: np.random.Generator) -> Array:
        """Draw successes."""
        chances = special.expit(random.normal(f, np.sqrt(self.dispersion)))
        return random.binomial(np.asarray(self.sizes, np.int64), chances).astype(float)
