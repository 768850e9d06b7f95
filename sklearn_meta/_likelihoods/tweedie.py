"""The Tweedie likelihood, for amounts that are often zero."""

from typing import ClassVar

import numpy as np
from scipy import special

from sklearn_meta._likelihoods.logarithmic import exp, expm1
from sklearn_meta._likelihoods.quadrature import normalised
from sklearn_meta._likelihoods.rates import Amount
from sklearn_meta._utils.typing import Array

# The density's series is summed over these strides on each side of its largest term.
# Below a few jumps its first term matters, so none is skipped.
_STRIDES, _FEW_JUMPS = np.arange(-16.0, 17), 14
# On the link's scale, a zero stands for this share of the mean past target.
_ZERO_SHARE = 0.1
_NEWTON_STEPS = 8


class Tweedie(Amount, tag="tweedie", eq=True):
    """The sum of a Poisson number of gamma jumps, with variance ``dispersion * mean ** power``.

    It learns the jumps' ``shape``, and the ``relative_variance`` of a target at the mean past one.
    Unlike the dispersion, neither depends on the target's unit, nor much on the other.
    """

    relative_variance: float = 1.0
    shape: float = 1.0

    # Nearer to a power of 1, the density has spikes on which rounded amounts would sit.
    parameter_ranges: ClassVar = {"relative_variance": (1e-6, 1e4), "shape": (1 / 49, 19.0)}
    support = "numbers from 0"

    @property
    def power(self) -> float:
        """The power of the mean in the variance, between 1 and 2."""
        return 1 + 1 / (1 + self.shape)

    @property
    def dispersion(self) -> float:
        """The factor in the variance."""
        return float(self.relative_variance * self.usual_target ** (2 - self.power))

    def allows(self, y: Array) -> Array:
        """Mark the targets that are not negative."""
        return y >= 0

    def _shifted(self, y: Array) -> Array:
        return y + _ZERO_SHARE * self.usual_target * self.sizes / self.usual_size

    def link(self, y: Array) -> Array:
        """Return the logarithm of the rate, shifted a little so that it is finite."""
        return np.log(self._shifted(y) / self.sizes)

    def stabilised(self, y: Array) -> Array:
        """Take the root of the rate that suits a power of 1.5."""
        return (y / self.sizes) ** 0.25

    def latent_step(self, y: Array) -> Array:
        """Return the slope of the link; a zero stands for one unit."""
        return np.where(y > 0, 1 / self._shifted(y), 1)

    def _log_jumps(self, log_mean: Array) -> Array:
        """Return the logarithm of the expected number of jumps."""
        share = 2 - self.power
        return share * log_mean - np.log(share * self.dispersion)

    def _terms(self, y: Array, f: Array) -> tuple[Array, Array]:
        """Return the expected number of jumps, and the target over the jumps' scale."""
        logs = self._log_jumps(f + self.offset)
        return exp(logs), self.shape * y / self.sizes * exp(logs - f)

    def log_kernel(self, y: Array, f: Array) -> Array:
        """Return the terms of the log-density that depend on ``f``."""
        jumps, scaled = self._terms(y, f)
        return -jumps - scaled

    def log_constant(self, y: Array) -> Array:
        """Sum the series over the number of jumps, in strides where its terms change slowly."""
        shape, log_y = self.shape, np.log(np.where(y > 0, y, self.usual_target))[..., None]
        log_peak = self._log_jumps(log_y)
        peak = np.rint(exp(log_peak))
        stride = np.ceil(np.sqrt((peak + 1) / (1 + shape)) / 1.5)
        stride = np.where(peak < _FEW_JUMPS, 1, stride)
        j = np.maximum(peak, 1 - stride * _STRIDES[0]) + stride * _STRIDES
        logs = j * ((1 + shape) * log_peak + shape * np.log(shape)) + np.log(stride) - log_y
        logs -= special.gammaln(j + 1) + special.gammaln(j * shape)
        return np.where(y > 0, normalised(logs)[1], 0)

    def derivatives(self, y: Array, f: Array) -> tuple[Array, Array]:
        """Return the slope, and minus the curvature."""
        (jumps, scaled), up, down = self._terms(y, f), 2 - self.power, self.power - 1
        return down * scaled - up * jumps, down**2 * scaled + up**2 * jumps

    def curvature_slope(self, y: Array, f: Array) -> Array:
        """Return the slope of the curvature's logarithm."""
        jumps, scaled = self._terms(y, f)
        return 2 - self.power - scaled / (scaled + self.shape**2 * jumps)

    def variance(self, mean: Array, std: Array | float) -> Array:
        """Return the variance around the expected target."""
        power = self.power
        return self.dispersion * mean**power * exp(power * (power - 1) * np.square(std) / 2)

    def _saddle(self, y: Array) -> Array:
        """Return the log mean at which the positive targets average to ``y``."""
        log_mean = log_y = np.log(np.maximum(y, 1e-30 * self.usual_target))
        for _ in range(_NEWTON_STEPS):
            log_jumps = self._log_jumps(log_mean)
            jumps = np.exp(np.maximum(log_jumps, -600))
            positive = -np.expm1(-jumps)
            slope = 1 - (2 - self.power) * jumps * np.exp(-jumps) / positive
            log_positive = log_jumps + np.log(positive / jumps)
            log_mean = log_mean - (log_mean - log_positive - log_y) / slope
        return log_mean

    def _normal_score(self, y: Array, log_mean: Array) -> Array:
        """Return Barndorff-Nielsen's saddlepoint approximation for a positive target.

        The exact series would cost an incomplete gamma function for each number of jumps.
        """
        shape, saddle = self.shape, self._saddle(y)
        jumps = np.exp(np.maximum(self._log_jumps(saddle), -300))
        positive = -np.expm1(-jumps)
        scaled = shape * jumps / positive
        std = np.sqrt(scaled * (1 + shape) - scaled**2 * np.exp(-jumps))
        # The formula is zero over zero at the saddlepoint itself.
        gap = np.where(saddle < log_mean, -1, 1) * np.maximum(
            (self.power - 1) * np.abs(saddle - log_mean), 3e-4 / std
        )
        other = np.maximum(jumps * exp(-shape * gap), 1e-300)
        deviance = scaled * expm1(gap) + jumps * expm1(-shape * gap)
        root = np.sign(gap) * np.sqrt(2 * np.abs(deviance + np.log(-np.expm1(-other) / positive)))
        return root + np.log(std * expm1(gap) / root) / root

    def tail(self, y: Array, f: Array, above: bool) -> Array:
        """Return the probability of an amount above ``y``, or up to it."""
        jumps = exp(self._log_jumps(log_mean := f + self.offset))
        score = np.where(y > 0, self._normal_score(y, log_mean), -np.inf)
        of_positive = -np.expm1(-jumps) * special.ndtr(-score if above else score)
        return of_positive if above else np.exp(-jumps) + of_positive

    def threshold(self, y: Array) -> tuple[Array, Array]:
        """Describe it by the waiting time for the jump that passes ``y``."""
        count, share = 1 + (y > 0) * np.exp(self._log_jumps(self._saddle(y))), 2 - self.power
        variance = special.polygamma(1, count)
        mean = (special.digamma(count) - self._log_jumps(np.zeros(1))) / share - self.offset
        return mean, np.sqrt(variance * (1 + 0.6 * variance / self.shape) / share)

    def log_threshold_density(self, y: Array, f: Array) -> Array:
        """Differentiate :meth:`tail` numerically."""
        step = self.threshold(y)[1] / 20
        return np.log(
            np.maximum(self.tail(y, f + step, True) - self.tail(y, f - step, True), 1e-300)
        )

    def chance_of_zero(self, center: Array, std: Array) -> Array:
        """Return the probability that the target is zero."""
        return self.chance(np.zeros(1), center, std, above=False)

    def draw(self, f: Array, random: np.random.Generator) -> Array:
        """Draw amounts."""
        jumps = np.clip(exp(self._log_jumps(f + self.offset)), 1e-300, 1e15)
        scales = self.expected(f) / (self.shape * jumps)
        return random.gamma(self.shape * random.poisson(jumps), scales)
