"""Bases: the functions of a row of which a chorus's means and kernels are combinations."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_meta._core.frozen import Frozen
from sklearn_meta._core.kernels import Kernel, whitening
from sklearn_meta._core.memory import BATCH_CELLS, chunks, require_cells
from sklearn_meta._core.tables import to_dense
from sklearn_meta._core.typing import Array, Rows

_STAND_IN_COMPONENTS = 256


class Basis(Frozen):
    """Maps standardised rows to ``width`` numbers each.

    The base kernel is the inner product of the first ``n_base`` of them, or else ``exact``.
    """

    @property
    def width(self) -> int:
        """The number of functions."""
        raise NotImplementedError

    @property
    def n_base(self) -> int:
        """How many leading functions are features of the base kernel."""
        return self.width

    @property
    def exact(self) -> Kernel | None:
        """The base kernel, if it has no finite features."""
        return None

    @property
    def is_linear(self) -> bool:
        """Whether every function, and the base kernel, is affine in the row."""
        return False

    def __call__(self, rows: Rows) -> Array:
        """Evaluate the functions."""
        raise NotImplementedError

    def exact_features(self, rows: Rows) -> Array:
        """Return explicit features for ``exact``, to hand to another model."""
        return np.empty((rows.shape[0], 0))

    def stand_in(self) -> "NystroemBasis | None":
        """Return what may replace ``exact`` on a task too large for it, if that is allowed."""
        return None


def _with_constant(kernel: Kernel, rows: Array) -> Array:
    n_constant = int(kernel.offset > 0)
    features = np.empty((len(rows), n_constant + rows.shape[1]))
    features[:, :n_constant] = np.sqrt(kernel.offset)
    np.multiply(rows, np.sqrt(kernel.gain), out=features[:, n_constant:])
    return features


@dataclass(frozen=True, eq=False)
class LinearBasis(Basis):
    """The linear kernel's own features."""

    kernel: Kernel
    n_columns: int

    @property
    def width(self) -> int:
        """The columns, and the constant if the kernel has one."""
        return self.n_columns + (self.kernel.offset > 0)

    @property
    def is_linear(self) -> bool:
        """Always."""
        return True

    def __call__(self, rows: Rows) -> Array:
        """Evaluate the functions."""
        return _with_constant(self.kernel, rows)


@dataclass(frozen=True, eq=False)
class NystroemBasis(Basis):
    """A constant, then the kernel's projection on some landmarks."""

    kernel: Kernel
    landmarks: Rows
    weights: Array
    constant: float

    @classmethod
    def of(cls, kernel: Kernel, landmarks: Rows) -> "NystroemBasis":
        """Approximate a kernel, keeping its constant part exact."""
        plain = Kernel(kernel.function, kernel.params, kernel.center)
        weights = np.pad(whitening(plain, landmarks), [(0, 0), (1, 0)]) * np.sqrt(kernel.gain)
        return cls(plain, landmarks, weights, float(np.sqrt(kernel.offset)))

    @property
    def width(self) -> int:
        """The landmarks and the constant."""
        return self.weights.shape[1]

    def __call__(self, rows: Rows) -> Array:
        """Evaluate the functions."""
        features = np.empty((rows.shape[0], self.width))
        for part in chunks(len(features), self.width, BATCH_CELLS):
            np.matmul(self.kernel(rows[part], self.landmarks), self.weights, out=features[part])
        features[:, 0] = self.constant
        return features


@dataclass(frozen=True, eq=False)
class _DualBasis(Basis):
    """The prior mean, then each prototype, as the columns of sparse ``weights``."""

    kernel: Kernel
    weights: Any

    @property
    def width(self) -> int:
        return self.weights.shape[1]

    @property
    def n_base(self) -> int:
        return 0

    @property
    def exact(self) -> Kernel:
        return self.kernel


@lru_cache(maxsize=1)
def _nystroem_of(basis: "ExpansionBasis") -> NystroemBasis:
    return NystroemBasis.of(basis.kernel, basis.landmarks)


@dataclass(frozen=True, eq=False)
class ExpansionBasis(_DualBasis):
    """Weighted sums of the exact kernel at the past rows, ``anchors``."""

    anchors: Rows
    landmarks: Rows
    may_approximate: bool

    def __call__(self, rows: Rows) -> Array:
        """Evaluate the functions."""
        values = np.empty((rows.shape[0], self.width))
        for part in chunks(len(values), 4 * self.anchors.shape[0], 2**23):
            values[part] = (self.weights.T @ self.kernel(self.anchors, rows[part])).T
        return values

    def exact_features(self, rows: Rows) -> Array:
        """Return Nystroem features, which are exact at the landmarks."""
        return _nystroem_of(self)(rows)

    def stand_in(self) -> NystroemBasis | None:
        """Return a Nystroem approximation, if ``n_components`` was ``"auto"``."""
        if not self.may_approximate:
            return None
        return NystroemBasis.of(self.kernel, self.landmarks[:_STAND_IN_COMPONENTS])


@dataclass(frozen=True, eq=False)
class WideBasis(_DualBasis):
    """Linear functions of many columns, with weights on :func:`wide_terms`."""

    @property
    def is_linear(self) -> bool:
        """Always."""
        return True

    def __call__(self, rows: Rows) -> Array:
        """Evaluate the functions."""
        return to_dense(wide_terms(self.kernel, rows) @ self.weights)

    def exact_features(self, rows: Rows) -> Array:
        """Return the centred rows, which have to be dense."""
        if self.kernel.center is not None:
            require_cells(
                2 * rows.shape[0] * rows.shape[1],
                f"Centring {rows.shape[0]:,} sparse rows of {rows.shape[1]:,} columns",
                "Use chorus_features, or give the learner n_components",
            )
            rows = rows.toarray() - self.kernel.center
        return _with_constant(self.kernel, rows)


def wide_terms(kernel: Kernel, rows: Rows) -> Rows:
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


@dataclass(frozen=True, eq=False)
class PrimedBasis(Basis):
    """Another basis, then the predictions of one fitted regressor for each past task."""

    inner: Basis
    primers: tuple[Any, ...]

    @property
    def width(self) -> int:
        """The inner functions and the primers."""
        return self.inner.width + len(self.primers)

    @property
    def n_base(self) -> int:
        """As in the inner basis."""
        return self.inner.n_base

    @property
    def exact(self) -> Kernel | None:
        """As in the inner basis."""
        return self.inner.exact

    def __call__(self, rows: Rows) -> Array:
        """Evaluate the functions."""
        return np.column_stack([self.inner(rows), *(p.predict(rows) for p in self.primers)])

    def exact_features(self, rows: Rows) -> Array:
        """As in the inner basis."""
        return self.inner.exact_features(rows)

    def stand_in(self) -> NystroemBasis | None:
        """As in the inner basis."""
        return self.inner.stand_in()


@dataclass(frozen=True, eq=False)
class ApproximatedBasis(Basis):
    """Features in place of another basis's exact kernel, then that basis's own functions."""

    base: NystroemBasis
    inner: Basis

    @property
    def width(self) -> int:
        """Both together."""
        return self.base.width + self.inner.width

    @property
    def n_base(self) -> int:
        """The Nystroem features."""
        return self.base.width

    def __call__(self, rows: Rows) -> Array:
        """Evaluate the functions."""
        return np.hstack([self.base(rows), self.inner(rows)])
