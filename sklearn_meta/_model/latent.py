"""The distribution of a task's latent function at some rows, in the model's units."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from sklearn_meta._likelihoods.propagation import narrowed
from sklearn_meta._utils.typing import Array

TINY = np.finfo(np.float64).eps ** 2


def side_by_side(*blocks: Array) -> Array:
    """Join arrays along their last axis, broadcasting the others."""
    shape = np.broadcast_shapes(*(block.shape[:-1] for block in blocks))
    return np.concatenate([np.broadcast_to(b, (*shape, b.shape[-1])) for b in blocks], axis=-1)


@dataclass(frozen=True, eq=False)
class Latent:
    """A mixture of Gaussians over a task's function at some rows, each with its own noise.

    Attributes
    ----------
    means : ndarray of shape (tasks, draws, rows, members)
        Each member's mean.
    shares, noises : ndarray
        The members' weights and noise variances, which broadcast against ``means``.
    variances : callable
        Computes the members' variances of the function, which most callers never need.
    factor : callable
        Computes a factor of one member's covariance of the function, shaped (tasks, draws, rows,
        rank). Leave-one-out predictions have none.
    shared : callable
        Computes a factor of any part that is common to all tasks, which ``factor`` leaves out. Its
        argument is the distinct times of all tasks' rows, or ``None`` for just these rows.
    """

    means: Array
    shares: Array
    noises: Array
    variances: Callable[[], Array]
    factor: Callable[[int], Array] | None = None
    shared: Callable[[Array | None], Array] | None = None

    def _average(self, values: Array) -> Array:
        return np.einsum("...m,...m->...", values, self.shares)

    def mean(self) -> Array:
        """Return the mean, shaped (tasks, draws, rows)."""
        return self._average(self.means)

    def noise(self) -> Array:
        """Return the noise variance, shaped like the mean."""
        return self._average(np.broadcast_to(self.noises, self.means.shape))

    def std(self) -> Array:
        """Return the standard deviation, shaped like the mean."""
        squares = self.variances() + self.noises + (self.means - self.mean()[..., None]) ** 2
        return np.sqrt(np.maximum(self._average(squares), TINY))

    def cached(self) -> "Latent":
        """Return a copy that computes its variances only once."""
        return replace(self, variances=cache(self.variances))

    def without_noise(self) -> "Latent":
        """Return the distribution of the function itself."""
        return replace(self, noises=np.zeros(1))

    def restated(self, level: Array, scale: Array) -> "Latent":
        """Add a ``level`` to each row's mean, and scale its standard deviation."""
        mean, level, scale = self.mean()[..., None], level[..., None], scale[..., None]
        means = mean + level + scale * (self.means - mean)
        return Latent(
            means, self.shares, scale**2 * self.noises, lambda: scale**2 * self.variances()
        )

    def with_level(self, ratio: float) -> "Latent":
        """Add an intercept error, shared by all rows, of ``ratio`` times the noise variance."""
        added = np.broadcast_to(ratio * self.noises, self.means.shape)

        def factor(member: int) -> Array:
            assert self.factor is not None
            return side_by_side(self.factor(member), np.sqrt(added[..., member, None]))

        return replace(self, variances=lambda: self.variances() + added, factor=factor)

    def moments(self, with_std: bool = True, noise: bool = True) -> Array:
        """Stack the mean and, if ``with_std``, two standard deviations.

        The first always includes the noise, and the second only if ``noise`` is true.
        """
        if not with_std:
            return self.mean()[None]
        own = self.cached()
        std = own.std()
        return np.stack([own.mean(), std, std if noise else own.without_noise().std()])

    def mixed_with(self, other: "Latent", share: Array) -> "Latent":
        """Return the mixture of this one and ``other``, which gets the weight ``share``."""

        def both(own: Array, others: Array) -> Array:
            pairs = (own, self.means), (others, other.means)
            return side_by_side(*(each * np.ones(means.shape[-1]) for each, means in pairs))

        return Latent(
            side_by_side(self.means, other.means),
            both(self.shares * (1 - share), other.shares * share),
            both(self.noises, other.noises),
            lambda: both(self.variances(), other.variances()),
        )

    def factors(self) -> Iterator[Array]:
        """Yield blocks of columns that together are a factor of the function's covariance."""
        assert self.factor is not None
        yield (self.means - self.mean()[..., None]) * np.sqrt(self.shares)
        for member in range(self.means.shape[-1]):
            if (share := self.shares[..., member, None]).any():
                yield np.sqrt(share) * self.factor(member)
        if self.shared is not None:
            yield self.shared(None)

    def merged(self) -> "Latent":
        """Return the one Gaussian that has this mean and covariance."""
        if self.means.shape[-1] == 1:
            return self
        factor = narrowed(np.concatenate(list(self.factors()), axis=-1))
        mean, noise, variance = self.mean(), self.noise(), np.sum(factor**2, axis=-1, keepdims=True)
        return Latent(
            mean[..., None], np.ones(1), noise[..., None], lambda: variance, lambda _: factor
        )

    def covariance(self) -> Array:
        """Return the covariance between rows, shaped (tasks, draws, rows, rows)."""
        noise = self.noise()
        total = noise[..., None] * np.eye(noise.shape[-1])
        for factor in self.factors():
            total += factor @ factor.mT
        return total

    def sample(self, n_samples: int, random: np.random.Generator) -> Array:
        """Draw joint samples of a single task, each from one member, shaped (rows, samples)."""
        assert self.factor is not None
        ((means,),), shares = self.means, self.shares.ravel()
        noises: Any = np.broadcast_to(self.noises, self.means.shape)[0, 0]
        members = random.choice(len(shares), n_samples, p=shares / shares.sum())
        samples = means[:, members]
        for member in np.unique(members).tolist():
            factor, some = self.factor(member)[0, 0], np.flatnonzero(members == member)
            samples[:, some] += factor @ random.standard_normal((factor.shape[1], len(some)))
        if self.shared is not None:
            factor = self.shared(None)[0, 0]
            samples += factor @ random.standard_normal((factor.shape[1], n_samples))
        # The noise comes last, so that a seed gives the same functions with it and without.
        return samples + np.sqrt(noises)[:, members] * random.standard_normal(samples.shape)
