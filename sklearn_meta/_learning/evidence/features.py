"""Choose the features on which the prior is learned."""

from dataclasses import replace
from functools import partial

import numpy as np

from sklearn_meta._data.measurements import Measurements
from sklearn_meta._data.scaling import Standardiser
from sklearn_meta._data.shards import Shards
from sklearn_meta._data.summaries import Moments
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._features.kernels import PROBE_ROWS, Kernel, probe_kernel
from sklearn_meta._features.learned import LearnedBasis, Projection, tamed
from sklearn_meta._features.nystroem import AUTO_COMPONENTS, NystroemBasis
from sklearn_meta._features.pooled import PooledFit, fit_forest, fit_regressor
from sklearn_meta._features.smooth import SmoothBlock, smooth_blocks
from sklearn_meta._learning.evidence.design import Design
from sklearn_meta._learning.evidence.options import Options
from sklearn_meta._learning.evidence.shrunk import fit_diagonal
from sklearn_meta._learning.evidence.sites import settled
from sklearn_meta._likelihoods.base import Likelihood
from sklearn_meta._utils.typing import Array


def kernel_features(
    kernel: Kernel | None, shards: Shards, measured: Measurements, seed: int
) -> NystroemBasis | None:
    """Return features for the user's kernel, with a mean diagonal of one, if it is non-linear."""
    if kernel is None or kernel.is_linear or not len(measured.moments.mean):
        return None
    kernel = replace(kernel, center=measured.scaling.standardiser.pending_center)
    sample = measured.sample(shards, PROBE_ROWS, seed)
    if kernel.is_custom:
        probe_kernel(kernel, sample)
    kernel = replace(kernel, gain=1 / float(kernel.diagonal(sample).mean() or 1))
    return NystroemBasis.of(kernel, sample[:AUTO_COMPONENTS], constant=False)


def column_relevance(design: Design) -> Array:
    """Weigh each column by how much its slope moves a task's targets, over all tasks."""
    design = design.sample()
    X, columns = design.tasks.X, slice(1, design.tasks.X.shape[1] + 1)
    # A ranking needs no more than a rough fit.
    rough = fit_diagonal(design.stacks, design.blocks, max_iter=10, tol=0.05)
    variation = np.diag(rough.root)[columns] ** 2 * design.tasks.within(X).var(axis=0)
    variation = (variation + 1e-10) * design.blocks.varies[columns]
    return variation / variation.sum()


def learn_features(
    tasks: Tasks,
    likelihood: Likelihood,
    projection: Projection | None,
    nystroem: NystroemBasis | None,
    varies: Array | None,
    options: Options,
    rng: np.random.Generator,
) -> tuple[LearnedBasis, Design, PooledFit | None]:
    """Return the basis, its cross-fitted values at the tasks' rows, and the pooled model's fit.

    ``varies`` marks the columns along which tasks may differ. With ``None``, that is any that
    changes within a task, and tasks also differ in the features that all columns make together.
    """
    X = tasks.X if projection is None else projection(tasks.X)
    standardiser = Standardiser.of(Moments.of(X, tasks.weights))
    X, reach = standardiser(X), None
    if likelihood.link_name == "log" and not options.is_linear_form:
        X, reach = tamed(X), np.abs(X).max(axis=0)
    standard, pooled = tasks.with_data(X, tasks.y), None
    if is_all := varies is None:
        varies = ~task_level_columns(standard)
    elif projection is not None:
        varies = varies @ (projection.weights != 0)
    start = Design.of(standard, likelihood)

    def design(blocks: list[tuple[Array, bool]]) -> Design:
        marks = [[True], varies, *([mark] * block.shape[1] for block, mark in blocks)]
        fixed = np.flatnonzero(np.concatenate(marks) == 0)
        return replace(
            start, extra=tuple(block for block, _ in blocks), fixed=tuple(fixed.tolist())
        )

    if likelihood.is_discrete and not options.is_linear_form:
        # The pooled model then takes one of Newton's steps from a linear mixed model.
        start, _ = settled(design([]))
        weights = start.row_weights
        assert weights is not None
        standard = replace(start.tasks, weights=weights * start.n_rows / weights.sum())
    # One row leaves nothing to cross-fit on.
    if options.mean != "linear" and len(X) > 1 and X.shape[1]:
        fit = fit_forest if options.mean == "auto" else partial(fit_regressor, options.mean)
        pooled = fit(standard, rng, options.n_jobs)

    extra = [] if pooled is None else [(pooled.crossed[:, None], is_all)]
    smooth: tuple[SmoothBlock, ...] = ()
    if options.kernel is None and np.any(varies):
        smooth = smooth_blocks(standard.X, column_relevance(design(extra)), rng)
    extra += [(block(standard.X), bool(np.all(varies[block.columns]))) for block in smooth]
    extra += [] if nystroem is None else [(nystroem(tasks.X), is_all)]
    model = None if pooled is None else pooled.model
    is_linear = options.is_linear_form or X.shape[1] == 0
    basis = LearnedBasis(projection, standardiser, model, smooth, nystroem, is_linear, None, reach)
    return basis, design(extra), pooled


def task_level_columns(tasks: Tasks) -> Array:
    """Mark the standardised columns that are constant within every task, up to rounding."""
    moves = np.abs(np.diff(tasks.X, axis=0)) > 1e-9
    moves[tasks.offsets[1:-1] - 1] = False
    return ~moves.any(axis=0)
