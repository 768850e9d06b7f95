"""A bound on the average conditional expectation of a sequence of dependent losses."""

import math

import numpy as np
from numpy.typing import ArrayLike

from sklearn_meta._utils import checks
from sklearn_meta.bounds._numerics import invert_mean_test

# The stakes are below 1, so that one loss of the largest size cannot make the wealth zero.
STAKES = np.array([0.999, 0.5, 0.25, 0.12, 0.06])
SHARES = np.array([0.5, 0.2, 0.1, 0.1, 0.1])


def sequential_upper_bound(losses: ArrayLike, *, delta: float, loss_range: float) -> float:
    """Bound the mean over ``i`` of the expectation of loss ``i`` given all that came before it.

    Scale the n losses to u in [0, 1], and call their conditional expectations r. For a stake b < 1,
    each factor ``(1 - b u_i) / (1 - b r_i)`` is positive, with conditional expectation 1. So the
    wealth, a mixture over the stakes of the products of these factors, has expectation 1, and by
    Markov's inequality reaches ``1 / delta`` with probability at most ``delta``. As the logarithm
    is concave, replacing each r by their mean can only lower the wealth. The wealth then increases
    with that mean, and the bound is the least mean at which it reaches ``1 / delta``.
    """
    values = checks.check_values(losses, "losses", 0.0, loss_range) / loss_range
    won = np.log(SHARES) + np.log1p(-np.multiply.outer(STAKES, values)).sum(axis=1)

    def log_wealth_excess(q: float) -> float:
        log_wealth = np.logaddexp.reduce(won - len(values) * np.log1p(-STAKES * q))
        return float(log_wealth) + math.log(delta)

    return loss_range * invert_mean_test(log_wealth_excess, float(values.mean()))
