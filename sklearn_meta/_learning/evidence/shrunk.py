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

from sklearn_meta._learning.evidence.profile import Profile, Stacks
from sklearn_meta._linalg.stacks import TaskStacks
from sklearn_meta._utils.typing import Array

N_FOLDS = 3
# The k of the step: for variances, which many columns and tasks share, and for full covariances.
_VARIANCE_DAMPING = 0.5
_COVARIANCE_DAMPING = 10.0
# Bounds on a block's variance over the noise's. The upper one keeps V well conditioned.
_VARIANCE_RANGE = (1e-10, 1e10)


@dataclass(frozen=True, eq=False)
class Blocks:
    """Labels from 0 for the columns whose means are shrunk alike, and that vary alike by task.

    A root is zero in the rows of the columns that ``varies`` does not mark.
    """

    of_mean: Array
    of_tasks: Array
    varies: Array


@dataclass(frozen=True, eq=False)
class Estimate:
    """A fitted root, the ridge penalty for the mean that goes with it, and how the fit went."""

    root: Array
    penalty: Array
    n_iter: int
    converged: bool


def fit_diagonal(
    tasks: TaskStacks, blocks: Blocks, *, max_iter: int, tol: float, start: Estimate | None = None
) -> Estimate:
    """Fit one variance for each block of columns, by maximum likelihood."""
    variances, penalty = _starting_point(tasks, blocks)
    if start is not None:
        variances, penalty = np.diag(start.root) ** 2, start.penalty
    previous, labels = -np.inf, blocks.of_tasks
    for n_iter in range(1, max_iter + 1):
        variances *= blocks.varies
        at = Profile.of(tasks, np.diag(np.sqrt(variances)), penalty)
        penalty = _next_penalty(at, penalty, blocks.of_mean)
        if abs(at.log_likelihood - previous) < tol * tasks.n_tasks:
            return Estimate(at.root, penalty, n_iter, True)
        previous = at.log_likelihood
        scatter = np.bincount(labels, variances * (at.gradients**2).sum(axis=0))
        if not blocks.varies.all():
            scatter[0] += variances[0] * _absorbed_scatter(at, penalty)
        information = np.bincount(labels, variances * np.diag(at.information))
        growth = (scatter + _VARIANCE_DAMPING) / (information + _VARIANCE_DAMPING)
        variances = np.clip(variances * growth[labels], *_VARIANCE_RANGE)
    return Estimate(np.diag(np.sqrt(variances * blocks.varies)), penalty, max_iter, False)


def _absorbed_scatter(at: Profile, penalty: Array) -> float:
    """Return the scatter of the constant's gradients that fitting the mean took away, as in REML.

    With few tasks, columns that describe the task would otherwise explain their levels by chance.
    """
    shifts = np.eye(2, len(at.mean), -1)
    responses = np.subtract(*(at.whitened.residuals(shift)[1] for shift in shifts))
    return float(np.vdot(responses @ mean_uncertainty(at, penalty), responses) / at.noise)


def fit_by_validation(
    tasks: TaskStacks, start: Estimate, *, max_iter: int, tol: float
) -> tuple[Estimate, list[Profile]]:
    """Step toward the maximum-likelihood covariance for as long as held-out tasks gain.

    Return the mean of the folds' covariances, and each fold's own fit. Task t is held out of fold
    ``t % N_FOLDS``.
    """
    n_tasks = tasks.n_tasks
    fitted = [np.arange(n_tasks) % N_FOLDS != fold for fold in range(N_FOLDS)]
    # More tasks allow for more damping, which spares the poorly determined directions.
    damping = _COVARIANCE_DAMPING + 0.05 * n_tasks

    def validate(roots: list[Array]) -> tuple[list[Profile], float]:
        pairs = list(zip(roots, fitted, strict=True))
        folds = [Profile.of(tasks, root, start.penalty, among) for root, among in pairs]
        held = [at.log_likelihoods[~among] for at, among in zip(folds, fitted, strict=True)]
        return folds, float(np.concatenate(held).mean())

    folds, score = validate([start.root] * N_FOLDS)
    n_iter, converged = 0, False
    while n_iter < max_iter and not converged:
        n_iter += 1
        identity = np.eye(tasks.width)
        stepped, new_score = validate([_step(at, damping, identity) for at in folds])
        converged = new_score - score < tol
        if not converged:
            folds, score = stepped, new_score
    root = _root_of_sum(*(at.root for at in folds)) / np.sqrt(N_FOLDS)
    return Estimate(root, start.penalty, n_iter, converged), folds


