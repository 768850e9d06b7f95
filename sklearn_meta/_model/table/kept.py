"""The posteriors that a table estimator keeps: enough for each row's mean, and perhaps its spread.

A mixture's mean and variance at a row are linear and quadratic in the basis's values there. So
its many members collapse into one mean and one covariance of the coefficients, with no loss.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from sklearn_meta._linalg.ridge import matvec
from sklearn_meta._model.chunks import ByTask, Ragged
from sklearn_meta._model.forecast.history import History
from sklearn_meta._model.latent import Latent
from sklearn_meta._model.posterior import Batch, Solution
from sklearn_meta._model.priors import Prior
from sklearn_meta._model.refined import RefinedPrior, RefinedSolution
from sklearn_meta._model.table.batches import aligned
from sklearn_meta._utils.typing import Array

# A solution, the prior that it came from, its weight in each task, and its shift of their level.
_Weighted = tuple[Solution, Prior, Array | float, Array | float]


def _roots(prior: Prior) -> tuple[Array, ...]:
    has_stranger = prior.guard is not None and prior.guard.stranger is not None
    return prior.roots + (prior.for_strangers.roots if has_stranger else ())


def most_cells(prior: Prior, sizes: Array) -> Array:
    """Return about how many numbers the spreads of tasks of these sizes take, at most."""
    width = prior.basis.width
    return width * np.minimum(len(_roots(prior)) * (sizes + 4), width)


class Spreads(ByTask, tag="spreads"):
    """The noise, and the covariance: the components' own times ``scales``, plus ``terms``.

    Those are directions with signed weights. Where they would be as many as the features, they are
    the rows of the matrix that they add up to.
    """

    noises: Array
    scales: Array
    terms: Ragged

    def variances(self, prior: Prior, values: Array, counts: Array) -> Array:
        """Return the function's, at the basis's values for ``counts`` rows of each task."""
        total, width = np.zeros(len(values)), values.shape[1]
        for members, rows in aligned(self.terms.sizes, counts, width):
            (directions, weights), own = self.terms.stacked(members), values[rows[:, 0]]
            scores = own @ directions.mT
            scores *= own if directions.shape[1] == width else scores
            total[rows[:, 0]] = matvec(scores, weights)
        for root, scales in zip(_roots(prior), self.scales.T, strict=True):
            if scales.any():
                total += np.repeat(scales, counts) * np.sum((values @ root) ** 2, axis=1)
        return np.maximum(total, 0)


def _members(prior: Prior, parts: Sequence[_Weighted]) -> Iterator[tuple[Array, ...]]:
    """Yield each component's loadings and gains, and its members' means and other figures."""
    count, constant = len(parts[0][0].fits[0].gains), np.eye(prior.basis.width, 1)
    for solution, own, weight, level in parts:
        by_member = solution.shares * weight, solution.noises, solution.noises / solution.penalties
        shape, start = (count, 1, solution.penalties.shape[-1]), 0
        figures = np.stack([np.broadcast_to(each, shape)[:, 0] for each in by_member])
        for component, root, fit in zip(own.components, own.roots, solution.fits, strict=True):
            loadings, gains = fit.loadings[:, 0], fit.gains[:, 0]
            means = root @ (loadings @ fit.values[:, 0]) + component.mean[:, None]
            means += constant * np.reshape(level, (-1, 1, 1))
            yield root, loadings, gains, means, *figures[..., start : start + gains.shape[-1]]
            start += gains.shape[-1]


def _collapsed(
    prior: Prior, parts: Sequence[_Weighted], spreads: bool, first_root: int = 0
) -> tuple[Array, Spreads | None]:
    components = list(_members(prior, parts))
    means, shares, noises = (np.concatenate([c[j] for c in components], -1) for j in (3, 4, 5))
    mean = matvec(means, shares)
    if not spreads:
        return mean, None
    scales, width = np.zeros((len(mean), len(_roots(prior)))), mean.shape[1]
    directions, weights = [means - mean[..., None]], [shares]
    for c, (root, loadings, gains, _, own_shares, _, own_scales) in enumerate(components):
        scales[:, first_root + c] = np.sum(own_shares * own_scales, axis=1)
        directions.append(root @ loadings)
        weights.append(-matvec(gains, own_shares * own_scales))
    terms, signed = np.concatenate(directions, axis=-1).mT, np.hstack(weights)
    if terms.shape[1] >= width:
        terms, signed = (terms.mT * signed[:, None]) @ terms, np.ones(mean.shape)
    return mean, Spreads(np.sum(shares * noises, axis=1), scales, Ragged.of(terms, signed))


def _predictive(
    prior: Prior, means: Array, spreads: Spreads | None, values: Array, counts: Array
) -> Array:
    """Return the mean, the function's variance and the noise at each row."""
    result = np.zeros((3, len(values)))
    result[0] = np.einsum("ij,ij->i", values, np.repeat(means, counts, axis=0))
    if spreads is not None:
        result[1] = spreads.variances(prior, values, counts)
        # The noise of pseudo-targets is not that of a discrete target.
        result[2] = np.repeat(spreads.noises, counts) * (not prior.likelihood.is_discrete)
    return result


