"""The maximum-likelihood generalised linear mixed model, by Laplace's method, as lme4 fits it."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from sklearn_meta._learning.evidence.design import Design, PriorFit
from sklearn_meta._learning.evidence.every_row import designs_of
from sklearn_meta._learning.evidence.maximum import onto_span, orthonormal_basis
from sklearn_meta._learning.lbfgs import Objective, maximise
from sklearn_meta._likelihoods.non_gaussian import NonGaussian
from sklearn_meta._likelihoods.propagation import narrowed
from sklearn_meta._linalg.ridge import covariance_factor, matvec
from sklearn_meta._model.priors import Component
from sklearn_meta._shards.base import Shards
from sklearn_meta._utils.typing import Array

# A ridge penalty: negligible on standardised features, yet it keeps estimates finite under
# separation.
_PENALTY = 1e-4
_NEWTON_STEPS, _HALVINGS = 100, 40
# The step of central differences in the logarithms of the likelihood's own parameters.
_STEP = 1e-3


class _Modes:
    """The likeliest coefficients ``u`` of a stack of tasks, for ``mean + features @ u``."""

    def __init__(
        self, likelihood: NonGaussian, y: Array, weights: Array, mean: Array, features: Array
    ):
        def height(u: Array) -> Array:
            logs = likelihood.log_kernel(y, mean + matvec(features, u))
            return np.sum(weights * logs, axis=-1) - np.sum(u**2, axis=-1) / 2

        def hessian(precisions: Array) -> Array:
            return features.mT @ (features * precisions[..., None]) + np.eye(features.shape[-1])

        rough = likelihood.first_sites(y)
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
        # Large counts magnify any remaining error in the modes, so apply the last step linearly.
        self.u = self.u + step
        self.slopes = self.slopes - self.precisions * matvec(features, step)
        constant = np.sum(weights * likelihood.log_constant(y))
        self.value = top.sum() + constant + np.linalg.slogdet(self.covariance)[1].sum() / 2


def _log_likelihood(mean: Array, factor: Array, design: Design) -> tuple[float]:
    """Return Laplace's approximate log-likelihood, for a prior on the link's scale."""
    (likelihood, y), values, total = design.observations, design.values(), 0.0
    for _, rows in design.tasks.batches(values.shape[1]):
        prior = values[rows] @ mean, narrowed(values[rows] @ factor)
        total += _Modes(likelihood.at(rows), y[rows], design.tasks.counts[rows], *prior).value
    return (float(total),)


def _with_gradient(
    design: Design, likelihood: NonGaussian, values: Array, mean: Array, factor: Array
) -> tuple[float, Array, Array, Array]:
    """Return the log-likelihood, its gradients in the mean and the factor, and the rows' modes.

    The factor belongs to the leading columns of ``values``.
    """
    y, counts, function = design.observations[1], design.tasks.counts, np.empty(len(values))
    total, of_mean, of_factor = 0.0, np.zeros_like(mean), np.zeros_like(factor)
    for _, rows in design.tasks.batches(values.shape[1]):
        own = values[rows]
        features = own[..., : len(factor)] @ factor
        at = _Modes(
            likelihood.at(rows), y[rows], counts[rows], own @ mean + design.offset, features
        )
        solved = features @ at.covariance
        # The determinant depends on the modes, which move with every parameter.
        lean = -at.precisions * likelihood.at(rows).curvature_slope(y[rows], at.f)
        lean *= np.sum(solved * features, axis=-1) / 2
        carried = matvec(solved.mT, lean)
        pull = at.slopes + lean - at.precisions * matvec(features, carried)
        by_row = pull[..., None] * at.u[:, None] + at.slopes[..., None] * carried[:, None]
        by_row -= at.precisions[..., None] * solved
        of_mean += np.tensordot(pull, own, 2)
        of_factor += np.tensordot(own[..., : len(factor)], by_row, ([0, 1], [0, 1]))
        total, function[rows] = total + at.value, at.f
    return total, of_mean, of_factor, function


@dataclass(frozen=True, eq=False)
class _Point:
    """A likelihood, and a prior on the features ``values @ basis``. Its methods sum over tasks."""

    likelihood: NonGaussian
    basis: Array
    mean: Array
    factor: Array

    def _on(self, design: Design, likelihood: NonGaussian) -> tuple[float, Array, Array, Array]:
        values = design.values() @ self.basis
        return _with_gradient(
            design, likelihood.given(design.tasks.inputs), values, self.mean, self.factor
        )

    def slopes(self, design: Design) -> tuple[float, Array, Array, Array]:
        """Return the log-likelihood, and its gradients in the mean, the factor and ``theta``."""
        value, by_mean, by_factor, _ = self._on(design, self.likelihood)
        theta = self.likelihood.theta

        def moved(step: Array) -> float:
            return self._on(design, self.likelihood.with_theta(theta + step))[0]

        by_theta = [(moved(h) - moved(-h)) / (2 * _STEP) for h in _STEP * np.eye(len(theta))]
        return value, by_mean, by_factor, np.array(by_theta)

    def at_modes(self, design: Design) -> Design:
        """Return the design with this likelihood, and its sites at the likeliest functions."""
        likelihood, modes = (
            self.likelihood.given(design.tasks.inputs),
            self._on(design, self.likelihood)[3],
        )
        sites = likelihood.tangent(design.observations[1], modes)
        return replace(design, likelihood=self.likelihood).with_sites(sites)

    def products(self, design: Design) -> tuple[Array]:
        """Return the whitened products of the features and pseudo-targets."""
        padded = np.eye(len(self.mean), len(self.factor)) @ self.factor
        return (design.stacks.in_basis(self.basis).whitened(padded)[0].gram(),)

    def information(self, designs: Shards) -> Array:
        """Return the Fisher information of the mean, if sites and covariance were known."""
        return designs.sum(self.products)[0][:-1, :-1] + _PENALTY * np.eye(len(self.mean))


def _around(
    designs: Shards, n_rows: float, first: _Point, start: _Point
) -> tuple[Objective[_Point], Array]:
    """Return the Laplace objective around ``start``, with a Hessian near identity, and bounds."""
    # Far from the maximum, the initial sites estimate the curvature better than those at the modes.
    information = start.information(designs if start is first else designs.then(start.at_modes))
    width, rank, theta = len(start.mean), len(start.factor), start.likelihood.theta
    of_mean = np.linalg.inv(np.linalg.cholesky(information))
    of_factor, of_theta = (
        np.linalg.inv(np.linalg.cholesky(information[:rank, :rank])),
        2 / n_rows**0.5,
    )

    def objective(step: Array) -> tuple[_Point, float, Array]:
        in_mean, in_factor, in_theta = np.split(step, [width, width + rank**2])
        at = _Point(
            start.likelihood.with_theta(theta + of_theta * in_theta),
            start.basis,
            start.mean + in_mean @ of_mean,
            start.factor + of_factor.T @ in_factor.reshape(rank, rank),
        )
        value, by_mean, by_factor, by_theta = designs.sum(at.slopes)
        by_mean, by_factor = by_mean - _PENALTY * at.mean, by_factor - _PENALTY * at.factor
        value -= _PENALTY * (np.sum(at.mean**2) + np.sum(at.factor**2)) / 2
        return (
            at,
            value,
            np.r_[of_mean @ by_mean, (of_factor @ by_factor).ravel(), of_theta * by_theta],
        )

    free = np.tile([-np.inf, np.inf], (width + rank**2, 1))
    return objective, np.vstack([free, (start.likelihood.bounds - theta[:, None]) / of_theta])


def maximise_laplace(design: Design, *, max_iter: int, tol: float) -> tuple[PriorFit, Design]:
    """Fit the mean, the covariance and the likelihood; also return the sites at the modes."""
    designs, fitted = designs_of(design), design.unweighted().fitted
    gram = fitted.gram()[:-1, :-1] / fitted.n_rows
    basis, rank = orthonormal_basis(gram, design.blocks.varies)
    width, factor = basis.shape[1], np.eye(rank) * np.sqrt(0.5 / rank)
    at = _Point(design.observations[0].given(None), basis, np.zeros(width), factor)
    (products,) = designs.sum(at.products)
    at = replace(at, mean=np.linalg.solve(products[:-1, :-1] + np.eye(width), products[:-1, -1]))
    at, n_iter, converged = maximise(
        partial(_around, designs, fitted.n_rows, at), at, max_iter, tol
    )

    designs = designs.then(at.at_modes).kept()
    mean = onto_span(gram) @ basis @ at.mean
    factor = basis[:, :rank] @ covariance_factor(at.factor @ at.factor.T)
    (value,) = designs.sum(partial(_log_likelihood, design.shifted(mean), factor))
    uncertainty = basis @ np.linalg.solve(at.information(designs), basis.T)
    prior = Component.single(mean, factor, 1.0)
    return PriorFit((prior,), value, uncertainty, n_iter, converged), at.at_modes(design)
