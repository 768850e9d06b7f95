"""Structural risk minimisation, over classes fixed in advance and over margins."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sklearn_meta._utils.checks import check_count, check_number, check_probability, check_values
from sklearn_meta.bounds._numerics import hoeffding_radius


def srm_weights(n_classes: int) -> NDArray[np.float64]:
    """Share a failure probability among classes, giving most to the first.

    Class i, counted from 1, gets ``1 / (i (i + 1))``. The weights add up to less than 1 however
    many classes there are, so adding classes leaves the earlier bounds as they were.

    Parameters
    ----------
    n_classes : int
        The number of hypothesis classes, ordered before seeing the data.

    Returns
    -------
    ndarray of shape (n_classes,)
        The weights.

    Examples
    --------
    >>> from sklearn_meta.bounds import srm_weights
    >>> srm_weights(4).round(3)
    array([0.5  , 0.167, 0.083, 0.05 ])
    """
    rank = np.arange(1.0, check_count(n_classes, "n_classes") + 1)
    return 1 / (rank * (rank + 1))


def srm_select(
    bounds: Sequence[Callable[..., float]], *, delta: float = 0.05, weights: ArrayLike | None = None
) -> tuple[int, float]:
    """Pick the candidate with the least bound, in such a way that its bound still holds.

    Each bound is evaluated at its share of `delta`, so that all hold together. The candidates
    may be hypothesis classes (Williamson 2002) or settings of a meta-learner, such as a grid of
    `mu` and `lam`. They and their weights must be fixed before seeing the data: a grid refined
    afterwards is not covered.

    Parameters
    ----------
    bounds : sequence of callable
        One per candidate, called as ``bound(delta=share)``.
    delta : float, default=0.05
        The probability that any of the bounds fails.
    weights : array-like of shape (n_candidates,), default=None
        Positive shares with a sum of at most 1. By default, :func:`srm_weights`.

    Returns
    -------
    index : int
        The position of the winner; the first, in a tie.
    bound : float
        Its bound.

    Examples
    --------
    >>> from functools import partial
    >>> from sklearn_meta.bounds import finite_class_bound, srm_select
    >>> classes = [
    ...     partial(finite_class_bound, error, n_samples=500, n_candidates=size)
    ...     for error, size in [(0.3, 2), (0.1, 100), (0.08, 10**6)]
    ... ]
    >>> srm_select(classes)
    (1, 0.1969...)
    """
    delta = check_probability(delta)
    if len(bounds) == 0:
        raise ValueError("bounds must hold at least one candidate; got none.")
    shares = srm_weights(len(bounds)) if weights is None else check_values(weights, "weights")
    if len(shares) != len(bounds) or shares.min() == 0 or shares.sum() > 1 + 1e-12:
        raise ValueError(
            f"weights must be {len(bounds)} positive numbers with a sum of at most 1; got "
            f"{len(shares)}, with minimum {shares.min():g} and sum {shares.sum():g}."
        )
    values = [
        check_number(bound(delta=float(share * delta)), f"bounds[{index}]", -math.inf)
        for index, (bound, share) in enumerate(zip(bounds, shares, strict=True))
    ]
    return int(np.argmin(values)), min(values)


def margin_bound(margins: ArrayLike, *, delta: float = 0.05) -> float:
    """Bound the error of a linear or kernel classifier from its margins on the training rows.

    For m rows the bound is the least, over j = 1, 2, ..., of::

        mean(margins < 2**-j) + 2**(j + 1) / sqrt(m) + sqrt(ln(j (j + 1) / delta) / (2 m))

    Parameters
    ----------
    margins : array-like of shape (n_samples,)
        ``y <w, phi(x)> / (||w|| ||phi(x)||)`` for independent, identically distributed rows,
        with y in {-1, 1}. The feature map phi is fixed in advance, and w may be chosen in any
        way. An intercept must be part of w, with a constant feature in phi, as in
        :func:`sklearn_meta.luckiness.normalized_margins`.
    delta : float, default=0.05
        The probability that the bound fails.

    Returns
    -------
    float
        The bound on the probability of a margin that is not positive.

    Notes
    -----
    The Rademacher margin bound (Koltchinskii and Panchenko 2002), with :func:`srm_weights` over
    the scales. It stands in for the margin bound in Williamson (2002), which leaves its
    constant open.
    """
    delta = check_probability(delta)
    values = check_values(
        margins, "margins", -1.0, 1.0, remedy="Divide each by ||w|| and by the norm of its row."
    )
    n_samples = len(values)
    # At finer scales the second term grows by more than 1, which the first cannot repay.
    scales = range(1, math.ceil(math.log2(n_samples) / 2) + 2)
    return min(
        float(np.mean(values < 2.0**-j))
        + 2 ** (j + 1) / math.sqrt(n_samples)
        + hoeffding_radius(n_samples, delta, j * (j + 1))
        for j in scales
    )
