"""Tasks of any sizes, with their rows stored once."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from sklearn_meta._core.memory import BATCH_CELLS, chunks
from sklearn_meta._core.tables import stack_rows, take_rows
from sklearn_meta._core.typing import Array, Table


def offsets_of(sizes: ArrayLike) -> Array:
    """Return where each task starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(sizes)])


def ranges(starts: Array, sizes: Array) -> Array:
    """Join ``arange(start, start + size)`` for each pair."""
    offsets = offsets_of(sizes)
    return np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])


def group_equal(keys: Array) -> list[Array]:
    """Return the positions of each distinct key, in ascending order of key."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []


def pack(sizes: Array, width: int, cells: int) -> list[Array]:
    """Group tasks into about ``cells`` numbers each, keeping equal sizes together for batching."""
    order = np.argsort(sizes, kind="stable")
    first_cell = offsets_of(sizes[order])[:-1] * width
    return [order[part] for part in group_equal(first_cell // cells)]


@dataclass(frozen=True, eq=False)
class Tasks:
    """Rows stored task by task: task ``t`` is rows ``offsets[t]:offsets[t + 1]``.

    ``names`` holds each task's id, or its position in the user's list.
    """

    X: Table
    y: Array
    offsets: Array
    names: Array

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[tuple[Table, Array]]:
        for start, stop in zip(self.offsets[:-1], self.offsets[1:], strict=True):
            yield take_rows(self.X, slice(start, stop)), self.y[start:stop]

    @property
    def sizes(self) -> Array:
        """The number of rows in each task."""
        return np.diff(self.offsets)

    @property
    def task_of_row(self) -> Array:
        """The position of each row's task."""
        return np.repeat(np.arange(len(self)), self.sizes)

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

    def take(self, tasks: Array) -> "Tasks":
        """Return some of the tasks, by position."""
        sizes = self.sizes[tasks]
        rows = ranges(self.offsets[tasks], sizes)
        return Tasks(take_rows(self.X, rows), self.y[rows], offsets_of(sizes), self.names[tasks])

    def batches(self, width: int) -> Iterator[tuple[Array, Array]]:
        """Yield the positions of equally sized tasks and their rows, shaped (tasks, size).

        Nothing is padded. ``width``, the numbers held for each row, sets the length of a batch.
        """
        sizes = self.sizes
        for group in group_equal(sizes):
            size = int(sizes[group[0]])
            for part in chunks(len(group), size * width, BATCH_CELLS):
                yield group[part], self.offsets[group[part], None] + np.arange(size)

    def __add__(self, other: "Tasks") -> "Tasks":
        offsets = offsets_of(np.concatenate([self.sizes, other.sizes]))
        X, y = stack_rows([self.X, other.X]), np.concatenate([self.y, other.y])
        return Tasks(X, y, offsets, np.concatenate([self.names, other.names]))
