"""Tail probabilities of a target whose function is Gaussian, and the search for its quantiles."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr, ndtri

from sklearn_meta._likelihoods.non_gaussian import NonGaussian
from sklearn_meta._likelihoods.quadrature import FINE, STANDARD_NODES, STANDARD_WEIGHTS, normalised
from sklearn_meta._utils.typing import Array

# A search that has taken this many secant steps goes on by bisection.
_SECANT_STEPS = 10


def normal_score(chances: Array) -> Array:
    """Return the points beyond which a standard normal has these probabilities."""
    return -ndtri(np.maximum(chances, 1e-300))


def last_below(
    score: Callable[[Array, Array], Array], guesses: tuple[Array, Array], low: Array, high: Array
) -> Array:
    """Find each row's last whole number at which ``score(rows, numbers)`` is at most zero.

    The score increases. It counts as negative at ``low``, and as positive at ``high``.
    """
    low, high, trial, step = low.copy(), high.copy(), guesses[0].copy(), 0
    before = np.full((2, len(low)), np.nan)
    while len(rows := np.flatnonzero(high - low > 1)):
        at = np.clip(np.floor(trial[rows]), low[rows] + 1, high[rows] - 1)
        found, (earlier, then) = score(rows, at), before[:, rows]
        low[rows[found <= 0]], high[rows[~(found <= 0)]] = at[found <= 0], at[~(found <= 0)]
        with np.errstate(all="ignore"):
            secant = at - found * (at - earlier) / (found - then) if step else guesses[1][rows]
        is_inside = (low[rows] <= secant) & (secant <= high[rows]) & (step < _SECANT_STEPS)
        middle = np.minimum((low + high)[rows] / 2, 2 * low[rows] + 2)
        trial[rows], before[:, rows] = np.where(is_inside, secant, middle), (at, found)
        step += 1
    return low


class WithTails(NonGaussian):
    """A likelihood under which a larger ``f`` makes every large target more likely."""

    def tail(self, y: Array, f: Array, above: bool) -> Array:
        """Return the probability of a target above ``y``, or else of one up to ``y``."""
        raise NotImplementedError

    def threshold(self, y: Array) -> tuple[Array, Array]:
        """Return, at least roughly, the mean and standard deviation of a random threshold.

        The target exceeds ``y`` exactly if ``f`` lies above that threshold.
        """
        raise NotImplementedError

    def log_threshold_density(self, y: Array, f: Array) -> Array:
        """Return the log-density of that threshold, up to a constant."""
        raise NotImplementedError

    def chance(self, y: Array, center: Array, std: Array, above: bool) -> Array:
        """Return :meth:`tail`, averaged over the Gaussian."""
        y, center, std = np.broadcast_arrays(y, center, np.sqrt(std**2 + self.row_variance))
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

    def excess(self, y: Array, center: Array, std: Array, upward: bool) -> Array:
        """Return the normal score of the probability of ``y`` or more, or of ``y`` or less."""
        raise NotImplementedError

    def surprise(self, y: Array, center: Array, std: Array) -> Array:
        """Return the least ``width`` whose :meth:`interval` holds the target."""
        high, low = (self.excess(y, center, std, upward) for upward in (True, False))
        return np.maximum(np.maximum(high, low), 0)
