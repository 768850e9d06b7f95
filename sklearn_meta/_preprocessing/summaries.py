"""Summaries of rows that add up, so that any split of the rows gives the same result."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_meta._data.tables import stack_rows
from sklearn_meta._utils.typing import Array, Matrix

# A standard deviation below this share of the mean is rounding, not signal.
_CONSTANT = 16 * np.finfo(np.float64).eps
# Below this standard deviation, squares and their ratios lose precision to underflow.
_LEAST_STD = 1e-140


def _is_faint(squares: Array, count: float) -> Array:
    return squares < count * _LEAST_STD**2


@dataclass(frozen=True, eq=False)
class Moments:
    """Each column's mean and sum of squared deviations.

    ``faint`` marks the columns that vary, but by so little that their squares underflow.
    """

    count: float
    mean: Array
    squares: Array
    faint: Array

    @classmethod
    def of(cls, X: Matrix, weights: Array | None = None) -> "Moments":
        """Summarise rows, centring first so that a large offset costs no digits."""
        count = X.shape[0] if weights is None else float(weights.sum())
        if sparse.issparse(X):
            return cls._of_sparse(X, np.ones(X.shape[0]) if weights is None else weights, count)
        shifted = X - X[0]
        weighted = shifted if weights is None else shifted * weights[:, None]
        mean = np.einsum("ij->j", weighted) / count
        squares = np.einsum("ij,ij->j", weighted, shifted) - count * mean**2
        faint = _is_faint(squares, count)
        faint[faint] = shifted[:, faint].any(axis=0)
        return cls(count, X[0] + mean, np.maximum(squares, 0), faint)

    @classmethod
    def _of_sparse(cls, X: Matrix, weights: Array, count: float) -> "Moments":
        weights = np.repeat(weights, np.diff(X.indptr))

        def total(values: Any) -> Array:
            return np.bincount(X.indices, weights * values, X.shape[1])

        is_full = np.bincount(X.indices, minlength=X.shape[1]) == X.shape[0]
        mean, n_zeros = total(X.data) / count, np.where(is_full, 0, count - total(1))
        # A second pass removes the rounding of the first, so a constant column is exact.
        mean += (total(X.data - mean[X.indices]) - n_zeros * mean) / count
        gaps = X.data - mean[X.indices]
        squares = total(gaps**2) + n_zeros * mean**2
        return cls(count, mean, squares, _is_faint(squares, count) & (total(np.abs(gaps)) > 0))

    def __add__(self, other: "Moments") -> "Moments":
        count, step = self.count + other.count, other.mean - self.mean
        squares = self.squares + other.squares + step**2 * (self.count * other.count / count)
        faint = _is_faint(squares, count) & (self.faint | other.faint | (step != 0))
        return Moments(count, self.mean + step * (other.count / count), squares, faint)

    @property
    def std(self) -> Array:
        """Each column's standard deviation, exactly zero for a constant one."""
        std = np.sqrt(self.squares / self.count)
        return np.where(std > _CONSTANT * np.abs(self.mean), std, 0.0)

    @property
    def inverse_std(self) -> Array:
        """One over each column's standard deviation, or zero for a constant column."""
        std = self.std
        return np.divide(1, std, out=np.zeros_like(std), where=std > 0)


def absolute_deviations(X: Matrix, center: Array, weights: Array | None = None) -> Array:
    """Return each column's weighted sum of distances from ``center``."""
    weights = np.ones(X.shape[0]) if weights is None else weights
    if not sparse.issparse(X):
        return weights @ np.abs(X - center)
    of_zero = np.abs(center)
    more = np.abs(X.data - center[X.indices]) - of_zero[X.indices]
    more *= np.repeat(weights, np.diff(X.indptr))
    return weights.sum() * of_zero + np.bincount(X.indices, more, len(center))


def departure_scales(moments: Moments, deviations: Array) -> Array:
    """Return factors like ``inverse_std`` that do not blow up a column for being mostly constant.

    The unit is the variance over the mean absolute deviation. That is one half for any indicator,
    however rare, and 1.25 standard deviations for a Gaussian.
    """
    return deviations / moments.count * moments.inverse_std * moments.inverse_std


def require_measurable(moments: Moments, label: Callable[[int], str]) -> None:
    """Refuse a column that would pass for constant, because its squares underflow."""
    if moments.faint.any():
        raise ValueError(
            f"Expected values that vary by at least {_LEAST_STD:g}, or not at all, but those of "
            f"{label(int(moments.faint.argmax()))} vary by less, and their squares underflow. "
            "Rescale them."
        )


@dataclass(frozen=True, eq=False)
class Sample:
    """The ``size`` distinct rows with the lowest keys."""

    size: int
    keys: Array
    rows: Matrix

    @classmethod
    def of(cls, size: int, keys: Array, rows: Matrix) -> "Sample":
        """Keep the lowest keys; equal keys mean equal rows."""
        lowest = np.unique(keys)[:size]
        candidates = np.flatnonzero(keys <= lowest[-1])
        first = np.unique(keys[candidates], return_index=True)[1]
        return cls(size, lowest, rows[candidates[first]])

    def __add__(self, other: "Sample") -> "Sample":
        keys = np.concatenate([self.keys, other.keys])
        return Sample.of(self.size, keys, stack_rows([self.rows, other.rows]))
