"""The default prior: a mixture for the kinds of past task, and fallbacks."""

from dataclasses import replace

import numpy as np

from sklearn_meta._learning.evidence.clusters import split_prior
from sklearn_meta._learning.evidence.design import Design, PriorFit
from sklearn_meta._learning.evidence.fallbacks import intercept_prior, vague_prior
from sklearn_meta._learning.evidence.profile import Profile
from sklearn_meta._learning.evidence.shrunk import (
    N_FOLDS,
    fit_by_validation,
    fit_diagonal,
    mean_uncertainty,
)
from sklearn_meta._linalg.ridge import thin_root
from sklearn_meta._model.priors import Component
from sklearn_meta._utils.typing import Array


def learn_mixture(design: Design, max_iter: int, tol: float, rng: np.random.Generator) -> PriorFit:
    """Fit a diagonal covariance, let it become full, split it, and add the fallbacks."""
    sample = design.sample()
    single = fit_diagonal(sample.stacks, design.blocks, max_iter=max_iter, tol=tol)
    fits, fallbacks = [single], [vague_prior(sample)]
    folds: list[Profile] = []
    if len(sample.tasks) >= N_FOLDS:
        single, folds = fit_by_validation(sample.stacks, single, max_iter=max_iter, tol=tol)
        intercept, fit = intercept_prior(sample, folds, max_iter=max_iter, tol=tol)
        fits += [single, fit]
        if intercept.one_row_weights.any():
            fallbacks.append(intercept)

    at = Profile.of(design.stacks, single.root, single.penalty)
    kinds = split_prior(design, at, mean_uncertainty(at, single.penalty), rng)
    rest = 1 - sum(each.weights for each in fallbacks)
    one_row_rest = 1 - sum(each.one_row_weights for each in fallbacks)
    mixture = [
        replace(each, weights=each.weights * rest, one_row_weights=each.weights * one_row_rest)
        for each in kinds
    ]
    n_iter, converged = max(fit.n_iter for fit in fits), all(fit.converged for fit in fits)
    held_out = tuple((_with_noises(fold, single.penalty, kinds),) for fold in folds)
    return PriorFit((*mixture, *fallbacks), at.log_likelihood, n_iter, converged, held_out)


def _with_noises(at: Profile, penalty: Array, kinds: list[Component]) -> Component:
    """Return one fold's prior at each of the mixture's noise levels."""
    factor = thin_root(at.factor @ at.factor.T + mean_uncertainty(at, penalty))
    noises, weights = np.hstack([[each.noises, each.weights] for each in kinds])
    return Component.of(at.mean, factor, noises, weights)