def _gaussian(figures: Array) -> Latent:
    mean, variance, noise = figures[..., None]
    return Latent(mean, np.ones(1), noise, lambda: variance)


class Forecasts(ByTask, tag="forecasts"):
    """Each task's :class:`History`; and the stranger's posterior, which no forecast changes."""

    latest: Ragged
    starts: Array
    shares: Array
    means: Array
    spreads: Spreads | None

    @classmethod
    def of(cls, prior: Prior, solution: Solution, spreads: bool) -> "Forecasts":
        """Keep those of a batch of tasks."""
        assert isinstance(solution, RefinedSolution) and solution.history is not None
        history, strange = solution.history, solution.strange
        rows = (each[:, 0] for each in (history.time, history.y, history.weights, history.columns))
        count, width = len(history.y), prior.basis.width
        if strange is not None:
            parts = [(strange.solution, prior.for_strangers, 1.0, strange.level)]
            own = strange.share.ravel(), *_collapsed(prior, parts, spreads, len(prior.components))
        else:
            terms = Ragged.of(np.empty((count, 0, width)), np.empty((count, 0)))
            nothing = Spreads(np.zeros(count), np.zeros((count, len(_roots(prior)))), terms)
            own = np.zeros(count), np.zeros((count, width)), nothing if spreads else None
        return cls(Ragged.of(*rows), history.start.ravel(), *own)

    def history(self, tasks: Array, n_rows: Array) -> History:
        """Return that of tasks whose latest rows are equally many."""
        time, y, weights, columns = (each[:, None] for each in self.latest.stacked(tasks))
        start, count = (each[tasks, None, None] for each in (self.starts, n_rows))
        return History(time, y, weights, columns, start, count)


class Kept(ByTask, tag="kept"):
    """The mean of each task's coefficients on the basis, and what else predictions need."""

    means: Array
    spreads: Spreads | None = None
    forecasts: Forecasts | None = None

    @classmethod
    def of(cls, prior: Prior, solution: Solution, spreads: bool) -> "Kept":
        """Collapse the solutions of a batch of tasks."""
        parts: list[_Weighted] = [(solution, prior, 1.0, 0.0)]
        if prior.forecasts:
            return cls(*_collapsed(prior, parts, spreads), Forecasts.of(prior, solution, spreads))
        if (strange := solution.strange) is not None:
            share = strange.share[..., 0]
            own = strange.solution, prior.for_strangers, share, strange.level
            parts = [(solution, prior, 1 - share, 0.0), own]
        return cls(*_collapsed(prior, parts, spreads))

    def without_spreads(self) -> "Kept":
        """Return what the means of the function need."""
        return Kept(self.means, None, self.forecasts and replace(self.forecasts, spreads=None))

    def predict(
        self, prior: Prior, query: Batch, counts: Array, n_rows: Array | None
    ) -> Iterator[tuple[Array, Latent]]:
        """Yield some of the rows, ``counts`` of each task in turn, and their distributions.

        Without ``spreads`` only the means are right. A forecast needs the tasks' ``n_rows``.
        """
        own = _predictive(prior, self.means, self.spreads, query.values, counts)
        if (forecasts := self.forecasts) is None:
            yield query.index, _gaussian(own[:, None, None])
            return
        assert isinstance(prior, RefinedPrior) and n_rows is not None
        strange = _predictive(prior, forecasts.means, forecasts.spreads, query.values, counts)
        for tasks, rows in aligned(forecasts.latest.sizes, counts, prior.basis.width):
            history, share = forecasts.history(tasks, n_rows), forecasts.shares[tasks]
            ordinary = prior.forecast(_gaussian(own[:, rows]), history, query.at(rows))
            yield rows, ordinary.mixed_with(_gaussian(strange[:, rows]), share.reshape(-1, 1, 1, 1))
