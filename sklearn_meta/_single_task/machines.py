"""Convert fitted scikit-learn models to kernel expansions, checked against their output."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.gaussian_process.kernels import Kernel as GaussianProcessKernel
from sklearn.linear_model import Ridge
from sklearn.metrics import pairwise_kernels
from sklearn.svm import SVC, SVR, NuSVC, NuSVR
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.validation import check_is_fitted

from sklearn_meta._data.tables import to_dense, unmasked, with_small_indices
from sklearn_meta._features.kernel_checks import probe_kernel
from sklearn_meta._features.kernels import PARAMETERS, Kernel, make_kernel
from sklearn_meta._single_task.sparsify import Expansion
from sklearn_meta._utils.typing import Array, Matrix, Table

_SUPPORT_VECTOR_MACHINES = (SVC, NuSVC, SVR, NuSVR)
# The most that a refit may differ from the model, in margins. A bound needs it fixed in advance.
REBUILD_TOLERANCE = 0.5

_PROBED_ROWS = 200
_SAME_ROWS = (
    "Pass the very rows it was fitted on, in the same order; in a search, use cv=[(rows, rows)] "
    "with rows = numpy.arange(len(y))."
)


def read_rows(X: Table) -> Matrix:
    """Return the rows as float64, dense or CSR."""
    rows = check_array(unmasked(X), accept_sparse="csr", dtype=np.float64, input_name="X")
    return with_small_indices(sparse.csr_array(rows)) if sparse.issparse(rows) else rows


def read_targets(y: Any, rows: Matrix) -> Array:
    """Return one label or target for each row."""
    targets = column_or_1d(y)
    check_consistent_length(rows, targets)
    return targets


def read_signs(model: Any, y: Any, rows: Matrix) -> Array:
    """Return +1 for the model's second class and -1 for its first."""
    classes = np.asarray(getattr(model, "classes_", [-1, 1]))
    labels = read_targets(y, rows)
    first, second = labels == classes[0], labels == classes[1]
    if not np.all(first | second):
        raise ValueError(
            f"Margins and errors need labels among {classes.tolist()}; got "
            f"{labels[~(first | second)][:1].tolist()[0]!r}. Pass the labels of a binary problem."
        )
    return np.where(second, 1.0, -1.0)


def checked_kernel(function: Any, params: dict[str, Any] | None, rows: Matrix) -> Kernel:
    """Return a kernel, after trying a user's own on some of the rows."""
    kernel = make_kernel(function, params)
    if kernel.is_custom:
        probe_kernel(kernel, rows[:_PROBED_ROWS])
    return kernel


def _read_kernel(model: Any, rows: Matrix) -> Kernel:
    """Return the kernel that a model's parameters name; raise if it depends on the data."""
    if callable(model.kernel):
        return checked_kernel(model.kernel, None, rows)
    if model.kernel not in PARAMETERS:
        raise ValueError(
            f"The kernel must be positive semi-definite and computed from the rows; got "
            f"kernel={model.kernel!r}. Use 'linear', 'rbf', 'poly' or a callable."
        )
    params = {name: getattr(model, name) for name in PARAMETERS[model.kernel]}
    if params.get("gamma") == "scale":
        raise ValueError(
            "The kernel must be fixed before seeing the data, but gamma='scale' depends on their "
            "variance. Set gamma to a number or to 'auto', or search over a grid of numbers."
        )
    if params.get("gamma") == "auto":
        params["gamma"] = 1 / rows.shape[1]
    return make_kernel(model.kernel, params)


def _other_rows_error(model: Any, evidence: str) -> ValueError:
    """Return the error to raise for data that are not the model's training data."""
    name = type(model).__name__
    return ValueError(f"Expected the training data of this {name}, but {evidence}. {_SAME_ROWS}")


def _require_binary(model: Any) -> None:
    if is_classifier(model) and len(model.classes_) != 2:
        raise ValueError(
            f"Only binary classification is supported; got {len(model.classes_)} classes. Treat "
            "each class against the rest as a problem of its own, with a share of delta."
        )


