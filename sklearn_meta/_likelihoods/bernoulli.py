"""The Bernoulli likelihood, for binary targets."""

from dataclasses import replace
from typing import Self

import numpy as np
from scipy.special import expit, logit

from sklearn_meta._likelihoods.discrete import Discrete
from sklearn_meta._likelihoods.quadrature import STANDARD_NODES, STANDARD_WEIGHTS
from sklearn_meta._utils.typing import Array

_N_TERMS = 24
# The slope of the link says little beyond this standard deviation of the log-odds.
_WIDEST = 2.0


def _softplus(f: Array) -> Array:
    """Return ``log(1 + exp(f))``, several times faster than ``logaddexp``."""
    return np.maximum(f, 0) + np.log1p(np.exp(-np.abs(f)))


def log_odds(chances: Array) -> Array:
    """Return finite log-odds, even of probabilities that have been rounded to 0 or 1."""
    return logit(np.clip(chances, np.finfo(float).tiny, 1 - np.finfo(float).epsneg))


class Bernoulli(Discrete, tag="bernoulli"):
    """The function is the log-odds of the second of two ``classes``, which are coded 0 and 1."""

    classes: Array
    largest, link_name = 1.0, "logit"
    support, remedy = "0 or 1", "Pass the labels of the past tasks."

    @property
    def labels(self) -> Array:
        """The classes."""
        return self.classes

    def with_labels(self, classes: Array) -> Self:
        """Return the likelihood for these two classes."""
        return replace(self, classes=np.array(classes))

    def allows(self, y: Array) -> Array:
        """Mark the targets that are 0 or 1."""
        return (y == 0) | (y == 1)

    def link(self, y: Array) -> Array:
        """Return the working response of one Newton step from log-odds of zero."""
        return 4 * y - 2

    def log_kernel(self, y: Array, f: Array) -> Array:
        """Return the whole log-probability."""
        return -_softplus((1 - 2 * y) * f)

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
        return np.zeros(y.shape), np.full(y.shape, np.pi / np.sqrt(3))

    def log_threshold_density(self, y: Array, f: Array) -> Array:
        """Return the log-density of the logistic distribution."""
        return f - 2 * _softplus(f)

    def information(self, mean: Array) -> Array:
        """Return the expected curvature."""
        return mean * (1 - mean)

    def typical_noise(self, variance: float, mean: float) -> float:
        """Return the variance of the logistic distribution."""
        return np.pi**2 / 3

    def mean(self, center: Array, std: Array) -> Array:
        """Return the probability of a 1."""
        return self.chance(np.zeros(1), center, std, above=True)

    @property
    def limits(self) -> tuple[float, float]:
        """The ends of the probabilities."""
        return 0.0, 1.0

    def approximating(self, mean: Array, variance: Array, noise: Array) -> tuple[Array, Array]:
        """Carry the variance over by the link's slope, and then solve for the center."""
        std = np.minimum(np.sqrt(variance) / self.information(mean), _WIDEST)
        stretch = np.sqrt(1 + np.pi * std**2 / 8)
        center = stretch * (wanted := log_odds(mean))
        for _ in range(3):
            center += (wanted - log_odds(self.mean(center, std))) * np.sqrt(stretch)
        return center, std

    def std(self, center: Array, std: Array, noise: bool) -> Array:
        """Return the standard deviation of the label, or of its probability."""
        mean = self.mean(center, std)
        if noise:
            return np.sqrt(mean * (1 - mean))
        values = expit(center[:, None] + std[:, None] * STANDARD_NODES)
        return np.sqrt((values - mean[:, None]) ** 2 @ STANDARD_WEIGHTS)

    def covariance(self, center: Array, std: Array, correlation: Array) -> Array:
        """Sum Mehler's series, in Hermite polynomials. Cut short, it stays positive definite."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(4 * _N_TERMS)
        polynomials = np.polynomial.hermite_e.hermevander(nodes, _N_TERMS)[:, 1:]
        polynomials /= np.sqrt(np.cumprod(np.arange(1.0, _N_TERMS + 1)))
        terms = expit(center[:, None] + std[:, None] * nodes) * weights @ polynomials
        # Rescale so that, despite quadrature error, the squared terms never exceed the variance.
        sizes = np.linalg.norm(terms, axis=1) + 1e-300
        terms *= np.minimum(1 / weights.sum(), self.std(center, std, False) / sizes)[:, None]
        total = np.zeros_like(correlation)
        for term in terms.T[::-1]:
            total += np.outer(term, term)
            total *= correlation
        return total

    def observe(self, values: Array, noise: bool, random: np.random.Generator) -> Array:
        """Return draws of 0 or 1, or without ``noise`` their probabilities."""
        chances = expit(values)
        return (random.random(values.shape) < chances).astype(float) if noise else chances
