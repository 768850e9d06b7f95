"""Covariances that stop short of the maximum likelihood, so that they carry over to new tasks.

All three fits repeat one step. Where the current covariance is the identity, the likelihood is
stationary if the scatter ``U`` of the tasks' gradients equals their information ``H``. The step is

    (H + k I)^(-1/2) (U + k T) (H + k I)^(-1/2),

as if ``k`` more tasks had come from the covariance ``T``. It is EM's step in directions that each
task determines, and much longer in the others, where EM is slow. A fit stops when a step changes
the log-likelihood by less than ``tol`` for each task.
"""

from dataclasses import dataclass

import numpy as np

from sklearn_meta._features.folds import Folds
from sklearn_meta._learning.evidence.profile import Profile, Stacks, log_likelihood
from sklearn_meta._linalg.stacks import TaskStacks
from sklearn_meta._utils.typing import Array

# The k of the step: for variances, which many columns and tasks share, and for full covariances.
_VARIANCE_DAMPING = 0.5
_COVARIANCE_DAMPING = 10.0
# Bounds on a block's variance over the noise's. The upper one keeps V well conditioned.
_VARIANCE_RANGE = (1e-10, 1e10)


@dataclass(frozen=True, eq=False)
class Blocks:
    """Each feature's block, numbered from 0, for shrinking the mean and for the task variance.

    Features share a ridge penalty within ``of_mean`` blocks, and a variance within ``of_tasks``
    blocks. A covariance factor is zero in the rows that ``varies`` does not mark.
    """

    of_mean: Array
    of_tasks: Array
    varies: Array


@dataclass(frozen=True, eq=False)
class Estimate:
    """A fitted covariance, the ridge penalty for the mean, and how the fit went."""

    relative_factor: Array
    penalty: Array
    n_iter: int
    converged: bool


def fit_diagonal(
    tasks: TaskStacks,
    blocks: Blocks,
    *,
    max_iter: int,
    tol: float,
    start: Estimate | None = None,
    ratios: Array | float = 1.0,
) -> Estimate:
    """Fit one variance for each block, by maximum likelihood; its columns get ``ratios`` of it."""
    variances, penalty = _starting_point(tasks, blocks)
    variances *= ratios
    if start is not None:
        variances, penalty = np.diag(start.relative_factor) ** 2, start.penalty
    previous, labels = -np.inf, blocks.of_tasks
    for n_iter in range(1, max_iter + 1):
        variances *= blocks.varies
        at = Profile.of(tasks, np.diag(np.sqrt(variances)), penalty)
        penalty = _next_penalty(at, penalty, blocks.of_mean)
        if abs(at.log_likelihood - previous) < tol * tasks.n_tasks:
            return Estimate(at.relative_factor, penalty, n_iter, True)
        previous = at.log_likelihood
        scatter = np.bincount(labels, variances * (at.gradients**2).sum(axis=0))
        scatter[0] += variances[0] * _absorbed_scatter(at, penalty)
        information = np.bincount(labels, variances * np.diag(at.information))
        growth = (scatter + _VARIANCE_DAMPING) / (information + _VARIANCE_DAMPING)
        variances = np.clip(variances * growth[labels], *_VARIANCE_RANGE)
    return Estimate(np.diag(np.sqrt(variances * blocks.varies)), penalty, max_iter, False)


def _absorbed_scatter(at: Profile, penalty: Array) -> float:
    """Return the scatter of the intercept's gradients lost by fitting the mean, as in REML.

    With few tasks, columns that describe the task would otherwise explain their levels by chance.
    """
    shifts = np.eye(2, len(at.mean), -1)
    responses = np.subtract(*(at.whitened.residuals(shift)[1] for shift in shifts))
    return float(np.vdot(responses @ mean_uncertainty(at, penalty), responses) / at.noise)


def fit_by_validation(
    tasks: TaskStacks, folds: Folds, start: Estimate, *, max_iter: int, tol: float
) -> tuple[Estimate, list[Profile]]:
    """Step toward the maximum-likelihood covariance for as long as held-out tasks gain.

    Return the mean of the folds' covariances, and the fit without each fold.
    """
    masks, identity = folds.masks(tasks.n_tasks), np.eye(tasks.width)
    held = [tasks.select(mask) for mask in masks]
    # More tasks allow for more damping, which spares the poorly determined directions.
    damping = _COVARIANCE_DAMPING + 0.05 * tasks.n_tasks

    def score(fits: list[Profile]) -> float:
        return sum(at.log_likelihoods[mask].sum() for at, mask in zip(fits, masks, strict=True))

    def stepped(fits: list[Profile]) -> list[Profile] | None:
        factors = [_step(at, damping, identity) for at in fits]
        wanted, trials = score(fits) + tol * tasks.n_tasks, zip(held, fits, factors, strict=True)
        # Most steps that fail do so at the present mean too, where only held-out tasks are solved.
        if sum(log_likelihood(some, at.mean, f, at.noise) for some, at, f in trials) < wanted:
            return None
        pairs = zip(factors, masks, strict=True)
        found = [Profile.of(tasks, factor, start.penalty, ~mask) for factor, mask in pairs]
        return None if score(found) < wanted else found

    fits = Profile.without_each(tasks, start.relative_factor, start.penalty, masks)
    n_iter, converged = 0, False
    while n_iter < max_iter and not converged:
        better, n_iter = stepped(fits), n_iter + 1
        fits, converged = better or fits, better is None
    relative_factor = _factor_of_sum(*(at.relative_factor for at in fits)) / np.sqrt(folds.count)
    return Estimate(relative_factor, start.penalty, n_iter, converged), fits


