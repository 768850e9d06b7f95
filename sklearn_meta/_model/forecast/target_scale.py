"""The scale on which series are forecast, and the way there from the latent function and back."""

from dataclasses import replace

import numpy as np

from sklearn_meta._likelihoods.base import GAUSSIAN, Likelihood
from sklearn_meta._model.forecast.history import History, average
from sklearn_meta._model.latent import TINY, Latent
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array

# A row counts half as much towards a series' size after this many more steps.
_HALF_LIFE = 12
# The shared trend explains at most these factors of it.
_TREND = (0.2, 5.0)


class TargetScale(Frozen, tag="target_scale"):
    """Targets as numbers: ``likelihood.restored(y, origin, unit)``, by default the model's own.

    If there is a ``typical`` size, each series is forecast relative to its own, which is the mean
    of its recent absolute targets over that of the shared trend. It is then that trend's multiple.
    """

    likelihood: Likelihood = GAUSSIAN
    origin: float = 0.0
    unit: float = 1.0
    typical: float | None = None

    def targets(self, y: Array) -> Array:
        """Return targets that are in the model's units as numbers."""
        targets = self.likelihood.restored(y, self.origin, self.unit)
        # Undoing the standardisation leaves rounding errors in the place of zeros.
        return np.where(np.abs(targets) > 1e-14 * abs(self.origin), targets, 0)

    def sizes(self, history: History, trend: Array) -> Array:
        """Return the size of each series. One of zeros alone is the smaller, the longer it is."""
        if self.typical is None:
            return np.ones_like(history.end)
        weights = history.between(0, np.inf) * 0.5 ** (history.steps_after / _HALF_LIFE)
        sizes = average(np.abs(self.targets(history.y)), weights)
        sizes /= np.clip(1 + average(trend, weights), *_TREND)
        return np.where(sizes > 1e-8 * self.typical, sizes, self.typical / history.n_steps**2)

    def relative(self, targets: Array, sizes: Array) -> Array:
        """Return numbers as the series model takes them."""
        return targets if self.typical is None else targets / sizes - 1

    def absolute(self, values: Array, sizes: Array) -> Array:
        """Undo :meth:`relative`."""
        return values if self.typical is None else (values + 1) * sizes

    def of_history(self, history: History, trend: Array) -> tuple[History, Array]:
        """Return a history as the series model takes it, and each series' size."""
        sizes = self.sizes(history, trend)
        return replace(history, y=self.relative(self.targets(history.y), sizes)), sizes

    def from_latent(self, latent: Latent) -> tuple[Array, Array]:
        """Return the expected targets, and their change for a unit of the latent function."""
        center = self.origin + self.unit * latent.mean()
        if not self.likelihood.mean_needs_std:
            return center, np.array(self.unit)
        shape, center, std = center.shape, center.ravel(), latent.std().ravel()
        mean = self.likelihood.mean(center, self.unit * std)
        slope = self.likelihood.std(center, self.unit * std, noise=False) / std
        return mean.reshape(shape), slope.reshape(shape)

    @staticmethod
    def room(history: History, sizes: Array) -> Array:
        """Return the widest margin between a forecast and an end of the targets' range."""
        return sizes / (2 * history.n_steps + 4)

    def possible(self, forecast: Array, posterior: Array, history: History, sizes: Array) -> Array:
        """Keep forecasts inside the targets' range, by a margin that shrinks as rows accrue."""
        low, high = map(np.array, self.likelihood.limits)
        if self.typical is not None:
            is_positive = (self.targets(history.y) >= 0).all(axis=-1, keepdims=True)
            low = np.where(is_positive, 0, low)
        room = self.room(history, sizes)
        margins = (np.clip(gap / 2, TINY, room) for gap in (posterior - low, high - posterior))
        return np.clip(forecast, low + next(margins), high - next(margins))

    def to_latent(
        self, latent: Latent, kept: Array, mean: Array, variance: Array, noise: Array
    ) -> tuple[Array, Array]:
        """Return the latent mean for targets of these moments, and the factor on their errors.

        Those errors also have ``kept`` times the errors of the ``latent`` distribution.
        """
        if not self.likelihood.mean_needs_std:
            return (mean - self.origin) / self.unit, np.array(1 / self.unit)
        variance = variance + (kept * latent.without_noise().std()) ** 2 + TINY
        noise = noise + kept**2 * latent.noise()
        center, std = self.likelihood.approximating(mean, variance, noise)
        given = np.sqrt(variance + self.likelihood.link_noise(noise))
        return (center - self.origin) / self.unit, std / given / self.unit