def fit_shrunk(
    tasks: Stacks, blocks: Blocks, shrinkage: float, *, max_iter: int, tol: float
) -> Estimate:
    """Find the covariance ``C = (n S + shrinkage * T) / (n + shrinkage)``.

    S is the n tasks' mean posterior second moment under C, and T is the diagonal of S averaged
    within each of ``blocks.of_mean``.
    """
    labels, n_tasks = blocks.of_mean, tasks.n_tasks
    (variances, penalty), varies = _starting_point(tasks, blocks), blocks.varies
    root, previous = np.diag(np.sqrt(variances))[:, varies], -np.inf
    block = np.unique(labels[varies], return_inverse=True)[1]
    for n_iter in range(1, max_iter + 1):
        at = Profile.of(tasks, root, penalty)
        penalty = _next_penalty(at, penalty, labels)
        if abs(at.log_likelihood - previous) < tol * n_tasks:
            return Estimate(root, penalty, n_iter, True)
        previous, covariance = at.log_likelihood, root @ root.T
        change = covariance @ (at.gradients.T @ at.gradients - at.information) / n_tasks
        moments = np.diag(covariance) + (change * covariance).sum(axis=1)
        target = np.clip(np.bincount(block, moments[varies]) / np.bincount(block), *_VARIANCE_RANGE)
        root = _step(at, shrinkage, np.linalg.solve(root[varies], np.diag(np.sqrt(target[block]))))
    return Estimate(at.root, penalty, max_iter, False)


def mean_uncertainty(at: Profile, penalty: Array) -> Array:
    """Return the posterior covariance of the mean, which a new task's prior has to include."""
    return at.noise * np.linalg.inv(at.information + np.diag(penalty))


def sampling_covariance(at: Profile) -> Array:
    """Return the covariance of the mean's estimate, with no credit for its being shrunk.

    The penalties were fitted to that same estimate, so they would understate its error.
    """
    return mean_uncertainty(at, np.full(len(at.mean), _least_penalty(at)))


def _least_penalty(at: Profile) -> float:
    """No coefficient's prior variance exceeds 10, and the system stays positive definite."""
    return max(at.noise / 10, 1e-12 * np.diag(at.information).max())


def _step(at: Profile, damping: float, target_root: Array) -> Array:
    """Return the root after one step. ``target_root`` is a root of T."""
    values, vectors = np.linalg.eigh(at.root.T @ at.information @ at.root)
    shrink = (vectors / np.sqrt(np.maximum(values, 0) + damping)) @ vectors.T
    scatter = (at.gradients @ at.root).T
    return at.root @ shrink @ _root_of_sum(scatter, np.sqrt(damping) * target_root)


def _root_of_sum(*roots: Array) -> Array:
    """Return a square root of the sum of each ``root @ root.T``, without forming that sum."""
    return np.transpose(np.linalg.qr(np.hstack(roots).T, mode="r"))


def block_variances(tasks: Stacks, labels: Array) -> Array:
    """Return variances for the coefficients at which each block adds about 1 to the target's."""
    power = np.diag(tasks.gram())[:-1] / tasks.n_rows
    return 1 / np.maximum(np.bincount(labels, power), 0.1)[labels]


def _starting_point(tasks: Stacks, blocks: Blocks) -> tuple[Array, Array]:
    """Return variances and penalties that favour no block."""
    variances = block_variances(tasks, blocks.of_mean)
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
