"""The past rows' features, grouped by task, and samples of them that bound the cost."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sklearn_meta._core.evidence import TaskStacks
from sklearn_meta._core.evidence_shrunk import Blocks
from sklearn_meta._core.tasks import offsets_of, ranges

# The iterated fits see this many rows, or a quarter of them if that is more.
_ITERATED_ROWS = 8_000
# Below this many rows for each task, a sample drops whole tasks rather than more rows.
_LEAST_ROWS = 24


@dataclass(frozen=True, eq=False)
class Layout:
    """Which rows belong to which task: task t is rows ``offsets[t]:offsets[t + 1]``."""

    offsets: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        """The number of rows in each task."""
        return np.diff(self.offsets)

    @property
    def n_tasks(self) -> int:
        """The number of tasks."""
        return len(self.offsets) - 1

    def means(self, values: np.ndarray) -> np.ndarray:
        """Return each task's mean of the values."""
        return (np.add.reduceat(values, self.offsets[:-1]).T / self.sizes).T

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Repeat each task's value for all of its rows."""
        return np.repeat(values, self.sizes, axis=0)

    def within(self, values: np.ndarray) -> np.ndarray:
        """Return the values less their task's mean."""
        return values - self.spread(self.means(values))

    def sample(self, max_rows: int) -> tuple[np.ndarray, "Layout"]:
        """Return the first rows of the first tasks, as evenly as ``max_rows`` allows."""
        ascending = np.sort(self.sizes)
        before = offsets_of(ascending)[:-1]
        # The most rows that a task can keep if the smaller tasks are kept whole.
        caps = (max_rows - before) // np.arange(self.n_tasks, 0, -1)
        sizes = np.minimum(self.sizes, max(caps.max(), _LEAST_ROWS))
        sizes = sizes[np.cumsum(sizes) <= max_rows]
        return ranges(self.offsets[: len(sizes)], sizes), Layout(offsets_of(sizes))


@dataclass(frozen=True, eq=False)
class Design:
    """The features of past rows.

    Attributes
    ----------
    parts : tuple of ndarray of shape (n_samples, n_columns)
        Blocks of features: the constant, standardised X, then any others.
    y : ndarray of shape (n_samples,)
        The targets.
    layout : Layout
        The rows' tasks.
    """

    parts: tuple[np.ndarray, ...]
    y: np.ndarray
    layout: Layout

    @property
    def blocks(self) -> Blocks:
        """The columns' labels. Each column of X varies between tasks on a scale of its own."""
        labels = np.repeat(np.arange(len(self.parts)), [part.shape[1] for part in self.parts])
        starts = (np.diff(labels, prepend=-1) > 0) | (labels == 1)
        return Blocks(labels, np.cumsum(starts) - 1)

    @cached_property
    def tasks(self) -> TaskStacks:
        """The tasks, stacked."""
        return TaskStacks.of(np.hstack([*self.parts, self.y[:, None]]), self.layout.offsets)

    def with_parts(self, *parts: np.ndarray) -> "Design":
        """Return the design with more blocks."""
        return Design((*self.parts, *parts), self.y, self.layout)

    def take(self, tasks: np.ndarray) -> "Design":
        """Return the tasks in a boolean mask."""
        rows, layout = self.layout.spread(tasks), Layout(offsets_of(self.layout.sizes[tasks]))
        return Design(tuple(part[rows] for part in self.parts), self.y[rows], layout)

    def sample(self) -> "Design":
        """Return the rows that iterated fits see."""
        rows, layout = self.layout.sample(max(_ITERATED_ROWS, len(self.y) // 4))
        if len(rows) == len(self.y):
            return self
        return Design(tuple(part[rows] for part in self.parts), self.y[rows], layout)
