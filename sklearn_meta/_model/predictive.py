"""The distribution of new targets."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import stats

from sklearn_meta._linalg import ridge
from sklearn_meta._utils.typing import Array

TINY = np.finfo(np.float64).eps ** 2


def standard_quantile(level: float, degrees: float) -> float:
    """Return a quantile in spreads from the mean, if the noise level rests on so many rows."""
    return float(stats.t.ppf(level, degrees))


@dataclass(frozen=True, eq=False)
class Predictive:
    """A mixture of Gaussians over new observations, noise included, in the model's units.

    Attributes
    ----------
    means : ndarray of shape (tasks, draws, rows, members)
        Each member's mean.
    shares : ndarray
        The members' weights, which broadcast against ``means``.
    degrees : float
        How many rows the noise level rests on; infinite if it is known.
    variances, covariances : callable
        Compute each member's, which most callers never need. Covariances have the shape
        (tasks, draws, members, rows, rows); leave-one-out predictions have none.
    """

    means: Array
    shares: Array
    degrees: float
    variances: Callable[[], Array]
    covariances: Callable[[], Array] | None = None

    def mean(self) -> Array:
        """Return the mean, shaped (tasks, draws, rows)."""
        return np.einsum("...m,...m->...", self.means, self.shares)

    def spread(self) -> Array:
        """Return the standard deviation, shaped like the mean."""
        squares = self.variances() + (self.means - self.mean()[..., None]) ** 2
        return np.sqrt(np.maximum(np.einsum("...m,...m->...", squares, self.shares), TINY))

    def quantile(self, level: float) -> Array:
        """Return a quantile of the bell curve that has this mean and spread."""
        return self.mean() + standard_quantile(level, self.degrees) * self.spread()

    def covariance(self) -> Array:
        """Return the covariance between rows, shaped (tasks, draws, rows, rows)."""
        assert self.covariances is not None
        gaps = self.means - self.mean()[..., None]
        within = (self.shares.mT[..., None] * self.covariances()).sum(axis=-3)
        return within + (gaps * self.shares) @ gaps.mT

    def sample(self, n_samples: int, random: np.random.Generator) -> Array:
        """Draw all rows together, each time from one member: (tasks, draws, rows, samples)."""
        assert self.covariances is not None
        *batch, n_rows, _ = self.means.shape
        noise = random.standard_normal((*batch, 1, n_rows, n_samples))
        each = self.means.mT[..., None] + ridge.psd_root(self.covariances()) @ noise
        chances = random.random((*batch, 1, 1, n_samples))
        member = (self.shares.mT.cumsum(axis=-2)[..., :-1, :, None] < chances).sum(axis=-3)
        return np.take_along_axis(each, member[..., None, :, :], axis=-3)[..., 0, :, :]
