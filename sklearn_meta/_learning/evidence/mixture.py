"""The default prior's candidates: a plain mixed model, one flexible Gaussian, and its mixture."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit

from sklearn_meta._features.folds import Folds
from sklearn_meta._learning.evidence import shrunk
from sklearn_meta._learning.evidence.clusters import Clusters
from sklearn_meta._learning.evidence.design import Design, PriorFit
from sklearn_meta._learning.evidence.profile import Profile
from sklearn_meta._linalg.ridge import cholesky_factor
from sklearn_meta._model.latent import TINY
from sklearn_meta._model.priors import Component
from sklearn_meta._utils.typing import Array

# With too few tasks for folds, the flexible model needs this much more log evidence for half the
# weight, since more of its parameters were fitted to that evidence.
_HANDICAP = 5.0
# By default a fit stops when a step gains less log-likelihood than either of these.
_TOL_PER_TASK, _TOL_PER_ROW = 1e-2, 3e-4


def learn_mixture(
    design: Design,
    folds: Folds,
    max_iter: int,
    tol: float | None,
    rng: np.random.Generator,
    diagonal: shrunk.Estimate | None = None,
) -> PriorFit:
    """Fit a ``diagonal`` covariance, then a full one, and the other candidates.

    With pseudo-targets the prior stays one Gaussian, as they say too little for a mixture to help.
    """
    sample = design.sample()
    tol = tol or max(_TOL_PER_TASK, _TOL_PER_ROW * sample.tasks.sizes.mean())
    limits: Any = {"max_iter": max_iter, "tol": tol}
    single = diagonal = diagonal or shrunk.fit_diagonal(sample.stacks, design.blocks, **limits)
    fits: list[Profile] = []
    if folds.can_validate:
        single, fits = shrunk.fit_by_validation(sample.stacks, folds, diagonal, **limits)
    fits.insert(0, at := design.profile(single.relative_factor, single.penalty))
    priors: list[tuple[Component, ...]]
    if design.has_sites:
        priors = [(_gaussian(each, single.penalty, design),) for each in fits]
    else:
        priors = _candidates(design, sample, folds, fits, single.penalty, limits, rng)
    n_iter = max(diagonal.n_iter, single.n_iter)
    converged = diagonal.converged and single.converged
    covariance = shrunk.sampling_covariance(at)
    return PriorFit(priors[0], at.log_likelihood, covariance, n_iter, converged, tuple(priors[1:]))


def _candidates(
    design: Design,
    sample: Design,
    folds: Folds,
    fits: list[Profile],
    penalty: Array,
    limits: Any,
    rng: np.random.Generator,
) -> list[tuple[Component, ...]]:
    """Return the candidates for all tasks, then without each fold, given the single ``fits``."""
    clusters = Clusters.of(design, fits[0], rng)
    multiples, shares = clusters.noise_levels(clusters.pooled)
    held = folds.masks(len(sample.tasks))

    # The plain model is linear, and all its slopes vary between tasks by the same amount.
    linear = design.linear()
    some = linear if sample is design else sample.linear()
    blocks = replace(linear.blocks, of_tasks=linear.blocks.of_mean)
    # Standardising blows up a rare flag, and so would the variance of its effect.
    squares = some.values() ** 2
    kurtosis = (squares**2).mean(axis=0) / (squares.mean(axis=0) ** 2 + TINY)
    plain = shrunk.fit_diagonal(some.stacks, blocks, ratios=3 / np.maximum(kurtosis, 3), **limits)

    def candidate(own: Component, weight: float) -> Component:
        missing = (0, len(fits[0].mean) - len(own.mean))
        mean, factor = np.pad(own.mean, missing), np.pad(own.factor, (missing, (0, 0)))
        return Component(mean, factor, own.noises * multiples, weight * shares, is_linear=True)

    found, plains = [], [linear.profile(plain.relative_factor, plain.penalty)]
    if folds.can_validate:
        plains += Profile.without_each(some.stacks, plain.relative_factor, plain.penalty, held)
    masks = [np.ones(len(design.tasks), dtype=bool), *~held]
    for at, of_plain, among in zip(fits, plains, masks, strict=False):
        pair = _gaussian(of_plain, plain.penalty, linear), _gaussian(at, penalty, design)
        if not folds.can_validate:
            odds = shrunk.log_evidence(at, penalty) - shrunk.log_evidence(of_plain, plain.penalty)
            weights = expit(np.array([-1, 1]) * (odds - _HANDICAP))
            return [tuple(map(candidate, pair, weights))]
        mixture = clusters.split(at, _uncertainty(at, penalty, design), among)
        thirds = (replace(each, weights=each.weights / 3) for each in mixture)
        found.append((*(candidate(each, 1 / 3) for each in pair), *thirds))
    return found


def _uncertainty(at: Profile, penalty: Array, design: Design) -> Array:
    """Return the mean's uncertainty as a covariance between tasks, zero for fixed features.

    The uncertainty that fixed slopes add to a task's mean is moved to the intercept.
    """
    uncertainty = shrunk.mean_uncertainty(at, penalty)
    if not design.fixed:
        return uncertainty
    varies, levels = design.blocks.varies, design.task_means
    variation = uncertainty * varies * varies[:, None]
    variation[0, 0] += np.vdot(levels * ~varies @ uncertainty, levels * ~varies) / len(levels)
    return variation


def _gaussian(at: Profile, penalty: Array, design: Design) -> Component:
    """Return the prior ``at``, widened by the uncertainty of its mean."""
    factor = cholesky_factor(at.factor @ at.factor.T + _uncertainty(at, penalty, design))
    return Component.single(at.mean, factor, at.noise)
