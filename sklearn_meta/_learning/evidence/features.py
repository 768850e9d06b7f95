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
from sklearn_meta._features.learned import LearnedBasis, Projection
from sklearn_meta._features.nystroem import AUTO_COMPONENTS, NystroemBasis
from sklearn_meta._features.pooled import PooledFit, fit_forest, fit_regressor
from sklearn_meta._features.smooth import SmoothBlock, smooth_blocks
from sklearn_meta._learning.evidence.design import Design
from sklearn_meta._learning.evidence.options import Options
from sklearn_meta._learning.evidence.shrunk import fit_diagonal
from sklearn_meta._utils.typing import Array


def kernel_features(
    kernel: Kernel | None, shards: Shards, measured: Measurements, seed: int
) -> NystroemBasis | None:
    """Return features for the user's kernel, with a mean diagonal of one, if it is non-linear."""
    if kernel is None or kernel.is_linear:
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
    X = design.tasks.X
    # A ranking needs no more than a rough fit.
    rough = fit_diagonal(design.stacks, design.blocks, max_iter=10, tol=0.05)
    variation = np.diag(rough.root)[1 : X.shape[1] + 1] ** 2 * design.tasks.within(X).var(axis=0)
    return (variation + 1e-10) / np.sum(variation + 1e-10)


def learn_features(
    tasks: Tasks,
    projection: Projection | None,
    nystroem: NystroemBasis | None,
    options: Options,
    rng: np.random.Generator,
) -> tuple[LearnedBasis, Design, PooledFit | None]:
    """Return the basis, its cross-fitted values at the tasks' rows, and the pooled model's fit."""
    X = tasks.X if projection is None else projection(tasks.X)
    standardiser = Standardiser.of(Moments.of(X))
    standard, pooled = tasks.with_data(standardiser(X), tasks.y), None
    # One row leaves nothing to cross-fit on.
    if options.mean != "linear" and len(X) > 1:
        fit = fit_forest if options.mean == "auto" else partial(fit_regressor, options.mean)
        pooled = fit(standard, rng, options.n_jobs)
    extra = [] if pooled is None else [pooled.crossed[:, None]]
    smooth: tuple[SmoothBlock, ...] = ()
    if options.kernel is None:
        smooth = smooth_blocks(standard.X, column_relevance(Design(standard, tuple(extra))), rng)
    extra += [block(standard.X) for block in smooth]
    extra += [] if nystroem is None else [nystroem(tasks.X)]
    model = None if pooled is None else pooled.model
    basis = LearnedBasis(projection, standardiser, model, smooth, nystroem, options.is_linear_form)
    return basis, Design(standard, tuple(extra)), pooled
