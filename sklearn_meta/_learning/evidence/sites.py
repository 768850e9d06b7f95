"""Pseudo-targets for discrete past rows, so that the Gaussian steps learn their prior.

At a fixed point of expectation propagation, its evidence has the same gradient in the prior as
the Gaussian likelihood of the pseudo-targets. So the two can take turns.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_meta._learning.evidence.design import Design
from sklearn_meta._learning.evidence.profile import Profile
from sklearn_meta._learning.evidence.shrunk import Estimate, fit_diagonal
from sklearn_meta._likelihoods.counts import DISPERSION_RANGE, NegativeBinomial
from sklearn_meta._likelihoods.discrete import Discrete, Sites
from sklearn_meta._likelihoods.propagation import STEP, cavities, marginals, narrowed
from sklearn_meta._utils.memory import BATCH_CELLS, chunks
from sklearn_meta._utils.typing import Array

_ROUGH_TURNS, _STEPS_EACH = 5, 2
# The turns end when the rows' posteriors move by this much, in their own spreads.
_SETTLED = 0.05
# So many rows fix the dispersion to a few percent.
_DISPERSION_ROWS, _LONGEST_STEP = 4000, 1.5


def _some_rows(design: Design, *others: Array) -> list[Array]:
    """Return the weights and the targets of a sample of the rows, and its part of other arrays."""
    rows = slice(None, None, -(-len(design.tasks.y) // _DISPERSION_ROWS))
    return [each[rows] for each in (design.tasks.counts, design.discrete[1], *others)]


def left_out_score(design: Design, likelihood: Discrete, center: Array, variance: Array) -> float:
    """Return the targets' mean log-probability, given their cavities."""
    counts, y, *cavity = _some_rows(design, center, variance)
    logs = likelihood.log_probability(y, *likelihood.nodes(y, *cavity))
    return float(np.average(logs, weights=counts))


def _next_dispersion(design: Design, old: float, center: Array, variance: Array) -> float:
    """Take one of Newton's steps up that score, in the dispersion's logarithm."""
    counts, y, *cavity = _some_rows(design, center, variance)
    nodes = NegativeBinomial(old).nodes(y, *cavity)
    low, middle, high = (
        counts @ NegativeBinomial(old * np.exp(step)).log_probability(y, *nodes)
        for step in (-0.1, 0, 0.1)
    )
    slope, curvature = (high - low) / 0.2, (2 * middle - low - high) / 0.01
    step = slope / max(curvature, abs(slope) / _LONGEST_STEP, 1e-9)
    return float(np.clip(old * np.exp(step), *DISPERSION_RANGE))


def row_marginals(design: Design, mean: Array, factor: Array) -> tuple[Array, Array]:
    """Return the posterior mean and variance of each row's function, on the link's scale."""
    tasks, values = design.tasks, np.hstack(design.parts)
    center, variance, weights = values @ mean, np.empty(len(values)), design.row_weights
    assert weights is not None
    for _, rows in tasks.batches(values.shape[1]):
        features, residuals = narrowed(values[rows] @ factor), tasks.y[rows] - center[rows]
        shift, variance[rows] = marginals(features, residuals, weights[rows])
        center[rows] += shift
    return center + design.offset, variance


def row_cavities(design: Design, center: Array, variance: Array) -> tuple[Array, Array]:
    """Take each row's own label out of its marginal."""
    return cavities(center, variance, design.sites, np.minimum(design.tasks.counts, 1))


def _swept(design: Design, center: Array, variance: Array) -> Design:
    """Move the sites, and any dispersion, toward those that the rows' marginals call for."""
    (likelihood, y), power = design.discrete, np.minimum(design.tasks.counts, 1)
    center, variance = row_cavities(design, center, variance)
    if isinstance(likelihood, NegativeBinomial):
        dispersion = _next_dispersion(design, likelihood.dispersion, center, variance)
        likelihood = NegativeBinomial(dispersion)
    parts = [
        likelihood.matched(y[part], center[part], variance[part], power[part])
        for part in chunks(len(y), 32, BATCH_CELLS // 4)
    ]
    matched = Sites(
        *map(np.concatenate, zip(*(vars(each).values() for each in parts), strict=True))
    )
    return replace(design, likelihood=likelihood).with_sites(design.sites.toward(matched, STEP))


def settled(design: Design, max_turns: int = _ROUGH_TURNS) -> tuple[Design, Estimate]:
    """Take turns at the sites and a diagonal prior, until neither moves."""
    before: Any = (np.inf, 1.0)
    fit, turn, is_settled = None, 0, False
    while fit is None or not (is_settled or turn == max_turns):
        stacks, turn = design.sample().stacks, turn + 1
        fit = fit_diagonal(stacks, design.blocks, max_iter=_STEPS_EACH, tol=0, start=fit)
        at = Profile.of(design.stacks, fit.root, fit.penalty)
        center, variance = row_marginals(design, at.mean, at.factor[:, design.blocks.varies])
        design = _swept(design, center, variance)
        moves = (center - before[0]) ** 2 / (variance + 1e-3)
        moves += np.log((variance + 1e-6) / (before[1] + 1e-6)) ** 2 / 2
        is_settled = bool(np.average(moves, weights=design.tasks.counts) < _SETTLED**2)
        before = center, variance
    return design, replace(fit, n_iter=turn, converged=is_settled)
