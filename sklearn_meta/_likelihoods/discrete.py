"""Whole-numbered targets: integrals over the Gaussian, which have no closed form."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import ndtr, ndtri

from sklearn_meta._likelihoods.base import Likelihood
from sklearn_meta._utils.typing import Array

# A row that says less than this still keeps its gradient, and its pseudo-target stays finite.
LEAST_PRECISION = 1e-6
_NEWTON_STEPS, _LONGEST_STEP = 60, 3.0


def _stretched(reach: float, count: int) -> tuple[Array, Array]:
    """Return nodes that thin out toward the ends, and the logarithms of their weights."""
    steps = np.linspace(-reach, reach, count)
    return 2 * np.sinh(steps), np.log(2 * np.cosh(steps) * (steps[1] - steps[0]))


# Unlike Gauss and Hermite's, these also serve a density with one long tail.
_NEAR_MODE, _FINE = _stretched(2.7, 25), _stretched(3.0, 61)


def _normalised(logs: Array) -> tuple[Array, Array]:
    """Return weights that add up to one along the last axis, and the logarithm of their sum."""
    top = logs.max(axis=-1, keepdims=True)
    weights = np.exp(logs - top)
    total = weights.sum(axis=-1, keepdims=True)
    return weights / total, (top + np.log(total))[..., 0]


STANDARD_NODES, STANDARD_WEIGHTS = _FINE[0], _normalised(_FINE[1] - _FINE[0] ** 2 / 2)[0]


@dataclass(frozen=True, eq=False)
class Sites:
    """Gaussian stand-ins for rows' likelihoods: pseudo-targets, and one over their variances."""

    targets: Array
    precisions: Array

    def toward(self, other: "Sites", share: Array | float) -> "Sites":
        """Move part of the way, in natural parameters."""
        kept, added = (1 - share) * self.precisions, share * other.precisions
        return Sites((kept * self.targets + added * other.targets) / (kept + added), kept + added)


