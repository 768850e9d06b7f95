"""The features of the past rows, and what fitting a prior to them gives."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._learning.evidence.shrunk import Blocks
from sklearn_meta._linalg.stacks import TaskStacks
from sklearn_meta._model.priors import Component
from sklearn_meta._utils.typing import Array

# The iterated fits see this many rows, or a quarter of them if that is more.
_ITERATED_ROWS = 8_000


@dataclass(frozen=True, eq=False)
class Design:
    """Tasks of standardised rows, and ``extra`` blocks of features for the same rows.

    ``fixed`` lists the features whose coefficients all tasks share.
    """

    tasks: Tasks
    extra: tuple[Array, ...] = ()
    fixed: tuple[int, ...] = ()

    @property
    def parts(self) -> tuple[Array, ...]:
        """All blocks: the constant, the columns, then the others."""
        return np.ones((len(self.tasks.y), 1)), self.tasks.X, *self.extra

    @property
    def blocks(self) -> Blocks:
        """The columns' labels. Each column of X varies between tasks on a scale of its own."""
        labels = np.repeat(np.arange(len(self.parts)), [part.shape[1] for part in self.parts])
        starts = (np.diff(labels, prepend=-1) > 0) | (labels == 1)
        return Blocks(labels, np.cumsum(starts) - 1, ~np.isin(np.arange(len(labels)), self.fixed))

    @cached_property
    def stacks(self) -> TaskStacks:
        """The tasks, stacked."""
        rows = self.tasks.weigh(np.hstack([*self.parts, self.tasks.y[:, None]]), 0.5)
        return TaskStacks.of(rows, self.tasks.offsets, self.tasks.totals)

    @property
    def n_rows(self) -> float:
        """The number of rows, each counted by its weight."""
        return float(self.tasks.totals.sum())

    def select(self, rows: Array) -> "Design":
        """Return some rows, by ascending position."""
        if len(rows) == len(self.tasks.y):
            return self
        return Design(self.tasks.select(rows), tuple(part[rows] for part in self.extra), self.fixed)

    def sample(self) -> "Design":
        """Return the rows that iterated fits see."""
        return self.select(self.tasks.sample(max(_ITERATED_ROWS, len(self.tasks.y) // 4)))


@dataclass(frozen=True, eq=False)
class PriorFit:
    """A prior's components, and how the search for them went.

    ``log_likelihood`` is that of one Gaussian, before any split into a mixture, and
    ``uncertainty`` the covariance of its mean. The components learned without task ``t`` are at
    ``t % len(held_out)``; there may be none.
    """

    components: tuple[Component, ...]
    log_likelihood: float
    uncertainty: Array
    n_iter: int
    converged: bool
    held_out: tuple[tuple[Component, ...], ...] = ()
