"""Try a kernel on some rows, before anything relies on it."""

from collections.abc import Callable

import numpy as np
from sklearn.gaussian_process.kernels import Kernel as GaussianProcessKernel

from sklearn_meta._data.hashes import content_of
from sklearn_meta._features.kernels import Kernel
from sklearn_meta._linalg.ridge import psd_eigh
from sklearn_meta._preprocessing.measurements import FOR_OBJECTS
from sklearn_meta._preprocessing.scaling import Scaling
from sklearn_meta._utils.typing import Matrix
from sklearn_meta._utils.warning import warn
from sklearn_meta.exceptions import DataWarning

# A user's kernel is checked on this many rows.
_PROBE_ROWS, _PROBE_OBJECTS = 256, 64
_MOST_NAMED = 40


def check_kernel(kernel: Kernel, sample: Matrix, scaling: Scaling) -> None:
    """Check a learner's kernel on some past rows, unless it is a named one."""
    if kernel.is_custom:
        probe_kernel(kernel, sample, scaling.encoded_names)


def probe_kernel(kernel: Kernel, rows: Matrix, get_names: Callable[[], list[str]] = list) -> None:
    """Refuse a user's kernel whose shape, symmetry or eigenvalues on some rows are wrong."""
    if kernel.inputs == "row numbers" and (part := kernel.part_that_measures) is not None:
        raise ValueError(
            f"Beside Precomputed, {part!r} would read the row numbers as a feature. Compute its "
            "matrix on the objects' own columns, and pass that as another Precomputed."
        )
    rows = rows[: _PROBE_OBJECTS if rows.dtype == object else _PROBE_ROWS]
    objects = rows.ravel() if rows.dtype == object else ()
    before = list(map(content_of, objects))
    _require_matrix(kernel, rows, get_names)
    _require_positive(kernel, rows)
    if before != list(map(content_of, objects)):
        warn(
            "The kernel changes the objects that it reads, as by caching on them, so seen tasks "
            "may pass for unseen ones unless they have ids. Cache with functools.cached_property, "
            "or outside the objects.",
            DataWarning,
        )


def _require_matrix(kernel: Kernel, rows: Matrix, get_names: Callable[[], list[str]]) -> None:
    # A function of two single rows can pass for a matrix on square input, so this is not square.
    count, inputs = rows.shape[1] + 1 if rows.shape[1] < 4 else 2, kernel.inputs
    try:
        kernel(rows[np.arange(count) % rows.shape[0]], rows[np.arange(count + 1) % rows.shape[0]])
    except (ValueError, IndexError, TypeError, AttributeError) as error:
        if inputs == "row numbers":
            raise
        takes = "two arrays of objects" if rows.dtype == object else "two matrices of rows"
        names = get_names()
        gets = f" After encoding, it gets {len(names)} columns: {names[:_MOST_NAMED]}."
        raise ValueError(
            f"kernel(A, B) must take {takes} and return their kernel matrix, but on {count} and "
            f"{count + 1} rows it failed: {str(error).rstrip('.')}."
            + gets * (inputs == "raw" and bool(names))
            + f" {FOR_OBJECTS}" * (inputs == "raw" and kernel.is_own)
        ) from error


def _require_positive(kernel: Kernel, rows: Matrix) -> None:
    gram = kernel(rows, rows)
    tolerance = 1e-6 * np.abs(gram).max()
    if np.abs(gram - gram.T).max() > tolerance:
        raise ValueError(
            "The kernel must be symmetric and positive semi-definite, but k(a, b) differs from "
            f"k(b, a) by up to {np.abs(gram - gram.T).max():.3g}."
        )
    psd_eigh(gram)
    is_object = isinstance(kernel.function, GaussianProcessKernel)
    given = rows[:, 0] if rows.dtype == object and rows.shape[1] == 1 else rows
    if is_object and np.abs(kernel.function(given) - gram).max() > tolerance:
        raise ValueError(
            f"kernel={kernel.function!r} gives k(X) != k(X, X), as a WhiteKernel does. "
            "Remove that term: the penalty stands for the noise."
        )
