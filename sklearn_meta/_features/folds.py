"""The one set of folds on which all parts of a learned prior are cross-fitted."""

from dataclasses import dataclass

import numpy as np

from sklearn_meta._utils.typing import Array

# With fewer folds, too few tasks are left to learn a covariance from.
_LEAST_TO_VALIDATE = 3


@dataclass(frozen=True, eq=False)
class Folds:
    """The fold of each task. A sample takes the first tasks, which keep their folds."""

    labels: Array
    count: int

    @classmethod
    def of(cls, n_tasks: int, most: int, rng: np.random.Generator) -> "Folds":
        """Deal the tasks at random to as many folds as they allow."""
        return cls(rng.permutation(n_tasks) % most, min(n_tasks, most))

    @property
    def can_validate(self) -> bool:
        """Whether a prior can be learned without each fold."""
        return self.count >= _LEAST_TO_VALIDATE

    def masks(self, n_tasks: int) -> Array:
        """Return a mask of each fold's tasks among the first ``n_tasks``, shaped (folds, tasks)."""
        return self.labels[:n_tasks] == np.arange(self.count)[:, None]
