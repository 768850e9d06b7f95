"""The chance that a task has a level and a scale of its own, however far from the past ones.

Both are integrated out under nearly flat priors, so the task's rows alone decide them.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import gammaln, logsumexp, ndtri, softmax, stdtrit

from sklearn_meta._model.posterior import Batch, Posterior, Solution
from sklearn_meta._model.predictive import TINY, Predictive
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


def _log_cauchy(values: Array, width: Array | float) -> Array:
    return np.log(width / np.pi) - 2 * np.log(np.hypot(width, values))


class StrangeSolution(Frozen, tag="strange_solution"):
    """The ``share`` of that chance in a posterior, and its solution around a task's ``level``."""

    solution: Solution
    level: Array
    share: Array

    def mixed_into(self, ordinary: Predictive, prior: "Prior", query: Batch) -> Predictive:
        """Add its predictions to those of the prior."""
        own = self.solution.predict(prior.for_strangers, query)
        return ordinary.mixed_with(replace(own, means=own.means + self.level), self.share)


@dataclass(frozen=True, eq=False)
class StrangePosterior:
    """A posterior on centred targets, and each member's noise and log density at its own scale."""

    centred: Posterior
    level: Array
    noises: Array
    log_densities: Array
    share: Array

    def log_density(self) -> Array:
        """Return what compares with :meth:`Posterior.log_density`."""
        return logsumexp(self.log_densities, axis=-1)

    def solve(self) -> StrangeSolution:
        """Keep only what predictions need."""
        shares = softmax(self.log_densities, axis=-1)
        solution = replace(self.centred.solve(), shares=shares, noises=self.noises)
        return StrangeSolution(solution, self.level, self.share)

    def mixed_into(self, ordinary: Predictive) -> Predictive:
        """Add its leave-one-out predictions, at the scale and share that all the rows gave."""
        own = self.centred.leave_one_out()
        scale = (self.noises / self.centred.prior.by_member("noises"))[..., None, :]
        shares = softmax(self.log_densities, axis=-1)[..., None, :]
        left_out = Predictive(
            own.means + self.level, shares, scale * own.noises, lambda: scale * own.variances()
        )
        return ordinary.mixed_with(left_out, self.share)


class Stranger(Frozen, tag="stranger"):
    """The ``weight`` of that chance, and a typical past task's ``noise``.

    ``component`` gives the shape of a function, and the ratios of the noise to it.
    """

    component: "Component"
    weight: float
    noise: float

    def condition(self, ordinary: Posterior) -> StrangePosterior:
        """Adapt to the same rows, and weigh the two against each other."""
        prior, support, y = ordinary.prior.for_strangers, ordinary.support, ordinary.y
        weights = np.broadcast_to(ordinary.roots**2, y.shape)
        residuals = y - (support.design @ self.component.mean).reshape(y.shape)
        level = np.average(residuals, axis=-1, weights=weights, keepdims=True)
        centred = Posterior.of(prior, support, y - level, ordinary.counts, None, ordinary.dropped)

        (spectrum,), ratios = centred.spectra, self.component.noises
        squares, log_dets = spectrum.squares_and_log_dets(ratios)
        degrees = centred.n_kept - np.ones_like(level)
        # Equal labels come from rounding or a floor, and are no evidence of a tiny scale.
        ordered = np.sort(y if ordinary.dropped is None else np.where(ordinary.dropped, np.nan, y))
        n_ties = degrees - np.sum(np.diff(ordered) > 0, axis=-1, keepdims=True)
        squares = np.maximum(squares, np.maximum(n_ties * self.noise, TINY))
        has_scale, degrees = degrees >= 1, np.maximum(degrees, 1)
        noises = np.where(has_scale, squares / degrees, self.noise)
        of_scale = _log_cauchy(np.log(noises / self.noise) / 2, _SCALE_WIDTH) - np.log(2)
        of_shape = gammaln(degrees / 2) - degrees / 2 * np.log(np.pi * squares)
        of_level = _log_cauchy(level, np.sqrt(1 + noises))
        of_level += (np.log(LEVEL_VARIANCE / ratios) - log_dets) / 2
        densities = of_level + has_scale * (of_scale + of_shape) + np.log(self.component.weights)
        # A Gaussian stands for Student's distribution, and has the same 90% interval.
        noises = noises * np.where(has_scale, stdtrit(degrees, 0.95) / ndtri(0.95), 1) ** 2

        odds = logsumexp(densities, axis=-1) - ordinary.log_density()
        share = np.exp(-np.logaddexp(0, np.log(1 / self.weight - 1) - odds))[..., None, None]
        share *= share >= LEAST_SHARE
        return StrangePosterior(centred, level[..., None], noises, densities, share)
