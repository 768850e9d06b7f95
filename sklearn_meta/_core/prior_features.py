"""The features on which a prior is learned."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from sklearn_meta._core.prior_clusters import k_means, snap
from sklearn_meta._core.prior_pooled import Forest, PooledRegressor

_LENGTH_SCALE = 1.5
_N_CURVES, _CURVE_CENTRES, _SURFACE_CENTRES = 3, 10, 48
_CLUSTERED_ROWS = 2000


@dataclass(frozen=True, eq=False)
class Matern:
    """Nystroem features of a Matern 3/2 kernel on some standardised columns.

    Attributes
    ----------
    columns : ndarray of shape (n_columns,)
        The columns that the kernel sees.
    scales : ndarray of shape (n_columns,)
        Their inverse length scales.
    centres : ndarray of shape (n_centres, n_columns)
        The landmarks, scaled.
    whitening : ndarray of shape (n_centres, n_centres)
        An inverse root of the landmarks' kernel matrix.
    """

    columns: np.ndarray
    scales: np.ndarray
    centres: np.ndarray
    whitening: np.ndarray

    @classmethod
    def of(
        cls, X: np.ndarray, relevance: np.ndarray, n_centres: int, rng: np.random.Generator
    ) -> "Matern":
        """Weigh the columns' squared distances by their relevance, which adds up to 1."""
        columns = np.flatnonzero(relevance)
        scales = snap(np.sqrt(relevance[columns]) / _LENGTH_SCALE)
        centres, _ = k_means(X[:, columns] * scales, n_centres, 3, rng)
        lower = np.linalg.cholesky(_kernel(centres, centres) + 1e-6 * np.eye(len(centres)))
        return cls(columns, scales, centres, np.linalg.inv(lower).T)

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Return the features of standardised rows."""
        return _kernel(X[:, self.columns] * self.scales, self.centres) @ self.whitening


def smooth_blocks(
    X: np.ndarray, relevance: np.ndarray, rng: np.random.Generator
) -> tuple[Matern, ...]:
    """Choose a curve in each of the most relevant columns, and one surface over all columns.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_features)
        Standardised rows.
    relevance : ndarray of shape (n_features,)
        Non-negative, adding up to 1.
    rng : Generator
        Draws the rows that place the landmarks.

    Returns
    -------
    tuple of Matern
        The curves, then the surface.
    """
    X = X[rng.permutation(len(X))[:_CLUSTERED_ROWS]]
    # In a column of two values, every function is linear.
    cells = snap(X)
    bends = ((cells > cells.min(axis=0)) & (cells < cells.max(axis=0))).any(axis=0)
    ranked = np.argsort(-snap(relevance), kind="stable")
    only = np.eye(X.shape[1])[ranked[bends[ranked]][:_N_CURVES]]
    curves = [Matern.of(X, column, _CURVE_CENTRES, rng) for column in only]
    return (*curves, Matern.of(X, relevance, _SURFACE_CENTRES, rng))


@dataclass(frozen=True, eq=False)
class Features:
    """Maps rows to ``[1, X, pooled prediction, smooth features, extra]``.

    Attributes
    ----------
    width : int
        The number of features.
    centre, inverse_scale : ndarray of shape (n_features,)
        Standardise the rows for the pooled model and the smooth features.
    pooled : Forest, PooledRegressor or None
        The model that all tasks share.
    smooth : tuple of Matern
        The non-linear blocks.
    """

    width: int
    centre: np.ndarray
    inverse_scale: np.ndarray
    pooled: Forest | PooledRegressor | None = None
    smooth: tuple[Matern, ...] = ()

    def __call__(self, X: np.ndarray, extra: np.ndarray | None = None) -> np.ndarray:
        """Evaluate the features.

        Parameters
        ----------
        X : ndarray of shape (n_samples, n_features)
            Rows.
        extra : ndarray of shape (n_samples, n_extra), optional
            The rows' features under the caller's own kernel, if the prior was learned with them.

        Returns
        -------
        ndarray of shape (n_samples, width)
            Column 0 is the constant 1.
        """
        columns = [np.ones((len(X), 1)), X]
        if self.pooled is not None or self.smooth:
            standard = (X - self.centre) * self.inverse_scale
            if self.pooled is not None:
                columns.append(self.pooled(standard)[:, None])
            columns += [block(standard) for block in self.smooth]
        features = np.hstack(columns if extra is None else [*columns, extra])
        if features.shape[1] != self.width:
            raise ValueError(
                f"Expected {self.width} features, but X and extra give {features.shape[1]}. Pass "
                "extra if and only if the prior was learned with the caller's own features."
            )
        return features


def _kernel(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    distances = np.sqrt(3) * cdist(A, B)
    return (1 + distances) * np.exp(-distances)
