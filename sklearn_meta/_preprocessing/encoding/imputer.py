"""Fill in missing numbers, and mark where they were."""

from dataclasses import field

import numpy as np
from scipy import sparse

from sklearn_meta._data.tasks import group_equal
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.memory import BATCH_CELLS, chunks
from sklearn_meta._utils.typing import Array, Matrix

# Pairwise correlations need not be positive definite. This floor on their eigenvalues makes them
# so, and keeps nearly collinear columns from giving extreme imputed values.
_LEAST_EIGENVALUE = 0.05


class Imputer(Frozen, tag="imputer"):
    """Imputes each missing value in the encoded columns by its mean given the rest of its row.

    Attributes
    ----------
    center : ndarray of shape (width,)
        The means.
    marked : ndarray
        The columns that had missing values. Each gets an indicator, after all other columns.
    scale : ndarray of shape (width,)
        The standard deviations.
    precision : ndarray of shape (width, width), or None
        The inverse of the correlation matrix. Without it, the column means are imputed.
    variances : ndarray
        The target variance that a missing value in each marked column adds.
    usual_variance : float
        The mean added variance over the past rows, which the learned noise includes.
    """

    center: Array
    marked: Array = field(default_factory=lambda: np.empty(0, dtype=np.intp))
    scale: Array | None = None
    precision: Array | None = None
    variances: Array | None = None
    usual_variance: float = 0.0

    def __call__(self, rows: Matrix) -> Matrix:
        """Return new rows without NaN, followed by the indicators."""
        if sparse.issparse(rows):
            marks, filled = rows[:, self.marked], rows.copy()
            marks.data = np.isnan(marks.data) * 1.0
            filled.data = np.where(np.isnan(rows.data), self.center[rows.indices], rows.data)
            return sparse.csr_array(sparse.hstack([filled, marks], format="csr"))
        missing = np.isnan(rows)
        filled = np.where(missing, self.center, rows)
        if self.precision is not None and self.scale is not None:
            scores = np.divide(filled - self.center, self.scale, 0 * filled, where=self.scale > 0)
            filled += self.scale * _expected(scores, missing, self.precision)
        return np.hstack([filled, missing[:, self.marked]])


def _expected(scores: Array, missing: Array, precision: Array) -> Array:
    """Return a Gaussian's conditional means in the missing cells, which hold zero in ``scores``."""
    result, counts = np.zeros(scores.shape), missing.sum(axis=1)
    for group in group_equal(counts):
        count = counts[group[0]]
        for part in chunks(len(group) if count else 0, count**2 + len(precision), BATCH_CELLS):
            rows = group[part]
            columns = np.nonzero(missing[rows])[1].reshape(len(rows), count)
            pulled = np.take_along_axis(scores[rows] @ precision, columns, axis=1)
            block = precision[columns[:, :, None], columns[:, None, :]]
            result[rows[:, None], columns] = -np.linalg.solve(block, pulled[..., None])[..., 0]
    return result


def precision_of(products: Array, counts: Array, stays_apart: Array) -> Array:
    """Invert the correlations, from the sums of products of standardised cells and their counts.

    Correlations are shrunk towards zero by adding the number of columns to each count.
    """
    correlations = products / (counts + len(products)) * ~(stays_apart | stays_apart[:, None])
    np.fill_diagonal(correlations, 1)
    values, vectors = np.linalg.eigh(correlations)
    return vectors / np.maximum(values, _LEAST_EIGENVALUE) @ vectors.T
