"""The distribution of new targets, in the user's units."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from sklearn_meta._data.rows import Rows
from sklearn_meta._likelihoods.base import GAUSSIAN, Likelihood
from sklearn_meta._likelihoods.clipped import Clipped
from sklearn_meta._model.latent import Latent
from sklearn_meta._preprocessing.scaling import Scaling
from sklearn_meta._utils.memory import chunks, require_cells
from sklearn_meta._utils.typing import Array, Table

# Integrals over the function hold this many numbers for each row.
_NODES = 64
# The positions of one task's rows, and their joint distribution.
Block = tuple[Array, Latent]


def require_covariance(n_rows: int) -> None:
    """Refuse a covariance that would not fit in memory, with the copies made on the way to it."""
    remedy = "Use return_std or sample_y, or ask for fewer rows"
    require_cells(4 * n_rows**2, f"The covariance of {n_rows:,} rows", remedy)


def require_samples(n_rows: int, n_samples: int) -> None:
    """Refuse samples that would not fit in memory."""
    what = f"Drawing {n_samples:,} samples of {n_rows:,} rows"
    require_cells(4 * n_rows * n_samples, what, "Draw fewer at a time, with different seeds")


@dataclass(frozen=True, eq=False)
class Predictive:
    """A Gaussian for each row on the scale of the link, and the targets that follow from it.

    Attributes
    ----------
    likelihood : Likelihood
        The likelihood, given these rows' inputs.
    center, own_std : ndarray
        The mean and standard deviation from which the expected target is computed.
    stated : ndarray
        The standard deviation behind reported uncertainties, intervals and samples. It includes
        the noise only with ``noise``, and is wider for a task that the learner was fitted on.
    prediction : ndarray or None
        Takes the place of the mean, if given. Standard deviations are then about it, and intervals
        hold it.
    """

    scaling: Scaling
    likelihood: Likelihood
    center: Array
    own_std: Array
    stated: Array
    noise: bool
    prediction: Array | None = None

    @classmethod
    def of(
        cls,
        scaling: Scaling,
        moments: Array,
        X: Table | Rows,
        n_labelled: Array | float,
        noise: bool = True,
    ) -> "Predictive":
        """Build from :meth:`Latent.moments`, in the model's units, at the checked rows ``X``.

        Rows that are prepared already get no extra variance for gaps and rare levels.
        """
        center = scaling.y_center + scaling.y_scale * moments[0]
        if isinstance(X, Rows):
            (own_std, stated), inputs = scaling.y_scale * moments[1:], X.inputs
        else:
            own_std, stated = scaling.restore_std(moments[1:], X, n_labelled)
            inputs = scaling.inputs(X)
        if scaling.truncation is not None:
            center, share = scaling.truncation(center, own_std)
            own_std, stated = share * own_std, share * stated
        return cls(scaling, scaling.likelihood.given(inputs), center, own_std, stated, noise)

    def _in_pieces(self, method: str, *arrays: Array, **settings: bool) -> Array:
        """Apply one of the likelihood's methods to a bounded number of rows at a time."""
        arrays = np.broadcast_arrays(*arrays)
        flat, found = [each.ravel() for each in arrays], []
        rows = np.arange(len(flat[0])) % self.center.shape[-1]
        for part in chunks(len(rows), _NODES):
            function = getattr(self.likelihood.at(rows[part]), method)
            found.append(np.asarray(function(*(each[part] for each in flat), **settings)))
        return np.concatenate(found, axis=-1).reshape(*found[0].shape[:-1], *arrays[0].shape)

    @cached_property
    def _stated_center(self) -> Array:
        return self.likelihood.recentred(self.center, self.own_std, self.stated)

    def _own_mean(self) -> Array:
        return self.scaling.clip(self._in_pieces("mean", self.center, self.own_std))

    def expectations(self) -> Array:
        """Return the model's own expected targets, or the probabilities of any labels."""
        return self.scaling.clip(self._in_pieces("expectations", self.center, self.own_std))

    def _gap(self) -> Array:
        return 0 * self.center if self.prediction is None else self.prediction - self._own_mean()

    def mean(self) -> Array:
        """Return the expected targets, inside their range."""
        return self._own_mean() if self.prediction is None else self.prediction

    @property
    def _clipped(self) -> Clipped:
        limits = self.scaling.target_range or (-np.inf, np.inf)
        return Clipped(self.likelihood, self._stated_center, self.stated, self.noise, limits)

    def _own_stds(self) -> tuple[Array, Array]:
        """Return the standard deviations before and after clipping to the targets' range."""
        own = self._in_pieces("std", self._stated_center, self.stated, noise=self.noise)
        return own, own if self.scaling.target_range is None else self._clipped.std(own)

    def std(self) -> Array:
        """Return the standard deviations of the targets, inside their range."""
        own = self._own_stds()[1]
        return own if self.prediction is None else np.hypot(own, self._gap())

    def surprise(self, y: Array) -> Array:
        """Return the smallest ``width`` whose :meth:`interval` contains each target."""
        return self._in_pieces("surprise", y, self.center, self.stated)

    def interval(self, width: Array | float) -> Array:
        """Return the quantiles that correspond to ``-width`` and ``width`` of a standard normal."""
        likelihood, width = self.likelihood, np.asarray(width)
        if self.noise:
            low, high = self._in_pieces("interval", self.center, self.stated, width)
        else:
            ends = (self._stated_center + each * self.stated for each in (-width, width))
            likelihood, (low, high) = GAUSSIAN, map(likelihood.expected, ends)
        if self.prediction is not None:
            low, high = likelihood.enclosing(low, high, self.prediction)
        return self.scaling.clip(np.column_stack([low, high]))

    def _covariance_of(self, rows: Array, correlation: Array, shrunk: Array) -> Array:
        """Turn a correlation on the link's scale into a covariance of the targets."""
        if (shrunk == 1).all():
            likelihood = self.likelihood.at(rows)
            return likelihood.covariance(self._stated_center[rows], self.stated[rows], correlation)
        return self._clipped.covariance(rows, correlation, shrunk)

    def covariance(self, blocks: Iterable[Block], times: Array | None = None) -> Array:
        """Return the covariance of all rows, whose distinct ``times`` are given if they have any.

        Rows of different blocks are independent, apart from what all tasks share.
        """
        groups: list[Array] = []
        total, shared = np.zeros((len(self.center),) * 2), {}
        gap, (free, own) = self._gap(), self._own_stds()
        for rows, latent in blocks:
            latent = latent if self.noise else latent.without_noise()
            std = latent.std()[0, 0]
            total[np.ix_(rows, rows)] = latent.covariance()[0, 0] / np.outer(std, std)
            if latent.shared is not None:
                shared[len(groups)] = latent.shared(times)[0, 0] / std[:, None]
            groups.append(rows)
        if len(shared) > 1:
            owners = np.concatenate([np.full(len(each), key) for key, each in shared.items()])
            rows, factor = (
                np.concatenate([groups[k] for k in shared]),
                np.vstack([*shared.values()]),
            )
            total[np.ix_(rows, rows)] += factor @ factor.T * (owners != owners[:, None])
            groups = [rows, *(each for key, each in enumerate(groups) if key not in shared)]
        shrunk = np.divide(own, free, out=np.ones_like(own), where=own != free)
        for rows in groups:
            block = self._covariance_of(rows, total[np.ix_(rows, rows)], shrunk[rows])
            if self.prediction is not None:
                block += np.outer(gap[rows], gap[rows])
            total[np.ix_(rows, rows)] = block
        np.fill_diagonal(total, own**2 + gap**2)
        total += total.T
        total /= 2
        return total

    def sample(
        self, blocks: Iterable[Block], n_samples: int, seed: int, times: Array | None = None
    ) -> Array:
        """Return joint draws of all rows, shaped (rows, samples), as in :meth:`covariance`."""
        random, values = np.random.default_rng(seed), np.empty((len(self.center), n_samples))
        shocks = cache(lambda count: random.standard_normal((count, n_samples)))
        for rows, latent in blocks:
            latent = latent if self.noise else latent.without_noise()
            mean, std, _ = latent.moments()[:, 0, 0, :, None]
            own = replace(latent, shared=None)
            if self.likelihood.link_name is not None:  # It would magnify a mixture's tails.
                own = own.merged()
            draws = own.sample(n_samples, random)
            if latent.shared is not None:
                draws += (factor := latent.shared(times)[0, 0]) @ shocks(factor.shape[1])
            values[rows] = (draws - mean) / std
        values *= self.stated[:, None]
        values += self._stated_center[:, None]
        given = self.likelihood.with_last_axis
        values = given.draw(values, random) if self.noise else given.expected(values)
        return self.scaling.clip(values)


def expectations(
    scaling: Scaling, moments: Array, X: Table | Rows, n_labelled: Callable[[], Array | float]
) -> Array:
    """Return :meth:`Predictive.expectations`. Unless ``mean_needs_std``, means are enough."""
    if not scaling.likelihood.mean_needs_std:
        return scaling.restore(moments[0])
    return Predictive.of(scaling, moments, X, n_labelled()).expectations()
