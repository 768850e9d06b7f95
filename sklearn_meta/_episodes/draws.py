"""Splits of tasks into support and query rows, and averages over the query rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sklearn_meta._data.tasks import Tasks, group_equal
from sklearn_meta._utils.typing import Array


@dataclass(frozen=True, eq=False)
class Draws:
    """Which rows of some tasks are learned from, and which are predicted.

    ``support`` has shape (n_draws, n_rows). It is ``None`` for leave-one-out, where every row
    is predicted once from the others. A sampler keeps only ``tasks`` with a row left to predict.
    """

    tasks: Tasks
    support: Array | None = None
    n_left_out: int = 0

    @property
    def query(self) -> Array:
        """Mark the rows that are predicted, for each draw."""
        return np.ones((1, len(self.tasks.y)), bool) if self.support is None else ~self.support

    def weights(self) -> Array:
        """Give the predicted rows of each task a total weight of one."""
        counted = self.query * self.tasks.counts
        totals = np.add.reduceat(counted, self.tasks.offsets[:-1], axis=1)
        return counted / self.tasks.per_row(len(counted) * totals.T).T

    def episode_means(self, losses: Array) -> Array:
        """Average losses, shaped like ``query``, over each draw's predicted rows of each task."""
        query, counts, starts = self.query, self.tasks.counts, self.tasks.offsets[:-1]
        totals = np.add.reduceat(query * counts, starts, axis=1)
        return np.add.reduceat(np.where(query, losses * counts, 0.0), starts, axis=1) / totals

    def task_means(self, losses: Array) -> Array:
        """Average losses, shaped like ``query``, into one number for each task."""
        return self.episode_means(losses).mean(axis=0)

    def batches(self, width: int) -> Iterator[tuple[Array, Array]]:
        """Yield rows (tasks, size) and support rows (tasks, draws, shots) of equal-sized tasks.

        Under leave-one-out, all of a task's rows are its support.
        """
        if self.support is None:
            yield from ((rows, rows[:, None]) for _, rows in self.tasks.batches(width))
            return
        n_draws = len(self.support)
        shots = np.add.reduceat(self.support[0], self.tasks.offsets[:-1], dtype=np.intp)
        for positions, all_rows in self.tasks.batches(max(width, n_draws * int(shots.max()))):
            for group in group_equal(shots[positions]):
                rows = all_rows[group]
                chosen = self.support[:, rows].transpose(1, 0, 2)
                support = np.broadcast_to(rows[:, None], chosen.shape)[chosen]
                yield rows, support.reshape(len(rows), n_draws, shots[positions[group[0]]])

    def episodes(self) -> Iterator[tuple[int, Array, Array]]:
        """Yield the draw, the support rows and the query rows of each episode."""
        offsets = self.tasks.offsets
        for rows in map(np.arange, offsets[:-1], offsets[1:]):
            if self.support is None:
                yield from ((0, np.delete(rows, i), rows[i : i + 1]) for i in range(len(rows)))
            else:
                for draw, chosen in enumerate(self.support[:, rows]):
                    yield draw, rows[chosen], rows[~chosen]
