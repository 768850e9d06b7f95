"""Adapt to a task of many rows, in memory that depends on the number of features.

A Gaussian posterior depends on its rows only through their weighted sums of products. So a few
made-up rows with the same sums stand in for nearly all, and the one solver needs no change. Rows
that matter one by one stay real: suspected blunders, and the latest ones of a series.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import helmert

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._linalg.ridge import covariance_factor
from sklearn_meta._model.chunks import ByTask, Ragged
from sklearn_meta._model.forecast.history import WINDOW, in_time_order
from sklearn_meta._model.outliers import find_blunders
from sklearn_meta._model.posterior import Batch, Posterior, Solution
from sklearn_meta._model.priors import Prior, PrototypePrior
from sklearn_meta._utils.memory import chunks
from sklearn_meta._utils.typing import Array

# Below these, it is quicker to solve tasks in batches from their own rows.
_LEAST_CELLS, _ROWS_PER_FEATURE = 2**16, 4
# Taking a row out of the sums costs digits if it is far off. In past targets' standard deviations.
_FAR = 100


def is_tall(prior: Prior, sizes: Array) -> Array:
    """Mark the tasks for which sums can and should stand."""
    width, has_sums = prior.basis.width, not (prior.exact_share or prior.likelihood.is_discrete)
    return has_sums & (sizes > max(_LEAST_CELLS // width, _ROWS_PER_FEATURE * width))


class Sums(ByTask, tag="sums"):
    """What :class:`SufficientStatistics` keeps between updates; nothing for other tasks.

    ``rows`` has each row's prior mean, and whether the row is in the sums. ``products`` has an
    origin, and below it the sums of products of ``[1, features, y]`` less that origin.
    """

    rows: Ragged
    products: Ragged

    @classmethod
    def none(cls, n_tasks: int, width: int) -> "Sums":
        """Return those of tasks that have none."""
        rows = Ragged.of(np.empty((n_tasks, 0)), np.empty((n_tasks, 0), dtype=bool))
        return cls(rows, Ragged.of(np.empty((n_tasks, 0, width + 2))))


class SufficientStatistics:
    """One task under a prior. Only the rows after those in its ``earlier`` sums are read."""

    def __init__(self, prior: Prior, task: Tasks, earlier: Sums | None = None):
        self._prior, self._task, self._is_apart = prior, task, np.zeros(len(task.y), dtype=bool)
        earlier = earlier or Sums.none(1, prior.basis.width)
        n_earlier, (products,) = earlier.rows.offsets[-1], earlier.products.arrays
        self._expected, self._is_summed = (
            np.pad(each, (0, len(task.y) - n_earlier)) for each in earlier.rows.arrays
        )
        self._origin, self._products = products[:1], products[1:].copy()
        factors = prior.noise_factors(task.extra_noise)
        self._weights = task.counts * (1 if factors is None else factors)
        for rows in self._pieces(np.arange(n_earlier, len(task.y))):
            table = self._table(rows)
            if not len(self._origin):
                self._origin = np.append(0, np.median(table[:, 1:], axis=0))[None]
                self._products = np.zeros((table.shape[1], table.shape[1]))
            self._expected[rows] = table[:, 1:-1] @ prior.average_mean()
            self._is_summed[rows] = is_near = np.abs(task.y[rows] - self._expected[rows]) < _FAR
            self._add(table[is_near], self._weights[rows[is_near]])
        self.blunders, guard = np.zeros(len(task.y), dtype=bool), prior.guard
        if guard is not None:
            time, y = None if task.time is None else task.time[None, None], task.y[None, None]
            found = find_blunders(prior, self._expected, y, time, task.counts, self._excess)
            self.blunders = found[0, 0]
        self._dropped = self.blunders & bool(guard and guard.discounts)
        self._real(self._dropped)
        self._sum(~self._is_apart)

    @property
    def sums(self) -> Sums:
        """What a later update needs."""
        rows = Ragged.of(self._expected[None], self._is_summed[None].copy())
        return Sums(rows, Ragged.of(np.vstack([self._origin, self._products])[None]))

    def _pieces(self, rows: Array) -> Iterator[Array]:
        return (rows[part] for part in chunks(len(rows), self._prior.basis.width))

    def _table(self, rows: Array) -> Array:
        values = self._prior.basis(self._task.X[rows])
        return np.column_stack([np.ones(len(rows)), values, self._task.y[rows]])

    def _add(self, table: Array, weights: Array) -> None:
        table = table - self._origin
        self._products += (table.T * weights) @ table

    def _sum(self, wanted: Array) -> None:
        """Have the sums hold just the marked rows."""
        for rows in self._pieces(np.flatnonzero(wanted != self._is_summed)):
            self._add(self._table(rows), np.where(wanted[rows], 1, -1) * self._weights[rows])
        self._is_summed = wanted

    def _real(self, out: Array) -> Array:
        """Return the positions of these rows and of any that a forecast needs; keep them apart."""
        self._is_apart |= out
        if self._prior.forecasts:
            others = np.flatnonzero(~out)
            assert self._task.time is not None
            order = in_time_order(self._task.y[others], self._task.time[others])
            # One more, as a leave-one-out forecast lacks the last.
            self._is_apart[others[order[-WINDOW - 1 :]]] = True
        return np.flatnonzero(self._is_apart)

    def _stand_ins(self, products: Array, total: float) -> Array:
        """Return rows of equal weight with that mean and covariance: the corners of a simplex."""
        mean = products[0, 1:] / total
        covariance = products[1:, 1:] / total - np.outer(mean, mean)
        scales = np.sqrt(np.maximum(np.diag(products)[1:] / total, 0))
        inverse = np.divide(1, scales, out=np.zeros_like(scales), where=scales > 0)
        root = scales[:, None] * covariance_factor(covariance * inverse * inverse[:, None])
        count = root.shape[1] + 1
        return self._origin[:, 1:] + mean + np.sqrt(count) * (root @ helmert(count)).T

    def _support(self, real: Array, out: Array) -> tuple[Batch, Array, Array, Array]:
        """Return the real rows and then stand-ins for the rest; targets, counts and marks too."""
        task, weights, table = self._task, self._weights, self._table(real)
        summed = (table - self._origin)[self._is_summed[real]]
        products = self._products - (summed.T * weights[real[self._is_summed[real]]]) @ summed
        is_rest = self._is_summed.copy()
        is_rest[real] = False
        table, counts, factors = table[:, 1:], task.counts[real], weights[real] / task.counts[real]
        if is_rest.any():
            total, count = weights @ is_rest, task.counts @ is_rest
            added = self._stand_ins(products, total)
            table = np.vstack([table, added])
            counts = np.append(counts, np.full(len(added), count / len(added)))
            factors = np.append(factors, np.full(len(added), total / count))
        time, n_added = None, len(table) - len(real)
        if task.time is not None:
            first = np.nextafter(task.time.min(), -np.inf)
            time = np.append(task.time[real], np.full(n_added, first))
        values, index = np.ascontiguousarray(table[:, :-1]), np.arange(len(table))[None, None]
        batch = Batch(None, values, index, values, factors, time)
        if self._prior.guard is not None:
            batch = replace(batch, n_ties=task.counts @ ~out - len(np.unique(task.y[~out])))
        return batch, table[None, None, :, -1], counts, np.pad(out[real], (0, n_added))[None, None]

    def _excess(self, is_open: Array, out: Array) -> Array:
        assert self._prior.guard is not None
        real, excess = self._real(out[0, 0]), np.zeros(out.shape)
        self._sum(~self._is_apart)
        found = self._prior.guard.excess(self._prior, *self._support(real, out[0, 0]))
        excess[..., real] = found[..., : len(real)]
        return excess

    def _posterior(self, real: Array) -> Posterior:
        prior, (support, y, counts, dropped) = self._prior, self._support(real, self._dropped)
        if prior.guard is None:
            return prior.posterior(support, y, counts)
        return prior.guard.without(prior, support, y, counts, dropped)

    def posteriors(self) -> Iterator[tuple[Array, Posterior]]:
        """Yield pieces of the rows, each with the whole posterior, whose first rows they are."""
        apart = np.flatnonzero(self._is_apart)
        for rows in self._pieces(np.arange(len(self._is_apart))):
            yield rows, self._posterior(np.append(rows, np.setdiff1d(apart, rows)))

    def solve(self, for_spreads: bool = True) -> Solution:
        """Return the solution. Under Maurer's prior, its spreads take another look at every row."""
        prior, n_rows = self._prior, self._task.totals[0].item()
        solution = replace(self._posterior(np.flatnonzero(self._is_apart)).solve(), n_rows=n_rows)
        if not (for_spreads and isinstance(prior, PrototypePrior)):
            return solution
        errors = (prior.errors(each)[..., : len(rows), :] for rows, each in self.posteriors())
        total = np.sum([each.sum(axis=-2) for each in errors], axis=0)
        return replace(solution, noises=prior.noises_from(total, n_rows))
