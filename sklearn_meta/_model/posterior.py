"""The stored posteriors of some tasks, and prediction from them.

A posterior is a mixture of Gaussians over the coefficients of the prior's basis. Under an exact
kernel, the kernel's values at a task's labelled rows extend that basis. The first axis of every
array runs over tasks, or over each task's draws in turn.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_meta._linalg.ridge import clipped_sqrt
from sklearn_meta._model.batch import Batch
from sklearn_meta._model.chunks import ByTask, Ragged
from sklearn_meta._model.forecast.history import History
from sklearn_meta._model.latent import Latent
from sklearn_meta._model.priors import Prior
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.memory import require_gram
from sklearn_meta._utils.typing import Array, Matrix


def _by_task(values: Array, shape: tuple[int, ...], n_axes: int) -> Array:
    """Broadcast the axes before the last ``n_axes`` to (tasks, draws), and join those two."""
    own = values.shape[values.ndim - n_axes :]
    if values.shape != shape + own:
        values = np.broadcast_to(values, shape + own)
    return values.reshape(shape[0] * shape[1], *own)


def _block_diagonal(blocks: Sequence[Array]) -> Array:
    """Join stacks of matrices along the diagonal."""
    if len(blocks) == 1:
        return blocks[0]
    corners = np.cumsum([(0, 0), *(each.shape[1:] for each in blocks)], axis=0)
    joined = np.zeros((len(blocks[0]), *corners[-1]))
    for block, (top, left), (bottom, right) in zip(blocks, corners, corners[1:], strict=False):
        joined[:, top:bottom, left:right] = block
    return joined


class Support(Frozen, tag="exact_support"):
    """The labelled rows that an exact kernel needs: task ``t`` has ``X[index[t]]``."""

    X: Matrix
    index: Array

    def take(self, tasks: Array) -> "Support":
        """Return some of the tasks, by position."""
        return Support(self.X, self.index[tasks])


class Covariance(ByTask, tag="covariance"):
    """Each member's noise variance, and its covariance as a low-rank correction of the prior's.

    Attributes
    ----------
    noises : ndarray of shape (n_tasks, n_members)
        The noise variances.
    scales : ndarray of shape (n_tasks, n_members, n_components)
        Before the correction, a member's covariance is the components' weighted by these.
    terms : Ragged
        Each task's directions, and a row of weights for each, with an entry for every member. The
        directions' weighted outer products are the correction.
    """

    noises: Array
    scales: Array
    terms: Ragged

    @classmethod
    def of(
        cls,
        shape: tuple[int, ...],
        noises: Array,
        penalties: Array,
        directions: Sequence[Array],
        gains: Sequence[Array],
    ) -> "Covariance":
        """Build from each component's directions, and its members' gains along them."""
        scales, counts = _by_task(noises / penalties, shape, 1), [g.shape[-1] for g in gains]
        weights = -_block_diagonal([_by_task(each, shape, 2) for each in gains]) * scales[:, None]
        terms = Ragged.of(_by_task(np.concatenate(directions, axis=-2), shape, 2), weights)
        owners = np.eye(len(counts)).repeat(counts, axis=0)
        return cls(_by_task(noises, shape, 1), scales[..., None] * owners, terms)


class LatestRows(ByTask, tag="latest_rows"):
    """Each task's :class:`History`."""

    rows: Ragged
    start: Array
    n_rows: Array

    @classmethod
    def of(cls, history: History) -> "LatestRows":
        """Store the history of a batch."""
        shape = history.y.shape[:-1]
        rows = (_by_task(each, shape, 1) for each in (history.time, history.y, history.weights))
        facts = history.start, np.reshape(history.n_rows, np.shape(history.n_rows) or 1)
        ragged = Ragged.of(*rows, _by_task(history.columns, shape, 2))
        return cls(ragged, *(_by_task(each, shape, 1) for each in facts))

    def history(self, n_tasks: int) -> History:
        """Return the stored rows as a :class:`History`, with leading axes (tasks, draws)."""
        arrays = *self.rows.stacked(), self.start, self.n_rows
        return History(*(each.reshape(n_tasks, -1, *each.shape[1:]) for each in arrays))


