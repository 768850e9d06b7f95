"""A kernel that is looked up in a matrix."""

from copy import copy
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel as GaussianProcessKernel
from sklearn.utils import check_array

from sklearn_meta._persistence.saving import Versioned
from sklearn_meta._utils.typing import Array


class Precomputed(Versioned, GaussianProcessKernel):
    """A kernel matrix over all the objects that past and new tasks will have.

    ``X`` then has one column beside any task and time, with each object's row number in that
    matrix. The number itself is never a feature. As a Gaussian-process kernel it can be added to
    and multiplied by constants and other matrices, and ``learn_kernel=True`` learns the weights.

    Parameters
    ----------
    gram : array-like of shape (n_objects, n_objects)
        Symmetric and positive semi-definite. It is copied once, and clones share that copy.

    Examples
    --------
    >>> from sklearn_meta.kernels import Precomputed
    >>> Precomputed([[2, 1, 0], [1, 2, 1], [0, 1, 2]])([[0], [2]], [[1], [2]])
    array([[1., 0.],
           [1., 2.]])
    """

    def __init__(self, gram: Any):
        gram = check_array(gram, dtype=[np.float64, np.float32], copy=True, input_name="gram")
        if gram.shape[0] != gram.shape[1]:
            raise ValueError(
                f"gram must be square, got shape {gram.shape}. Compute it once, between all the "
                "objects of past and new tasks."
            )
        gram.setflags(write=False)
        self.gram = gram

    def __sklearn_clone__(self) -> "Precomputed":
        return copy(self)

    def __repr__(self) -> str:
        return f"Precomputed(<{len(self.gram)} x {len(self.gram)} matrix>)"

    def _row_numbers(self, X: Any) -> Array:
        numbers = np.asarray(X, dtype=np.float64)
        if numbers.ndim > 1 and numbers.shape[1:] != (1,):
            raise ValueError(
                f"Precomputed reads one column of row numbers, got {numbers.shape[1]} columns. "
                "Drop the others, or work them into the matrix."
            )
        numbers = numbers.ravel()
        is_valid = (numbers >= 0) & (numbers < len(self.gram)) & (numbers == np.floor(numbers))
        if not is_valid.all():
            raise ValueError(
                f"Precomputed reads whole row numbers from 0 to {len(self.gram) - 1}, got "
                f"{numbers[~is_valid][0]:g}. The matrix must cover new tasks' objects too, and no "
                "preprocessor may scale the column."
            )
        return numbers.astype(np.intp)

    def __call__(self, X: Any, Y: Any = None, eval_gradient: bool = False) -> Any:
        """Look up all pairs.

        Parameters
        ----------
        X, Y : array-like of shape (n_samples, 1)
            Row numbers. ``Y`` defaults to ``X``.
        eval_gradient : bool, default=False
            Also return the gradient, which is empty, as there is no parameter.

        Returns
        -------
        ndarray of shape (n_samples_X, n_samples_Y)
            The kernel matrix.
        """
        left, right = (self._row_numbers(each) for each in (X, X if Y is None else Y))
        matrix = self.gram[np.ix_(left, right)].astype(np.float64, copy=False)
        return (matrix, np.empty((*matrix.shape, 0))) if eval_gradient else matrix

    def diag(self, X: Any) -> Array:
        """Return the kernel of each of the row numbers ``X`` with itself."""
        return np.diagonal(self.gram)[self._row_numbers(X)].astype(np.float64)

    def is_stationary(self) -> bool:
        """Return ``False``: a difference of row numbers means nothing."""
        return False
