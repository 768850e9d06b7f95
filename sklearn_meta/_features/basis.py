"""Bases: the functions of a row of which a chorus's means and kernels are combinations."""

from typing import Any

import numpy as np

from sklearn_meta._features.kernels import Kernel
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array, Matrix


class Basis(Frozen):
    """Maps standardised rows to ``width`` numbers each.

    The base kernel is ``exact`` if that is set, else the inner product of the first ``n_base``.
    """

    # Whether every function, and the base kernel, is affine in the row.
    is_linear = False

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
    def origin(self) -> tuple[Kernel, Matrix | None]:
        """The kernel that the user asked for, and its landmarks unless it is exact."""
        return self.exact or Kernel("linear", {}), None

    def __call__(self, rows: Matrix) -> Array:
        """Evaluate the functions."""
        raise NotImplementedError

    def extra_std(self, rows: Matrix) -> Array | float:
        """Return a standard deviation on the link's scale that only widens intervals."""
        return 0.0

    def exact_features(self, rows: Matrix) -> Array:
        """Return explicit features for ``exact``, to hand to another model."""
        return np.empty((rows.shape[0], 0))

    def count_exact_features(self, n_columns: int) -> int:
        """Return the number of :meth:`exact_features` for rows of ``n_columns`` columns."""
        return 0

    def stand_in(self) -> "Basis | None":
        """Return a basis that approximates ``exact`` on a task too large for it, if allowed."""
        return None


def linear_features(kernel: Kernel, rows: Array) -> Array:
    """Return the features of a linear kernel, its constant first if it has one."""
    n_constant = int(kernel.offset > 0)
    features = np.empty((len(rows), n_constant + rows.shape[1]))
    features[:, :n_constant] = np.sqrt(kernel.offset)
    np.multiply(rows, np.sqrt(kernel.gain), out=features[:, n_constant:])
    return features


class LinearBasis(Basis, tag="linear_basis"):
    """The linear kernel's own features."""

    kernel: Kernel
    n_columns: int
    is_linear = True

    @property
    def width(self) -> int:
        """The number of columns, plus one if the kernel has a constant."""
        return self.n_columns + (self.kernel.offset > 0)

    def __call__(self, rows: Matrix) -> Array:
        """Evaluate the functions."""
        return linear_features(self.kernel, rows)


class PrimedBasis(Basis, tag="primed_basis"):
    """Another basis, then the predictions of one fitted regressor for each past task."""

    inner: Basis
    primers: tuple[Any, ...]

    @property
    def width(self) -> int:
        """The number of inner functions plus the number of primers."""
        return self.inner.width + len(self.primers)

    @property
    def n_base(self) -> int:
        """As in the inner basis."""
        return self.inner.n_base

    @property
    def exact(self) -> Kernel | None:
        """As in the inner basis."""
        return self.inner.exact

    @property
    def origin(self) -> tuple[Kernel, Matrix | None]:
        """As in the inner basis."""
        return self.inner.origin

    def __call__(self, rows: Matrix) -> Array:
        """Evaluate the functions."""
        return np.column_stack([self.inner(rows), *(p.predict(rows) for p in self.primers)])

    def exact_features(self, rows: Matrix) -> Array:
        """As in the inner basis."""
        return self.inner.exact_features(rows)

    def count_exact_features(self, n_columns: int) -> int:
        """As in the inner basis."""
        return self.inner.count_exact_features(n_columns)

    def stand_in(self) -> Basis | None:
        """As in the inner basis."""
        return self.inner.stand_in()
