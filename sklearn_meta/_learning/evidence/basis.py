"""Choose the features on which the prior is learned."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_meta._data.ids import find_ids
from sklearn_meta._data.tasks import Tasks, group_equal
from sklearn_meta._features.basis import LinearBasis
from sklearn_meta._features.fences import Fences
from sklearn_meta._features.folds import Folds
from sklearn_meta._features.kernels import Kernel
from sklearn_meta._features.learned import (
    MAX_UNPROJECTED,
    MOST_PRINCIPAL,
    LearnedBasis,
    Projection,
    for_kernel,
    soft_clipped,
)
from sklearn_meta._features.pooled import fit_forest, fit_regressor, held_out_rows, within_slopes
from sklearn_meta._features.selection import select_columns
from sklearn_meta._features.smooth import SmoothBlock, smooth_blocks
from sklearn_meta._features.wide import fit_wide
from sklearn_meta._learning.evidence.design import Design
from sklearn_meta._learning.evidence.every_row import with_every_row
from sklearn_meta._learning.evidence.kernel_features import KernelChoice
from sklearn_meta._learning.evidence.options import Options
from sklearn_meta._learning.evidence.sample import Sample
from sklearn_meta._learning.evidence.shrunk import fit_diagonal
from sklearn_meta._learning.evidence.sites import settled
from sklearn_meta._likelihoods.base import Likelihood
from sklearn_meta._preprocessing.scaling import Scaling, Standardiser
from sklearn_meta._preprocessing.summaries import Moments
from sklearn_meta._utils.progress import Tracker, untracked
from sklearn_meta._utils.typing import Array, Matrix

# Smaller changes in a standardised column are rounding error.
_STILL = 1e-9
# Each principal component has a variance to learn, so few rows get fewer.
_ROWS_PER_PRINCIPAL = 20


def column_relevance(design: Design) -> Array:
    """Weigh each column by how much its slope moves a task's targets, over all tasks."""
    design = design.sample()
    X, columns = design.tasks.X, slice(1, design.tasks.X.shape[1] + 1)
    # A ranking needs no more than a rough fit.
    rough = fit_diagonal(design.stacks, design.blocks, max_iter=10, tol=0.05)
    variation = np.diag(rough.relative_factor)[columns] ** 2 * design.tasks.within(X).var(axis=0)
    variation = (variation + 1e-10) * design.blocks.varies[columns]
    return variation / variation.sum()


# The columns for the slopes and the pooled model, the projection that gives them, and a mask of
# those whose slopes may vary by task.
_Columns = tuple[Array, Projection | None, Array | None]


def _fenced(
    rows: Matrix, varies: Array | None, scaling: Scaling, options: Options
) -> tuple[Matrix, Fences | None, Array | None]:
    if options.is_linear_form or sparse.issparse(rows):
        return rows, None, varies
    # A common level's effect differs a little between folds, and a fence would magnify that.
    if (fences := Fences.of(rows, ~scaling.encoder.is_target_encoded(rows.shape[1]))) is None:
        return rows, None, varies
    return (
        fences(rows),
        fences,
        None if varies is None else np.append(varies, varies[fences.origins]),
    )


