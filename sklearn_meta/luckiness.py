"""The quantities behind the single-task bounds, read from a fitted kernel machine.

A machine is a fitted ``SVC``, ``NuSVC``, ``SVR``, ``NuSVR`` or
:class:`~sklearn_meta.SparseKernelClassifier`, or any other model given as :class:`DualWeights`.
``X`` and ``y`` are its training data. Its kernel must be positive semi-definite and fixed in
advance, so ``gamma="scale"`` is refused. The formulas that take these quantities are in
:mod:`sklearn_meta.bounds`.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from sklearn_meta._features.kernels import Kernel
from sklearn_meta._single_task import machines
from sklearn_meta._single_task.sparsify import Expansion, farthest_first
from sklearn_meta._utils.checks import check_count, check_number, check_positive
from sklearn_meta._utils.typing import Array, Matrix, Table
from sklearn_meta.bounds import printed_margin_terms

__all__ = [
    "DualWeights",
    "Kernel",
    "compression_set",
    "covering_radii",
    "normalized_margins",
    "printed_margin_luckiness",
]


@dataclass(frozen=True, eq=False)
class DualWeights:
    """The machine ``sum_i weights[i] * kernel(X[i], x) + intercept``, for labels -1 and 1.

    Parameters
    ----------
    weights : array-like of shape (n_samples,)
        One signed weight for each training row.
    kernel : str or callable, default="linear"
        A scikit-learn kernel name, a Gaussian-process kernel, or ``k(A, B)`` returning a matrix.
    kernel_params : dict, default=None
        The kernel's parameters.
    intercept : float, default=None
        The intercept. ``None`` means that the learning algorithm fits none.
    """

    weights: ArrayLike
    _: KW_ONLY
    kernel: Any = "linear"
    kernel_params: dict[str, Any] | None = None
    intercept: float | None = None


def _expansion(machine: Any, X: Table, rows: Matrix) -> Expansion:
    if not isinstance(machine, DualWeights):
        return machines.read_machine(machine, X, rows)
    weights = check_array(machine.weights, ensure_2d=False, dtype=np.float64, input_name="weights")
    if weights.shape != rows.shape[:1]:
        raise ValueError(
            f"Expected one weight for each of the {rows.shape[0]} training rows; got shape "
            f"{weights.shape}. Give a weight of 0 to rows that have none."
        )
    if machine.intercept is not None:
        check_number(machine.intercept, "intercept", -np.inf)
    support = np.flatnonzero(weights)
    kernel = machines.checked_kernel(machine.kernel, machine.kernel_params, rows)
    return Expansion(kernel, rows[support], weights[support], machine.intercept)


def normalized_margins(machine: Any, X: Table, y: ArrayLike) -> Array:
    """Compute ``y <w, phi(x)> / (||w|| ||phi(x)||)`` for each training row.

    Their minimum is the machine's normalised margin. An intercept b is absorbed: w becomes
    (w, b) and phi(x) becomes (phi(x), 1). The classifier then passes through the origin, as
    :func:`~sklearn_meta.bounds.margin_bound` requires.

    Parameters
    ----------
    machine : fitted kernel machine, DualWeights or fitted linear classifier
        A binary classifier, or a regressor used as one.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The training rows.
    y : array-like of shape (n_samples,)
        Their labels; -1 and 1 unless the machine has ``classes_``.

    Returns
    -------
    ndarray of shape (n_samples,)
        The margins, in [-1, 1]. A misclassified row has none above 0.

    Examples
    --------
    >>> from sklearn_meta.luckiness import DualWeights, normalized_margins
    >>> normalized_margins(DualWeights([1, 0]), [[1, 0], [-3, 4]], [1, -1])
    array([1. , 0.6])
    """
    rows = machines.read_rows(X)
    read = _expansion if isinstance(machine, DualWeights) else machines.read_classifier
    expansion = read(machine, X, rows)
    margins = expansion.margins(rows, machines.read_signs(machine, y, rows), absorb_intercept=True)
    return np.clip(margins, -1, 1)


def compression_set(
    machine: Any, X: Table, y: ArrayLike, *, tol: float = machines.REBUILD_TOLERANCE
) -> Array:
    """Find training rows that alone rebuild a support vector machine, and check that they do.

    They are its support vectors, and up to two more rows if those leave the intercept open.

    Parameters
    ----------
    machine : fitted SVC or SVR
        Dual weights will not do: without the algorithm there is nothing to rebuild them with.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The training rows.
    y : array-like of shape (n_samples,)
        Their labels or targets.
    tol : float, default=0.5
        The most that the refit's output may differ from the machine's, anywhere within the
        rows' largest norm in feature space. The default is half the margin of an ``SVC``; for
        an ``SVR``, give one in the target's units.

    Returns
    -------
    ndarray of shape (n_support,)
        Positions in `X`, in ascending order.

    Raises
    ------
    ValueError
        If the refit differs by more.

    Notes
    -----
    The refit is close to the machine and not equal to it, so its size alone certifies nothing.
    :class:`~sklearn_meta.metrics.CompressionScorer` accounts for the difference.
    """
    return machines.compress(machine, X, y, check_positive(tol, "tol")).indices


def covering_radii(machine: Any, X: Table, *, n_centers: int | None = None) -> Array:
    """Compute the radii at which 1, 2, ... training rows cover all of them in feature space.

    Starting from the first row, each new centre is the row farthest from those before. Each
    radius is at most twice the least possible one, which is NP-hard to find.

    Parameters
    ----------
    machine : fitted kernel machine or DualWeights
        It supplies the kernel.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The training rows.
    n_centers : int, default=None
        How many radii to compute; by default, one for each row.

    Returns
    -------
    ndarray of shape (n_centers,)
        The largest distance from a row to its nearest centre, after each centre.

    Examples
    --------
    >>> from sklearn_meta.luckiness import DualWeights, covering_radii
    >>> covering_radii(DualWeights([1, 0, -1]), [[0], [1], [5]])
    array([5., 1., 0.])
    """
    rows = machines.read_rows(X)
    count = rows.shape[0] if n_centers is None else check_count(n_centers, "n_centers")
    if count > rows.shape[0]:
        raise ValueError(f"n_centers must be at most the {rows.shape[0]} rows of X; got {count}.")
    return farthest_first(_expansion(machine, X, rows).kernel, rows, count)[1]


def printed_margin_luckiness(machine: Any, X: Table, y: ArrayLike) -> int:
    """Compute the published margin luckiness: a diagnostic, and **no certificate**.

    It is minus :func:`~sklearn_meta.bounds.printed_margin_terms`, which explains why no bound
    follows from it. It is nearer to 0 when the margin is wide and the rows cluster.

    Parameters
    ----------
    machine : fitted kernel machine or DualWeights
        A binary classifier that separates its training rows.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The training rows.
    y : array-like of shape (n_samples,)
        Their labels; -1 and 1 unless the machine has ``classes_``.

    Returns
    -------
    int
        The luckiness, at most -1.

    Notes
    -----
    The radii are those of :func:`covering_radii`. The published form has no intercept; here one
    counts in the decision function and not in the norm of w.
    """
    rows = machines.read_rows(X)
    expansion = _expansion(machine, X, rows)
    margins = expansion.margins(rows, machines.read_signs(machine, y, rows), absorb_intercept=False)
    if margins.min() <= 0:
        raise ValueError(
            f"The margin luckiness needs a positive margin on every training row, but "
            f"{np.sum(margins <= 0)} have none. Raise C, or use a richer kernel."
        )
    return -printed_margin_terms(
        farthest_first(expansion.kernel, rows, rows.shape[0])[1],
        weight_sum=np.abs(expansion.weights).sum() / expansion.norm(),
        margin=margins.min(),
    )