class Posterior(ByTask, tag="posterior"):
    """The members' ``means``, shaped (tasks, members, coefficients), and their ``shares``.

    Without a ``covariance`` it knows only the function's mean, and its variances are infinite. It
    has ``latest`` rows if the prior forecasts and the tasks have labelled rows.
    """

    means: Array
    shares: Array
    covariance: Covariance | None = None
    latest: LatestRows | None = None
    support: Support | None = None

    @classmethod
    def of(cls, means: Array, shares: Array) -> "Posterior":
        """Build from arrays with the leading axes (tasks, draws)."""
        return cls(_by_task(means, means.shape[:2], 2), _by_task(shares, means.shape[:2], 1))

    @property
    def shapes(self) -> Array:
        """A key for each task's array shapes; tasks with equal keys can be predicted together."""
        shapes = np.zeros(len(self.means), dtype=np.int64)
        shapes += 0 if self.covariance is None else self.covariance.terms.sizes << 16
        return shapes + (0 if self.latest is None else self.latest.rows.sizes)

    def without_covariance(self) -> "Posterior":
        """Return a copy without the covariance, which is enough to predict means."""
        return Posterior(self.means, self.shares, None, self.latest, self.support)

    def shifted(self, level: Array | float) -> "Posterior":
        """Add each task's ``level`` to the coefficient of the constant, which comes first."""
        constant = np.eye(1, self.means.shape[-1])
        return replace(self, means=self.means + np.reshape(level, (-1, 1, 1)) * constant)

    def restated(self, scale: Array | float, mean: Array | None = None) -> "Posterior":
        """Scale each task's standard deviation, and move its mean to any given coefficients."""
        own, scale = self.shares[:, None] @ self.means, np.reshape(scale, (-1, 1, 1))
        if (covariance := self.covariance) is not None:
            directions, weights = covariance.terms.stacked()
            noises, scales = scale[:, 0] ** 2 * covariance.noises, scale**2 * covariance.scales
            covariance = Covariance(noises, scales, Ragged.of(directions, scale**2 * weights))
        means = (own if mean is None else mean) + scale * (self.means - own)
        return replace(self, means=means, covariance=covariance)

    def mixed_with(self, other: "Posterior", share: Array) -> "Posterior":
        """Append the members of ``other``, which get the weight ``share`` in each task."""
        shares = np.hstack([self.shares * (1 - share[:, None]), other.shares * share[:, None]])
        means, first, second = (
            np.hstack([self.means, other.means]),
            self.covariance,
            other.covariance,
        )
        if first is None or second is None:
            return Posterior(means, shares)
        directions, weights = zip(first.terms.stacked(), second.terms.stacked(), strict=True)
        covariance = Covariance(
            np.hstack([first.noises, second.noises]),
            _block_diagonal([first.scales, second.scales]),
            Ragged.of(np.hstack(directions), _block_diagonal(weights)),
        )
        return Posterior(means, shares, covariance)

    def merged(self, prior: Prior) -> "Posterior":
        """Replace the members by one Gaussian, which gives every row the same mean and variance.

        All tasks can then be stored together, in at most ``width ** 2`` numbers each.
        """
        covariance, shares, width = self.covariance, self.shares[:, None], self.means.shape[-1]
        merged = Posterior(shares @ self.means, np.ones((len(shares), 1)), None, self.latest)
        if covariance is None:
            return merged
        directions, weights = covariance.terms.stacked()
        weights = weights @ shares.mT
        if shares.shape[-1] > 1:
            directions = np.hstack([directions, self.means - merged.means])
            weights = np.hstack([weights, shares.mT])
        if directions.shape[1] > width:
            values, vectors = np.linalg.eigh((directions * weights).mT @ directions)
            directions, weights = vectors.mT, values[..., None]
        scales = np.zeros((len(shares), 1, len(prior.all_components)))
        scales[..., : covariance.scales.shape[-1]] = shares @ covariance.scales
        noises = np.einsum("tgm,tm->tg", shares, covariance.noises)
        return replace(
            merged, covariance=Covariance(noises, scales, Ragged.of(directions, weights))
        )

    def predict(self, prior: Prior, query: Batch) -> Latent:
        """Return the distribution at each task's rows, under the prior that this came from."""
        n_tasks, covariance = len(query.index), self.covariance

        def by_draw(values: Array) -> Array:
            return values.reshape(n_tasks, len(values) // n_tasks, *values.shape[1:])

        values = _Values(prior, query, self.support)
        means, shares = values.times(by_draw(self.means)), by_draw(self.shares)[..., None, :]
        if covariance is None:
            latent = Latent(means, shares, np.zeros(1), lambda: np.full(means.shape, np.inf))
        else:
            scales, (directions, weights) = by_draw(covariance.scales), covariance.terms.stacked()
            directions, weights = by_draw(directions), by_draw(weights)

            def variances() -> Array:
                correction = values.times(directions) ** 2 @ weights
                return np.maximum(values.prior_variances(scales) + correction, 0)

            def factor(member: int) -> Array:
                return values.factor(scales[..., member, :], directions, weights[..., member])

            noises = prior.likelihood.link_noise(by_draw(covariance.noises)[..., None, :])
            latent = Latent(means, shares, noises, variances, factor)
        if prior.forecaster is None:
            return latent
        if self.latest is None:
            return prior.forecaster.without_history(latent, query.time)
        columns = query.values[query.index[..., None], prior.forecaster.columns]
        return prior.forecaster(latent, self.latest.history(n_tasks), columns, query.time)


class _Values:
    """The basis functions, and any exact kernel, evaluated at the rows to predict."""

    def __init__(self, prior: Prior, query: Batch, support: Support | None):
        self._prior, self._query, self._cross = prior, query, None
        self._design = query.design.reshape(*query.index.shape, prior.basis.width)
        if support is not None:
            index = support.index.reshape(len(query.index), -1, support.index.shape[1])
            self._cross = prior.exact_blocks(query.rows.X, query.index, support.X, index)

    def times(self, coefficients: Array) -> Array:
        """Return the function's values for each row of ``coefficients``, along a new last axis."""
        width = self._design.shape[-1]
        result = self._design @ coefficients[..., :width].mT
        return (
            result if self._cross is None else result + self._cross @ coefficients[..., width:].mT
        )

    def _scaled(self, scales: Array) -> list[tuple[Array, Any]]:
        """Pair each component's scales, along the last axis, with its factor; skip unused ones."""
        pairs = zip(np.moveaxis(scales, -1, 0), self._prior.all_components, strict=False)
        return [(scale, component.factor) for scale, component in pairs if scale.any()]

    def prior_variances(self, scales: Array) -> Any:
        """Return each member's variance at each row, before its correction."""
        prior, query, total, exact = self._prior, self._query, 0.0, np.zeros(1)
        if prior.exact_share and prior.basis.exact is not None:
            diagonal = prior.basis.exact.diagonal(query.rows.X[query.index.ravel()])
            exact = prior.exact_share * diagonal.reshape(query.index.shape)
        for scale, factor in self._scaled(scales):
            features = query.features(prior, factor)
            norms = np.einsum("...f,...f->...", features, features) + exact
            total = total + norms[..., None] * scale[..., None, :]
        return total

    def factor(self, scales: Array, directions: Array, weights: Array) -> Array:
        """Return a factor of one member's covariance at the query rows.

        It is computed over the rows or the coefficients, whichever are fewer, as a symmetric square
        root, which has no arbitrary signs.
        """
        prior, query, (n_rows, width) = self._prior, self._query, self._design.shape[-2:]
        by_rows = bool(prior.exact_share) or n_rows <= width
        if by_rows:
            require_gram(n_rows)
        loadings = self.times(directions) if by_rows else directions.mT
        total = loadings * weights[..., None, :] @ loadings.mT
        exact = prior.exact_blocks(query.rows.X, query.index, query.rows.X, query.index)
        for scale, factor in self._scaled(scales):
            own = (
                query.features(prior, factor) if by_rows else prior.features(np.eye(width), factor)
            )
            total += scale[..., None, None] * (own @ own.mT + (0 if exact is None else exact))
        return clipped_sqrt(total) if by_rows else self._design @ clipped_sqrt(total)
