"""Summaries of rows that add up, so that any split of the rows gives the same result."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from sklearn_meta._core.tables import stack_rows
from sklearn_meta._core.typing import Array, Rows

# A spread below this share of the mean is rounding, not signal.
_CONSTANT = 16 * np.finfo(np.float64).eps


@dataclass(frozen=True, eq=False)
class Moments:
    """Each column's mean and sum of squared deviations."""

    count: int
    mean: Array
    squares: Array

    @classmethod
    def of(cls, X: Rows) -> "Moments":
        """Summarise rows, centring first so that a large offset costs no digits."""
        count, width = X.shape
        if sparse.issparse(X):
            mean = np.bincount(X.indices, X.data, width) / count
            # A second pass removes the rounding of the first, so a constant column is exact.
            n_zeros = count - np.bincount(X.indices, minlength=width)
            drift = np.bincount(X.indices, X.data - mean[X.indices], width) - n_zeros * mean
            mean += drift / count
            squares = np.bincount(X.indices, (X.data - mean[X.indices]) ** 2, width)
            return cls(count, mean, squares + n_zeros * mean**2)
        shifted = X - X[0]
        mean = np.einsum("ij->j", shifted) / count
        squares = np.einsum("ij,ij->j", shifted, shifted) - count * mean**2
        return cls(count, X[0] + mean, np.maximum(squares, 0))

    def __add__(self, other: "Moments") -> "Moments":
        count, step = self.count + other.count, other.mean - self.mean
        squares = self.squares + other.squares + step**2 * (self.count * other.count / count)
        return Moments(count, self.mean + step * (other.count / count), squares)

    @property
    def std(self) -> Array:
        """Each column's standard deviation, exactly zero for a constant one."""
        std = np.sqrt(self.squares / self.count)
        return np.where(std > _CONSTANT * np.abs(self.mean), std, 0.0)

    @property
    def inverse_std(self) -> Array:
        """What standardises each column. A constant one has no scale, and is zeroed."""
        std = self.std
        return np.divide(1, std, out=np.zeros_like(std), where=std > 0)


@dataclass(frozen=True, eq=False)
class Sample:
    """The ``size`` distinct rows with the lowest keys."""

    size: int
    keys: Array
    rows: Rows

    @classmethod
    def of(cls, size: int, keys: Array, rows: Rows) -> "Sample":
        """Keep the lowest keys; equal keys mean equal rows."""
        lowest = np.unique(keys)[:size]
        candidates = np.flatnonzero(keys <= lowest[-1])
        first = np.unique(keys[candidates], return_index=True)[1]
        return cls(size, lowest, rows[candidates[first]])

    def __add__(self, other: "Sample") -> "Sample":
        keys = np.concatenate([self.keys, other.keys])
        return Sample.of(self.size, keys, stack_rows([self.rows, other.rows]))
