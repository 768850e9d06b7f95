"""The default prior: a mixture for the kinds of past task, and a vague prior beside it."""

from typing import Any, cast

import numpy as np

from sklearn_meta._features.folds import Folds
from sklearn_meta._learning.evidence import shrunk
from sklearn_meta._learning.evidence.clusters import split_prior
from sklearn_meta._learning.evidence.design import Design, PriorFit
from sklearn_meta._learning.evidence.profile import Profile
from sklearn_meta._linalg.ridge import covariance_factor
from sklearn_meta._model.priors import Component
from sklearn_meta._utils.typing import Array

# At any ordinary weight, the vague prior would explain a mere outlier as a wild task.
_VAGUE_WEIGHT = 1e-12


def learn_mixture(
    design: Design,
    folds: Folds,
    max_iter: int,
    tol: float,
    rng: np.random.Generator,
    diagonal: shrunk.Estimate | None = None,
) -> PriorFit:
    """Fit a ``diagonal`` covariance, then a full one, split it, and add the vague prior.

    With pseudo-targets the prior stays one Gaussian, as they say too little for a mixture to help.
    """
    sample, limits = design.sample(), cast(Any, {"max_iter": max_iter, "tol": tol})
    single = diagonal = diagonal or shrunk.fit_diagonal(sample.stacks, design.blocks, **limits)
    fits: list[Profile] = []
    if folds.can_validate:
        single, fits = shrunk.fit_by_validation(sample.stacks, folds, diagonal, **limits)
    at = Profile.of(design.stacks, single.relative_factor, single.penalty)
    if design.has_sites:
        unit = [Component.single(at.mean, at.factor, 1.0)]
        kinds = components = [_with_noises(at, single.penalty, unit, design)]
    else:
        uncertainty = shrunk.mean_uncertainty(at, single.penalty)
        kinds = split_prior(design, at, _as_variation(uncertainty, design), rng)
        components = [*kinds, _vague_prior(sample, at.mean)]
    n_iter = max(diagonal.n_iter, single.n_iter)
    converged = diagonal.converged and single.converged
    held_out = tuple((_with_noises(fold, single.penalty, kinds, design),) for fold in fits)
    covariance = shrunk.sampling_covariance(at)
    return PriorFit(tuple(components), at.log_likelihood, covariance, n_iter, converged, held_out)


def _as_variation(uncertainty: Array, design: Design) -> Array:
    """Return the mean's uncertainty as a covariance between tasks, zero for fixed features.

    The uncertainty that fixed slopes add to a task's mean is moved to the intercept.
    """
    if not design.fixed:
        return uncertainty
    varies = design.blocks.varies
    levels = np.hstack([design.tasks.means(part) for part in design.parts]) * ~varies
    variation = uncertainty * varies * varies[:, None]
    variation[0, 0] += np.vdot(levels @ uncertainty, levels) / len(levels)
    return variation


def _vague_prior(design: Design, mean: Array) -> Component:
    """Return a prior that takes over when a task's rows rule out all the others.

    Without it, past tasks that are all alike would make the model ignore a new task's rows.
    """
    variances = shrunk.block_variances(design.stacks, design.blocks.of_mean)
    variances[0] = 10  # An intercept three standard deviations from the past ones is ordinary.
    varies = design.blocks.varies
    mean, factor = mean * ~varies, np.diag(np.sqrt(variances))[:, varies]
    return Component.single(mean, factor, 1.0, _VAGUE_WEIGHT)


def _with_noises(at: Profile, penalty: Array, kinds: list[Component], design: Design) -> Component:
    """Return the prior ``at`` as a component with the noise levels and weights of ``kinds``."""
    uncertainty = _as_variation(shrunk.mean_uncertainty(at, penalty), design)
    factor = covariance_factor(at.factor @ at.factor.T + uncertainty)
    noises, weights = np.hstack([[each.noises, each.weights] for each in kinds])
    return Component(at.mean, factor, noises, weights)
