"""The distribution of new targets, in the user's units."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from sklearn_meta._model.latent import Latent
from sklearn_meta._preprocessing.scaling import Scaling
from sklearn_meta._utils.memory import chunks, require_cells
from sklearn_meta._utils.typing import Array, Table

# Integrals over the function hold this many numbers for each row.
_NODES = 64
# The positions of one task's rows, and a distribution that gives their dependence.
Block = tuple[Array, Latent]


def require_one_spread(return_std: bool, return_cov: bool, n_rows: int) -> None:
    """Refuse both, and a covariance that would not fit with the copies made on the way to it."""
    if return_std and return_cov:
        raise ValueError(
            "Expected at most one of return_std and return_cov, got both. The standard deviations "
            "are the roots of the covariance's diagonal."
        )
    remedy = "Use return_std or sample_y, or ask for fewer rows"
    require_cells(4 * n_rows**2 * bool(return_cov), f"The covariance of {n_rows:,} rows", remedy)


def require_roots(n_rows: int, width: int) -> None:
    """Refuse to hold a task's rows all at once, with so many features, if they would not fit."""
    require_cells(16 * n_rows * width, f"Treating {n_rows:,} rows jointly", "Ask for fewer")


def require_samples(n_rows: int, n_samples: int) -> None:
    """Refuse samples likewise."""
    what = f"Drawing {n_samples:,} samples of {n_rows:,} rows"
    require_cells(4 * n_rows * n_samples, what, "Draw fewer at a time, with different seeds")


@dataclass(frozen=True, eq=False)
class Predictive:
    """A Gaussian for each row on the scale of the link, and the targets that follow from it.

    ``center`` and ``spread`` give the mean. All else uses the ``stated`` spread, which leaves the
    noise out unless ``noise``, and is wider for a past task. A ``prediction`` that was made
    otherwise takes the mean's place: spreads are then about it, and intervals hold it.
    """

    scaling: Scaling
    center: Array
    spread: Array
    stated: Array
    noise: bool
    prediction: Array | None = None

    @classmethod
    def of(
        cls,
        scaling: Scaling,
        moments: Array,
        X: Table,
        n_labelled: Array | float,
        noise: bool = True,
    ) -> "Predictive":
        """Restore :meth:`Latent.moments` at the rows of checked features."""
        center = scaling.y_center + scaling.y_scale * moments[0]
        spread, stated = scaling.restore_spread(moments[1:], X, n_labelled)
        if scaling.ceiling is not None:
            center, share = scaling.ceiling(center, spread)
            spread, stated = share * spread, share * stated
        return cls(scaling, center, spread, stated, noise)

    def _in_pieces(self, method: str, *arrays: Array, **settings: bool) -> Array:
        """Apply one of the likelihood's methods to a bounded number of rows at a time."""
        function, arrays = getattr(self.scaling.likelihood, method), np.broadcast_arrays(*arrays)
        flat = [each.ravel() for each in arrays]
        parts = chunks(len(flat[0]), _NODES if self.scaling.likelihood.is_discrete else 1)
        found = [np.asarray(function(*(each[p] for each in flat), **settings)) for p in parts]
        return np.concatenate(found, axis=-1).reshape(*found[0].shape[:-1], *arrays[0].shape)

    @property
    def _stated_center(self) -> Array:
        return self.scaling.likelihood.recentred(self.center, self.spread, self.stated)

    def _own_mean(self) -> Array:
        return self.scaling.clip(self._in_pieces("mean", self.center, self.spread))

    def _gap(self) -> Array:
        return 0 * self.center if self.prediction is None else self.prediction - self._own_mean()

    def mean(self) -> Array:
        """Return the expected targets, inside their range."""
        return self._own_mean() if self.prediction is None else self.prediction

    def std(self) -> Array:
        """Return their standard deviations."""
        own = self._in_pieces("std", self._stated_center, self.stated, noise=self.noise)
        return own if self.prediction is None else np.hypot(own, self._gap())

    def surprise(self, y: Array) -> Array:
        """Return the least width whose interval holds each target."""
        return self._in_pieces("surprise", y, self.center, self.stated)

    def interval(self, width: Array | float) -> Array:
        """Return the lower and upper ends that ``width`` standard normal deviations stand for."""
        low, high = self._in_pieces("interval", self.center, self.stated, np.asarray(width))
        if self.prediction is not None and not self.scaling.likelihood.is_discrete:
            low, high = np.minimum(low, self.prediction), np.maximum(high, self.prediction)
        return self.scaling.clip(np.column_stack([low, high]))

    def covariance(self, blocks: Iterable[Block]) -> Array:
        """Return the covariance of all rows. Those of different blocks are independent."""
        total, center = np.zeros((len(self.center), len(self.center))), self._stated_center
        gap = self._gap()
        for rows, predictive in blocks:
            predictive = predictive if self.noise else predictive.without_noise()
            correlation, spread = predictive.covariance()[0, 0], predictive.spread()[0, 0]
            correlation /= np.outer(spread, spread)
            block = self.scaling.likelihood.covariance(center[rows], self.stated[rows], correlation)
            if self.prediction is not None:
                block += np.outer(gap[rows], gap[rows])
            total[np.ix_(rows, rows)] = block
        np.fill_diagonal(total, self.std() ** 2)
        total += total.T
        total /= 2
        return total

    def sample(self, blocks: Iterable[Block], n_samples: int, seed: int) -> Array:
        """Return joint draws of all rows, shaped (rows, samples)."""
        random, values = np.random.default_rng(seed), np.empty((len(self.center), n_samples))
        for rows, predictive in blocks:
            predictive = predictive if self.noise else predictive.without_noise()
            mean, spread, _ = predictive.moments()[:, 0, 0, :, None]
            values[rows] = (predictive.sample(n_samples, random) - mean) / spread
        values *= self.stated[:, None]
        values += self._stated_center[:, None]
        return self.scaling.clip(self.scaling.likelihood.observe(values, self.noise, random))
