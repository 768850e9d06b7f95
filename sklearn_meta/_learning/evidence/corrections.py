"""Evaluate a prior on held-out folds, and learn corrections from its errors there."""

from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from sklearn_meta._data.tasks import Tasks, group_equal
from sklearn_meta._features.folds import Folds
from sklearn_meta._features.learned import LearnedBasis
from sklearn_meta._learning.evidence.check import checked, unchecked
from sklearn_meta._learning.evidence.design import Design, PriorFit
from sklearn_meta._learning.evidence.explanation import Check
from sklearn_meta._learning.evidence.options import Options
from sklearn_meta._learning.evidence.rotations import Rotations, checked_on_rotations
from sklearn_meta._learning.evidence.sample import Sample, prepared, series_of
from sklearn_meta._learning.evidence.unlabelled import learn_unlabelled
from sklearn_meta._learning.forecast.fit import learn_forecaster, n_series, thinned
from sklearn_meta._model.batch import Batch
from sklearn_meta._model.calibration import Calibration
from sklearn_meta._model.conditioning import condition
from sklearn_meta._model.model import Model
from sklearn_meta._model.out_of_fold import OutOfFold, PastRows
from sklearn_meta._shards.base import Shards

# This many errors fix a 90% quantile to about half a point of coverage.
_MEASURED_ROWS = 4000
_COMMON = 0.01


def _out_of_fold(model: Model, search: PriorFit, sample: Sample, folds: Folds) -> OutOfFold | None:
    """Return a basis and a prior without each fold, if either was cross-fitted."""
    basis, scaling = model.prior.basis, model.scaling
    assert isinstance(basis, LearnedBasis)
    if folds.count == 1 or (basis.pooled is None and not search.held_out):
        return None
    without = tuple(
        (basis if basis.pooled is None else replace(basis, fold=fold), components)
        for fold, components in enumerate(search.held_out or [search.components] * folds.count)
    )
    # A past task seen again gets the target encoding of all tasks, not the out-of-fold one.
    returning = sample.tasks
    if scaling.encoder.is_cross_fitted:
        returning = scaling.prepare(sample.raw.select(sample.used))
    return OutOfFold(PastRows.of(returning), folds.labels, without)


def _held_out_errors(model: Model, tasks: Tasks, folds: Folds) -> Calibration:
    """Tabulate past rows' leave-one-out errors under their out-of-fold models."""
    tasks, scores = replace(tasks.select(tasks.sample(_MEASURED_ROWS)), weights=None), np.empty(0)
    # Skip outliers, and the heavy tail unless it is common: they cost much for little.
    tail = model.prior.heavy_tail
    tail = tail if tail and tail.components[-1].weights.sum() > _COMMON else None
    for members in group_equal(folds.labels[: len(tasks)]):
        other = model.without_folds[folds.labels[members[0]]]
        prior, some = replace(other.prior, outliers=None, heavy_tail=tail), tasks.take(members)
        batch = Batch.of(prior, some)
        for _, rows in some.batches(prior.basis.width):
            labelled = batch.at(rows[:, None])
            mean, std, _ = condition(prior, labelled).left_out().moments()
            scores = np.append(scores, np.abs(labelled.y - mean) / std)
    return Calibration.of(0, scores, np.ones(len(scores)), len(scores))


def _series(shards: Shards, model: Model, sample: Sample, options: Options) -> Tasks:
    """Return the first tasks' rows for a forecaster to learn from."""
    ids = sample.tasks.names[: n_series(sample.statistics.n_tasks, sample.statistics.n_rows)]
    thin = partial(thinned, n_tasks=len(ids))
    if not sample.is_partial:
        return thin(sample.tasks.take(np.arange(len(ids))))
    # A forecast learns most from the ends of a series, which a sample would thin out.
    found = series_of(shards, model.scaling, ids, thin, options.seed)
    return thin(prepared(found, model.scaling, options)[1])


def correct_on_folds(
    model: Model,
    search: PriorFit,
    design: Design,
    sample: Sample,
    folds: Folds,
    shards: Shards,
    options: Options,
    rng: np.random.Generator,
) -> tuple[Model, tuple[Check, ...], Rotations | None]:
    """Add what the folds teach: a mean for no rows, the blend, out-of-fold models, a forecaster."""
    # These corrections measure errors in standard deviations of the target, which sites lack.
    has_errors = bool(search.held_out) and not design.has_sites
    is_flexible, checks = has_errors and not model.prior.basis.is_linear, cast(Any, ())
    if is_flexible:
        model = _with(model, unlabelled=learn_unlabelled(design, folds, search))
    if has_errors and search.components[0].is_linear:
        model, search, checks = checked(model, search, design, folds, rng)
    elif search.components[0].is_linear:
        model = unchecked(model, design)
    rotations = None
    if design.has_sites and options.shrinkage == "auto":
        model, rotations = checked_on_rotations(model, design, options.seed)
    model = replace(model, past=(past := _out_of_fold(model, search, sample, folds)))
    if past is not None and not design.has_sites:
        errors = _held_out_errors(model, sample.tasks, folds)
        model = replace(model, past=replace(past, errors=errors))
    if model.without_folds and not model.prior.basis.is_linear and sample.tasks.time is not None:
        series, times = _series(shards, model, sample, options), sample.tasks.time
        forecaster = learn_forecaster(model, series, times, folds, rng, options.seasons)
        model = _with(model, forecaster=forecaster)
    return model, checks, rotations


def _with(model: Model, **fields: Any) -> Model:
    return replace(model, prior=replace(model.prior, **fields))
