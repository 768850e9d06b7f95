"""Base kernels: names, Gaussian-process kernel objects and callables, behind one interface."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.gaussian_process.kernels import Exponentiation, KernelOperator
from sklearn.gaussian_process.kernels import Kernel as GaussianProcessKernel
from sklearn.metrics.pairwise import chi2_kernel, laplacian_kernel

from sklearn_meta._data.tables import to_dense, with_small_indices
from sklearn_meta._features.precomputed import Precomputed
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._preprocessing.measurements import Inputs
from sklearn_meta._utils.checks import check_number, check_positive
from sklearn_meta._utils.memory import chunks
from sklearn_meta._utils.typing import Array, Matrix

PARAMETERS = {
    "linear": (),
    "cosine": (),
    "rbf": ("gamma",),
    "laplacian": ("gamma",),
    "chi2": ("gamma",),
    "poly": ("gamma", "degree", "coef0"),
    "polynomial": ("gamma", "degree", "coef0"),
}
_COMBINATIONS = (KernelOperator, Exponentiation)
_OF_INNER_PRODUCTS = ("linear", "cosine", "rbf", "poly", "polynomial")
# Small blocks are cut from one matrix of about this many rows, which is cheaper than many calls.
_ROWS_PER_CALL = 128


class Kernel(Frozen, tag="kernel"):
    """A fitted kernel ``k(A, B)``, such as a ``SparseKernelClassifier``'s ``kernel_``."""

    # k(a, b) = offset + gain * function(a - center, b - center). center is set only for sparse
    # rows, which subtracting it would make dense. "matern" (3/2) is used only by the default
    # features.
    function: Any
    params: dict[str, Any]
    center: Array | None = None
    offset: float = 0.0
    gain: float = 1.0

    @property
    def is_linear(self) -> bool:
        """Whether this is the plain inner product."""
        return self._is("linear")

    @property
    def is_custom(self) -> bool:
        """Whether the kernel is a callable or a kernel object, rather than a name."""
        return not isinstance(self.function, str)

    @property
    def is_own(self) -> bool:
        """Whether any part is not from scikit-learn, so that its inputs may be identifiers."""
        return self.is_custom and not all(map(_is_stock, _parts(self.function)))

    @property
    def inputs(self) -> Inputs:
        """The form of input that the kernel needs, as standardising would break some kernels."""
        if takes_raw_cells(self.function):
            return "row numbers" if _is_precomputed(self.function) else "objects"
        if self.is_custom or self._is("chi2"):
            return "raw"
        return "standardised" if self.is_linear else "tempered"

    @property
    def part_that_measures(self) -> Any:
        """The first scikit-learn kernel inside this one that needs vector input, or ``None``."""
        leaves = (p for p in _parts(self.function) if not isinstance(p, _COMBINATIONS))
        return next((p for p in leaves if _is_stock(p) and p.requires_vector_input), None)

    def _is(self, *names: str) -> bool:
        return not self.is_custom and self.function in names

    def __call__(self, A: Matrix, B: Matrix) -> Array:
        """Return the kernel between each row of ``A`` and each row of ``B``."""
        if self._is(*_OF_INNER_PRODUCTS):
            return self._scaled(self._of_inner_products(A, B))
        if self._is("matern"):
            distances = np.sqrt(3) * cdist(A, B)
            return self._scaled((1 + distances) * np.exp(-distances))
        if sparse.issparse(A) and (
            self._is("chi2") or isinstance(self.function, GaussianProcessKernel)
        ):
            raise ValueError(
                f"kernel={self.function!r} needs dense rows, but X is sparse with {A.shape[1]} "
                "columns. Use another kernel, or a preprocessor such as TruncatedSVD."
            )
        if self.is_custom:
            return self._scaled(self._custom(A, B))
        # scikit-learn's compiled distances need writable rows, with 32-bit indices.
        function = chi2_kernel if self._is("chi2") else laplacian_kernel
        A, B = (with_small_indices(rows.copy()) for rows in (A, B))
        return self._scaled(function(A, B, **self.params))

    def _scaled(self, matrix: Array) -> Array:
        if self.gain != 1:
            matrix *= self.gain
        if self.offset != 0:
            matrix += self.offset
        return matrix

    def _custom(self, A: Matrix, B: Matrix) -> Array:
        if sparse.issparse(A):  # Functions of sparse rows often tidy them in place.
            A, B = A.copy(), B.copy()
        left = right = None
        if A.dtype == object:
            (A, left), (B, right) = _distinct_objects(A), _distinct_objects(B)
        matrix = np.array(to_dense(self.function(A, B, **self.params)), dtype=np.float64)
        expected = (A.shape[0], B.shape[0])
        if matrix.shape != expected:
            raise ValueError(
                f"kernel(A, B) must return a matrix of shape {expected}, got {matrix.shape}. "
                "Wrap a function of two single rows as "
                "functools.partial(sklearn.metrics.pairwise_kernels, metric=function)."
            )
        if not np.isfinite(matrix).all():
            raise ValueError("kernel(A, B) must be finite, got NaN or infinity. Check its inputs.")
        return matrix if left is None or right is None else matrix[np.ix_(left, right)]

    def _of_inner_products(self, A: Matrix, B: Matrix) -> Array:
        gamma = self.params.get("gamma") or 1 / A.shape[-1]
        if self._is("rbf") and not sparse.issparse(A):
            return _dense_rbf(A, B, gamma)
        products = to_dense(A @ B.T) if sparse.issparse(A) else A @ B.mT
        if self.center is not None:
            products -= (A @ self.center)[:, None] + (B @ self.center - self.center @ self.center)
        if self.is_linear:
            return products
        if self._is("poly", "polynomial"):
            return (gamma * products + self.params.get("coef0", 1)) ** self.params.get("degree", 3)
        left, right = self.squared_norms(A)[..., :, None], self.squared_norms(B)[..., None, :]
        if self._is("rbf"):
            return np.exp(gamma * (2 * products - left - right))
        lengths = np.sqrt(left * right)
        return np.divide(products, lengths, out=np.zeros_like(products), where=lengths > 0)

    def squared_norms(self, A: Matrix) -> Array:
        """Return each row's squared distance from the centre."""
        norms = (A * A).sum(axis=-1)
        if self.center is None:
            return norms
        return np.maximum(norms - 2 * (A @ self.center) + self.center @ self.center, 0)

    def blocks(self, A: Matrix, left: Array, B: Matrix, right: Array) -> Array:
        """Return ``self(A[left[i]], B[right[i]])`` for every ``i``, as one stack."""
        if self._is(*_OF_INNER_PRODUCTS) and not sparse.issparse(A):
            return self._scaled(self._of_inner_products(A[left], B[right]))
        (n_blocks, height), width = left.shape, right.shape[1]
        result = np.empty((n_blocks, height, width))
        # The cost of a kernel on objects is per pair, not per call, so batching gains nothing.
        per_call = 1 if A.dtype == object else _ROWS_PER_CALL
        for part in chunks(n_blocks, max(height, width), per_call):
            count = len(left[part])
            matrix = self(A[left[part].ravel()], B[right[part].ravel()])
            result[part] = np.einsum("iaib->iab", matrix.reshape(count, height, count, width))
        return result

    def diagonal(self, A: Matrix) -> Array:
        """Return the kernel of each row with itself."""
        if self._is("rbf", "laplacian", "chi2"):
            return self._scaled(np.ones(A.shape[0]))
        if self.is_linear:
            return self._scaled(self.squared_norms(A))
        each = np.arange(A.shape[0])[:, None]
        return self.blocks(A, each, A, each)[:, 0, 0]


