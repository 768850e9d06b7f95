"""Targets whose mean is the exponential of the function, and whose variance follows from it."""

import numpy as np

from sklearn_meta._likelihoods.logarithmic import LogLink, expm1
from sklearn_meta._likelihoods.tails import WithTails, last_below, normal_score
from sklearn_meta._utils.typing import Array

# Quantiles of an amount lie on a grid of its logarithm, this far from its mean's, in these steps.
_REACH, _STEP = 150.0, 1e-10


class Rate(LogLink, WithTails):
    """A likelihood of a generalised linear model with a log link."""

    def variance(self, mean: Array, std: Array | float) -> Array:
        """Return the variance around an expected target, averaged over log-normal ones."""
        raise NotImplementedError

    def information(self, mean: Array) -> Array:
        """Return the expected curvature."""
        mean = np.maximum(mean, 1e-100)
        return mean**2 / self.variance(mean, 0)

    def typical_noise(self, variance: float, mean: float) -> float:
        """Return the log-variance of a log-normal with the same coefficient of variation."""
        return float(np.log1p(1 / self.information(np.array(max(mean, 1e-12)))))

    def approximating(self, mean: Array, variance: Array, noise: Array) -> tuple[Array, Array]:
        """Give the rate what the target's own noise leaves of the variance, or at least some."""
        own = self.variance(mean, 0)
        growth = (self.variance(mean, 1) - own) / (mean**2 * expm1(np.ones(1)))
        left = np.maximum((variance + noise - own) / (1 + growth), variance / 4)
        return super().approximating(mean, left, 0 * noise)

    def std(self, center: Array, std: Array, noise: bool) -> Array:
        """Return the standard deviation of the target, or of its expected value."""
        of_rate = super().std(center, std, noise)
        return np.sqrt(of_rate**2 + noise * self.variance(self.mean(center, std), std))


class Amount(Rate):
    """A target that is continuous, apart from any chance of being exactly zero."""

    def excess(self, y: Array, center: Array, std: Array, upward: bool) -> Array:
        """Return the normal score of the probability of ``y`` or more, or of ``y`` or less."""
        return normal_score(np.where(upward & (y == 0), 1, self.chance(y, center, std, upward)))

    def chance_of_zero(self, center: Array, std: Array) -> Array:
        """Return the probability that the target is zero."""
        return np.zeros(center.shape)

    def _quantile(self, center: Array, std: Array, z: Array, upward: bool) -> Array:
        """Return the target up to which the probability is that of a standard normal up to z."""
        median, n_steps = self.mean(center, 0 * std), np.full(len(z), _REACH / _STEP)

        def target(rows: Array | slice, steps: Array) -> Array:
            return median[rows] * np.exp((steps - n_steps[rows]) * _STEP)

        def score(rows: Array, steps: Array) -> Array:
            excess = self.at(rows).excess(target(rows, steps), center[rows], std[rows], upward)
            return np.clip(excess if upward else -excess, -1e300, 1e300) - z[rows]

        is_zero = -normal_score(self.chance_of_zero(center, std)) >= z
        reach = np.clip(z, -8, 8) * np.sqrt(std**2 + np.log1p(1 / self.information(median)))
        guesses = n_steps + reach / _STEP, n_steps + 0.8 * reach / _STEP
        ends = np.where(is_zero | (z == np.inf), 2 * n_steps, 0), 2 * n_steps
        # The ends move outward by a step, as a calibrated width is some target's surprise exactly.
        found = target(slice(None), last_below(score, guesses, *ends) + (2 if upward else -1))
        return np.select([is_zero, z == np.inf], [0, np.inf], found)

    def interval(self, center: Array, std: Array, width: Array | float) -> tuple[Array, Array]:
        """Return the quantiles."""
        z = np.broadcast_to(width, center.shape)
        return self._quantile(center, std, -z, False), self._quantile(center, std, z, True)
