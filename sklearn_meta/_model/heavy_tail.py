"""The heavy-tailed components: a task may have a level and a scale unlike any past one's.

Both are integrated out under nearly flat priors, so the task's rows alone decide them. Pseudo-
targets have no scale, so for them the heavy tail is just one wide Gaussian.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, gammaln, ndtri, softmax, stdtrit

from sklearn_meta._model.latent import TINY, Latent, side_by_side
from sklearn_meta._model.posterior import Posterior
from sklearn_meta._model.priors import HeavyTail
from sklearn_meta._model.solution import Solution
from sklearn_meta._utils.typing import Array

# The constant's variance in those components, which is as good as flat on centred targets.
LEVEL_VARIANCE = 1e4
# This much is taken off every share, so that ordinary tasks pay nothing when they predict.
LEAST_SHARE = 1e-3
# The width of the prior on the logarithm of the noise's standard deviation.
_SCALE_WIDTH = 2.0


def log_cauchy(values: Array, width: Array | float) -> Array:
    """Return the log density of a centred Cauchy distribution."""
    return np.log(width / np.pi) - 2 * np.log(np.hypot(width, values))


@dataclass(frozen=True, eq=False)
class HeavyTailSolution:
    """Their solution for targets less a ``level``, and each member's noise and log density.

    The ``share`` of the posterior follows from the ``log_odds`` against the ordinary components.
    """

    centred: Solution
    level: Array
    noises: Array
    log_densities: Array
    log_odds: Array
    share: Array

    @classmethod
    def of(cls, ordinary: Solution, y: Array) -> "HeavyTailSolution | None":
        """Solve for the same rows and targets, unless the share is sure to be negligible."""
        prior = ordinary.prior.of_heavy_tail
        weights = prior.by_member("weights")
        against = ordinary.log_evidence() + np.log1p(-weights.sum())
        if not ordinary.is_approximate:
            found = _at_own_level(ordinary, y)
        elif against.min() > np.log(weights.sum() / LEAST_SHARE):  # No probability exceeds one.
            return None
        else:
            own = Solution.of(prior, ordinary.batch, y, ordinary.dropped)
            found = own, np.zeros(1), np.ones(1), own.log_evidence()[..., None]
        odds = np.logaddexp.reduce(found[-1], axis=-1) - against
        share = np.maximum(expit(odds) - LEAST_SHARE, 0) / (1 - LEAST_SHARE)
        # A trace of the ordinary components would swamp the variance of a task with a tiny scale.
        return cls(*found, odds, np.interp(share, [0, 0.99, 1 - LEAST_SHARE], [0, 0.99, 1]))

    def posterior(self, with_covariance: bool) -> Posterior:
        """Return the posterior under these components alone."""
        shares = softmax(self.log_densities, axis=-1)
        return self.centred.posterior(with_covariance, shares, self.noises).shifted(self.level)

    def left_out(self) -> Latent:
        """Return leave-one-out predictions, at the scale and the shares that all rows gave."""
        own = self.centred.left_out()
        scale = (self.noises / self.centred.prior.by_member("noises"))[..., None, :]
        shares = softmax(self.log_densities, axis=-1)[..., None, :]
        means = own.means + self.level[..., None]
        return Latent(means, shares, scale * own.noises, lambda: scale * own.variances())


def _at_own_level(ordinary: Solution, y: Array) -> tuple[Solution, Array, Array, Array]:
    prior, batch, tail = ordinary.prior.of_heavy_tail, ordinary.batch, ordinary.prior.heavy_tail
    assert tail is not None
    shifted, scaled = tail.components
    # Centring costs no digits, and suits the second component, whose scale may be tiny.
    weights = np.broadcast_to(ordinary.sqrt_weights**2, y.shape)
    level = np.average(y - batch.combination(scaled.mean), -1, weights, keepdims=True)
    centred = Solution.of(prior, batch, y - level, ordinary.dropped)

    # The level's wide Gaussian gives way to a Cauchy density.
    of_shifted = centred.spectra[0].log_density(shifted.noises, shifted.noises, centred.n_kept)
    of_shifted += np.log(2 * np.pi * LEVEL_VARIANCE) / 2 + log_cauchy(level, 1)
    noises, of_scaled = _at_own_scale(tail, centred, level)
    densities = side_by_side(of_shifted, of_scaled) + np.log(prior.by_member("weights"))
    return centred, level, side_by_side(shifted.noises, noises), densities


def _at_own_scale(tail: HeavyTail, centred: Solution, level: Array) -> tuple[Array, Array]:
    """Return the noise variance and the log density of each member of the second component."""
    ratios, y = tail.components[1].noises, centred.y
    squares, log_dets = centred.spectra[1].squares_and_log_dets(ratios)
    degrees = centred.n_kept - np.ones_like(level)
    # Equal labels come from rounding or a floor, and are no evidence of a tiny scale.
    if (n_ties := centred.batch.n_ties) is None:
        kept = y if centred.dropped is None else np.where(centred.dropped > 0.5, np.nan, y)
        n_ties = degrees - np.sum(np.diff(np.sort(kept)) > 0, axis=-1, keepdims=True)
    squares = np.maximum(squares, np.maximum(np.floor(n_ties + 1e-6) * tail.noise, TINY))
    has_scale, degrees = degrees >= 1, np.maximum(degrees, 1)
    noises = np.where(has_scale, squares / degrees, tail.noise)
    of_scale = log_cauchy(np.log(noises / tail.noise) / 2, _SCALE_WIDTH) - np.log(2)
    of_shape = gammaln(degrees / 2) - degrees / 2 * np.log(np.pi * squares)
    of_level = log_cauchy(level, np.sqrt(1 + noises))
    of_level += (np.log(LEVEL_VARIANCE / ratios) - log_dets) / 2
    # A Gaussian stands for Student's distribution, and has the same 90% interval.
    widening = np.where(has_scale, stdtrit(degrees, 0.95) / ndtri(0.95), 1)
    return noises * widening**2, of_level + has_scale * (of_scale + of_shape)
