"""The one set of folds on which all parts of a learned prior are cross-fitted."""

from dataclasses import dataclass

import numpy as np

from sklearn_meta._utils.typing import Array

# With fewer, too few tasks are left to learn a covariance from.
_LEAST_TO_VALIDATE = 3


@dataclass(frozen=True)
class Folds:
    """Tasks in random order are dealt to ``count`` folds in turn.

    A sample takes the first tasks, so each task has the same fold in every sample.
    """

    count: int

    @classmethod
    def of(cls, n_tasks: int, most: int) -> "Folds":
        """Return as many as the tasks allow."""
        return cls(min(n_tasks, most))

    @property
    def can_validate(self) -> bool:
        """Whether a prior can be learned without each fold."""
        return self.count >= _LEAST_TO_VALIDATE

    def labels(self, n_tasks: int) -> Array:
        """Return the fold of each of the first tasks."""
        return np.arange(n_tasks) % self.count

    def masks(self, n_tasks: int) -> Array:
        """Return a row for each fold, which marks its tasks among the first ones."""
        return self.labels(n_tasks) == np.arange(self.count)[:, None]
