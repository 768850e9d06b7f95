"""Targets between two ends, whose function is on the scale of log-odds."""

import numpy as np
from scipy.special import logit

from sklearn_meta._likelihoods.discrete import Discrete
from sklearn_meta._likelihoods.quadrature import STANDARD_NODES, STANDARD_WEIGHTS
from sklearn_meta._utils.typing import Array

_N_TERMS = 24
# The slope of the link says little beyond this standard deviation of the log-odds.
_WIDEST = 2.0
LOGISTIC_VARIANCE = np.pi**2 / 3


def softplus(f: Array) -> Array:
    """Return ``log(1 + exp(f))``, several times faster than ``logaddexp``."""
    return np.maximum(f, 0) + np.log1p(np.exp(-np.abs(f)))


def log_odds(chances: Array) -> Array:
    """Return finite log-odds, even of probabilities that have been rounded to 0 or 1."""
    return logit(np.clip(chances, np.finfo(float).tiny, 1 - np.finfo(float).epsneg))


class Bounded(Discrete):
    """The moments of a target whose expected value, :meth:`expected`, rises like an S."""

    link_name, is_bounded = "logit", True

    def observed_std(self, center: Array, std: Array) -> Array:
        """Return the standard deviation of an observed target."""
        raise NotImplementedError

    def typical_noise(self, variance: float, mean: float) -> float:
        """Return the variance of the logistic distribution, and any that rows have of their own."""
        return LOGISTIC_VARIANCE + self.row_variance

    def _log_odds(self, mean: Array) -> Array:
        low, high = self.limits
        return log_odds((mean - low) / (high - low))

    def approximating(self, mean: Array, variance: Array, noise: Array) -> tuple[Array, Array]:
        """Carry the variance over by the link's slope, and then solve for the center."""
        shape, (low, high), mean = mean.shape, self.limits, mean.ravel()
        slope = (mean - low) * (high - mean) / (high - low)
        std = np.minimum(np.sqrt(variance).ravel() / slope, _WIDEST)
        center = wanted = self._log_odds(mean)
        for _ in range(4):
            here, beside = (self._log_odds(self.mean(center + h, std)) for h in (0, 0.1))
            center = center + (wanted - here) / np.maximum((beside - here) / 0.1, 0.2)
        return center.reshape(shape), std.reshape(shape)

    def std(self, center: Array, std: Array, noise: bool) -> Array:
        """Return the standard deviation of the target, or of its expected value."""
        if noise:
            return self.observed_std(center, std)
        values = self.with_last_axis.expected(center[:, None] + std[:, None] * STANDARD_NODES)
        return np.sqrt((values - self.mean(center, std)[:, None]) ** 2 @ STANDARD_WEIGHTS)

    def covariance(self, center: Array, std: Array, correlation: Array) -> Array:
        """Sum Mehler's series, in Hermite polynomials. Cut short, it stays positive definite."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(4 * _N_TERMS)
        polynomials = np.polynomial.hermite_e.hermevander(nodes, _N_TERMS)[:, 1:]
        polynomials /= np.sqrt(np.cumprod(np.arange(1.0, _N_TERMS + 1)))
        values = self.with_last_axis.expected(center[:, None] + std[:, None] * nodes)
        terms = values * weights @ polynomials
        # Rescale so that, despite quadrature error, the squared terms never exceed the variance.
        sizes = np.linalg.norm(terms, axis=1) + 1e-300
        terms *= np.minimum(1 / weights.sum(), self.std(center, std, False) / sizes)[:, None]
        total = np.zeros_like(correlation)
        for term in terms.T[::-1]:
            total += np.outer(term, term)
            total *= correlation
        return total
