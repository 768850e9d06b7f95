"""A Gaussian-process kernel's parameters, by the evidence of the past tasks.

Each task is taken alone, under the exact kernel: ``y ~ N(0, a K + b + c / weights)``, where ``b``
is the variance of its level and ``c`` that of the noise. Those three are then learned anew with
the rest of the prior.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sklearn_meta._data.tasks import Tasks, ranges
from sklearn_meta._features.kernels import Kernel
from sklearn_meta._learning.lbfgs import largest_slope, minimise
from sklearn_meta._utils.typing import Array
from sklearn_meta._utils.warning import warn

# The most rows used, in all and per task. Kernels on objects get fewer, as they loop in Python.
_ROWS, _OBJECTS = (3000, 60), (1000, 20)
# For targets of unit variance: where a, b and c start, and the ranges of their logarithms.
_VARIANCES = np.array([0.5, 0.3, 0.2])
_RANGES = np.array([[-40, 40], [-16, 5], [-12, 5]])
_STEP = 1e-6
_SCAN = (-8, -4, -2, -1, 1, 2, 4, 8)
# Candidate periods, as cycles over the rows' range. A likelihood peak is about one cycle wide.
_CYCLES = np.arange(1, 60, 0.5)
# A bound matters if the log-likelihood there still rises by this much for a factor of e.
_RISING = 3
_DEFAULT_BOUND = np.log(1e5)


@dataclass(frozen=True, eq=False)
class Evidence:
    """The marginal likelihood of some standardised tasks, as a function of a kernel's theta."""

    kernel: Kernel
    tasks: Tasks

    @classmethod
    def of(cls, kernel: Kernel, tasks: Tasks) -> "Evidence":
        """Take the first rows of the first tasks, which are in random order."""
        total, most = _OBJECTS if tasks.X.dtype == object else _ROWS
        # A task of one row says nothing of how rows are related.
        sizes = np.minimum(tasks.sizes, most) * ((tasks.sizes > 1) | (tasks.sizes.max() == 1))
        tasks = tasks.select(ranges(tasks.offsets[:-1], sizes * (np.cumsum(sizes) <= total)))
        y = tasks.y - np.average(tasks.y, weights=tasks.weights)
        return cls(kernel, tasks.with_data(tasks.X, y / (y.std() or 1)))

    def at(self, theta: Array) -> Kernel:
        """Return the kernel with these logarithms of its free parameters."""
        return replace(self.kernel, function=self.kernel.function.clone_with_theta(theta))

    def _grams(self, theta: Array, with_slopes: bool) -> Iterator[tuple[Array, Array, Any]]:
        """Yield equally sized tasks' rows, Gram matrices, and their gradients in ``theta``."""
        kernel, X = self.at(theta), self.tasks.X
        # A kernel of the user's may have no gradient, or one in other coordinates.
        by_differences = with_slopes and kernel.is_own
        steps = _STEP * np.eye(len(theta) * by_differences)
        shifted = [self.at(theta + step) for step in steps]
        for _, rows in self.tasks.batches(int(self.tasks.sizes.max()) * (1 + len(theta))):
            if with_slopes and not by_differences:
                pairs = (kernel.function(X[each], eval_gradient=True) for each in rows)
                gram, slopes = map(np.array, zip(*pairs, strict=True))
                yield rows, gram, slopes
                continue
            gram, *others = (each.blocks(X, rows, X, rows) for each in [kernel, *shifted])
            yield rows, gram, np.moveaxis((others - gram) / _STEP, 0, -1) if others else None

    def loss(self, point: Array, with_gradient: bool = True) -> tuple[float, Array]:
        """Return the negative log-likelihood per row, and its gradient.

        ``point`` holds ``theta``, and then the logarithms of ``a``, ``b`` and ``c``.
        """
        (a, b, c), total, gradient = np.exp(point[-3:]), 0.0, np.zeros(len(point))
        for rows, gram, slopes in self._grams(point[:-3], with_gradient):
            noise = c / self.tasks.counts[rows, None] * np.eye(rows.shape[1])
            values, vectors = np.linalg.eigh(a * gram + b + noise)
            # Rounding in a huge kernel must not look like an absence of noise.
            values = np.maximum(values, c / self.tasks.counts.max() + 1e-13 * values[:, -1:])
            inverse = vectors / values[:, None] @ vectors.mT
            weights = inverse @ self.tasks.y[rows, None]
            total += np.log(values).sum() + np.vdot(weights, self.tasks.y[rows])
            if with_gradient:
                excess = inverse - weights * weights.mT
                gradient[:-3] += a * np.einsum("tij,tijp->p", excess, slopes)
                gradient[-3:] += a * np.vdot(excess, gram), b * excess.sum(), np.vdot(excess, noise)
        return total / (2 * len(self.tasks.y)), gradient / (2 * len(self.tasks.y))

    def start(self, theta: Array) -> Array:
        """Return a start for ``loss`` at which kernel, intercept and noise all contribute."""
        size = self.at(theta).diagonal(self.tasks.X[:64]).mean() or 1
        return np.append(theta, np.log(_VARIANCES / [size, 1, 1]))


