"""Finite features that approximate a kernel."""

import numpy as np

from sklearn_meta._features.basis import Basis
from sklearn_meta._features.kernels import Kernel
from sklearn_meta._linalg import ridge
from sklearn_meta._utils.memory import BATCH_CELLS, chunks
from sklearn_meta._utils.typing import Array, Matrix

# Whitening magnifies rounding in directions weaker than this share of the strongest.
_WEAKEST_DIRECTION = 1e-11


class NystroemBasis(Basis, tag="nystroem_basis"):
    """A kernel's projection on some landmarks. A ``constant`` fills the first column."""

    kernel: Kernel
    landmarks: Matrix
    weights: Array
    constant: float | None = None

    @classmethod
    def of(cls, kernel: Kernel, landmarks: Matrix, constant: bool = True) -> "NystroemBasis":
        """Approximate a kernel, keeping its constant part exact or else leaving it out."""
        plain = Kernel(kernel.function, kernel.params, kernel.center)
        eigenvalues, vectors = ridge.psd_eigh(plain(landmarks, landmarks))
        kept = eigenvalues > _WEAKEST_DIRECTION * eigenvalues[-1]
        weights = vectors[:, kept] / np.sqrt(eigenvalues[kept]) @ vectors[:, kept].T
        weights = np.pad(weights, [(0, 0), (int(constant), 0)]) * np.sqrt(kernel.gain)
        return cls(plain, landmarks, weights, float(np.sqrt(kernel.offset)) if constant else None)

    @property
    def width(self) -> int:
        """The number of landmarks, plus one for any constant."""
        return self.weights.shape[1]

    @property
    def origin(self) -> tuple[Kernel, Matrix]:
        """The kernel, and the landmarks."""
        return self.kernel, self.landmarks

    def __call__(self, rows: Matrix) -> Array:
        """Evaluate the functions."""
        features = np.empty((rows.shape[0], self.width))
        for part in chunks(len(features), self.width, BATCH_CELLS):
            np.matmul(self.kernel(rows[part], self.landmarks), self.weights, out=features[part])
        if self.constant is not None:
            features[:, 0] = self.constant
        return features


class ApproximatedBasis(Basis, tag="approximated_basis"):
    """Features in place of another basis's exact kernel, then that basis's own functions."""

    base: Basis
    inner: Basis

    @property
    def width(self) -> int:
        """The total number of functions in both bases."""
        return self.base.width + self.inner.width

    @property
    def n_base(self) -> int:
        """The number of Nystroem features."""
        return self.base.width

    def __call__(self, rows: Matrix) -> Array:
        """Evaluate the functions."""
        return np.hstack([self.base(rows), self.inner(rows)])
