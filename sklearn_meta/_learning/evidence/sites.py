"""Pseudo-targets for the past rows, so that the Gaussian steps learn their prior.

At a fixed point of expectation propagation, its evidence has the same gradient in the prior as
the Gaussian likelihood of the pseudo-targets. So sites and prior are updated alternately.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_meta._learning.evidence.design import Design
from sklearn_meta._learning.evidence.profile import Profile
from sklearn_meta._learning.evidence.shrunk import Estimate, fit_diagonal
from sklearn_meta._likelihoods.base import Sites
from sklearn_meta._likelihoods.non_gaussian import NonGaussian
from sklearn_meta._likelihoods.propagation import STEP, cavities, marginals, narrowed
from sklearn_meta._model.priors import Component
from sklearn_meta._utils.memory import BATCH_CELLS, chunks
from sklearn_meta._utils.typing import Array

_ROUGH_TURNS, _STEPS_EACH = 5, 2
# Iteration stops when the rows' posteriors move by less, in their own standard deviations.
_SETTLED = 0.05
# So many rows fix a likelihood's parameter, such as a dispersion, to a few percent.
_SCORED_ROWS, _LONGEST_STEP = 4000, 1.5


def left_out_score(
    design: Design, likelihood: NonGaussian, center: Array, variance: Array
) -> float:
    """Return the mean log-probability of a sample of the targets, given their cavities."""
    rows = slice(None, None, -(-len(design.tasks.y) // _SCORED_ROWS))
    tasks, y = design.tasks[rows], design.observations[1][rows]
    logs = likelihood.given(tasks.inputs).log_probability(y, center[rows], variance[rows])
    return float(np.average(logs, weights=tasks.weights))


def _improved(design: Design, center: Array, variance: Array) -> NonGaussian:
    """Return the likelihood after a Newton step on the cavity score in each parameter."""
    likelihood = design.observations[0].given(None)
    for direction in np.eye(len(likelihood.theta)):
        theta = likelihood.theta
        low, middle, high = (
            left_out_score(design, likelihood.with_theta(theta + h * direction), center, variance)
            for h in (-0.1, 0, 0.1)
        )
        slope, curvature = (high - low) / 0.2, (2 * middle - low - high) / 0.01
        step = slope / max(curvature, abs(slope) / _LONGEST_STEP, 1e-12)
        likelihood = likelihood.with_theta(np.clip(theta + step * direction, *likelihood.bounds.T))
    return likelihood


def row_marginals(design: Design, mean: Array, factor: Array) -> tuple[Array, Array]:
    """Return the posterior mean and variance of each row's function, on the link's scale."""
    tasks, values = design.tasks, design.values()
    center, variance, weights = values @ mean, np.empty(len(values)), design.row_weights
    assert weights is not None
    for _, rows in tasks.batches(values.shape[1]):
        features, residuals = narrowed(values[rows] @ factor), tasks.y[rows] - center[rows]
        shift, variance[rows] = marginals(features, residuals, weights[rows])
        center[rows] += shift
    return center + design.offset, variance


def row_cavities(design: Design, center: Array, variance: Array) -> tuple[Array, Array]:
    """Return the cavity means and variances: each row's marginal without its own site."""
    return cavities(center, variance, design.sites, np.minimum(design.tasks.counts, 1))


def _swept(design: Design, center: Array, variance: Array) -> Design:
    """Return the design after one damped update of the sites and the likelihood's parameters."""
    y, power = design.observations[1], np.minimum(design.tasks.counts, 1)
    center, variance = row_cavities(design, center, variance)
    likelihood = _improved(design, center, variance)
    own = likelihood.given(design.tasks.inputs)
    parts = [
        own.at(part).matched(y[part], center[part], variance[part], power[part])
        for part in chunks(len(y), 32, BATCH_CELLS // 4)
    ]
    matched = Sites(
        *map(np.concatenate, zip(*(vars(each).values() for each in parts), strict=True))
    )
    return replace(design, likelihood=likelihood).with_sites(design.sites.toward(matched, STEP))


def under_prior(design: Design, prior: Component) -> Design:
    """Learn the sites and the likelihood's parameters, for a prior that stays as it is."""
    for _ in range(2 * _ROUGH_TURNS):
        design = _swept(design, *row_marginals(design, prior.mean, prior.factor))
    return design


def log_correction(design: Design, prior: Component) -> float:
    """Return the term that turns the pseudo-targets' log density into the targets' log evidence."""
    (likelihood, y), counts, sites = design.observations, design.tasks.counts, design.sites
    center, variance = row_cavities(design, *row_marginals(design, prior.mean, prior.factor))
    total = 0.0
    for part in chunks(len(y), 32, BATCH_CELLS // 4):
        own = Sites(sites.targets[part], sites.precisions[part]), center[part], variance[part]
        power = np.minimum(counts[part], 1)
        total += counts[part] @ likelihood.at(part).log_corrections(y[part], *own, power)
    return float(total)


def settled(design: Design, max_turns: int = _ROUGH_TURNS) -> tuple[Design, Estimate]:
    """Alternate between the sites and a diagonal prior until the rows' posteriors converge."""
    before: Any = (np.inf, 1.0)
    fit, turn, is_settled = None, 0, False
    while fit is None or not (is_settled or turn == max_turns):
        stacks, turn = design.sample().stacks, turn + 1
        fit = fit_diagonal(stacks, design.blocks, max_iter=_STEPS_EACH, tol=0, start=fit)
        at = Profile.of(design.stacks, fit.relative_factor, fit.penalty)
        center, variance = row_marginals(design, at.mean, at.factor[:, design.blocks.varies])
        design = _swept(design, center, variance)
        moves = (center - before[0]) ** 2 / (variance + 1e-3)
        moves += np.log((variance + 1e-6) / (before[1] + 1e-6)) ** 2 / 2
        is_settled = bool(np.average(moves, weights=design.tasks.counts) < _SETTLED**2)
        before = center, variance
    return design, replace(fit, n_iter=turn, converged=is_settled)
