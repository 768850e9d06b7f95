"""The linear form on more rows than a sample holds, through sums that add up over shards."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from sklearn_meta._data.tasks import Tasks
from sklearn_meta._features.basis import Basis
from sklearn_meta._learning.evidence.design import Design
from sklearn_meta._learning.evidence.profile import NOISE_FLOOR, Profile
from sklearn_meta._learning.evidence.sample import TableStatistics
from sklearn_meta._likelihoods.base import Likelihood
from sklearn_meta._linalg.ridge import covariance_factor
from sklearn_meta._linalg.stacks import TaskStacks
from sklearn_meta._shards.base import Shards
from sklearn_meta._utils.typing import Array


def _gram(stacks: TaskStacks) -> Any:
    return (stacks.gram(),)


def _whitened_gram(root: Array, stacks: TaskStacks) -> Any:
    whitened, log_dets = stacks.whitened(root)
    return whitened.gram(), log_dets.sum()


def _scatter(root: Array, mean: Array, stacks: TaskStacks) -> Any:
    squares, gradients = stacks.whitened(root)[0].residuals(mean)
    return squares.sum(), gradients.T @ gradients


@dataclass(frozen=True, eq=False)
class RemoteStacks:
    """:class:`TaskStacks` that stay on a cluster's workers, as far as a single fit needs them."""

    shards: Shards
    width: int
    n_tasks: int
    n_rows: float

    def in_basis(self, basis: Array) -> "RemoteStacks":
        """Return the same tasks with the features ``F @ basis``."""
        changed = self.shards.then(partial(TaskStacks.in_basis, basis=basis))
        return replace(self, shards=changed, width=basis.shape[1])

    def gram(self) -> Array:
        """Return the sum of ``[F, y]' [F, y]``."""
        return self.shards.sum(_gram)[0]

    def profile(self, root: Array, penalty: Array) -> Profile:
        """Return :meth:`Profile.of`, with sums in the place of each task's figures.

        The gradients depend on the mean, so they take a second pass.
        """
        gram, log_det = self.shards.sum(partial(_whitened_gram, root))
        mean = np.linalg.solve(gram[:-1, :-1] + np.diag(penalty), gram[:-1, -1])
        squares, scatter = self.shards.sum(partial(_scatter, root, mean))
        noise = float(max(squares / self.n_rows, NOISE_FLOOR))
        value = -0.5 * (log_det + self.n_rows * np.log(2 * np.pi * noise) + squares / noise)
        gradients = covariance_factor(scatter / noise).T
        return Profile(root, mean, noise, gram[:-1, :-1], gradients, np.array([value]), None)


def _plain_gram(design: Design) -> tuple[Array]:
    return (design.unweighted().stacks.gram(),)


@dataclass(frozen=True, eq=False)
class Designs:
    """A design in pieces, here or on a cluster. A discrete target needs every row as it is."""

    shards: Shards
    n_rows: float

    def total(self, step: Callable[[Design], tuple[Any, ...]]) -> tuple[Any, ...]:
        """Add up a step's sums over the tasks."""
        return self.shards.sum(step)

    def then(self, change: Callable[[Design], Design]) -> "Designs":
        """Return the changed pieces."""
        return replace(self, shards=self.shards.then(change).kept())

    def gram(self) -> Array:
        """Return the sum of ``[F, y]' [F, y]``, without the precisions."""
        return self.total(_plain_gram)[0]


def _design(basis: Basis, likelihood: Likelihood, offset: float, tasks: Tasks) -> Design:
    return Design.of(tasks.with_data(basis(tasks.X)[:, 1:], tasks.y), likelihood, offset)


def with_every_row(
    sample: Design, shards: Shards, basis: Basis, statistics: TableStatistics
) -> Design:
    """Give a sample's design all the tasks, which are in the model's units, on a linear basis."""
    designs = shards.then(partial(_design, basis, sample.likelihood, sample.offset))
    if sample.likelihood.is_discrete:
        return replace(sample, everything=Designs(designs.kept(), statistics.total))
    stacks = designs.then(attrgetter("stacks"))
    if shards.is_local:
        return replace(sample, everything=TaskStacks.joined(stacks.each(lambda each: each)))
    remote = RemoteStacks(stacks.kept(), basis.width, statistics.n_tasks, statistics.total)
    return replace(sample, everything=remote)
