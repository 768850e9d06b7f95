"""Learn a forecaster from past tasks with times, using the out-of-fold models."""

from dataclasses import replace

import numpy as np

from sklearn_meta._data.tasks import Tasks, group_equal
from sklearn_meta._features.folds import Folds
from sklearn_meta._features.learned import LearnedBasis
from sklearn_meta._learning.forecast.correction import (
    BEYOND,
    BEYOND_WITH_POSTERIOR,
    WITHIN,
    fit_correction,
    with_variances,
)
from sklearn_meta._learning.forecast.drift import common_drift, find_gaps, with_doubt
from sklearn_meta._learning.forecast.episodes import Episodes, Simulator
from sklearn_meta._learning.forecast.link_drift import with_link_drift
from sklearn_meta._learning.forecast.scale import choose_scale
from sklearn_meta._learning.forecast.series import fit_series
from sklearn_meta._learning.forecast.terms import choose_terms
from sklearn_meta._likelihoods.base import Likelihood
from sklearn_meta._model.batch import Batch
from sklearn_meta._model.forecast.forecaster import Forecaster
from sklearn_meta._model.model import Model
from sklearn_meta._utils.typing import Array

_LEAST_TASKS = 3
# It learns from this many rows, of whole tasks if that leaves it between these numbers of them.
_MOST_ROWS, _N_TASKS = 40_000, (50, 600)
_MOST_COLUMNS = 32
# Backtests are held out from the trees in this many stretches of time, each fold getting two.
_N_STRETCHES = 10


def n_series(n_tasks: int, n_rows: int) -> int:
    """Return the number of a table's tasks to learn from."""
    return min(n_tasks, int(np.clip(_MOST_ROWS * n_tasks // n_rows, *_N_TASKS)))


def thinned(tasks: Tasks, n_tasks: int) -> Tasks:
    """Sort each task by time. Of a long one keep its first rows, its latest, and some between.

    The budget of rows is shared among ``n_tasks`` tasks, of which ``tasks`` may be only some.
    """
    assert tasks.time is not None
    order, most = np.lexsort((tasks.time, tasks.task_of_row)), _MOST_ROWS // n_tasks
    places, bends = np.arange(most), np.array([0, most // 8, most // 2, most - 1])
    kept = [
        np.interp(places, bends, bends + np.array([0, 0, 1, 1]) * (size - most)).astype(int)
        if size > most
        else np.arange(size)
        for size in tasks.sizes
    ]
    sizes = np.array([len(each) for each in kept])
    rows = np.repeat(tasks.offsets[:-1], sizes) + np.concatenate(kept)
    return tasks.regroup(order[rows], sizes, tasks.names)


def _held_out_values(model: Model, tasks: Tasks, folds: Folds) -> Array:
    labels = tasks.per_row(folds.labels[: len(tasks)])
    values = np.empty((len(labels), model.prior.basis.width))
    for rows in group_equal(labels):
        values[rows] = model.without_folds[labels[rows[0]]].prior.basis(tasks.X[rows])
    return values


def _at_usual_size(tasks: Tasks, likelihood: Likelihood) -> Tasks:
    """Make a series of rows that all have one exposure, and weigh them by their real ones."""
    if tasks.inputs is None:
        return tasks
    own = likelihood.given(tasks.inputs)
    weights = tasks.counts * own.reliabilities()
    return replace(tasks, y=own.at_usual_size(tasks.y), weights=weights, inputs=None)


def _columns(model: Model) -> tuple[Array, Array]:
    """Return the basis's functions that forecasts read, and mark those that do not tell the date.

    They are among the columns and the pooled model's prediction, which come after the constant.
    """
    basis = model.prior.basis
    assert isinstance(basis, LearnedBasis)
    is_dated = np.repeat([False, True], [len(basis.standardiser.center), basis.pooled is not None])
    if basis.projection is None:
        is_dated[np.flatnonzero(model.scaling.is_timed())] = True
    slopes = model.prior.average_mean()[1 : 1 + len(is_dated)]
    chosen = np.sort(np.argsort(-np.abs(slopes))[:_MOST_COLUMNS])
    return 1 + chosen, ~is_dated[chosen]


def _numbered(*choices: Array) -> Array:
    """Return the first of these labels that make more than one fold, numbered from zero."""
    return next(n for n in (np.unique(c, return_inverse=True)[1] for c in choices) if n.any())


def learn_forecaster(
    model: Model,
    tasks: Tasks,
    times: Array,
    folds: Folds,
    rng: np.random.Generator,
    periods: tuple[float, ...] | None,
) -> Forecaster | None:
    """Learn from :func:`thinned` tasks; return ``None`` if too few span more than one time.

    ``times`` are those of any other past rows that are at hand. ``periods`` are in steps.
    """
    clock, time = model.scaling.clock, tasks.time
    assert clock is not None and time is not None
    if np.sum(time[tasks.offsets[1:] - 1] > time[tasks.offsets[:-1]]) < _LEAST_TASKS:
        return None
    given = replace(tasks, X=_held_out_values(model, tasks, folds))
    tasks = _at_usual_size(given, model.scaling.likelihood)
    columns, is_used = _columns(model)
    narrow, terms = (
        replace(tasks, X=tasks.X[:, columns]),
        choose_terms(tasks, clock, is_used, periods),
    )
    scale = choose_scale(tasks, model.scaling, bool(terms.seasons))
    fit = fit_series(narrow, terms, scale)

    priors = [replace(each.prior, outliers=None, heavy_tail=None) for each in model.without_folds]
    batch = Batch.of_values(replace(given, weights=None), given.X, given.weights)
    labels = folds.labels[: len(tasks)]
    simulator = Simulator(tasks, batch, priors, labels, columns, scale, fit, rng)
    episodes = Episodes.joined(simulator.from_first_rows())
    task = tasks.task_of_row[episodes.rows]
    # The few tasks that move on in time may all share a fold.
    labels = _numbered(folds.labels[task], _numbered(task) % folds.count)
    within, errors, plain = fit_correction(episodes, task, labels, WITHIN, rng)
    within = with_variances(within, episodes, errors)
    within = with_link_drift(within, episodes, plain, given, scale)

    # The priors have seen each backtest's future, which flatters the posterior. Without dates it
    # has no seasons to carry on, so it takes part only for its effects of other columns.
    has_effects = np.any(np.abs(tasks.within(narrow.X[:, is_used])) > 1e-9)
    with_posterior = clock.has_dates or bool(has_effects and not terms.seasons)
    episodes = Episodes.joined(simulator.backtests(with_posterior))
    task, asked = tasks.task_of_row[episodes.rows], time[episodes.rows]
    stretch = np.searchsorted(np.sort(asked), asked) * _N_STRETCHES // len(asked)
    labels = _numbered(stretch % folds.count, np.arange(len(task)) % folds.count)
    recipe = BEYOND_WITH_POSTERIOR if with_posterior else BEYOND
    beyond, errors, plain = fit_correction(episodes, task, labels, recipe, rng)
    common = common_drift(tasks, episodes, errors, terms)
    shared = common.variance((asked - episodes.origins) / terms.unit)
    beyond = with_variances(beyond, episodes, errors, shared)
    beyond = with_link_drift(beyond, episodes, plain, given, scale, shared)
    beyond, common = with_doubt(beyond, common, episodes.origins, asked - episodes.origins)

    residuals = model.scaling.likelihood.latent(tasks.y) - tasks.X @ model.prior.average_mean()
    gaps = find_gaps(tasks, np.append(times, time), residuals, terms, rng)
    return Forecaster(columns, scale, fit.series, clock.last, within, beyond, common, gaps)