class Discrete(Likelihood):
    """A target of 0, 1, ... ``largest``, whose log-probability is concave in the function ``f``."""

    is_discrete = True
    largest: ClassVar[float]

    def log_kernel(self, y: Array, f: Array) -> Array:
        """Return the terms of the log-probability that depend on ``f``."""
        raise NotImplementedError

    def log_constant(self, y: Array) -> Array:
        """Return the other terms."""
        raise NotImplementedError

    def derivatives(self, y: Array, f: Array) -> tuple[Array, Array]:
        """Return the log-probability's slope in ``f``, and minus its curvature."""
        raise NotImplementedError

    def bend(self, f: Array) -> Array:
        """Return the slope in ``f`` of the logarithm of that curvature."""
        raise NotImplementedError

    def tail(self, y: Array, f: Array, above: bool) -> Array:
        """Return the probability of a target above ``y``, or else of one up to ``y``."""
        raise NotImplementedError

    def threshold(self, y: Array) -> tuple[Array, Array]:
        """Return the mean and spread of the random value that ``f`` must pass to exceed ``y``."""
        raise NotImplementedError

    def log_threshold_density(self, y: Array, f: Array) -> Array:
        """Return that value's log-density, up to a constant."""
        raise NotImplementedError

    def information(self, mean: Array) -> Array:
        """Return the expected curvature, at an expected target."""
        raise NotImplementedError

    def link_variance(self, mean: float) -> float:
        """Return the variance on the link's scale that stands for noise, at this mean target."""
        raise NotImplementedError

    def tangent(self, y: Array, f: Array) -> Sites:
        """Return the sites of Newton's method at ``f``."""
        slope, curvature = self.derivatives(y, f)
        curvature = np.maximum(curvature, LEAST_PRECISION)
        return Sites(f + slope / curvature, curvature)

    def nodes(
        self, y: Array, center: Array, variance: Array, power: Array | float = 1.0
    ) -> tuple[Array, Array]:
        """Return a rule for integrals over a Gaussian, dense where the target makes ``f`` likely.

        That is the values of ``f`` and the logarithms of their weights, along a new last axis.
        """
        rough = self.tangent(y, self.link(y))
        trust = variance * power * rough.precisions
        mode = center + (rough.targets - center) * trust / (1 + trust)
        # The mode lies between two ends, which close in when Newton's steps would cycle.
        low, high = np.full(mode.shape, -np.inf), np.full(mode.shape, np.inf)
        for _ in range(_NEWTON_STEPS):
            slope, curvature = self.derivatives(y, mode)
            precision = power * curvature + 1 / variance
            step = (power * slope + (center - mode) / variance) / precision
            if not (is_far := step**2 * precision > 1e-4).any():
                break
            low, high = np.where(step > 0, mode, low), np.where(step < 0, mode, high)
            longest = np.minimum(_LONGEST_STEP + np.abs(mode - center), (high - low) / 2)
            mode = mode + is_far * np.clip(step, -longest, longest)
        scale = precision[..., None] ** -0.5
        f, variance = mode[..., None] + scale * _NEAR_MODE[0], variance[..., None]
        logs = _NEAR_MODE[1] + np.log(scale / np.sqrt(2 * np.pi * variance))
        return f, logs - (f - center[..., None]) ** 2 / (2 * variance)

    def _tilted(self, y: Array, f: Array, logs: Array, power: Array | float) -> tuple[Array, Array]:
        return _normalised(logs + np.asarray(power)[..., None] * self.log_kernel(y[..., None], f))

    def log_probability(self, y: Array, f: Array, logs: Array, power: Array | float = 1.0) -> Array:
        """Return the log-probability of each target, by a rule from :meth:`nodes`."""
        return self._tilted(y, f, logs, power)[1] + power * self.log_constant(y)

    def matched(self, y: Array, center: Array, variance: Array, power: Array | float) -> Sites:
        """Return the sites that move a Gaussian's mean and variance as the targets do.

        The targets' likelihoods are raised to ``power``, and so are the sites.
        """
        f, logs = self.nodes(y, center, variance, power)
        weights, _ = self._tilted(y, f, logs, power)
        mean = np.einsum("...n,...n->...", weights, f)
        gaps, slopes = f - mean[..., None], self.derivatives(y[..., None], f)[0]
        # By Stein's identity a site is the regression of the slope on f. The usual difference of
        # two precisions would cancel.
        pairs = (gaps, slopes), (gaps, gaps)
        cross, squares = (np.einsum("...n,...n,...n->...", weights, *pair) for pair in pairs)
        precisions = np.maximum(-cross / squares, LEAST_PRECISION)
        return Sites(mean + np.einsum("...n,...n->...", weights, slopes) / precisions, precisions)

    def chance(self, y: Array, center: Array, spread: Array, above: bool) -> Array:
        """Return :meth:`tail`, averaged over the Gaussian."""
        y, center, spread = np.broadcast_arrays(y, center, spread)
        (middle, width), result = self.threshold(y), np.empty(y.shape)
        # Integrate over whichever is narrower, so that the other is smooth between the nodes.
        some = spread <= width
        f = center[some, None] + spread[some, None] * STANDARD_NODES
        result[some] = self.tail(y[some, None], f, above) @ STANDARD_WEIGHTS
        some = ~some
        f = middle[some, None] + width[some, None] * STANDARD_NODES
        weights, _ = _normalised(_FINE[1] + self.log_threshold_density(y[some, None], f))
        gaps = (center[some, None] - f) / spread[some, None]
        result[some] = np.einsum("rn,rn->r", weights, ndtr(gaps if above else -gaps))
        return np.clip(result, 0, 1)

    def _excess(self, y: Array, center: Array, spread: Array, upward: bool) -> Array:
        """Return how rare a target this high is, or this low, as a standard normal's quantile."""
        is_sure = y <= 0 if upward else y >= self.largest
        edge = np.clip(y - upward, 0, self.largest - 1)
        chances = np.maximum(self.chance(edge, center, spread, upward), 1e-300)
        return -ndtri(np.where(is_sure, 1, chances))

    def surprise(self, y: Array, center: Array, spread: Array) -> Array:
        """Return the least ``width`` whose :meth:`interval` holds the target."""
        high, low = (self._excess(y, center, spread, upward) for upward in (True, False))
        return np.maximum(np.maximum(high, low), 0)

    def interval(self, center: Array, spread: Array, width: Array | float) -> tuple[Array, Array]:
        """Return the least and the largest target whose :meth:`surprise` is at most ``width``."""
        # A calibrated width is one of those very surprises, which must not be lost to rounding.
        width = np.broadcast_to(width + 1e-9, center.shape)

        def last(upward: bool) -> Array:
            """Find the last target that is not too high, or the last that is too low."""
            low, high = np.full(len(center), upward - 1.0), np.full(len(center), self.largest + 1)
            trial = np.floor(np.minimum(self.mean(center, 0 * spread), self.largest))
            while len(rows := np.flatnonzero(high - low > 1)):
                excess = self._excess(trial[rows], center[rows], spread[rows], upward)
                holds = (excess <= width[rows]) == upward
                low[rows[holds]], high[rows[~holds]] = trial[rows[holds]], trial[rows[~holds]]
                trial = np.minimum(np.floor((low + high) / 2), 2 * low + 2)
            return low

        return last(False) + 1, last(True)
