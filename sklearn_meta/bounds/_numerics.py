"""The inequalities and one-dimensional searches that the bounds share."""

import math
from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq, minimize_scalar
from scipy.special import rel_entr

# Counts beyond this are no longer exact as floats.
MAX_COUNT = 2**53

_BELOW_ONE = math.nextafter(1.0, 0.0)
_RTOL = 1e-13


def hoeffding_radius(n: float, delta: float, n_events: int = 1) -> float:
    """Return ``sqrt(ln(n_events / delta) / (2 n))``, for any size of `n_events`."""
    return math.sqrt((math.log(n_events) - math.log(delta)) / (2 * n))


def upper_root(excess: Callable[[float], float], low: float, high: float) -> float:
    """Return a point just above the root of an increasing function, or `high` if it has none."""
    if low >= high or excess(high) <= 0:
        return high
    if excess(low) >= 0:
        return low
    root = brentq(excess, low, high, xtol=1e-300, rtol=_RTOL, maxiter=2000)
    # Brent's method may stop on either side, and only one of them is a valid bound.
    step = 4 * _RTOL * root + 1e-300
    while excess(root := min(root + step, high)) < 0:
        step *= 2
    return float(root)


def invert_mean_test(excess: Callable[[float], float], mean: float) -> float:
    """Return the least mean in ``[mean, 1]`` that a test rejects, or 1 if it rejects none."""
    root = upper_root(excess, mean, _BELOW_ONE)
    return 1.0 if root >= _BELOW_ONE else root


def kl_inverse(mean: float, budget: float) -> float:
    """Return the largest q whose Bernoulli divergence ``kl(mean, q)`` is within the budget."""
    if mean == 0:
        return min(1.0, -math.expm1(-budget) * (1 + _RTOL))
    return invert_mean_test(lambda q: rel_entr(mean, q) + rel_entr(1 - mean, 1 - q) - budget, mean)


def least_value(function: Callable[[float], float], low: float, high: float) -> float:
    """Return the least value found on ``[low, high]``, searching on a logarithmic scale.

    The result is a value that the function takes, so an inexact search only loosens a bound.
    """
    grid = np.geomspace(low, high, 400)
    values = [function(float(point)) for point in grid]
    best = int(np.argmin(values))
    around = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    refined = minimize_scalar(
        function, bounds=around, method="bounded", options={"xatol": 1e-10 * around[0]}
    )
    return float(min(values[best], refined.fun))


def least_count(enough: Callable[[int], bool], start: int, failure: str) -> int:
    """Return the least count from `start` on that satisfies `enough`, which must be monotone."""
    low, high = start - 1, start
    while not enough(high):
        if high >= MAX_COUNT:
            raise ValueError(failure)
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high