def _hyperparameters(function: Any) -> Iterator[tuple[str, Array]]:
    """Yield each free hyperparameter's name, and a mask of its entries in ``theta``."""
    free = [each for each in function.hyperparameters if not each.fixed]
    owners = np.repeat(np.arange(len(free)), [each.n_elements for each in free])
    return ((each.name, owners == index) for index, each in enumerate(free))


def _with_natural_lengths(evidence: Evidence) -> Array:
    """Return ``theta`` with length scales that suit the columns, whatever their bounds."""
    function = evidence.kernel.function
    theta, names = function.theta.copy(), function.get_params()
    if evidence.kernel.inputs == "raw":
        stds = evidence.tasks.X.std(axis=0)
        stds[stds == 0] = stds.max() or 1
        for name, entries in _hyperparameters(function):
            # A periodic kernel's length has no unit.
            is_periodic = name.replace("length_scale", "periodicity") in names
            if name.endswith("length_scale") and not is_periodic:
                is_each = entries.sum() == len(stds)
                lengths = stds * np.sqrt(len(stds)) if is_each else np.linalg.norm(stds)
                theta[entries] = np.log(lengths / 2)
    return theta


def _informed_start(evidence: Evidence, theta: Array) -> Array:
    """Try many periods, and then each parameter at other orders of magnitude.

    Far from the best value the evidence is flat, and a gradient leads nowhere.
    """
    function = evidence.kernel.function

    def best(entries: Array, steps: Any) -> Array:
        tried = np.clip(theta + np.append(0, steps)[:, None] * entries, *function.bounds.T)
        return min(
            np.unique(tried, axis=0), key=lambda t: evidence.loss(evidence.start(t), False)[0]
        )

    for name, entries in _hyperparameters(function):
        if name.endswith("periodicity") and evidence.kernel.inputs == "raw":
            span = np.ptp(evidence.tasks.X, axis=0).max() or 1
            theta = best(entries, np.log(span / _CYCLES) - theta[entries][0])
    for _, entries in _hyperparameters(function):
        theta = best(entries, _SCAN)
    return theta


def _warn_of_bounds(function: Any, theta: Array, slopes: Array, natural: Array) -> None:
    """Warn of hyperparameters that are held at a bound while the likelihood still rises.

    An irrelevant column's length scale reaches a bound too, but the likelihood is flat there.
    """
    low, high = function.bounds.T
    is_held = np.isclose(theta, np.where(slopes > 0, high, low)) & (np.abs(slopes) > _RISING)
    # If the bounds exclude a column's scale by far, the gradient vanishes and cannot show it.
    is_held |= (natural != np.clip(natural, low, high)) & (np.abs(natural) > _DEFAULT_BOUND)
    if names := [name for name, entries in _hyperparameters(function) if is_held[entries].any()]:
        warn(
            f"The past tasks favour values beyond the bounds of {', '.join(names)}. Widen those "
            "bounds, or rescale the columns.",
            ConvergenceWarning,
        )


def learn_kernel(kernel: Kernel, tasks: Tasks, max_iter: int) -> Kernel:
    """Return the kernel at the better of two maxima: from the given start, and an informed one."""
    if not kernel.function.n_dims:
        return kernel
    evidence, bounds = Evidence.of(kernel, tasks), kernel.function.bounds
    given, natural = np.clip(kernel.function.theta, *bounds.T), _with_natural_lengths(evidence)
    starts = np.unique([given, _informed_start(evidence, natural)], axis=0)
    bounds, options = (
        np.vstack([bounds, _RANGES]),
        {"maxiter": max_iter, "ftol": 1e-6, "gtol": 1e-4},
    )
    results = (minimise(evidence.loss, evidence.start(s), bounds, **options) for s in starts)
    best = min(results, key=lambda result: result.fun)
    if best.status == 1:
        warn(
            f"The kernel's parameters did not converge in {best.nit} iterations. Raise max_iter.",
            ConvergenceWarning,
        )
    # A stalled line search is harmless where the evidence is all but flat.
    if (
        best.status == 2
        and len(evidence.tasks.y) * largest_slope(best.x, best.jac, bounds) > _RISING
    ):
        warn(
            "The search for the kernel's parameters stalled before it reached a maximum. Check the "
            "kernel's gradient, or start from other values.",
            ConvergenceWarning,
        )
    _warn_of_bounds(kernel.function, best.x[:-3], -len(evidence.tasks.y) * best.jac[:-3], natural)
    return evidence.at(best.x[:-3])
