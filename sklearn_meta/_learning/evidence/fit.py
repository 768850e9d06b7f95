"""From past tasks to a model, by marginal likelihood."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from sklearn_meta._data.tasks import Tasks, group_equal
from sklearn_meta._features.learned import MAX_COLUMNS, LearnedBasis
from sklearn_meta._features.pooled import PooledFit
from sklearn_meta._learning.evidence.copies import distinct_rows
from sklearn_meta._learning.evidence.design import Design, PriorFit
from sklearn_meta._learning.evidence.discrete import learn_discrete
from sklearn_meta._learning.evidence.every_row import with_every_row
from sklearn_meta._learning.evidence.explanation import Explanation
from sklearn_meta._learning.evidence.features import learn_features
from sklearn_meta._learning.evidence.kernel_features import KernelChoice
from sklearn_meta._learning.evidence.mixture import learn_mixture
from sklearn_meta._learning.evidence.noise import noise_is_identified
from sklearn_meta._learning.evidence.options import Options
from sklearn_meta._learning.evidence.robustness import learn_outlier_model
from sklearn_meta._learning.evidence.sample import (
    TableStatistics,
    past_rows,
    series_of,
    warn_of_missed_columns,
)
from sklearn_meta._learning.evidence.single import learn_single
from sklearn_meta._learning.evidence.unlabelled import learn_unlabelled
from sklearn_meta._learning.forecast.fit import MOST_TASKS, learn_forecaster, thinned
from sklearn_meta._likelihoods.discrete import Discrete
from sklearn_meta._likelihoods.logarithmic import LogNormal
from sklearn_meta._likelihoods.truncation import Truncation
from sklearn_meta._model.calibration import Calibration
from sklearn_meta._model.model import Model
from sklearn_meta._model.out_of_fold import OutOfFold, PastRows
from sklearn_meta._model.priors import MixturePrior, Prior
from sklearn_meta._model.refined import RefinedPrior
from sklearn_meta._preprocessing.measurements import Measurements
from sklearn_meta._preprocessing.scaling import Scaling
from sklearn_meta._shards.base import Shards
from sklearn_meta._utils.threads import single_threaded
from sklearn_meta._utils.typing import Array

# This many errors fix a 90% quantile to about half a point of coverage.
_MEASURED_ROWS = 4000
# Above all past targets, a function may still be e times its median, and noise has its full range.
_ROOM, _NOISE_ROOM = 1.0, 3.0


@dataclass(frozen=True, eq=False)
class EvidenceFit:
    """A model, the search that gave it, and the ids of the tasks used, in the model's order.

    ``log_likelihood`` is in the target's units, and ``noise_variance`` on the link's scale.
    """

    model: Model
    search: PriorFit
    log_likelihood: float
    names: Array
    noise_is_identified: bool
    explanation: Explanation
    noise_variance: float


def _prepared(raw: Tasks, scaling: Scaling, options: Options) -> tuple[Array, Tasks]:
    """Return the positions of the rows to learn from, and those rows in the model's units."""
    tasks = scaling.prepare(raw, cross_fit=True)
    # Discrete targets repeat by chance, and have no noise variance that copies could mislead.
    if options.is_linear_form or scaling.likelihood.is_discrete:
        return np.arange(len(tasks.y)), tasks
    used, weights = distinct_rows(tasks)
    return used, replace(tasks.select(used), weights=weights)


