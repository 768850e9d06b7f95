"""Adapt to a task of many rows, in memory that depends on the number of features.

A Gaussian posterior depends on its rows only through their sufficient statistics, the weighted sums
of products. So a few synthetic rows with the same sums replace nearly all rows, and the usual
solver applies. Suspected outliers and the latest rows of a series are kept as real rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import helmert

from sklearn_meta._data.rows import Rows
from sklearn_meta._linalg.ridge import covariance_factor
from sklearn_meta._model.batch import Batch, noise_factors
from sklearn_meta._model.conditioned import Conditioned
from sklearn_meta._model.forecast.history import in_time_order
from sklearn_meta._model.outliers import Suspects
from sklearn_meta._model.posterior import Posterior
from sklearn_meta._model.priors import Prior
from sklearn_meta._utils.memory import chunks
from sklearn_meta._utils.typing import Array

# Below these sizes, it is quicker to solve tasks in batches from their own rows.
_LEAST_CELLS, _ROWS_PER_FEATURE = 2**16, 4
# Rows this far from the prior mean, in past targets' standard deviations, start outside the sums,
# because subtracting them later would lose precision.
_FAR = 100


def is_summed(prior: Prior, sizes: Array) -> Array:
    """Mark the tasks whose rows sufficient statistics can and should replace."""
    width = prior.basis.width
    return prior.is_conjugate & (sizes > max(_LEAST_CELLS // width, _ROWS_PER_FEATURE * width))


@dataclass(frozen=True, eq=False)
class Sums:
    """The sufficient statistics of a task's rows so far, so that an update need not reread them.

    ``products`` are the sums of products of ``[1, features, y] - origin``, over the rows that
    ``is_summed`` marks. ``expected`` is the prior mean at each row.
    """

    expected: Array
    is_summed: Array
    origin: Array
    products: Array


class SufficientStatistics:
    """One large task under a prior. Rows already covered by ``earlier`` are not summed again."""

    def __init__(self, prior: Prior, task: Rows, earlier: Sums | None = None):
        self._prior, self._task, self._is_apart = prior, task, np.zeros(len(task.y), dtype=bool)
        earlier = earlier or Sums(np.empty(0), np.empty(0, dtype=bool), np.empty(0), np.empty(0))
        n_earlier = len(earlier.expected)
        self._expected, self._is_summed = (
            np.pad(each, (0, len(task.y) - n_earlier))
            for each in (earlier.expected, earlier.is_summed)
        )
        self._origin, self._products = earlier.origin, earlier.products.copy()
        factors = noise_factors(prior, task)
        self._weights = task.counts * (1 if factors is None else factors)
        for rows in self._pieces(np.arange(n_earlier, len(task.y))):
            table = self._table(rows)
            if not len(self._origin):
                self._origin = np.append(0, np.median(table[:, 1:], axis=0))[None]
                self._products = np.zeros((table.shape[1], table.shape[1]))
            self._expected[rows] = table[:, 1:-1] @ prior.average_mean()
            self._is_summed[rows] = is_near = np.abs(task.y[rows] - self._expected[rows]) < _FAR
            self._add(table[is_near], self._weights[rows[is_near]])
        found = np.zeros(len(task.y))
        if prior.outliers is not None:
            labels = task.y - self._expected, task.counts, factors, task.time
            found = self._probabilities(Suspects.of(prior.outliers, *labels))
        self.outliers, self._dropped = found == 1, found * prior.discounts
        self._real(self._dropped > 0)
        self._sum(~self._is_apart)

    @property
    def sums(self) -> Sums:
        """The statistics to pass as ``earlier`` when the task gets more rows."""
        return Sums(self._expected, self._is_summed, self._origin, self._products)

    def _pieces(self, rows: Array) -> Iterator[Array]:
        return (rows[part] for part in chunks(len(rows), self._prior.basis.width))

    def _table(self, rows: Array) -> Array:
        values = self._prior.basis(self._task.X[rows])
        return np.column_stack([np.ones(len(rows)), values, self._task.y[rows]])

    def _add(self, table: Array, weights: Array) -> None:
        table = table - self._origin
        self._products += (table.T * weights) @ table

    def _sum(self, wanted: Array) -> None:
        """Add and subtract rows until the sums cover exactly the ``wanted`` ones."""
        for rows in self._pieces(np.flatnonzero(wanted != self._is_summed)):
            self._add(self._table(rows), np.where(wanted[rows], 1, -1) * self._weights[rows])
        self._is_summed = wanted

    def _real(self, out: Array) -> Array:
        """Keep rows ``out``, and any that a forecast needs, as real rows; return all so kept."""
        self._is_apart |= out
        if (forecaster := self._prior.forecaster) is not None:
            others = np.flatnonzero(~out)
            assert self._task.time is not None
            order = in_time_order(self._task.y[others], self._task.time[others])
            # One more than the window, as a leave-one-out forecast lacks the last row.
            self._is_apart[others[order[-forecaster.series.terms.window[0] - 2 :]]] = True
        return np.flatnonzero(self._is_apart)

    def _stand_ins(self, products: Array, total: float) -> Array:
        """Return synthetic rows with the sums' mean and covariance: a simplex's corners."""
        mean = products[0, 1:] / total
        covariance = products[1:, 1:] / total - np.outer(mean, mean)
        scales = np.sqrt(np.maximum(np.diag(products)[1:] / total, 0))
        inverse = np.divide(1, scales, out=np.zeros_like(scales), where=scales > 0)
        factor = scales[:, None] * covariance_factor(covariance * inverse * inverse[:, None])
        count = factor.shape[1] + 1
        return self._origin[:, 1:] + mean + np.sqrt(count) * (factor @ helmert(count)).T

    def _batch(self, real: Array, out: Array) -> tuple[Batch, Array]:
        """Return the ``real`` rows followed by synthetic ones, and their shares ``out``."""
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
        values, n_ties = np.ascontiguousarray(table[:, :-1]), None
        if self._prior.heavy_tail is not None:
            n_ties = task.counts @ (out <= 0.5) - len(np.unique(task.y[out <= 0.5]))
        rows = Rows(values, table[:, -1], time=time, weights=counts)
        return Batch.of_values(rows, values, factors, n_ties), np.pad(out[real], (0, n_added))

    def _probabilities(self, suspects: Suspects) -> Array:
        found = np.zeros(len(self._task.y))
        if suspects.shares.any():
            real = self._real(suspects.shares > 0)
            self._sum(~self._is_apart)
            batch, out = self._batch(real, suspects.shares)
            suspects = suspects.mapped(
                lambda a: np.pad(a[real], (0, len(out) - len(real)))[None, None]
            )
            found[real] = suspects.probabilities(self._prior, batch)[0, 0, : len(real)]
        return found

    def _conditioned(self, real: Array) -> Conditioned:
        batch, dropped = self._batch(real, self._dropped)
        return Conditioned.without(self._prior, batch, dropped[None, None])

    def pieces(self) -> Iterator[tuple[Array, Conditioned]]:
        """Yield the positions of a chunk of rows, and the task solved with those rows first."""
        apart = np.flatnonzero(self._is_apart)
        for rows in self._pieces(np.arange(len(self._is_apart))):
            yield rows, self._conditioned(np.append(rows, np.setdiff1d(apart, rows)))

    def _held_out_errors(self) -> Array:
        errors = (c.ordinary.held_out_errors()[..., : len(rows), :] for rows, c in self.pieces())
        return np.sum([each.sum(axis=-2) for each in errors], axis=0)

    def posterior(self, with_covariance: bool) -> Posterior:
        """Return the posterior. Under Maurer's prior, estimating the noise rereads every row."""
        conditioned, noises = self._conditioned(np.flatnonzero(self._is_apart)), None
        if with_covariance:
            noises = self._prior.noises(self._held_out_errors, self._task.counts.sum())
        return conditioned.posterior(with_covariance, noises)