def _parts(function: Any) -> list[Any]:
    """Return a kernel and all kernels nested in it by sums, products or powers."""
    inner = function.get_params().values() if isinstance(function, GaussianProcessKernel) else ()
    return [function, *(each for each in inner if isinstance(each, GaussianProcessKernel))]


def _is_stock(part: Any) -> bool:
    is_listed = type(part).__module__ == GaussianProcessKernel.__module__
    return is_listed and not callable(getattr(part, "metric", None))


def _distinct_objects(rows: Array) -> tuple[Array, Array]:
    """Return the distinct objects in the form that a kernel takes, and each row's index in them."""
    if rows.shape[1] > 1:
        return rows, np.arange(len(rows))
    seen: dict[Any, int] = {}
    keys = [cell if isinstance(cell, str) else id(cell) for cell in rows[:, 0].tolist()]
    places = np.array([seen.setdefault(key, len(seen)) for key in keys], dtype=np.intp)
    distinct = np.empty(len(seen), dtype=object)
    distinct[places] = rows[:, 0]
    return distinct, places


def _dense_rbf(A: Array, B: Array, gamma: float) -> Array:
    # Distances from a nearby origin keep their digits when the columns have large offsets.
    origin = B[..., :1, :]
    A, B = A - origin, B - origin
    # With the norms as two more columns, one product gives the whole exponent.
    left, right = (np.einsum("...i,...i->...", M, M)[..., None] for M in (A, B))
    A = np.concatenate([A, left, np.ones_like(left)], axis=-1)
    B = gamma * np.concatenate([2 * B, -np.ones_like(right), -right], axis=-1)
    exponent = A @ B.mT
    return np.exp(exponent, out=exponent)


def make_kernel(function: Any, params: Any) -> Kernel:
    """Check the ``kernel`` and ``kernel_params`` arguments, and copy them into a kernel."""
    if not (params is None or isinstance(params, dict)):
        raise TypeError(f"kernel_params must be a dict or None, got {params!r}.")
    params = dict(params or {})
    if isinstance(function, GaussianProcessKernel) and params:
        raise ValueError(
            "kernel_params cannot be combined with a kernel object, which holds its own "
            "parameters. Set them on the object, or with set_params(kernel__name=value)."
        )
    if callable(function):
        return Kernel(clone(function, safe=False), clone(params, safe=False))
    if not isinstance(function, str) or function not in PARAMETERS:
        raise ValueError(
            f"kernel must be one of {list(PARAMETERS)}, a Gaussian-process kernel or a callable "
            f"k(A, B), got {function!r}. ('sigmoid' and 'additive_chi2' are not positive "
            "semi-definite; in place of 'precomputed', use sklearn_meta.kernels.Precomputed.)"
        )
    unknown = sorted(set(params) - set(PARAMETERS[function]))
    if unknown:
        raise ValueError(
            f"kernel={function!r} takes the kernel_params {list(PARAMETERS[function])}, "
            f"got {unknown}."
        )
    params = {name: value for name, value in params.items() if value is not None}
    check_positive(params.get("gamma", 1), "kernel_params['gamma']")
    degree = check_positive(params.get("degree", 1), "kernel_params['degree']")
    coef0 = check_number(params.get("coef0", 0), "kernel_params['coef0']", -np.inf)
    if coef0 < 0 or not degree.is_integer():
        raise ValueError(
            "A polynomial kernel is positive semi-definite only with a whole degree and "
            f"coef0 >= 0, got kernel_params={params}."
        )
    return Kernel(function, params)


def _is_precomputed(kernel: Any) -> bool:
    return any(isinstance(part, Precomputed) for part in _parts(kernel))


def takes_raw_cells(kernel: Any) -> bool:
    """Tell whether ``kernel`` reads row numbers or objects, which must not be converted."""
    return _is_precomputed(kernel) or not getattr(kernel, "requires_vector_input", True)