@single_threaded
def fit_by_evidence(shards: Shards, measured: Measurements, options: Options) -> EvidenceFit:
    """Learn features, and a prior over their coefficients, from raw tasks."""
    n_columns, scaling = len(measured.moments.mean), measured.scaling
    if options.shrinkage == 0 and n_columns > MAX_COLUMNS:
        raise ValueError(
            f"shrinkage=0 fits a full covariance over at most {MAX_COLUMNS} columns, got "
            f"{n_columns}. Use shrinkage='auto', or fewer columns."
        )
    varies = None if options.varying is None else scaling.mark(options.varying, "varying")
    statistics, likelihood = TableStatistics.of(shards), scaling.likelihood
    raw, is_sampled, through_sums = past_rows(shards, measured, statistics, options)
    (used, tasks), rng = _prepared(raw, scaling, options), np.random.default_rng(options.seed)
    if is_sampled and not through_sums and n_columns <= MAX_COLUMNS:
        warn_of_missed_columns(tasks, measured)
    choice = KernelChoice.of(shards, measured, options)

    everything = shards.then(partial(scaling.prepare, cross_fit=True)) if through_sums else None
    basis, design, pooled = learn_features(
        tasks, likelihood, choice, varies, options, rng, everything
    )
    if everything is not None:
        design = with_every_row(design, everything, basis, statistics)
    if likelihood.is_discrete:
        search, design = learn_discrete(design, options, rng)
        scaling = replace(scaling, likelihood=design.likelihood)
    elif options.shrinkage == "auto":
        search = learn_mixture(design, options.max_iter, options.tol or 1e-2, rng)
    else:
        search = learn_single(design, options.shrinkage, options.max_iter, options.tol)
    prior = MixturePrior(basis, search.components, likelihood=scaling.likelihood)
    if options.is_robust:
        prior = replace(prior, guard=learn_outlier_model(design, prior, options.discounts))
    if likelihood.link_name == "log" and options.shrinkage == "auto":
        noise = 0 if likelihood.is_discrete else scaling.y_scale * prior.mean_noise**0.5
        ceiling = Truncation(
            float(likelihood.link(np.array(statistics.highest))), _ROOM + _NOISE_ROOM * noise
        )
        scaling = replace(scaling, ceiling=ceiling)
    model = Model(scaling, prior, statistics.n_tasks)
    answering = _with_past(model, basis, search, pooled, tasks, raw, used)
    if search.held_out and not (basis.is_linear or likelihood.is_discrete):
        is_pooled = np.repeat([False, True], [design.tasks.X.shape[1], pooled is not None])
        series = tasks if tasks.time is not None else None
        if series is not None and is_sampled:
            # A forecast learns most from the ends of a series, which a sample would thin out.
            ids = tasks.names[:MOST_TASKS]
            found = series_of(
                shards, scaling, ids, partial(thinned, n_tasks=len(ids)), options.seed
            )
            series = _prepared(found, scaling, options)[1]
        answering = _refined(answering, search, design, series, is_pooled, rng)
    n_fitted = design.fitted.n_rows
    log_likelihood = search.log_likelihood - n_fitted * np.log(scaling.y_scale)
    if isinstance(likelihood, LogNormal):
        # All rows' targets add up to zero in the model's units.
        standardised = 0 if through_sums else tasks.counts @ tasks.y
        log_likelihood -= n_fitted * scaling.y_center + scaling.y_scale * standardised
    return EvidenceFit(
        answering,
        search,
        float(log_likelihood),
        tasks.names,
        likelihood.is_discrete or noise_is_identified(design, bool(basis.smooth or choice)),
        Explanation.of(model, search, design.unweighted(), raw, measured, statistics),
        _noise_variance(model, statistics),
    )


def _noise_variance(model: Model, statistics: TableStatistics) -> float:
    if isinstance(likelihood := model.scaling.likelihood, Discrete):
        return likelihood.link_variance(statistics.total_y / statistics.total)
    return model.scaling.y_scale**2 * model.prior.mean_noise


def _refined(
    model: Model,
    search: PriorFit,
    design: Design,
    series: Tasks | None,
    is_pooled: Array,
    rng: np.random.Generator,
) -> Model:
    """Learn to predict from no rows, and to forecast from the first tasks' ``series``."""
    prior, forecaster = model.prior, None
    if series is not None:
        priors: list[Prior] = [
            replace(prior, components=each, guard=None) for each in search.held_out
        ]
        forecaster = learn_forecaster(model, priors, series, is_pooled, rng)
    first = learn_unlabelled(design, search, prior.average_mean())
    same: Any = {"likelihood": prior.likelihood, "guard": prior.guard}
    refined = RefinedPrior(prior.basis, prior.components, *first, forecaster, **same)
    return replace(model, prior=refined)


def _with_past(
    model: Model,
    basis: LearnedBasis,
    search: PriorFit,
    pooled: PooledFit | None,
    tasks: Tasks,
    raw: Tasks,
    used: Array,
) -> Model:
    """Add what the cross-fitting left: for each past task, a basis and a prior that lack it."""
    bases, priors = [basis], search.held_out or [search.components]
    folds = np.arange(len(tasks)) % len(priors)
    if pooled is not None and len(tasks) > 1:
        bases = [replace(basis, fold=fold) for fold in range(pooled.folds.max() + 1)]
        folds += len(priors) * pooled.folds[tasks.offsets[:-1]]
    if len(bases) == len(priors) == 1:
        return model
    # A past task will come back with the effects that all tasks gave, not its fold's.
    scaling = model.scaling
    returning = scaling.prepare(raw.select(used)) if scaling.encoder.is_cross_fitted else tasks
    past = OutOfFold(PastRows.of(returning), folds, tuple(product(bases, priors)))
    if model.scaling.likelihood.is_discrete:  # Its errors are not measured in spreads.
        return replace(model, past=past)
    errors = _held_out_errors(replace(model, past=past), tasks, folds)
    return replace(model, past=replace(past, errors=errors))


def _held_out_errors(model: Model, tasks: Tasks, folds: Array) -> Calibration:
    """Tabulate past rows' leave-one-out errors under what was learned without their tasks."""
    tasks, scores = tasks.select(tasks.sample(_MEASURED_ROWS)), np.empty(0)
    # A guard that is for rare cases would cost more here than it changes.
    guard = model.prior.guard
    if not (guard and guard.stranger and guard.stranger.least_spread == 0):
        model = replace(model, prior=replace(model.prior, guard=None))
    for members in group_equal(folds[: len(tasks)]):
        prior, some = model.without(folds[members[0]]).prior, tasks.take(members)
        batch = prior.embed(some.X)
        for _, rows in some.batches(prior.basis.width):
            y = some.y[rows[:, None]]
            left_out = prior.condition(batch.at(rows[:, None]), y).leave_one_out()
            scores = np.append(scores, np.abs(y - left_out.mean()) / left_out.spread())
    return Calibration.of(0, scores, np.ones(len(scores)), len(scores))