def _reproduces(expansion: Expansion, model: Any, X: Table, rows: Matrix) -> bool:
    output = model.decision_function(X) if is_classifier(model) else model.predict(X)
    # Linear models work in single precision when their input does.
    precision = 1e-4 if output.dtype == np.float32 else 1e-7
    return bool(np.abs(expansion(rows) - output).max() <= precision * (1 + np.abs(output).max()))


def is_kernel_machine(model: Any) -> bool:
    """Tell whether a fitted model is a support vector machine, or our sparse version of one."""
    is_ours = isinstance(getattr(model, "kernel_", None), Kernel) and hasattr(model, "support_")
    return is_ours or isinstance(model, _SUPPORT_VECTOR_MACHINES)


def _unchecked_expansion(model: Any, kernel: Kernel, rows: Matrix) -> Expansion:
    weights = to_dense(model.dual_coef_).ravel()
    return Expansion(kernel, rows[model.support_], weights, float(model.intercept_[0]))


def read_machine(model: Any, X: Table, rows: Matrix) -> Expansion:
    """Return a fitted kernel machine as an expansion on ``rows[model.support_]``."""
    check_is_fitted(model)
    if not is_kernel_machine(model):
        raise TypeError(
            "Expected a fitted kernel machine: SVC, NuSVC, SVR, NuSVR or SparseKernelClassifier; "
            f"got {type(model).__name__}."
        )
    _require_binary(model)
    if rows.shape != tuple(model.shape_fit_):
        raise _other_rows_error(model, f"X has shape {rows.shape}, not {tuple(model.shape_fit_)}")
    is_svm = isinstance(model, _SUPPORT_VECTOR_MACHINES)
    kernel = _read_kernel(model, rows) if is_svm else model.kernel_
    expansion = _unchecked_expansion(model, kernel, rows)
    if not _reproduces(expansion, model, X, rows):
        raise _other_rows_error(model, "its dual weights on these rows do not give its output")
    return expansion


def read_classifier(model: Any, X: Table, rows: Matrix) -> Expansion:
    """Return a fitted binary classifier, linear or with a kernel, as an expansion."""
    check_is_fitted(model)
    if is_kernel_machine(model):
        return read_machine(model, X, rows)
    if hasattr(model, "coef_") and hasattr(model, "decision_function"):
        _require_binary(model)
        has_intercept = getattr(model, "fit_intercept", True)
        intercept = float(np.ravel(model.intercept_)[0]) if has_intercept else None
        coef = to_dense(model.coef_).astype(np.float64).reshape(1, -1)
        expansion = Expansion(make_kernel("linear", None), coef, np.ones(1), intercept)
        if coef.shape[1] == rows.shape[1] and _reproduces(expansion, model, X, rows):
            return expansion
    raise TypeError(
        f"Expected a kernel machine or a linear classifier on {rows.shape[1]} features, such as "
        f"SVC or LogisticRegression; got {model!r}."
    )


def read_ridge(model: Any, rows: Matrix, targets: Array, alpha: float) -> tuple[Array, float]:
    """Return ``k(x, x)``, and a bound on the distance from the model to the exact solution."""
    if isinstance(model, Ridge):
        coef = model.coef_.astype(np.float64).ravel()
        diagonal, right = (rows * rows).sum(axis=1), rows.T @ targets
        residual = right - rows.T @ (rows @ coef) - alpha * coef
        sensitivity = 1 / alpha
    else:
        fitted = read_rows(model.X_fit_)
        if fitted.shape != rows.shape or abs(fitted - rows).max() > 0:
            raise _other_rows_error(model, "X differs from its X_fit_")
        if callable(model.kernel) and not isinstance(model.kernel, GaussianProcessKernel):
            by_rows = partial(pairwise_kernels, metric=model.kernel, **(model.kernel_params or {}))
            kernel = checked_kernel(by_rows, None, rows)
        else:
            kernel = _read_kernel(model, rows)
        coef = model.dual_coef_.astype(np.float64).ravel()
        diagonal, right = kernel.diagonal(rows), targets
        residual = right - Expansion(kernel, rows, coef)(rows) - alpha * coef
        sensitivity = 1 / (2 * math.sqrt(alpha))
    if np.linalg.norm(residual) > 1e-2 * np.linalg.norm(right):
        evidence = "it does not solve the unweighted, unconstrained ridge problem on these"
        raise _other_rows_error(model, evidence)
    return diagonal, sensitivity * float(np.linalg.norm(residual))


