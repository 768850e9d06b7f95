"""Fit the linear form to all rows of a large table, through sums over shards."""

from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any, Self

import numpy as np

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._features.basis import Basis
from sklearn_meta._learning.evidence.design import Design
from sklearn_meta._learning.evidence.profile import NOISE_FLOOR, Profile, log_densities
from sklearn_meta._learning.evidence.sample import TableStatistics
from sklearn_meta._likelihoods.base import Likelihood
from sklearn_meta._linalg.ridge import covariance_factor
from sklearn_meta._linalg.stacks import TaskStacks
from sklearn_meta._shards.base import Shards
from sklearn_meta._shards.local import LocalShards
from sklearn_meta._utils.typing import Array


def _gram(stacks: TaskStacks) -> Any:
    return (stacks.gram(),)


def _whitened_gram(relative_factor: Array, stacks: TaskStacks) -> Any:
    whitened, log_dets = stacks.whitened(relative_factor)
    return whitened.gram(), log_dets.sum()


def _scatter(relative_factor: Array, mean: Array, stacks: TaskStacks) -> Any:
    squares, gradients = stacks.whitened(relative_factor)[0].residuals(mean)
    return squares.sum(), gradients.T @ gradients


@dataclass(frozen=True, eq=False)
class ShardedStacks:
    """:class:`TaskStacks` in shards. Any ``designs`` are the rows that they were made from."""

    shards: Shards
    width: int
    n_tasks: int
    n_rows: float
    designs: Shards | None = None

    def in_basis(self, basis: Array) -> Self:
        """Return the same tasks with the features ``F @ basis``."""
        changed = self.shards.then(partial(TaskStacks.in_basis, basis=basis))
        return replace(self, shards=changed, width=basis.shape[1])

    def gram(self) -> Array:
        """Return the sum of ``[F, y]' [F, y]``."""
        return self.shards.sum(_gram)[0]

    def profile(self, relative_factor: Array, penalty: Array) -> Profile:
        """Return :meth:`Profile.of`, with sums over tasks instead of per-task values.

        The gradients depend on the mean, so they take a second pass.
        """
        gram, log_det = self.shards.sum(partial(_whitened_gram, relative_factor))
        mean = np.linalg.solve(gram[:-1, :-1] + np.diag(penalty), gram[:-1, -1])
        squares, scatter = self.shards.sum(partial(_scatter, relative_factor, mean))
        noise = float(max((squares + penalty @ mean**2) / self.n_rows, NOISE_FLOOR))
        value = log_densities(self.n_rows, log_det, squares, noise)
        gradients = covariance_factor(scatter / noise).T
        return Profile(
            relative_factor, mean, noise, gram[:-1, :-1], gradients, np.array([value]), None
        )


def _design(basis: Basis, likelihood: Likelihood, offset: float, tasks: Tasks) -> Design:
    return Design.of(tasks.with_data(basis(tasks.X)[:, 1:], tasks.y), likelihood, offset)


def _plain_stacks(design: Design) -> TaskStacks:
    return design.unweighted().stacks


def with_every_row(
    sample: Design, shards: Shards, basis: Basis, statistics: TableStatistics
) -> Design:
    """Attach all tasks, in the model's units, to a sample's design on a linear basis."""
    designs = shards.then(partial(_design, basis, sample.likelihood, sample.offset))
    size = basis.width, statistics.n_tasks, statistics.total
    if sample.has_sites:  # Sites change with the prior, so the rows cannot be reduced once.
        designs = designs.kept()
        return replace(
            sample, everything=ShardedStacks(designs.then(_plain_stacks), *size, designs)
        )
    if shards.is_local:
        return replace(sample, everything=TaskStacks.joined(designs.each(attrgetter("stacks"))))
    return replace(sample, everything=ShardedStacks(designs.then(_plain_stacks).kept(), *size))


def designs_of(design: Design) -> Shards:
    """Return all rows that a prior is fitted to, as shards of designs."""
    designs = design.everything.designs if isinstance(design.everything, ShardedStacks) else None
    return designs or LocalShards.holding(design)
