"""Rules for integrals over a Gaussian."""

import numpy as np

from sklearn_meta._utils.typing import Array


def _stretched(reach: float, count: int) -> tuple[Array, Array]:
    """Return nodes that thin out toward the ends, and the logarithms of their weights."""
    steps = np.linspace(-reach, reach, count)
    return 2 * np.sinh(steps), np.log(2 * np.cosh(steps) * (steps[1] - steps[0]))


# Unlike Gauss-Hermite rules, these also serve a density with one long tail.
NEAR_MODE, FINE = _stretched(2.7, 25), _stretched(3.0, 61)


def normalised(logs: Array) -> tuple[Array, Array]:
    """Return the softmax and the log-sum-exp of ``logs`` along the last axis."""
    top = logs.max(axis=-1, keepdims=True)
    weights = np.exp(logs - top)
    total = weights.sum(axis=-1, keepdims=True)
    return weights / total, (top + np.log(total))[..., 0]


STANDARD_NODES, STANDARD_WEIGHTS = FINE[0], normalised(FINE[1] - FINE[0] ** 2 / 2)[0]
