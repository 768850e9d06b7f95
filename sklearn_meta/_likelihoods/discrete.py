"""Whole-numbered targets: their tail probabilities and intervals."""

from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from sklearn_meta._likelihoods.non_gaussian import NonGaussian
from sklearn_meta._likelihoods.quadrature import FINE, STANDARD_NODES, STANDARD_WEIGHTS, normalised
from sklearn_meta._utils.typing import Array


class Discrete(NonGaussian):
    """A target of 0, 1, ... :attr:`largest`."""

    @property
    def largest(self) -> Any:
        """The largest possible target, which may depend on a row's inputs."""
        return 2.0**52

    def tail(self, y: Array, f: Array, above: bool) -> Array:
        """Return the probability of a target above ``y``, or else of one up to ``y``."""
        raise NotImplementedError

    def threshold(self, y: Array) -> tuple[Array, Array]:
        """Return the mean and standard deviation of a random threshold.

        The target exceeds ``y`` exactly if ``f`` lies above that threshold.
        """
        raise NotImplementedError

    def log_threshold_density(self, y: Array, f: Array) -> Array:
        """Return the log-density of that threshold, up to a constant."""
        raise NotImplementedError

    def chance(self, y: Array, center: Array, std: Array, above: bool) -> Array:
        """Return :meth:`tail`, averaged over the Gaussian."""
        y, center, std = np.broadcast_arrays(y, center, std)
        (middle, width), result = self.threshold(y), np.empty(y.shape)
        # Integrate over the narrower of the Gaussian and the threshold, so the other is smooth.
        some = std <= width
        f = center[some, None] + std[some, None] * STANDARD_NODES
        result[some] = self.at(np.s_[some, None]).tail(y[some, None], f, above) @ STANDARD_WEIGHTS
        some = ~some
        f = middle[some, None] + width[some, None] * STANDARD_NODES
        densities = self.at(np.s_[some, None]).log_threshold_density(y[some, None], f)
        weights, _ = normalised(FINE[1] + densities)
        gaps = (center[some, None] - f) / std[some, None]
        result[some] = np.einsum("rn,rn->r", weights, ndtr(gaps if above else -gaps))
        return np.clip(result, 0, 1)

    def _excess(self, y: Array, center: Array, std: Array, upward: bool) -> Array:
        """Return the normal score of the tail probability from ``y`` upward, or downward."""
        is_sure = y <= 0 if upward else y >= self.largest
        edge = np.clip(y - upward, 0, self.largest - 1)
        chances = np.maximum(self.chance(edge, center, std, upward), 1e-300)
        return -ndtri(np.where(is_sure, 1, chances))

    def surprise(self, y: Array, center: Array, std: Array) -> Array:
        """Return the least ``width`` whose :meth:`interval` holds the target."""
        high, low = (self._excess(y, center, std, upward) for upward in (True, False))
        return np.maximum(np.maximum(high, low), 0)

    def interval(self, center: Array, std: Array, width: Array | float) -> tuple[Array, Array]:
        """Return the least and the largest target whose :meth:`surprise` is at most ``width``."""
        # A calibrated width equals some target's surprise exactly, so allow for rounding.
        width = np.broadcast_to(width + 1e-9, center.shape)

        def last(upward: bool) -> Array:
            """Find the last target that is not too high, or the last that is too low."""
            low, high = np.full(len(center), upward - 1.0), np.full(len(center), self.largest + 1)
            trial = np.floor(np.minimum(self.mean(center, 0 * std), self.largest))
            while len(rows := np.flatnonzero(high - low > 1)):
                excess = self.at(rows)._excess(trial[rows], center[rows], std[rows], upward)
                holds = (excess <= width[rows]) == upward
                low[rows[holds]], high[rows[~holds]] = trial[rows[holds]], trial[rows[~holds]]
                trial = np.minimum(np.floor((low + high) / 2), 2 * low + 2)
            return low

        return last(False) + 1, last(True)

    def enclosing(self, low: Array, high: Array, prediction: Array) -> tuple[Array, Array]:
        """Return the ends unchanged, as integers: an expected count need not lie between them."""
        return low, high
