"""The one L-BFGS driver, for likelihoods whose curvature changes on the way to their maximum."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from sklearn_meta._utils.typing import Array

P = TypeVar("P")
# Maps a step to the point that it reaches, the log-likelihood there, and its gradient in the step.
Objective: TypeAlias = Callable[[Array], tuple[P, float, Array]]
# L-BFGS restarts after this many iterations, in coordinates that suit the point it has reached.
_ROUND = 30
# A point within this share of a standard error of the maximum is as good as the maximum.
_NEAR = 0.05


def minimise(loss: Any, start: Array, bounds: Array, **options: float) -> OptimizeResult:
    """Minimise a loss that returns its gradient too."""
    return minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)


def largest_slope(x: Array, gradient: Array, bounds: Array) -> float:
    """Return the largest absolute entry of a loss's gradient, projected onto the bounds."""
    return float(np.abs(np.clip(x - gradient, *bounds.T) - x).max())


def maximise(
    around: Callable[[P], tuple[Objective[P], Array]], point: P, max_iter: int, tol: float
) -> tuple[P, int, bool]:
    """Return the maximum, the number of iterations, and whether they converged.

    ``around`` gives the objective in steps from a point, and the steps' bounds. Its curvature
    should be about the identity, so that ``tol`` bounds the gradient in standard errors. Such
    coordinates go stale as the point moves, so only fresh ones can confirm convergence.
    """
    n_iter = 0
    while n_iter < max_iter:
        point, n_steps, converged = _round(*around(point), min(_ROUND, max_iter - n_iter), tol)
        n_iter += max(n_steps, 1)
        if converged is not None:
            return point, n_iter, converged
    return point, n_iter, False


def _round(
    objective: Objective[P], bounds: Array, max_iter: int, tol: float
) -> tuple[P, int, bool | None]:
    """Return the best point, the iterations, and whether it is the maximum; ``None`` to go on."""
    best_step = np.zeros(len(bounds))
    best = first = objective(best_step)
    if largest_slope(best_step, -first[2], bounds) <= 3 * tol:
        return first[0], 0, True

    def loss(step: Array) -> tuple[float, Array]:
        nonlocal best, best_step
        found = objective(step) if step.any() else first
        if found[1] > best[1]:
            best, best_step = found, step.copy()
        return -found[1], -found[2]

    result = minimise(loss, best_step, bounds, maxiter=max_iter, ftol=0, gtol=tol)
    if result.status == 1 or best[1] - first[1] >= tol**2:
        return best[0], result.nit, None
    # Rounding can stall the line search, near the maximum or far from it.
    return best[0], result.nit, largest_slope(best_step, -best[2], bounds) <= max(tol, _NEAR)
