"""Tasks of any sizes, with their rows stored once."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from sklearn_meta._data.rows import Rows
from sklearn_meta._data.tables import take_rows
from sklearn_meta._utils.memory import BATCH_CELLS, chunks
from sklearn_meta._utils.typing import Array, Table

# Below this many rows for each task, a sample drops whole tasks rather than more rows.
_LEAST_ROWS = 24


def offsets_of(sizes: ArrayLike) -> Array:
    """Return where each task starts, and where the last one ends."""
    return np.concatenate([[0], np.asarray(sizes).cumsum()])


def ranges(starts: Array, sizes: Array) -> Array:
    """Join ``arange(start, start + size)`` for each pair."""
    offsets = offsets_of(sizes)
    return np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])


def group_equal(keys: Array) -> list[Array]:
    """Return the positions of each distinct key, in ascending order of key."""
    order = np.argsort(keys, kind="stable")
    if len(keys) < 2 or keys[order[0]] == keys[order[-1]]:
        return [order] if len(keys) else []
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def pack_tasks(sizes: Array, width: int, cells: int) -> list[Array]:
    """Group tasks into about ``cells`` numbers each, keeping equal sizes together for batching."""
    order = np.argsort(sizes, kind="stable")
    first_cell = offsets_of(sizes[order])[:-1] * width
    return [order[part] for part in group_equal(first_cell // cells)]


def even_share(sizes: Array, counts: Array, max_rows: int) -> int:
    """Return the cap on each task's rows that keeps a sample within about ``max_rows``.

    ``counts`` is the number of tasks with each of the ascending ``sizes``. Tasks below the cap are
    kept whole, and the cap is at least ``_LEAST_ROWS``.
    """
    caps = (max_rows - offsets_of(sizes * counts)[:-1]) // np.cumsum(counts[::-1])[::-1]
    return max(int(caps.max()), _LEAST_ROWS)


class Tasks(Rows, tag="tasks"):
    """Rows stored task by task: task ``t`` is rows ``offsets[t]:offsets[t + 1]``.

    ``names`` holds each task's id, or its position in the user's list. Rows keep the order in which
    they came. The length is the number of tasks, while indexing picks rows.
    """

    offsets: Array
    names: Array

    @classmethod
    def of(cls, rows: Rows, sizes: ArrayLike, names: Array) -> "Tasks":
        """Cut rows into consecutive tasks."""
        return cls(**vars(rows), offsets=offsets_of(sizes), names=names)

    @classmethod
    def single(cls, X: Table, y: Array, weights: Array | None = None) -> "Tasks":
        """Return the rows as one task."""
        return cls(X, y, np.array([0, len(y)]), np.zeros(1, dtype=int), weights=weights)

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[tuple[Table, Array]]:
        for start, stop in zip(self.offsets[:-1], self.offsets[1:], strict=True):
            yield take_rows(self.X, slice(start, stop)), self.y[start:stop]

    @property
    def sizes(self) -> Array:
        """The number of rows in each task."""
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def totals(self) -> Array:
        """The number of rows in each task, each counted by its weight."""
        if self.weights is None:
            return self.sizes
        return np.add.reduceat(self.weights, self.offsets[:-1])

    @property
    def task_of_row(self) -> Array:
        """The position of each row's task."""
        return self.per_row(np.arange(len(self)))

    def per_row(self, values: Array) -> Array:
        """Repeat each task's value for all of its rows."""
        return np.repeat(values, self.sizes, axis=0)

    def means(self, values: Array) -> Array:
        """Return each task's weighted mean of its rows' values."""
        return (np.add.reduceat(self.weigh(values), self.offsets[:-1]).T / self.totals).T

    def weigh(self, values: Array, power: float = 1) -> Array:
        """Multiply each row's values by a power of its weight."""
        return values if self.weights is None else (values.T * self.weights**power).T

    def within(self, values: Array) -> Array:
        """Return the rows' values less their task's mean."""
        return values - self.per_row(self.means(values))

    @property
    def class_of_row(self) -> Array:
        """A number for each row, shared by those of the same task and label."""
        codes = np.unique(self.y, return_inverse=True)[1]
        return np.unique(self.task_of_row * (codes.max() + 1) + codes, return_inverse=True)[1]

    def locate(self, row: int) -> str:
        """Name a row's task for an error message."""
        return f"task {self.names[np.searchsorted(self.offsets, row, 'right') - 1].item()!r}"

    def with_data(self, X: Table, y: Array) -> "Tasks":
        """Return the same tasks with transformed rows and targets."""
        return replace(self, X=X, y=y)

    def regroup(self, rows: Array, sizes: Array, names: Array) -> "Tasks":
        """Return some rows, in the order given, as tasks of these sizes."""
        return Tasks.of(self[rows], sizes, names)

    def take(self, tasks: Array) -> "Tasks":
        """Return some of the tasks, by position."""
        sizes = self.offsets[tasks + 1] - self.offsets[tasks]
        return self.regroup(ranges(self.offsets[tasks], sizes), sizes, self.names[tasks])

    def select(self, rows: Array) -> "Tasks":
        """Return some rows, by ascending position; a task that has none left is dropped."""
        sizes = np.diff(np.searchsorted(rows, self.offsets))
        return self.regroup(rows, sizes[sizes > 0], self.names[sizes > 0])

    def sample(self, max_rows: int) -> Array:
        """Return up to ``max_rows`` positions: the first tasks' first rows, under one cap."""
        sizes = self.sizes
        sizes = np.minimum(sizes, even_share(*np.unique(sizes, return_counts=True), max_rows))
        sizes = sizes[np.cumsum(sizes) <= max_rows]
        return ranges(self.offsets[: len(sizes)], sizes)

    def batches(self, width: int) -> Iterator[tuple[Array, Array]]:
        """Yield the positions of equally sized tasks and their rows, shaped (tasks, size).

        Nothing is padded. ``width``, the numbers held for each row, sets the length of a batch.
        """
        sizes = self.sizes
        for group in group_equal(sizes):
            size = int(sizes[group[0]])
            for part in chunks(len(group), size * width, BATCH_CELLS):
                yield group[part], self.offsets[group[part], None] + np.arange(size)

    @classmethod
    def joined(cls, parts: Sequence["Tasks"]) -> "Tasks":
        """Concatenate the tasks of all parts."""
        sizes, names = zip(*((part.sizes, part.names) for part in parts), strict=True)
        return cls.of(Rows.stacked(parts), np.concatenate(sizes), np.concatenate(names))

    def __add__(self, other: "Tasks") -> "Tasks":
        return self.joined([self, other])
