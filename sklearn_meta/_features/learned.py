"""The features on which a prior is learned by marginal likelihood."""

from functools import cached_property

import numpy as np
from scipy import sparse

from sklearn_meta._data.tables import to_dense
from sklearn_meta._data.tasks import group_equal
from sklearn_meta._features.basis import Basis
from sklearn_meta._features.extrapolation import Extrapolation
from sklearn_meta._features.fences import Fences
from sklearn_meta._features.forest import Forest
from sklearn_meta._features.kernels import Kernel
from sklearn_meta._features.nystroem import NystroemBasis
from sklearn_meta._features.pooled import PooledRegressor
from sklearn_meta._features.smooth import SmoothBlock
from sklearn_meta._features.wide import WidePooled
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._preprocessing.scaling import Standardiser
from sklearn_meta._preprocessing.summaries import Moments
from sklearn_meta._utils.typing import Array, Matrix

# No covariance is learned over more than MAX_COLUMNS columns. Unless it is by maximum likelihood,
# more than MAX_UNPROJECTED are projected, as a variance for each is slow and overfits.
MAX_COLUMNS, MAX_UNPROJECTED = 512, 256
MOST_PRINCIPAL = 128
# Soft clipping starts at this many standard deviations.
_USUAL = 3


def _principal_components(rows: Matrix, count: int, seed: int) -> Array:
    """Return principal components' weights on centred rows, by randomised subspace iteration."""
    moments = Moments.of(rows)
    scales, shape = moments.inverse_std[:, None], (rows.shape[1], min(count, rows.shape[0]))
    directions = np.random.default_rng(seed).standard_normal(shape)
    for _ in range(4):
        scores = Projection(moments.mean, scales * directions)(rows)
        products = rows.T @ scores - np.outer(moments.mean, scores.sum(axis=0))
        directions, sizes, _ = np.linalg.svd(scales * products, False)
        directions = directions[:, : max(1, np.sum(sizes > 1e-9 * sizes[0]))]
    largest = directions[np.abs(directions).argmax(axis=0), np.arange(directions.shape[1])]
    return scales * directions * np.sign(largest)


def _has_two_values(rows: Matrix) -> Array:
    low, high = (to_dense(end).ravel() for end in (rows.min(axis=0), rows.max(axis=0)))
    if not sparse.issparse(rows):
        return ((rows == low) | (rows == high)).all(axis=0)
    is_between = (rows.data > low[rows.indices]) & (rows.data < high[rows.indices])
    return (np.bincount(rows.indices, is_between, len(low)) == 0) & ((low >= 0) | (high <= 0))


def soft_clipped(X: Array) -> Array:
    """Clip standardised values softly: beyond ``_USUAL`` they grow only logarithmically.

    Under a log link, a slope on a long-tailed column would otherwise predict astronomic targets.
    """
    return np.clip(X, -_USUAL, _USUAL) + np.sign(X) * np.log1p(np.maximum(np.abs(X) - _USUAL, 0))


def for_kernel(rows: Matrix, fences: Fences | None, kernel: Kernel) -> Matrix:
    """Return the rows that a kernel reads. It gets them clipped, unless it needs raw ones."""
    return fences.clipped(rows) if fences and kernel.inputs == "tempered" else rows


class Projection(Frozen, tag="projection"):
    """Fewer columns in the place of many: ``(rows - center) @ weights``."""

    center: Array
    weights: Array

    @classmethod
    def of(
        cls,
        rows: Matrix,
        varies: Array | None,
        seed: int,
        kept: Array | bool = False,
        count: int = MOST_PRINCIPAL,
    ) -> "Projection":
        """Reduce the most numerous kinds of column to ``count`` principal components each.

        Numbers are never mixed with indicators, nor the columns that ``varies`` marks with others.
        It stops when few enough remain. The few columns that ``kept`` marks stay as they are.
        """
        kinds = 2 * _has_two_values(rows) + (0 if varies is None else varies)
        width, blocks, kinds = rows.shape[1], [], np.where(kept, -1, kinds)
        for columns in sorted(group_equal(kinds), key=len, reverse=True):
            if width > MAX_UNPROJECTED and len(columns) > count and kinds[columns[0]] >= 0:
                weights = _principal_components(rows[:, columns], count, seed)
            else:
                weights = np.eye(len(columns))
            width -= len(columns) - weights.shape[1]
            blocks.append(np.zeros((rows.shape[1], weights.shape[1])))
            blocks[-1][columns] = weights
        return cls(Moments.of(rows).mean, np.hstack(blocks))

    def __call__(self, rows: Matrix) -> Array:
        """Return dense rows."""
        if sparse.issparse(rows):
            return rows @ self.weights - self.center @ self.weights
        return (rows - self.center) @ self.weights


class LearnedBasis(Basis, tag="learned_basis"):
    """``[1, columns, pooled prediction, smooth features, the user's kernel's features]``.

    Any ``fences`` first split some columns. All but the kernel then use the columns standardised,
    whatever the preprocessor did, and projected if they are many. With a ``fold``, the pooled model
    is that fold's out-of-fold model. With a ``reach``, the columns are softly clipped. With
    ``is_through_kernel``, the projection applies to the kernel's features instead of the rows. The
    functions of any ``extrapolation`` come last.
    """

    projection: Projection | None
    standardiser: Standardiser
    pooled: Forest | PooledRegressor | WidePooled | None
    smooth: tuple[SmoothBlock, ...]
    nystroem: NystroemBasis | None
    is_linear: bool = False
    fold: int | None = None
    reach: Array | None = None
    is_through_kernel: bool = False
    fences: Fences | None = None
    extrapolation: Extrapolation | None = None

    @cached_property
    def width(self) -> int:
        """The number of features."""
        blocks = [*(block.nystroem for block in self.smooth), self.nystroem]
        n_linear = 1 + len(self.standardiser.center) + (self.pooled is not None)
        n_last = 0 if self.extrapolation is None else self.extrapolation.width
        return n_linear + n_last + sum(block.width for block in blocks if block is not None)

    @property
    def origin(self) -> tuple[Kernel, Matrix | None]:
        """The user's kernel and its landmarks, or ``"auto"`` and the last smooth block's."""
        if self.smooth:
            return Kernel("auto", {}), self.smooth[-1].nystroem.landmarks
        return super().origin if self.nystroem is None else self.nystroem.origin

    def __call__(self, rows: Matrix) -> Array:
        """Evaluate the functions."""
        last = []
        if self.extrapolation is not None:
            last, rows = [self.extrapolation(rows)], self.extrapolation.held(rows)
        split, of_kernel = rows if self.fences is None else self.fences(rows), []
        if self.nystroem is not None:
            of_kernel = [self.nystroem(for_kernel(rows, self.fences, self.nystroem.kernel))]
        X = of_kernel[0] if self.is_through_kernel else split
        X = self.standardiser(X if self.projection is None else self.projection(X))
        if self.reach is not None:
            X = soft_clipped(X)
        parts = [np.ones((len(X), 1)), X]
        if self.pooled is not None:
            pooled = self.pooled if self.fold is None else self.pooled.without(self.fold)
            parts.append(
                (pooled(split, X) if isinstance(pooled, WidePooled) else pooled(X))[:, None]
            )
        parts += [block(X) for block in self.smooth]
        return np.hstack(parts + of_kernel + last)

    def extra_std(self, rows: Matrix) -> Array | float:
        """Return what any extrapolation keeps apart."""
        return 0.0 if self.extrapolation is None else self.extrapolation.extra_std(rows)