def fit_shrunk(
    tasks: Stacks, blocks: Blocks, shrinkage: float, *, max_iter: int, tol: float
) -> Estimate:
    """Find the covariance ``C = (n S + shrinkage * T) / (n + shrinkage)``.

    S is the n tasks' mean posterior second moment under C, and T is the diagonal of S averaged
    within each of ``blocks.of_mean``.
    """
    labels, n_tasks = blocks.of_mean, tasks.n_tasks
    (variances, penalty), varies = _starting_point(tasks, blocks), blocks.varies
    relative_factor, previous = np.diag(np.sqrt(variances))[:, varies], -np.inf
    block = np.unique(labels[varies], return_inverse=True)[1]
    for n_iter in range(1, max_iter + 1):
        at = Profile.of(tasks, relative_factor, penalty)
        penalty = _next_penalty(at, penalty, labels)
        if abs(at.log_likelihood - previous) < tol * n_tasks:
            return Estimate(relative_factor, penalty, n_iter, True)
        previous, covariance = at.log_likelihood, relative_factor @ relative_factor.T
        change = covariance @ (at.gradients.T @ at.gradients - at.information) / n_tasks
        moments = np.diag(covariance) + (change * covariance).sum(axis=1)
        target = np.clip(np.bincount(block, moments[varies]) / np.bincount(block), *_VARIANCE_RANGE)
        relative_factor = _step(
            at, shrinkage, np.linalg.solve(relative_factor[varies], np.diag(np.sqrt(target[block])))
        )
    return Estimate(at.relative_factor, penalty, max_iter, False)


def mean_uncertainty(at: Profile, penalty: Array) -> Array:
    """Return the posterior covariance of the mean, which a new task's prior has to include."""
    return at.noise * np.linalg.inv(at.information + np.diag(penalty))


def log_evidence(at: Profile, penalty: Array) -> float:
    """Return the log-likelihood with the mean integrated out under its ridge prior."""
    log_det = np.linalg.slogdet(at.information / penalty + np.eye(len(penalty)))[1]
    return at.log_likelihood - float(penalty @ at.mean**2 / at.noise + log_det) / 2


def sampling_covariance(at: Profile) -> Array:
    """Return the covariance of the estimated mean, as if it were not shrunk.

    The penalties were fitted to that same estimate, so they would understate its error.
    """
    return mean_uncertainty(at, np.full(len(at.mean), _least_penalty(at)))


def _least_penalty(at: Profile) -> float:
    """Return the least penalty: it caps prior variances at 10, and keeps the system definite."""
    return max(at.noise / 10, 1e-12 * np.diag(at.information).max())


def _step(at: Profile, damping: float, target_factor: Array) -> Array:
    """Return the relative factor after one step. ``target_factor`` is a factor of T."""
    values, vectors = np.linalg.eigh(at.relative_factor.T @ at.information @ at.relative_factor)
    shrink = (vectors / np.sqrt(np.maximum(values, 0) + damping)) @ vectors.T
    scatter = (at.gradients @ at.relative_factor).T
    return at.relative_factor @ shrink @ _factor_of_sum(scatter, np.sqrt(damping) * target_factor)


def _factor_of_sum(*factors: Array) -> Array:
    """Return a factor of the sum of some factors' covariances, without forming that sum."""
    return np.transpose(np.linalg.qr(np.hstack(factors).T, mode="r"))


def block_variances(moments: Array, labels: Array) -> Array:
    """Return coefficient variances at which each block adds about 1 to the target's variance."""
    return 1 / np.maximum(np.bincount(labels, np.diag(moments)), 0.1)[labels]


def _starting_point(tasks: Stacks, blocks: Blocks) -> tuple[Array, Array]:
    """Return variances and penalties that favour no block."""
    variances = block_variances(tasks.gram()[:-1, :-1] / tasks.n_rows, blocks.of_mean)
    return variances / 2, 0.3 / variances


def _next_penalty(at: Profile, penalty: Array, labels: Array) -> Array:
    """Update each block's ridge penalty on the mean, by MacKay's rule for the evidence."""
    moments = (at.information + np.diag(penalty)) @ at.mean
    for _ in range(3):
        inverse = np.linalg.inv(at.information + np.diag(penalty))
        size = np.bincount(labels, penalty * (inverse @ moments) ** 2) / at.noise
        freedom = np.bincount(labels, np.maximum(1 - penalty * np.diag(inverse), 0))
        growth = (freedom + _VARIANCE_DAMPING) / (size + _VARIANCE_DAMPING)
        penalty = np.clip(penalty * growth[labels], _least_penalty(at), 1e10)
    return penalty
