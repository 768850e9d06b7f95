"""The maximum-likelihood generalised linear mixed model, by Laplace's method, as lme4 fits it."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import minimize

from sklearn_meta._learning.evidence.design import Design, PriorFit
from sklearn_meta._learning.evidence.every_row import Designs
from sklearn_meta._learning.evidence.maximum import NEAR, onto_span, orthonormal_basis, slope_left
from sklearn_meta._likelihoods.counts import DISPERSION_RANGE, NegativeBinomial
from sklearn_meta._likelihoods.discrete import Discrete
from sklearn_meta._likelihoods.propagation import narrowed
from sklearn_meta._linalg.ridge import covariance_factor, matvec
from sklearn_meta._model.priors import Component
from sklearn_meta._utils.typing import Array

# On standardised features this moves no estimate that exists, and gives one under separation.
_PENALTY = 1e-4
_NEWTON_STEPS, _HALVINGS, _ROUND = 100, 40, 50


class _Modes:
    """The likeliest coefficients ``u`` of a stack of tasks, for ``mean + features @ u``."""

    def __init__(
        self, likelihood: Discrete, y: Array, weights: Array, mean: Array, features: Array
    ):
        def height(u: Array) -> Array:
            logs = likelihood.log_kernel(y, mean + matvec(features, u))
            return np.sum(weights * logs, axis=-1) - np.sum(u**2, axis=-1) / 2

        def hessian(precisions: Array) -> Array:
            return features.mT @ (features * precisions[..., None]) + np.eye(features.shape[-1])

        rough = likelihood.tangent(y, likelihood.link(y))
        pull = matvec(features.mT, weights * rough.precisions * (rough.targets - mean))
        u = np.linalg.solve(hessian(weights * rough.precisions), pull[..., None])[..., 0]
        top = height(u)
        for _ in range(_NEWTON_STEPS):
            self.u, self.f = u, mean + matvec(features, u)
            self.slopes, self.precisions = weights * np.array(likelihood.derivatives(y, self.f))
            self.covariance = np.linalg.inv(hessian(self.precisions))
            gradient = matvec(features.mT, self.slopes) - u
            step = matvec(self.covariance, gradient)
            if np.sum(step * gradient, axis=-1).max() < 1e-16 * (1 + self.precisions.max()):
                break
            for _ in range(_HALVINGS):
                if not (falls := (new := height(u + step)) < top - 1e-12 * (1 + abs(top))).any():
                    break
                step[falls] /= 2
            u, top = u + step, new
        else:
            step = np.zeros_like(step)
        # Large counts magnify what little is left of the way to the modes, so go it to first order.
        self.u = self.u + step
        self.slopes = self.slopes - self.precisions * matvec(features, step)
        constant = np.sum(weights * likelihood.log_constant(y))
        self.value = top.sum() + constant + np.linalg.slogdet(self.covariance)[1].sum() / 2


def log_likelihood(design: Design, mean: Array, factor: Array) -> float:
    """Return Laplace's approximation, for a prior on the link's scale."""
    (likelihood, y), values, total = design.discrete, np.hstack(design.parts), 0.0
    for _, rows in design.tasks.batches(values.shape[1]):
        prior = values[rows] @ mean, narrowed(values[rows] @ factor)
        total += _Modes(likelihood, y[rows], design.tasks.counts[rows], *prior).value
    return float(total)


def _with_gradient(
    design: Design, likelihood: Discrete, values: Array, mean: Array, root: Array
) -> tuple[float, Array, Array, Array]:
    """Return that, its gradients in the mean and the root, and the function at the rows.

    The root belongs to the leading columns of ``values``.
    """
    y, counts, function = design.discrete[1], design.tasks.counts, np.empty(len(values))
    total, of_mean, of_root = 0.0, np.zeros_like(mean), np.zeros_like(root)
    for _, rows in design.tasks.batches(values.shape[1]):
        own = values[rows]
        features = own[..., : len(root)] @ root
        at = _Modes(likelihood, y[rows], counts[rows], own @ mean + design.offset, features)
        spread = features @ at.covariance
        # The determinant depends on the modes, which move with every parameter.
        lean = -at.precisions * likelihood.bend(at.f) * np.sum(spread * features, axis=-1) / 2
        carried = matvec(spread.mT, lean)
        pull = at.slopes + lean - at.precisions * matvec(features, carried)
        by_row = pull[..., None] * at.u[:, None] + at.slopes[..., None] * carried[:, None]
        by_row -= at.precisions[..., None] * spread
        of_mean += np.tensordot(pull, own, 2)
        of_root += np.tensordot(own[..., : len(root)], by_row, ([0, 1], [0, 1]))
        total, function[rows] = total + at.value, at.f
    return total, of_mean, of_root, function


@dataclass(frozen=True, eq=False)
class _Point:
    """A likelihood, and a prior on the features ``values @ basis``. Its methods sum over tasks."""

    likelihood: Discrete
    basis: Array
    mean: Array
    root: Array

    def _on(self, design: Design, likelihood: Discrete) -> tuple[float, Array, Array, Array]:
        values = np.hstack(design.parts) @ self.basis
        return _with_gradient(design, likelihood, values, self.mean, self.root)

    def slopes(self, design: Design) -> tuple[float, Array, Array, float]:
        """Return the approximation, and its gradients in the mean, the root and log dispersion."""
        value, by_mean, by_root, _ = self._on(design, self.likelihood)
        if not isinstance(self.likelihood, NegativeBinomial):
            return value, by_mean, by_root, 0.0
        sides = (NegativeBinomial(self.likelihood.dispersion * np.exp(h)) for h in [1e-3, -1e-3])
        above, below = (self._on(design, each)[0] for each in sides)
        return value, by_mean, by_root, (above - below) / 2e-3

    def at_modes(self, design: Design) -> Design:
        """Return the design with this likelihood, and its sites at the likeliest functions."""
        sites = self.likelihood.tangent(design.discrete[1], self._on(design, self.likelihood)[3])
        return replace(design, likelihood=self.likelihood).with_sites(sites)

    def products(self, design: Design) -> tuple[Array]:
        """Return those of the features and pseudo-targets, if sites and covariance were known."""
        padded = np.eye(len(self.mean), len(self.root)) @ self.root
        return (design.stacks.in_basis(self.basis).whitened(padded)[0].gram(),)

    def information(self, rows: Design | Designs) -> Array:
        """Return that of the mean."""
        return rows.total(self.products)[0][:-1, :-1] + _PENALTY * np.eye(len(self.mean))


def _climb(
    rows: Design | Designs, start: _Point, max_iter: int, tol: float
) -> tuple[_Point, int, bool]:
    """Run L-BFGS in coordinates where the curvature at the start is about the identity.

    Also return its number of steps, and whether it ended at a maximum.
    """
    width, rank, information = len(start.mean), len(start.root), start.information(rows)
    of_mean = np.linalg.inv(np.linalg.cholesky(information))
    of_root = np.linalg.inv(np.linalg.cholesky(information[:rank, :rank]))
    of_log, bounds = 2 / np.sqrt(rows.n_rows), np.tile([-np.inf, np.inf], (width + rank**2 + 1, 1))
    if isinstance(start.likelihood, NegativeBinomial):
        bounds[-1] = np.log(np.array(DISPERSION_RANGE) / start.likelihood.dispersion) / of_log

    def unpacked(x: Array) -> _Point:
        likelihood, step = start.likelihood, x[width:-1].reshape(rank, rank)
        if isinstance(likelihood, NegativeBinomial):
            likelihood = NegativeBinomial(float(likelihood.dispersion * np.exp(of_log * x[-1])))
        mean, root = start.mean + x[:width] @ of_mean, start.root + of_root.T @ step
        return _Point(likelihood, start.basis, mean, root)

    def loss(x: Array) -> tuple[float, Array]:
        at = unpacked(x)
        value, by_mean, by_root, by_log = rows.total(at.slopes)
        by_mean, by_root = by_mean - _PENALTY * at.mean, by_root - _PENALTY * at.root
        value -= _PENALTY * (np.sum(at.mean**2) + np.sum(at.root**2)) / 2
        return -value, -np.r_[of_mean @ by_mean, (of_root @ by_root).ravel(), of_log * by_log]

    options = {"maxiter": max_iter, "ftol": 0, "gtol": tol}
    settings: Any = {"jac": True, "method": "L-BFGS-B", "bounds": bounds, "options": options}
    found = minimize(loss, np.zeros(len(bounds)), **settings)
    # Rounding may stall the line search, near the maximum or far from it.
    return unpacked(found.x), found.nit, slope_left(found, bounds) <= max(tol, NEAR)


def _as_sum(mean: Array, factor: Array, design: Design) -> tuple[float]:
    return (log_likelihood(design, mean, factor),)


def maximise_laplace(design: Design, *, max_iter: int, tol: float) -> tuple[PriorFit, Design]:
    """Fit the mean, the covariance and any dispersion; also return the sites at the modes.

    ``tol`` bounds the gradient, with each parameter measured in roughly its standard error.
    """
    rows: Any = design.everything or design
    gram = design.unweighted().fitted.gram()[:-1, :-1] / rows.n_rows
    basis, rank = orthonormal_basis(gram, design.blocks.varies)
    width, root = basis.shape[1], np.eye(rank) * np.sqrt(0.5 / rank)
    at = _Point(design.discrete[0], basis, np.zeros(width), root)
    (products,) = rows.total(at.products)
    at = replace(at, mean=np.linalg.solve(products[:-1, :-1] + np.eye(width), products[:-1, -1]))
    n_iter, n_steps, value, gain, is_near = 0, 1, -np.inf, np.inf, False
    # The coordinates go stale as the parameters move, so only fresh ones confirm convergence.
    while n_iter < max_iter and n_steps and gain > tol**2:
        at, n_steps, is_near = _climb(rows, at, min(_ROUND, max_iter - n_iter), tol)
        rows = rows.then(at.at_modes)
        whole = (
            onto_span(gram) @ basis @ at.mean,
            basis[:, :rank] @ covariance_factor(at.root @ at.root.T),
        )
        before, (value,) = value, rows.total(partial(_as_sum, design.shifted(whole[0]), whole[1]))
        n_iter, gain = n_iter + n_steps, value - before
    uncertainty = basis @ np.linalg.solve(at.information(rows), basis.T)
    prior, converged = Component.single(*whole, 1.0), is_near and not (n_steps and gain > tol**2)
    settled = rows if design.everything is None else at.at_modes(design)
    return PriorFit((prior,), value, uncertainty, max(n_iter, 1), converged), settled
