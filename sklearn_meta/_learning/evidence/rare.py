"""Find the rows of columns that are too rare for a random sample to show their effects."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sklearn_meta._data.tasks import Tasks, ranges
from sklearn_meta._preprocessing.measurements import Measurements
from sklearn_meta._utils.typing import Array, Matrix

# A sample should hold this many rows of each flag or level, or all that there are.
_WANTED = 50
# They come with this many rows of their tasks, to tell their effect from the task's level.
COMPANIONS = 8


@dataclass(frozen=True, eq=False)
class Rarity:
    """Leverage sampling: a row's chance is ``wanted`` times its share in a column's variance.

    A row is rare if that exceeds ``fraction``, an ordinary row's chance of being drawn. Only
    features count, so the targets given the features keep their distribution.
    """

    center: Array
    inverse_squares: Array
    wanted: float
    fraction: float

    @classmethod
    def of(cls, measured: Measurements, size: int, n_rows: int) -> "Rarity":
        """Measure the standardised columns of a table from which ``size`` rows are drawn."""
        moments, standardiser = measured.moments, measured.scaling.standardiser
        scale, origin = (
            standardiser.inverse_scale,
            standardiser.center * (not standardiser.is_sparse),
        )
        squares = n_rows * (moments.std * scale) ** 2
        inverse = np.divide(1, squares, np.zeros(len(squares)), where=squares > 0)
        wanted = min(_WANTED, size / (COMPANIONS * max(len(squares), 1)))
        return cls((moments.mean - origin) * scale, inverse, wanted, size / n_rows)

    def chances(self, X: Matrix) -> Array:
        """Return the chance with which each standardised row is needed; zero unless it is rare."""
        if not self.inverse_squares.any():
            return np.zeros(X.shape[0])
        if sparse.issparse(X):
            shares = X.copy()
            shares.data = (X.data - self.center[X.indices]) ** 2 * self.inverse_squares[X.indices]
            largest = shares.max(axis=1).toarray().ravel()
        else:
            largest = ((X - self.center) ** 2 * self.inverse_squares).max(axis=1)
        return np.where(self.wanted * largest > self.fraction, self.wanted * largest, 0)


def sample_with(tasks: Tasks, chances: Array, size: int) -> Array:
    """Return up to ``size`` positions: rare rows and their companions, then an even sample."""
    rare = np.flatnonzero(chances)
    rare = rare[np.argsort(-np.minimum(chances[rare], 1), kind="stable")][: size // 4]
    owners = np.unique(tasks.task_of_row[rare])
    companions = ranges(tasks.offsets[owners], np.minimum(tasks.sizes[owners], COMPANIONS))
    needed = np.union1d(rare, companions[: size // 4])
    return np.union1d(needed, tasks.sample(size - len(needed)))
