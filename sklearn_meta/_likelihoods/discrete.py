"""Whole-numbered targets, and their intervals."""

from typing import Any

import numpy as np

from sklearn_meta._likelihoods.tails import WithTails, last_below, normal_score
from sklearn_meta._utils.typing import Array


class Discrete(WithTails):
    """A target of 0, 1, ... :attr:`largest`."""

    @property
    def largest(self) -> Any:
        """The largest possible target, which may depend on a row's inputs."""
        return 2.0**52

    def allows(self, y: Array) -> Array:
        """Mark the whole numbers up to the largest."""
        return (y >= 0) & (y <= self.largest) & (y % 1 == 0)

    def latent_step(self, y: Array) -> Array:
        """Return the distance to the next target."""
        return self.latent(y + 1) - self.latent(y)

    def excess(self, y: Array, center: Array, std: Array, upward: bool) -> Array:
        """Return the normal score of the probability of ``y`` or more, or of ``y`` or less."""
        is_sure = y <= 0 if upward else y >= self.largest
        edge = np.maximum(np.minimum(y - upward, self.largest - 1), 0)
        return normal_score(np.where(is_sure, 1, self.chance(edge, center, std, upward)))

    def interval(self, center: Array, std: Array, width: Array | float) -> tuple[Array, Array]:
        """Return the least and the largest target whose :meth:`surprise` is at most ``width``."""
        # A calibrated width equals some target's surprise exactly, so allow for rounding.
        widths = np.broadcast_to(width + 1e-9, center.shape)

        def last(sign: int) -> Array:
            """Find the last target that is not too high, or the last that is too low."""

            def score(rows: Array, y: Array) -> Array:
                excess = self.at(rows).excess(y, center[rows], std[rows], sign > 0)
                return sign * (np.maximum(excess, -1e300) - widths[rows])

            moved = center + sign * np.minimum(widths, 8) * std
            first = self.mean(moved, 0 * std)
            guesses = first, first + sign * self.std(moved, 0 * std, noise=True)
            ends = (np.full(len(center), end) for end in (sign / 2 - 0.5, self.largest + 1))
            return last_below(score, guesses, *ends)

        return last(-1) + 1, last(1)

    def enclosing(self, low: Array, high: Array, prediction: Array) -> tuple[Array, Array]:
        """Return the ends unchanged, as integers: an expected count need not lie between them."""
        return low, high
