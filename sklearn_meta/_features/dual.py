"""Bases of prototypes that are weights on the past rows, or on very many columns."""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_meta._data.tables import to_dense
from sklearn_meta._features.basis import Basis, linear_features
from sklearn_meta._features.kernels import Kernel
from sklearn_meta._features.nystroem import NystroemBasis
from sklearn_meta._utils.memory import chunks, require_cells
from sklearn_meta._utils.typing import Array, Matrix

_STAND_IN_COMPONENTS = 256


class _DualBasis(Basis):
    """The prior mean, then each prototype, as the columns of sparse ``weights``."""

    kernel: Kernel
    weights: Any
    n_base = 0

    @property
    def width(self) -> int:
        return self.weights.shape[1]

    @property
    def exact(self) -> Kernel:
        return self.kernel


@lru_cache(maxsize=1)
def _nystroem_of(basis: "ExpansionBasis") -> NystroemBasis:
    return NystroemBasis.of(basis.kernel, basis.landmarks)


class ExpansionBasis(_DualBasis, tag="expansion_basis"):
    """Weighted sums of the exact kernel at the past rows, ``anchors``."""

    anchors: Matrix
    landmarks: Matrix
    may_approximate: bool

    def __call__(self, rows: Matrix) -> Array:
        """Evaluate the functions."""
        values = np.empty((rows.shape[0], self.width))
        for part in chunks(len(values), 4 * self.anchors.shape[0], 2**23):
            values[part] = (self.weights.T @ self.kernel(self.anchors, rows[part])).T
        return values

    def exact_features(self, rows: Matrix) -> Array:
        """Return Nystroem features, which are exact at the landmarks."""
        return _nystroem_of(self)(rows)

    def count_exact_features(self, n_columns: int) -> int:
        """Count the landmarks and the constant."""
        return self.landmarks.shape[0] + 1

    def stand_in(self) -> NystroemBasis | None:
        """Return a Nystroem approximation, if ``n_components`` was ``"auto"``."""
        if not self.may_approximate:
            return None
        return NystroemBasis.of(self.kernel, self.landmarks[:_STAND_IN_COMPONENTS])


class WideBasis(_DualBasis, tag="wide_basis"):
    """Linear functions of many columns, with weights on :func:`wide_terms`."""

    is_linear = True

    def __call__(self, rows: Matrix) -> Array:
        """Evaluate the functions."""
        return to_dense(wide_terms(self.kernel, rows) @ self.weights)

    def exact_features(self, rows: Matrix) -> Array:
        """Return the linear kernel's features of the centred rows, as a dense array."""
        if self.kernel.center is not None:
            require_cells(
                2 * rows.shape[0] * rows.shape[1],
                f"Centring {rows.shape[0]:,} sparse rows of {rows.shape[1]:,} columns",
                "Use chorus_features, or give the learner n_components",
            )
            rows = rows.toarray() - self.kernel.center
        return linear_features(self.kernel, rows)

    def count_exact_features(self, n_columns: int) -> int:
        """Count the columns and any constant."""
        return n_columns + (self.kernel.offset > 0)


def wide_terms(kernel: Kernel, rows: Matrix) -> Matrix:
    """Return ``[1, x @ center, x]``, which can express centred functions of sparse rows."""
    shift = np.zeros(rows.shape[0]) if kernel.center is None else rows @ kernel.center
    leading = np.column_stack([np.ones(len(shift)), shift])
    if sparse.issparse(rows):
        return sparse.hstack([sparse.csr_array(leading), rows], format="csr")
    return np.hstack([leading, rows])


def wide_mixing(kernel: Kernel, n_columns: int) -> Any:
    """Return ``M`` such that the kernel is ``wide_terms(a) @ M @ wide_terms(b).T``."""
    squared = 0.0 if kernel.center is None else kernel.center @ kernel.center
    corner = np.array([[kernel.offset / kernel.gain + squared, -1], [-1, 0]])
    blocks = [sparse.csr_array(corner), sparse.eye_array(n_columns)]
    return kernel.gain * sparse.block_diag(blocks, format="csr")
