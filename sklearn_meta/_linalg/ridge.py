"""Ridge regression on stacks of equally sized problems.

Arrays carry any leading batch axes. ``penalty`` is scikit-learn's ``alpha``. Eigenvalues below
rounding are zeroed: their vectors count in leave-one-out residuals, and not in predictions.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpstrf, dtrtri

from sklearn_meta._utils.threads import threads_for
from sklearn_meta._utils.typing import Array

_EPS = np.finfo(np.float64).eps
# A direct solve keeps about eight digits while the penalty is this share of the trace.
_DIRECT_SOLVE = 1e-8
# Negative eigenvalues up to this share of the largest are rounding, float32's included.
_INDEFINITE = 1e-5


def matvec(matrix: Array, vector: Array) -> Array:
    """Multiply a stack of matrices by a stack of vectors."""
    return (matrix @ vector[..., None])[..., 0]


def _without_noise(eigenvalues: Array, size: int) -> Array:
    floor = size * _EPS * eigenvalues.max(axis=-1, keepdims=True, initial=0)
    return np.where(eigenvalues > floor, eigenvalues, 0.0)


def psd_eigh(matrix: Array) -> tuple[Array, Array]:
    """Decompose positive semi-definite matrices, zeroing eigenvalues that are only rounding."""
    with threads_for(matrix.shape[-1]):
        eigenvalues, vectors = np.linalg.eigh(matrix)
    lowest, highest = eigenvalues[..., :1], eigenvalues[..., -1:]
    if np.any(lowest < -_INDEFINITE * highest):
        raise ValueError(
            "The kernel must be positive semi-definite, but its matrix on these rows has the "
            f"eigenvalue {lowest.min():.3g} (the largest is {highest.max():.3g}). Use a valid "
            "kernel, such as 'rbf', or a sum or product of valid ones."
        )
    return _without_noise(eigenvalues, matrix.shape[-1]), vectors


def psd_sqrt(matrix: Array) -> Array:
    """Return the symmetric square root, which unlike eigenvectors has no arbitrary signs."""
    eigenvalues, vectors = psd_eigh(matrix)
    return (vectors * np.sqrt(eigenvalues)[..., None, :]) @ vectors.mT


def clipped_sqrt(matrix: Array) -> Array:
    """Return the symmetric square root, with negative eigenvalues (rounding) clipped to zero."""
    eigenvalues, vectors = np.linalg.eigh(matrix)
    return (vectors * np.sqrt(np.maximum(eigenvalues, 0))[..., None, :]) @ vectors.mT


def whitening(covariances: Array) -> Array:
    """Return the inverses of the lower Cholesky factors of a stack of matrices."""
    factors = np.linalg.cholesky(covariances)
    if factors.shape[-1] < 16:  # From this size, a loop beats inverting them as full matrices.
        return np.linalg.inv(factors)
    flat = factors.reshape(-1, *factors.shape[-2:])
    return np.array([dtrtri(each.T)[0].T for each in flat]).reshape(factors.shape)


def covariance_factor(covariance: Array) -> Array:
    """Return a factor of a covariance, with one column at least and none for its null space."""
    values, vectors = np.linalg.eigh(covariance)
    keep = values > np.finfo(float).eps * values[-1]
    keep[-1] = True
    vectors[np.diag(covariance) == 0] = 0  # A variance of zero stays exact.
    return vectors[:, keep] * np.sqrt(np.maximum(values[keep], 0))


def cholesky_factor(covariance: Array) -> Array:
    """Return such a factor several times faster, by pivoting; its columns are not orthogonal."""
    lower, pivots, rank, _ = dpstrf(covariance, lower=True)
    return np.tril(lower)[np.argsort(pivots), : max(rank, 1)]


def whitener(gram: Array, penalty: float) -> Array:
    """Return ``T`` such that ``T.T @ T`` inverts ``gram + penalty I``, for a stack of matrices.

    Where that is unstable, the part on the null space is left out; no prediction uses it.
    """
    if _is_stable(gram, penalty):
        return _invert_lower(np.linalg.cholesky(_shifted(gram, penalty)))
    eigenvalues, vectors = psd_eigh(gram)
    return np.sqrt((eigenvalues > 0) / (eigenvalues + penalty))[..., None] * vectors.mT


def _invert_lower(lower: Array) -> Array:
    count, order = lower.shape[:2]
    if count < order:
        return np.linalg.inv(lower)
    # Substituting row by row across a long stack is three times quicker than LAPACK on each.
    result, reciprocals = np.zeros_like(lower), 1 / np.einsum("tii->ti", lower)
    for i in range(order):
        result[:, i, :i] = (lower[:, i, None, :i] @ result[:, :i, :i])[:, 0] * -reciprocals[:, [i]]
        result[:, i, i] = reciprocals[:, i]
    return result


def solve(gram: Array, y: Array, penalty: float) -> Array:
    """Solve ``(gram + penalty I) x = y``, leaving out the null space where it is unstable."""
    if _is_stable(gram, penalty):
        with threads_for(gram.shape[-1]):
            return np.linalg.solve(_shifted(gram, penalty), y[..., None])[..., 0]
    root = whitener(gram, penalty)
    return matvec(root.mT, matvec(root, y))


def _is_stable(gram: Array, penalty: float) -> bool:
    return bool(penalty > _DIRECT_SOLVE * np.einsum("...ii->...", gram).max())


def _shifted(gram: Array, penalty: float) -> Array:
    shifted = gram.copy()
    np.einsum("...ii->...i", shifted)[...] += penalty
    return shifted


def coefficients(features: Array, y: Array, penalty: float) -> Array:
    """Return the ridge coefficients, through the smaller of the dual and the primal system."""
    n_rows, width = features.shape[-2:]
    if n_rows < width:
        return matvec(features.mT, solve(features @ features.mT, y, penalty))
    return solve(features.mT @ features, matvec(features.mT, y), penalty)


def summed_response(features: Array, y: Array, penalty: float) -> tuple[Array, Array]:
    """Return ``A`` and ``b`` such that fits to ``y - features @ w`` add up to ``b - A @ w``.

    ``features`` has shape (n_tasks, n_rows, width).
    """
    n_rows, width = features.shape[1:]
    # Stacked, the sums over tasks are single products.
    if n_rows < width:
        root = whitener(features @ features.mT, penalty)
        white = (root @ features).reshape(-1, width)
        return white.T @ white, matvec(root, y).ravel() @ white
    gram = features.mT @ features
    root = whitener(gram, penalty)
    flat, white = root.reshape(-1, width), matvec(root, matvec(features.mT, y))
    return flat.T @ (root @ gram).reshape(-1, width), white.ravel() @ flat


@dataclass(frozen=True, eq=False)
class Spectrum:
    """A Gram matrix's eigendecomposition and the targets in that basis, valid for any penalty.

    With more rows than features only the leading eigenvectors are kept, and ``remainder`` is the
    part of the targets outside their span.
    """

    eigenvalues: Array
    vectors: Array
    rotated: Array
    remainder: Array | None

    @classmethod
    def of(cls, features: Array, y: Array, gram: Array | None = None) -> "Spectrum":
        """Decompose ``features @ features.T + gram``."""
        n_rows, width = features.shape[-2:]
        if gram is None and n_rows > width:
            vectors, singular, _ = np.linalg.svd(features, full_matrices=False)
            rotated = matvec(vectors.mT, y)
            eigenvalues = _without_noise(singular**2, width)
            return cls(eigenvalues, vectors, rotated, y - matvec(vectors, rotated))
        product = features @ features.mT
        eigenvalues, vectors = psd_eigh(product if gram is None else product + gram)
        return cls(eigenvalues, vectors, matvec(vectors.mT, y), None)

    def gains(self, penalty: Array) -> Array:
        """Return ``1 / (eigenvalue + penalty)`` for each pair, or zero for a zero eigenvalue."""
        eigenvalues = self.eigenvalues[..., None]
        return (eigenvalues > 0) / (eigenvalues + penalty[..., None, :])

    def residuals(self, penalty: Array) -> tuple[Array, Array]:
        """Return the training residuals, and one minus the leverages, under several penalties.

        Their ratio is the leave-one-out residual. Both have a last axis over ``penalty``.
        They are sums over eigenvectors, as a difference would cancel at a small penalty.
        A ``penalty`` of shape (..., n_rows, 1) instead gives each row one of its own.
        """
        squares = self.vectors**2
        if penalty.ndim == 1 or penalty.shape[-2] == 1:
            kept = penalty / (self.eigenvalues[..., None] + penalty)
            residuals, complements = self.vectors @ (self.rotated[..., None] * kept), squares @ kept
        else:
            kept = penalty / (self.eigenvalues[..., None, :] + penalty)
            residuals = (self.vectors * kept) @ self.rotated[..., None]
            complements = (squares * kept).sum(axis=-1, keepdims=True)
        if self.remainder is None:
            return residuals, complements
        outside = np.maximum(1 - squares.sum(axis=-1, keepdims=True), 0)
        return residuals + self.remainder[..., None], complements + outside

    def squares_and_log_dets(self, penalty: Array) -> tuple[Array, Array]:
        """Return ``y' V^-1 y`` and ``log det V`` for each ``V = I + gram / penalty``."""
        ratios = 1 + self.eigenvalues[..., None] / penalty[..., None, :]
        squares = (self.rotated[..., None] ** 2 / ratios).sum(axis=-2)
        if self.remainder is not None:
            squares = squares + (self.remainder**2).sum(axis=-1, keepdims=True)
        return squares, np.log(ratios).sum(axis=-2)

    def log_density(self, penalty: Array, noise: Array, n_rows: Array | float) -> Array:
        """Return the targets' log density under each covariance ``noise * (I + gram / penalty)``.

        ``n_rows`` counts each row as often as its weight says.
        """
        squares, log_dets = self.squares_and_log_dets(penalty)
        return -0.5 * (squares / noise + log_dets + n_rows * np.log(2 * np.pi * noise))
