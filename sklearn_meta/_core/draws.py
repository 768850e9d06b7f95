"""The one place where support rows are drawn."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sklearn_meta._core.checks import check_count, seed_from
from sklearn_meta._core.identity import canonical_order
from sklearn_meta._core.tasks import Tasks, group_equal, ranges
from sklearn_meta._core.typing import Array


@dataclass(frozen=True, eq=False)
class Draws:
    """Which rows of some tasks are learned from, and which are predicted.

    ``support`` has shape (n_draws, n_rows). It is ``None`` for leave-one-out, where every row
    is predicted once from the others. ``tasks`` holds only those with a row left to predict.
    """

    tasks: Tasks
    support: Array | None
    n_left_out: int

    @classmethod
    def of_all_rows(cls, tasks: Tasks) -> "Draws":
        """Predict every row of every task, however small."""
        return cls(tasks, None, 0)

    @property
    def query(self) -> Array:
        """Mark the rows that are predicted, for each draw."""
        return np.ones((1, len(self.tasks.y)), bool) if self.support is None else ~self.support

    def weights(self) -> Array:
        """Give the predicted rows of each task a total weight of one."""
        query = self.query
        counts = np.add.reduceat(query.sum(axis=0), self.tasks.offsets[:-1])
        return query / np.repeat(counts, self.tasks.sizes)

    def episode_means(self, losses: Array) -> Array:
        """Average losses, shaped like ``query``, over each draw's predicted rows of each task."""
        query, starts = self.query, self.tasks.offsets[:-1]
        counts = np.add.reduceat(query, starts, axis=1, dtype=np.intp)
        return np.add.reduceat(np.where(query, losses, 0.0), starts, axis=1) / counts

    def task_means(self, losses: Array) -> Array:
        """Average losses, shaped like ``query``, into one number for each task."""
        return self.episode_means(losses).mean(axis=0)

    def batches(self, width: int) -> Iterator[tuple[Array, Array]]:
        """Yield the rows (tasks, size) and support rows (tasks, draws, shots) of like tasks."""
        assert self.support is not None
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


@dataclass(frozen=True)
class Protocol:
    """How tasks are split: ``n_shots`` rows at random, or leave-one-out if that is ``None``."""

    n_shots: int | None
    n_draws: int
    seed: int
    per_class: bool = False

    @classmethod
    def checked(
        cls, n_shots: Any, n_draws: Any, random_state: Any, per_class: bool = False
    ) -> "Protocol":
        """Build a protocol from the user's arguments."""
        n_shots = None if n_shots is None else check_count(n_shots, "n_shots", 0)
        return cls(n_shots, check_count(n_draws, "n_draws"), seed_from(random_state), per_class)

    def draw(self, tasks: Tasks) -> Draws:
        """Draw uniformly at random, in a way that the order of rows and tasks cannot affect."""
        shots = 1 if self.n_shots is None else self.n_shots
        task = tasks.task_of_row
        stratum = tasks.class_of_row if self.per_class else task
        stratum_sizes = np.bincount(stratum)
        usable = np.minimum.reduceat(stratum_sizes[stratum], tasks.offsets[:-1]) > shots
        if not usable.any():
            raise ValueError(
                f"n_shots={self.n_shots} needs tasks with more than {shots} rows"
                f"{' of each class' if self.per_class else ''}, but none of these {len(tasks)} "
                "has that many. Lower n_shots (in place of a learner's score, use a scorer)."
            )
        kept, n_left_out = np.flatnonzero(usable), int(np.sum(~usable))
        support = None
        if self.n_shots is not None:
            rows = canonical_order(tasks)[1]
            place = ranges(np.zeros_like(stratum_sizes), stratum_sizes)
            random = np.random.default_rng(self.seed)
            support = np.empty((self.n_draws, len(rows)), dtype=bool)
            for chosen in support:
                shuffled = random.permutation(rows)
                chosen[shuffled[np.argsort(stratum[shuffled], kind="stable")]] = place < shots
            support = support[:, usable[task]]
        return Draws(tasks if usable.all() else tasks.take(kept), support, n_left_out)
