"""The chance that a task has a level and a scale of its own, however far from the past ones.

Both are integrated out under nearly flat priors, so the task's rows alone decide them. A discrete
target has no scale, and its stranger is just a wide Gaussian prior.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit, gammaln, ndtri, softmax, stdtrit

from sklearn_meta._model.latent import TINY, Latent, side_by_side
from sklearn_meta._model.posterior import Batch, Posterior, Solution
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array

if TYPE_CHECKING:
    from sklearn_meta._model.priors import Component, Prior

# The constant's variance in a stranger's component, which is as good as flat on centred targets.
LEVEL_VARIANCE = 1e4
# A smaller share is taken as none, so that ordinary tasks pay nothing when they predict.
LEAST_SHARE = 1e-3
# The width of the prior on the logarithm of the noise's standard deviation.
_SCALE_WIDTH = 2.0
# In standard deviations of the past targets, and in nats.
_FAR_LEVEL, _CLOSED = 3.0, 1e100


def _log_cauchy(values: Array, width: Array | float) -> Array:
    return np.log(width / np.pi) - 2 * np.log(np.hypot(width, values))


class StrangeSolution(Frozen, tag="strange_solution"):
    """The ``share`` of that chance in a posterior, and its solution around a task's ``level``."""

    solution: Solution
    level: Array
    share: Array

    def mixed_into(self, ordinary: Latent, prior: "Prior", query: Batch) -> Latent:
        """Add its predictions to those of the prior."""
        own = self.solution.predict(prior.for_strangers, query)
        return ordinary.mixed_with(replace(own, means=own.means + self.level), self.share)


@dataclass(frozen=True, eq=False)
class StrangePosterior:
    """A posterior on centred targets, and each member's noise and log density at its own scale.

    The ``share`` follows from the ``log_odds`` against the ordinary posterior.
    """

    centred: Posterior
    level: Array
    noises: Array
    log_densities: Array
    log_odds: Array
    share: Array

    def solve(self) -> StrangeSolution:
        """Keep only what predictions need."""
        shares = softmax(self.log_densities, axis=-1)
        solution = replace(self.centred.solve(), shares=shares, noises=self.noises)
        return StrangeSolution(solution, self.level, self.share)

    def mixed_into(self, ordinary: Latent) -> Latent:
        """Add its leave-one-out predictions, at the scale and share that all the rows gave."""
        own = self.centred.leave_one_out()
        scale = (self.noises / self.centred.prior.by_member("noises"))[..., None, :]
        shares = softmax(self.log_densities, axis=-1)[..., None, :]
        left_out = Latent(
            own.means + self.level, shares, scale * own.noises, lambda: scale * own.variances()
        )
        return ordinary.mixed_with(left_out, self.share)


class HeavyTail(Frozen, tag="stranger"):
    """Components whose weights add up to that chance, and a typical past task's ``noise``.

    The first is a task like the past ones, but for its level. The second has any scale, and gives
    only the shape of a function and the ratios of the noise to it. It is closed to a task at an
    ordinary level whose rows spread less than ``least_spread`` around the prior mean.
    """

    components: tuple["Component", ...]
    noise: float
    least_spread: float = 0.0

    def condition(self, ordinary: Posterior, y: Array) -> StrangePosterior | None:
        """Adapt to the same rows and labels, and weigh the two; or say that there is no need."""
        prior = ordinary.prior.for_strangers
        weights = prior.by_member("weights")
        against = ordinary.log_density() + np.log1p(-weights.sum())
        if not prior.likelihood.is_discrete:
            found = self._at_own_level(ordinary, y)
        elif against.min() > np.log(weights.sum() / LEAST_SHARE):  # No probability exceeds one.
            return None
        else:
            own = prior.posterior(ordinary.support, y, ordinary.counts, ordinary.dropped)
            found = own, np.zeros(1), np.ones(1), own.log_density()[..., None]
        odds = np.logaddexp.reduce(found[-1], axis=-1) - against
        share = expit(odds)[..., None, None]
        return StrangePosterior(*found, odds, share * (share >= LEAST_SHARE))

    def _at_own_level(self, ordinary: Posterior, y: Array) -> tuple[Posterior, Array, Array, Array]:
        prior, support, dropped = ordinary.prior.for_strangers, ordinary.support, ordinary.dropped
        shifted, scaled = self.components
        # Centring costs no digits, and suits the second, whose scale may be tiny.
        residuals = y - (support.design @ scaled.mean).reshape(y.shape)
        weights = np.broadcast_to(ordinary.roots**2, y.shape)
        level = np.average(residuals, axis=-1, weights=weights, keepdims=True)
        centred = Posterior.of(prior, support, y - level, ordinary.counts, None, dropped)
        # The level's wide Gaussian gives way to a Cauchy density.
        of_shifted = centred.spectra[0].log_density(shifted.noises, shifted.noises, centred.n_kept)
        of_shifted += np.log(2 * np.pi * LEVEL_VARIANCE) / 2 + _log_cauchy(level, 1)
        noises, of_scaled = self._at_own_scale(centred, level)
        # Otherwise one mild outlier would pass for a scale of its own.
        gaps = y - (support.design @ shifted.mean).reshape(y.shape)
        shift = np.average(gaps, axis=-1, weights=weights, keepdims=True)
        spread = np.average((gaps - shift) ** 2, axis=-1, weights=weights, keepdims=True) ** 0.5
        of_scaled -= _CLOSED * ((spread < self.least_spread) & (np.abs(shift) < _FAR_LEVEL))
        densities = side_by_side(of_shifted, of_scaled) + np.log(prior.by_member("weights"))
        return centred, level[..., None], side_by_side(shifted.noises, noises), densities

    def _at_own_scale(self, centred: Posterior, level: Array) -> tuple[Array, Array]:
        """Return the noise of each of the second component's members, and their log densities."""
        ratios, y = self.components[1].noises, centred.y
        squares, log_dets = centred.spectra[1].squares_and_log_dets(ratios)
        degrees = centred.n_kept - np.ones_like(level)
        # Equal labels come from rounding or a floor, and are no evidence of a tiny scale.
        if (n_ties := centred.support.n_ties) is None:
            kept = y if centred.dropped is None else np.where(centred.dropped, np.nan, y)
            n_ties = degrees - np.sum(np.diff(np.sort(kept)) > 0, axis=-1, keepdims=True)
        squares = np.maximum(squares, np.maximum(n_ties * self.noise, TINY))
        has_scale, degrees = degrees >= 1, np.maximum(degrees, 1)
        noises = np.where(has_scale, squares / degrees, self.noise)
        of_scale = _log_cauchy(np.log(noises / self.noise) / 2, _SCALE_WIDTH) - np.log(2)
        of_shape = gammaln(degrees / 2) - degrees / 2 * np.log(np.pi * squares)
        of_level = _log_cauchy(level, np.sqrt(1 + noises))
        of_level += (np.log(LEVEL_VARIANCE / ratios) - log_dets) / 2
        # A Gaussian stands for Student's distribution, and has the same 90% interval.
        widening = np.where(has_scale, stdtrit(degrees, 0.95) / ndtri(0.95), 1)
        return noises * widening**2, of_level + has_scale * (of_scale + of_shape)