def _narrowed(
    tasks: Tasks, varies: Array | None, likelihood: Likelihood, options: Options
) -> tuple[_Columns, Array | None]:
    """Project a wide table, and mark its columns that have a clear shared slope."""
    if tasks.X.shape[1] <= MAX_UNPROJECTED or options.is_maximum_likelihood:
        return (tasks.X, None, varies), None
    start = Design.of(tasks, likelihood)
    shared, varying = select_columns(replace(start.tasks, weights=_relative_weights(start)))
    count = min(max(len(tasks.y) // _ROWS_PER_PRINCIPAL, 1), MOST_PRINCIPAL)
    projection = Projection.of(tasks.X, varies, options.seed, shared | varying, count)
    varies = None if varies is None else varies @ (projection.weights != 0)
    return (projection(tasks.X), projection, varies), shared


def _relative_weights(design: Design) -> Array | None:
    weights = design.row_weights
    return None if weights is None else weights * design.n_rows / weights.sum()


def _through_kernel(
    choice: KernelChoice, features: Array, tasks: Tasks, varies: Array | None
) -> _Columns:
    """Derive the columns from the features of a user's kernel, as rows may be mere ids."""
    readout = choice.readout(features, tasks.X)
    X = readout(features)
    if not choice.has_columns:
        return X, readout, None if varies is None else np.full(X.shape[1], varies.any())
    if varies is None:
        standard = Standardiser.of(Moments.of(tasks.X))(tasks.X)
        varies = ~task_level_columns(tasks.with_data(standard, tasks.y))
    return X, readout, varies


def fit_basis(
    sample: Sample,
    folds: Folds,
    scaling: Scaling,
    choice: KernelChoice | None,
    options: Options,
    rng: np.random.Generator,
    track: Tracker = untracked,
) -> tuple[LearnedBasis, Design]:
    """Return the basis, and its cross-fitted values at the sample's rows."""
    tasks, everything, likelihood = sample.tasks, sample.everything, scaling.likelihood
    # By default, a coefficient varies by task if its column changes within a task, or if its
    # feature is built from all columns together.
    varies = None if options.varying is None else scaling.mark(options.varying, "varying")
    nystroem, of_kernel, is_all = None, None, varies is None
    rows, fences, selected = tasks.X, None, None
    if choice is not None and choice.kernel.is_own:
        nystroem = choice.features(Design.of(tasks, likelihood).tasks)
        X, projection, varies = _through_kernel(
            choice, of_kernel := nystroem(tasks.X), tasks, varies
        )
    else:
        rows, fences, varies = _fenced(rows, varies, scaling, options)
        split = tasks.with_data(rows, tasks.y)
        (X, projection, varies), selected = _narrowed(split, varies, likelihood, options)
    if everything is None:
        standardiser = Standardiser.of(Moments.of(X, tasks.weights))
    else:
        (moments, moves) = everything.sum(partial(_measure, projection), "measure columns")
        standardiser = Standardiser.of(moments)
        varies = moves * standardiser.inverse_scale > _STILL if varies is None else varies
    X, reach = standardiser(X), None
    if options.clips_columns:
        X, reach = soft_clipped(X), np.abs(X).max(axis=0)
    standard = tasks.with_data(X, tasks.y)
    if varies is None:
        varies = ~task_level_columns(standard)
    start = Design.of(standard, likelihood)

    def design(blocks: list[tuple[Array, bool]]) -> Design:
        marks: list[Any] = [[True], varies, *([mark] * block.shape[1] for block, mark in blocks)]
        fixed = np.flatnonzero(np.concatenate(marks) == 0)
        return replace(
            start, extra=tuple(block for block, _ in blocks), fixed=tuple(fixed.tolist())
        )

    if start.has_sites and (selected is not None or not options.is_linear_form):
        # Fit the pooled model to the pseudo-targets of a linear mixed model: one Newton step.
        start, _ = settled(design([]))
        # They are centred, or a task that scaled the pooled model would shift its level too.
        y, weights = start.tasks.y, _relative_weights(start)
        standard = replace(start.tasks, y=y - np.average(y, weights=weights), weights=weights)
    model, crossed = _pooled(rows, standard, selected, folds, options, rng, track)
    # A task may scale the pooled model, unless it only stands for shared slopes.
    extra = [] if crossed is None else [(crossed[:, None], is_all and options.mean != "linear")]
    smooth: tuple[SmoothBlock, ...] = ()
    if options.kernel is None and np.any(varies):
        n_centres = None if isinstance(options.n_components, str) else options.n_components
        smooth = smooth_blocks(standard.X, column_relevance(design(extra)), n_centres, rng)
    extra += [(block(standard.X), bool(np.all(varies[block.columns]))) for block in smooth]
    if choice is not None and nystroem is None:
        # Learn the kernel on the residuals of the effects that all tasks share.
        left = _unexplained(standard, *(block for block, _ in extra))
        seen, landmarks = (
            for_kernel(each, fences, choice.kernel) for each in (tasks.X, choice.sample)
        )
        nystroem = replace(choice, sample=landmarks).features(replace(standard, X=seen, y=left))
        of_kernel = nystroem(seen)
    extra += [] if of_kernel is None else [(of_kernel, is_all)]
    is_linear = options.is_linear_form or tasks.X.shape[1] == 0
    basis = LearnedBasis(projection, standardiser, model, smooth, nystroem, is_linear, None, reach)
    is_own = choice is not None and choice.kernel.is_own
    basis, found = replace(basis, is_through_kernel=is_own, fences=fences), design(extra)
    if everything is not None:
        values = everything.then(partial(_out_of_fold, basis, tasks.names, folds))
        as_given = LinearBasis(Kernel("linear", {}, offset=1.0), basis.width - 1)
        found = with_every_row(found, values, as_given, sample.statistics)
    return basis, found


def _pooled(
    rows: Matrix,
    standard: Tasks,
    selected: Array | None,
    folds: Folds,
    options: Options,
    rng: np.random.Generator,
    track: Tracker,
) -> tuple[Any, Array | None]:
    """Return any pooled model, and its out-of-fold prediction for each row."""
    # One row leaves nothing to cross-fit on.
    if len(standard.y) == 1 or not standard.X.shape[1]:
        return None, None
    fit: Any = None
    if options.mean != "linear":
        fit = fit_forest if options.mean == "auto" else partial(fit_regressor, options.mean)
        fit = partial(fit, folds=folds, rng=rng, n_jobs=options.n_jobs, track=track)
    if selected is not None:
        return fit_wide(rows, standard, selected, held_out_rows(standard, folds, rng), fit)
    return (None, None) if fit is None else ((found := fit(standard)).model, found.crossed)


def _out_of_fold(basis: LearnedBasis, sampled: Array, folds: Folds, tasks: Tasks) -> Tasks:
    """Evaluate the basis after its constant, for each ``sampled`` task without that task's fold."""
    if basis.pooled is None:
        return tasks.with_data(basis(tasks.X)[:, 1:], tasks.y)
    order, values = np.argsort(sampled), np.empty((len(tasks.y), basis.width))
    labels = tasks.per_row(
        np.append(folds.labels[order], -1)[find_ids(sampled[order], tasks.names)]
    )
    for rows in group_equal(labels):
        fold = int(labels[rows[0]])
        values[rows] = replace(basis, fold=None if fold < 0 else fold)(tasks.X[rows])
    return tasks.with_data(values[:, 1:], tasks.y)


def _unexplained(tasks: Tasks, *extra: Array) -> Array:
    """Return the residuals of shared within-task slopes on the columns and ``extra`` features."""
    features = np.hstack([tasks.X, *extra])
    return tasks.y - features @ within_slopes(tasks.with_data(features, tasks.y))


def task_level_columns(tasks: Tasks) -> Array:
    """Mark the standardised columns that are constant within every task, up to rounding."""
    return _largest_moves(tasks) <= _STILL


def _largest_moves(tasks: Tasks) -> Array:
    """Return each column's largest change from one row of a task to the next."""
    moves = np.abs(np.diff(np.ascontiguousarray(tasks.X.T)))
    moves[:, tasks.offsets[1:-1] - 1] = 0
    return moves.max(axis=1, initial=0)


def _measure(projection: Projection | None, tasks: Tasks) -> Any:
    X = tasks.X if projection is None else projection(tasks.X)
    return (Moments.of(X, tasks.weights), _largest_moves(tasks.with_data(X, tasks.y)))
