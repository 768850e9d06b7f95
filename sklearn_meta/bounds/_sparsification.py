"""How few terms a kernel classifier with a large margin can do with."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sklearn_meta._utils.checks import check_positive, check_values


def _squared_ratios(radii: ArrayLike, weight_sum: float, margin: float) -> NDArray[np.float64]:
    values = check_values(radii, "radii")
    if values[-1] != 0 or np.any(np.diff(values) > 0):
        raise ValueError(
            "radii must hold one radius for each number of centres from 1 to n_samples, so they "
            f"must never rise and must end at 0; got {np.array2string(values, threshold=8)}."
        )
    scale = check_positive(weight_sum, "weight_sum") / check_positive(margin, "margin")
    return (values * scale) ** 2


def sparse_terms_needed(radii: ArrayLike, *, weight_sum: float, margin: float) -> int:
    """Count the terms that suffice for a kernel classifier to keep separating its sample.

    The count is the least of ``i + floor((weight_sum * radii[i - 1] / margin)**2) + 1`` over
    i, and at most the number of rows. Certify the sparse classifier with
    :func:`sparse_kernel_bound`.

    Parameters
    ----------
    radii : array-like of shape (n_samples,)
        For i = 1, 2, ..., the radius at which i of the training rows, as centres, cover all
        of them in feature space; see :func:`sklearn_meta.luckiness.covering_radii`.
    weight_sum : float
        The sum of the absolute dual weights, for ``||w|| = 1``.
    margin : float
        The least ``y <w, phi(x)> / ||phi(x)||`` on the training rows; it must be positive.

    Returns
    -------
    int
        The number of terms.

    Notes
    -----
    After Makovoz (1996). Move each dual weight to its nearest centre, and replace what is left
    of w by the mean of t terms drawn in proportion to the absolute weights. The expected
    squared distance to w is at most ``(weight_sum * radius)**2 / t``, and any vector closer to
    w than the margin separates the sample.
    """
    ratios = _squared_ratios(radii, weight_sum, margin)
    counts = np.arange(1, len(ratios) + 1) + np.floor(ratios) + 1
    return int(min(len(ratios), counts.min()))


def printed_margin_terms(radii: ArrayLike, *, weight_sum: float, margin: float) -> int:
    """Compute the count behind the published margin luckiness: a diagnostic, **no certificate**.

    The count, k, is the least i with ``i >= (weight_sum * radii[i - 1] / margin)**2``. The
    luckiness is -k.

    Parameters
    ----------
    radii : array-like of shape (n_samples,)
        For i = 1, 2, ..., the radius at which i balls cover the training rows in feature space.
    weight_sum : float
        The sum of the absolute dual weights, for ``||w|| = 1``.
    margin : float
        The least ``y <w, phi(x)> / ||phi(x)||`` on the training rows; it must be positive.

    Returns
    -------
    int
        The count.

    Notes
    -----
    Williamson (2002) takes omega to be ``(2 e m / k)**(2 k)``, by two steps that are both
    false as printed. There need be no vector of k terms within the margin of w; see
    :func:`sparse_terms_needed`. And such a vector agrees with w on the training rows only, so
    counting those vectors does not count the loss patterns of w. The journal version (Herbrich
    and Williamson 2002) has an erratum, against which this has not been checked. To certify w,
    use :func:`margin_bound` or :func:`compression_bound`.
    """
    ratios = _squared_ratios(radii, weight_sum, margin)
    return int(np.argmax(np.arange(1, len(ratios) + 1) >= ratios)) + 1
