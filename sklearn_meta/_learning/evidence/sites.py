"""Pseudo-targets for discrete past rows, so that the Gaussian steps learn their prior.

At a fixed point of expectation propagation, its evidence has the same gradient in the prior as
the Gaussian likelihood of the pseudo-targets. So the two can take turns.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar

from sklearn_meta._learning.evidence.design import Design
from sklearn_meta._learning.evidence.profile import Profile
from sklearn_meta._learning.evidence.shrunk import Estimate, fit_diagonal
from sklearn_meta._likelihoods.counts import DISPERSION_RANGE, NegativeBinomial
from sklearn_meta._likelihoods.discrete import Discrete, Sites
from sklearn_meta._likelihoods.propagation import STEP, cavities, marginals, narrowed
from sklearn_meta._utils.memory import BATCH_CELLS, chunks
from sklearn_meta._utils.typing import Array

_MOST_TURNS, _STEPS_EACH = 30, 2
# The root mean square change of the rows' functions, in their own spreads, that ends the turns.
_SETTLED = 0.03
# So many rows fix the dispersion to a few percent.
_DISPERSION_ROWS = 4000


def likeliest_dispersion(design: Design, center: Array, variance: Array) -> tuple[Discrete, float]:
    """Return the negative binomial that best predicts each row from the others, and its gain."""
    old, y = design.discrete
    rows = slice(None, None, -(-len(y) // _DISPERSION_ROWS))
    y, center, variance, counts = y[rows], center[rows], variance[rows], design.tasks.counts[rows]
    start = old if isinstance(old, NegativeBinomial) else NegativeBinomial()
    nodes = start.nodes(y, center, variance)

    def loss(log: float) -> float:
        logs = NegativeBinomial(float(np.exp(log))).log_probability(y, *nodes)
        return -float(np.average(logs, weights=counts))

    # The nodes serve only dispersions near the one that they were placed for.
    bounds = np.clip(np.log(start.dispersion) + np.array([-2, 2]), *np.log(DISPERSION_RANGE))
    best = minimize_scalar(loss, bounds=bounds, options={"xatol": 0.02})
    before = np.average(old.log_probability(y, *old.nodes(y, center, variance)), weights=counts)
    return NegativeBinomial(float(np.exp(best.x))), float(-best.fun - before)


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
        likelihood, _ = likeliest_dispersion(design, center, variance)
    parts = [
        likelihood.matched(y[part], center[part], variance[part], power[part])
        for part in chunks(len(y), 32, BATCH_CELLS // 4)
    ]
    matched = Sites(
        *map(np.concatenate, zip(*(vars(each).values() for each in parts), strict=True))
    )
    return replace(design, likelihood=likelihood).with_sites(design.sites.toward(matched, STEP))


def settled(design: Design, start: Estimate | None = None) -> tuple[Design, Estimate]:
    """Take turns at the sites and a diagonal prior, until neither moves."""
    before: Array | float = np.inf
    for turn in range(1, _MOST_TURNS + 1):
        sample = design.sample()
        start = fit_diagonal(sample.stacks, design.blocks, max_iter=_STEPS_EACH, tol=0, start=start)
        at = Profile.of(design.stacks, start.root, start.penalty)
        center, variance = row_marginals(design, at.mean, at.factor[:, design.blocks.varies])
        design = _swept(design, center, variance)
        change = np.average((center - before) ** 2 / (variance + 1e-3), weights=design.tasks.counts)
        if change < _SETTLED**2:
            return design, replace(start, n_iter=turn, converged=True)
        before = center
    assert start is not None
    return design, start


def resettled(design: Design, mean: Array, factor: Array) -> Design:
    """Return the sites under another prior, which is near the one that gave these."""
    for _ in range(3):
        design = _swept(design, *row_marginals(design, mean, factor))
    return design
