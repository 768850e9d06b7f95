"""The default non-linear features: curves in single columns, and a surface over all."""

import numpy as np

from sklearn_meta._features.kernels import Kernel
from sklearn_meta._features.nystroem import NystroemBasis
from sklearn_meta._linalg.clusters import k_means, snap
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array

_LENGTH_SCALE = 1.5
_N_CURVES, _CURVE_CENTRES, _SURFACE_CENTRES = 3, 10, 48
_CLUSTERED_ROWS = 2000


class SmoothBlock(Frozen, tag="smooth_block"):
    """Features of a Matern 3/2 kernel on some columns, with their inverse length ``scales``."""

    columns: Array
    scales: Array
    nystroem: NystroemBasis

    @classmethod
    def of(
        cls, X: Array, relevance: Array, n_centres: int, rng: np.random.Generator
    ) -> "SmoothBlock":
        """Build the block, weighting the columns' squared distances by ``relevance`` (sum 1)."""
        columns = np.flatnonzero(relevance)
        scales = snap(np.sqrt(relevance[columns]) / _LENGTH_SCALE)
        centres, _ = k_means(X[:, columns] * scales, n_centres, 3, rng)
        return cls(columns, scales, NystroemBasis.of(Kernel("matern", {}), centres, constant=False))

    def __call__(self, X: Array) -> Array:
        """Return the features of standardised rows."""
        return self.nystroem(X[:, self.columns] * self.scales)


def smooth_blocks(
    X: Array, relevance: Array, n_centres: int | None, rng: np.random.Generator
) -> tuple[SmoothBlock, ...]:
    """Return a curve in each of the most relevant columns, then one surface over all columns."""
    X = X[rng.permutation(len(X))[:_CLUSTERED_ROWS]]
    # In a column of two values, every function is linear.
    cells = snap(X)
    bends = ((cells > cells.min(axis=0)) & (cells < cells.max(axis=0))).any(axis=0)
    ranked = np.argsort(-snap(relevance), kind="stable")
    only = np.eye(X.shape[1])[ranked[bends[ranked]][:_N_CURVES]]
    curves = [SmoothBlock.of(X, column, _CURVE_CENTRES, rng) for column in only]
    return (*curves, SmoothBlock.of(X, relevance, n_centres or _SURFACE_CENTRES, rng))
