"""The linear form on more rows than a sample holds, through sums that add up over shards."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sklearn_meta._data.shards import Shards
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._features.basis import Basis
from sklearn_meta._learning.evidence.design import Design
from sklearn_meta._learning.evidence.profile import NOISE_FLOOR, Profile
from sklearn_meta._learning.evidence.sample import Census
from sklearn_meta._linalg.ridge import thin_root
from sklearn_meta._linalg.stacks import TaskStacks
from sklearn_meta._utils.typing import Array


def _gram(stacks: TaskStacks) -> Any:
    return (stacks.gram(),), None


def _whitened_gram(root: Array, stacks: TaskStacks) -> Any:
    whitened, log_dets = stacks.whitened(root)
    return (whitened.gram(), log_dets.sum()), None


def _scatter(root: Array, mean: Array, stacks: TaskStacks) -> Any:
    squares, gradients = stacks.whitened(root)[0].residuals(mean)
    return (squares.sum(), gradients.T @ gradients), None


@dataclass(frozen=True, eq=False)
class RemoteStacks:
    """:class:`TaskStacks` that stay on a cluster's workers, as far as a single fit needs them."""

    shards: Shards
    width: int
    n_tasks: int
    n_rows: float

    def _total(self, step: Any, *arguments: Array) -> tuple[Any, ...]:
        return self.shards.reduce(partial(step, *arguments), "sum over tasks")[0]

    def in_basis(self, basis: Array) -> "RemoteStacks":
        """Return the same tasks with the features ``F @ basis``."""
        changed = self.shards.then(partial(TaskStacks.in_basis, basis=basis))
        return replace(self, shards=changed, width=basis.shape[1])

    def gram(self) -> Array:
        """Return the sum of ``[F, y]' [F, y]``."""
        return self._total(_gram)[0]

    def profile(self, root: Array, penalty: Array) -> Profile:
        """Return :meth:`Profile.of`, with sums in the place of each task's figures.

        The gradients depend on the mean, so they take a second pass.
        """
        gram, log_det = self._total(_whitened_gram, root)
        mean = np.linalg.solve(gram[:-1, :-1] + np.diag(penalty), gram[:-1, -1])
        squares, scatter = self._total(_scatter, root, mean)
        noise = float(max(squares / self.n_rows, NOISE_FLOOR))
        value = -0.5 * (log_det + self.n_rows * np.log(2 * np.pi * noise) + squares / noise)
        gradients = thin_root(scatter / noise).T
        return Profile(root, mean, noise, gram[:-1, :-1], gradients, np.array([value]), None)


def _stacked(basis: Basis, tasks: Tasks) -> TaskStacks:
    return Design(tasks.with_data(basis(tasks.X)[:, 1:], tasks.y)).stacks


def _listed(stacks: TaskStacks) -> Any:
    return ([stacks],), None


def stacks_of(shards: Shards, basis: Basis, census: Census) -> TaskStacks | RemoteStacks:
    """Reduce each task, in the model's units, to at most as many rows as a linear basis is wide."""
    stacked = shards.then(partial(_stacked, basis))
    if shards.is_local:
        return TaskStacks.joined(stacked.reduce(_listed, "reduce tasks")[0][0])
    return RemoteStacks(stacked.kept(), basis.width, census.n_tasks, census.total)