@dataclass(frozen=True, eq=False)
class Compression:
    """Some training rows, and the model that a fixed rule builds from them alone.

    A solver stops short of the optimum, so that model is not quite the one fitted on all rows.
    But the two differ by less than ``allowance(x)`` at every x, seen or unseen.
    """

    indices: Array
    rebuilt: Expansion
    radius: float
    tolerance: float

    def allowance(self, rows: Matrix) -> Array:
        """Return the most that the two models can differ at each row."""
        norms = np.sqrt(np.maximum(self.rebuilt.kernel.diagonal(rows), 0))
        return self.tolerance * np.maximum(1, norms / self.radius)


def _nearest_outside(model: Any, values: Array, targets: Array) -> Array:
    """Return the rows, on either side, that come nearest to being support vectors."""
    outside = np.setdiff1d(np.arange(len(values)), model.support_)
    if is_classifier(model):
        signs = np.where(targets[outside] == model.classes_[1], 1, -1)
        sides = [(outside[signs == sign], sign * values) for sign in (-1, 1)]
    else:
        sides = [(outside, sign * (values - targets)) for sign in (-1, 1)]
    return np.array([side[gap[side].argmin()] for side, gap in sides if side.size], dtype=np.intp)


def _refit(
    model: Any, original: Expansion, rows: Matrix, targets: Array, indices: Array
) -> tuple[Expansion, float, float]:
    """Refit on ``rows[indices]``; return the expansion, a radius and a distance.

    The radius is the largest norm of those rows in feature space. The distance bounds the
    difference between the two models at any point within that radius.
    """
    # Sorting by content makes the result a function of the set of rows, whatever their order.
    order = np.array(sorted(indices, key=lambda i: (to_dense(rows[[i]]).tobytes(), targets[i])))
    refit = clone(model).fit(rows[order], targets[order])
    rebuilt = _unchecked_expansion(refit, original.kernel, rows[order])
    change = np.zeros(rows.shape[0])
    change[model.support_] = original.weights
    change[order[refit.support_]] -= rebuilt.weights
    radius = float(np.sqrt(original.kernel.diagonal(rows[order]).max())) or 1.0
    distance = Expansion(original.kernel, rows[order], change[order]).norm()
    return rebuilt, radius, distance * radius + abs(model.intercept_[0] - refit.intercept_[0])


def compress(model: Any, X: Table, y: Any, tolerance: float = REBUILD_TOLERANCE) -> Compression:
    """Find training rows from which an `SVC` or `SVR` can be rebuilt, and prove that they do."""
    if not isinstance(model, SVC | SVR):
        raise TypeError(
            f"Only an SVC or SVR is rebuilt by a refit on its support vectors; got "
            f"{type(model).__name__}. Use SVC, or a bound that counts terms or margins."
        )
    if isinstance(getattr(model, "class_weight", None), str):
        raise ValueError(
            f"The support vectors must determine the model, but class_weight="
            f"{model.class_weight!r} depends on all rows. Give the weights as a fixed dict."
        )
    rows = read_rows(X)
    targets = read_targets(y, rows)
    original = read_machine(model, X, rows)
    if is_classifier(model):
        signs = read_signs(model, targets, rows)
        if np.any(signs[model.support_] * original.weights < 0):
            raise _other_rows_error(model, "y disagrees with the labels of its support vectors")
    # When every dual weight is at its limit, the nearest other rows decide the intercept.
    extended = np.union1d(model.support_, _nearest_outside(model, original(rows), targets))
    for indices in filter(len, [np.sort(model.support_), extended]):
        rebuilt, radius, gap = _refit(model, original, rows, targets, indices)
        if gap < tolerance:
            return Compression(indices.astype(np.intp), rebuilt, radius, tolerance)
    raise ValueError(
        f"The support vectors do not rebuild this {type(model).__name__}: a refit on them can "
        f"differ from it by {gap:.3g}, and the limit is {tolerance:g}. Fit it on these X and y "
        f"without sample_weight or max_iter, and with a smaller tol than {model.tol:g}."
    )
