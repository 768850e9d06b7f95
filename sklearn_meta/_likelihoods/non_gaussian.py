"""Likelihoods that are approximated by Gaussian sites, through expectation propagation.

Laplace's method finds the mode instead, which after a few labels that are all alike is far from
the mean. Arrays have any leading axes over tasks, then one over a task's rows.
"""

from typing import Any, ClassVar, Self

import numpy as np

from sklearn_meta._likelihoods.base import Likelihood, Sites
from sklearn_meta._likelihoods.propagation import STEP, cavities, marginals, narrowed
from sklearn_meta._likelihoods.quadrature import NEAR_MODE, normalised
from sklearn_meta._utils.typing import Array

# The floor on a site's precision, which keeps its gradient and leaves its pseudo-target finite.
LEAST_PRECISION = 1e-6
_NEWTON_STEPS, _LONGEST_STEP = 60, 3.0
_MOST_SWEEPS, _TOLERANCE = 200, 1e-5


class NonGaussian(Likelihood):
    """A likelihood whose logarithm is concave in the latent function ``f``.

    Targets stay as they are, and ``f`` is not standardised.
    """

    has_gaussian_noise = False
    # The warning to give if one of the rivals fits clearly better.
    misfit: ClassVar[str] = ""

    @property
    def rivals(self) -> tuple["NonGaussian", ...]:
        """The likelihoods to check this one against."""
        return ()

    @property
    def row_variance(self) -> float:
        """The variance of a Gaussian that each row adds to ``f`` before its target is drawn."""
        return 0.0

    @property
    def classical(self) -> Self:
        """The likelihood without a :attr:`row_variance`, as a generalised mixed model has it."""
        return self

    def log_kernel(self, y: Array, f: Array) -> Array:
        """Return the terms of the log-probability that depend on ``f``."""
        raise NotImplementedError

    def log_constant(self, y: Array) -> Array:
        """Return the terms of the log-probability that do not depend on ``f``."""
        raise NotImplementedError

    def derivatives(self, y: Array, f: Array) -> tuple[Array, Array]:
        """Return the log-probability's slope in ``f``, and minus its curvature."""
        raise NotImplementedError

    def curvature_slope(self, y: Array, f: Array) -> Array:
        """Return the slope in ``f`` of the logarithm of the curvature."""
        raise NotImplementedError

    def units(self, mean: float, std: float) -> tuple[float, float]:
        """Return an origin of 0 and a unit of 1, as the function is not standardised."""
        return 0.0, 1.0

    def standardised(self, y: Array, origin: float, unit: float) -> Array:
        """Return a copy of the targets."""
        return y.copy()

    def restored(self, y: Array, origin: float, unit: float) -> Array:
        """Return the targets."""
        return y

    def at_usual_size(self, y: Array) -> Array:
        """Rescale the targets in proportion."""
        return y * self.usual_size / np.where(self.sizes > 0, self.sizes, np.inf)

    def latent(self, y: Array) -> Array:
        """Apply the link."""
        return self.link(y)

    def link_noise(self, variance: Any) -> Any:
        """Return zero, as the noise of pseudo-targets is not that of a target."""
        return 0 * variance

    def label_noise(self, variance: Any, mean: Array) -> Array:
        """Return the inverse of the Fisher information."""
        return 1 / np.maximum(self.information(mean), np.finfo(float).eps ** 2)

    def first_sites(self, y: Array) -> Sites:
        """Return the sites of Newton's method at the linked targets."""
        return self.tangent(y, self.latent(y)).blurred(self.row_variance)

    def sites(self, y: Array, weights: Array, mean: Array, features: Array) -> tuple[Sites, Array]:
        """Run parallel, damped expectation propagation."""
        features, power = narrowed(features), np.minimum(weights, 1) + 0 * y
        sites = self.first_sites(y)
        before, change, step = 0 * y + np.inf, 0 * y, np.full((*y.shape[:-1], 1), STEP)
        for sweep in range(_MOST_SWEEPS):
            shift, variance = marginals(features, sites.targets - mean, weights * sites.precisions)
            cavity = cavities(mean + shift, variance, sites, power)
            if sweep:
                earlier, change = change, (shift - before) / np.sqrt(variance)
                # Each task stops by itself, so that its result does not depend on the others.
                step = step * (np.abs(change).max(axis=-1, keepdims=True) > _TOLERANCE * step)
                swing = np.sum(weights * earlier * (change + earlier / 2), axis=-1, keepdims=True)
                step = np.where(swing < 0, step / 2, step)
                if not step.any() or sweep == _MOST_SWEEPS - 1:
                    break
            before, sites = shift, sites.toward(self.matched(y, *cavity, power), step)
        return sites, np.sum(weights * self.log_corrections(y, sites, *cavity, power), axis=-1)

    def log_corrections(
        self, y: Array, sites: Sites, center: Array, variance: Array, power: Array | float
    ) -> Array:
        """Return each row's part of the term that :meth:`sites` gives, from its cavity."""
        power = self._power(power)
        trust, gaps = 1 + power * sites.precisions * variance, sites.targets - center
        of_site = -(np.log(trust) + power * sites.precisions * gaps**2 / trust) / 2
        of_label = self.log_probability(y, center, variance, power)
        return (of_label - of_site) / power + np.log(2 * np.pi) / 2

    def tangent(self, y: Array, f: Array) -> Sites:
        """Return the sites of Newton's method at ``f``."""
        slope, curvature = self.derivatives(y, f)
        curvature = np.maximum(curvature, LEAST_PRECISION)
        return Sites(f + slope / curvature, curvature)

    def _nodes(
        self, y: Array, center: Array, variance: Array, power: Array | float
    ) -> tuple[Array, Array]:
        """Return a quadrature rule for a Gaussian, centred on the mode of ``f`` given the target.

        The rule is the values of ``f`` and the logarithms of their weights, along a new last axis.
        """
        rough = self.tangent(y, self.latent(y))
        trust = variance * power * rough.precisions
        mode = center + (rough.targets - center) * trust / (1 + trust)
        # Bracket the mode, so that Newton's steps cannot cycle.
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
        f, variance = mode[..., None] + scale * NEAR_MODE[0], variance[..., None]
        logs = NEAR_MODE[1] + np.log(scale / np.sqrt(2 * np.pi * variance))
        return f, logs - (f - center[..., None]) ** 2 / (2 * variance)

    def _power(self, power: Array | float) -> Array | float:
        # The power of an average over a row's own term is no average, so such a row is taken whole.
        return 1.0 if self.row_variance else power

    def _tilted(
        self, y: Array, center: Array, variance: Array, power: Array | float
    ) -> tuple[Array, Array, Array]:
        """Return nodes and weights for the Gaussian times the kernel, and the log of its mass."""
        power = self._power(power)
        f, logs = self._nodes(y, center, variance + self.row_variance, power)
        kernels = self.with_last_axis.log_kernel(y[..., None], f)
        return f, *normalised(logs + np.asarray(power)[..., None] * kernels)

    def log_probability(
        self, y: Array, center: Array, variance: Array, power: Array | float = 1.0
    ) -> Array:
        """Return the log-probability of each target, averaged over a Gaussian."""
        return self._tilted(y, center, variance, power)[2] + power * self.log_constant(y)

    def matched(self, y: Array, center: Array, variance: Array, power: Array | float) -> Sites:
        """Return the sites that match the mean and variance of the Gaussian times the likelihood.

        The targets' likelihoods are raised to ``power``, and so are the sites.
        """
        f, weights, _ = self._tilted(y, center, variance, power)
        mean = np.einsum("...n,...n->...", weights, f)
        gaps, slopes = f - mean[..., None], self.with_last_axis.derivatives(y[..., None], f)[0]
        # By Stein's identity a site is the regression of the slope on f. The usual difference of
        # two precisions would cancel.
        pairs = (gaps, slopes), (gaps, gaps)
        cross, squares = (np.einsum("...n,...n,...n->...", weights, *pair) for pair in pairs)
        precisions = np.maximum(-cross / squares, LEAST_PRECISION)
        targets = mean + np.einsum("...n,...n->...", weights, slopes) / precisions
        return Sites(targets, precisions).blurred(self.row_variance)
