"""Predictions for rows of known and unknown tasks, a bounded number at a time.

``task`` holds the position of each row's task among the known ones, or -1.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from sklearn_meta._data.ids import find_ids
from sklearn_meta._data.tables import take_rows
from sklearn_meta._data.tasks import group_equal
from sklearn_meta._model.latent import Latent
from sklearn_meta._model.model import Model
from sklearn_meta._model.out_of_fold import corrected
from sklearn_meta._model.posterior import predict_unadapted
from sklearn_meta._model.predictive import Block, Predictive, require_roots
from sklearn_meta._model.priors import Prior
from sklearn_meta._model.table.kept import Kept
from sklearn_meta._model.table.known import NO_ROWS, KnownTasks
from sklearn_meta._utils.memory import SHARD_CELLS, chunks, require_cells
from sklearn_meta._utils.typing import Array, Matrix, Table
from sklearn_meta._utils.warning import quietly

# Rows are encoded in pieces of this many numbers. A task in several may be solved for each.
_ENCODED_CELLS = 4 * SHARD_CELLS


@dataclass(frozen=True, eq=False)
class Query:
    """Standardised rows, with any times, in ascending order of ``task``."""

    rows: Matrix
    time: Array | None
    task: Array

    def __getitem__(self, some: Array | slice) -> "Query":
        return Query(
            self.rows[some], None if self.time is None else self.time[some], self.task[some]
        )

    @property
    def n_unknown(self) -> int:
        """How many of the first rows are of no known task."""
        return int(self.task.searchsorted(0))

    @property
    def runs(self) -> tuple[Array, Array]:
        """The distinct tasks, and their numbers of rows."""
        if self.task[0] == self.task[-1]:
            return self.task[:1], np.array([len(self.task)])
        return np.unique(self.task, return_counts=True)


def _queries(model: Model, X: Table, task: Array, timed: bool) -> Iterator[tuple[Array, Query]]:
    """Yield pieces of checked features, with their positions."""
    scaling, order = model.scaling, np.argsort(task, kind="stable")
    width = 1 if scaling.standardiser.is_sparse else len(scaling.standardiser.center)
    parts = list(chunks(len(task), width, _ENCODED_CELLS))
    if len(parts) == 1:
        yield order, Query(scaling.rows(X), scaling.time(X) if timed else None, task)[order]
        return
    for place in map(order.__getitem__, parts):
        some = take_rows(X, place), lambda row, place=place: f"row {place[row]}"
        yield place, Query(scaling.rows(*some), scaling.time(*some) if timed else None, task[place])


def _from_kept(known: KnownTasks, query: Query, spreads: bool) -> Iterator[tuple[Array, Latent]]:
    assert known.kept is not None
    prior, (tasks, counts) = known.prior, query.runs
    # A task's spreads are far larger than its row, so fewer tasks go at once.
    is_light = not (spreads or prior.forecasts)
    start, width = 0, prior.basis.width
    for part in chunks(len(tasks), 0 if is_light else width**2, _ENCODED_CELLS):
        some, stop = tasks[part], start + counts[part].sum()
        kept = Kept(known.kept.take(some, "means")) if is_light else known.kept.take(some)
        kept = kept if spreads or is_light else kept.without_spreads()
        n_rows = known.facts.take(some, "n_rows") if prior.forecasts else None
        asked = query[start:stop]
        batch = prior.embed(asked.rows, time=asked.time)
        for rows, predictive in kept.predict(prior, batch, counts[part], n_rows):
            yield start + rows, predictive
        start = stop


def _predictives(
    known: KnownTasks, prior: Prior, query: Query, spreads: bool
) -> Iterator[tuple[Array, Latent]]:
    """Yield the positions of some rows of known tasks, and their distributions."""
    if prior is known.prior and known.kept is not None and (known.has_spreads or not spreads):
        for part in chunks(len(query.task), prior.basis.width):
            for rows, predictive in _from_kept(known, query[part], spreads):
                yield part.start + rows, predictive
        return
    (tasks, counts), start = query.runs, 0
    for some in [slice(None)] if known.held is None else known.held.pieces(tasks):
        asked = query[start : start + counts[some].sum()]
        held = known.rows(prior, tasks[some], "Adapting a task anew")
        for rows, predictive in held.predict(prior, asked.rows, asked.time, counts[some]):
            yield start + rows, predictive
        start += len(asked.task)


def _moments(known: KnownTasks, prior: Prior, query: Query, noise: bool) -> Array:
    """Return :meth:`Latent.moments`."""
    result, n_unknown = np.empty((3, len(query.task))), query.n_unknown
    for part in chunks(n_unknown, prior.basis.width):
        some = query[:n_unknown][part]
        found = predict_unadapted(prior, some.rows, some.time).moments(noise)
        result[:, :n_unknown][:, part] = found[:, 0, 0]
    if n_unknown < len(query.task):
        for rows, predictive in _predictives(known, prior, query[n_unknown:], spreads=True):
            result[:, n_unknown + rows] = predictive.moments(noise)
    return result


def _function(known: KnownTasks, prior: Prior, query: Query) -> Array:
    """Return the function's mean, which needs no spread."""
    result, n_unknown = np.empty(len(query.task)), query.n_unknown
    for part in chunks(n_unknown, prior.basis.width):
        rows = query.rows[:n_unknown][part]
        result[:n_unknown][part] = prior.basis(rows) @ prior.unlabelled_mean()
    if n_unknown < len(query.task):
        for rows, predictive in _predictives(known, prior, query[n_unknown:], spreads=False):
            result[n_unknown + rows] = predictive.mean()
    return result


def _own_means(model: Model, known: KnownTasks, X: Table, task: Array) -> Array:
    scaling, prior, is_linked = model.scaling, model.prior, model.scaling.likelihood.link_name
    found = np.empty((3 if is_linked else 1, len(task)))
    for place, query in _queries(model, X, task, prior.forecasts):
        if is_linked:
            found[:, place] = _moments(known, prior, query, noise=True)
        else:
            found[0, place] = _function(known, prior, query)
    if not is_linked:
        return scaling.restore(found[0])
    return Predictive.of(scaling, found, X, known.fact("n_rows", task, 0)).mean()


def _averaged(model: Model, known: KnownTasks, own: Array, X: Table, task: Array) -> Array:
    pairs = zip(model.stages, known.stages, strict=True)
    return model.averaged(own, (_own_means(each, known, X, task) for (_, each), known in pairs))


def means(model: Model, known: KnownTasks, X: Table, task: Array) -> Array:
    """Predict checked features, in the target's units."""
    return _averaged(model, known, _own_means(model, known, X, task), X, task)


def _held_out(model: Model, fold: int) -> Prior:
    """Return the prior that never saw a fold of past tasks, or else the model's own."""
    has_one = fold >= 0 and model.past is not None and model.past.without
    return model.without(fold).prior if has_one else model.prior


def _held_out_moments(
    known: KnownTasks, prior: Prior, fold: int, query: Query, noise: bool
) -> Array:
    if known.held is not None:
        return _moments(known, prior, query, noise)
    other = known.held_out[fold]
    assert other is not None
    query = replace(query, task=find_ids(other.ids, known.ids[query.task]))
    return _moments(other, other.prior, query, noise)


def outcome(
    model: Model, known: KnownTasks, X: Table, task: Array, folds: Array, noise: bool
) -> Predictive:
    """Return the distributions of checked features, corrected for the rows that have ``folds``."""
    if not known.gives_spreads and task.max() >= 0:
        raise ValueError(
            f"Spreads and intervals need a task's labelled rows, but {NO_ROWS}, and kept only "
            "what predict needs. Use without_rows(spreads=True); before a fit on Dask, raise "
            "scikit-learn's working_memory."
        )
    moments = np.empty((3, len(task)))
    for place, query in _queries(model, X, task, timed=True):
        found = _moments(known, model.prior, query, noise)
        for some in group_equal(own := folds[place]):
            if (other := _held_out(model, fold := own[some[0]])) is not model.prior:
                held_out = _held_out_moments(known, other, fold, query[some], noise)
                found[:, some] = corrected(found[:, some], held_out)
        moments[:, place] = found
    result = Predictive.of(model.scaling, moments, X, known.fact("n_rows", task, 0), noise)
    if not model.stages:
        return result
    return replace(result, prediction=_averaged(model, known, result.mean(), X, task))


def blocks(
    model: Model, known: KnownTasks, X: Table, task: Array, folds: Array, ids: Array
) -> Iterator[Block]:
    """Yield the rows of each id, and their joint distribution, once their outcome is found."""
    with quietly():
        everything = Query(model.scaling.rows(X), model.scaling.time(X), task)
    for some in group_equal(np.unique(ids, return_inverse=True)[1]):
        prior, query = _held_out(model, folds[some[0]]), everything[some]
        require_roots(len(some), prior.basis.width)
        if query.task[0] < 0:
            yield some, predict_unadapted(prior, query.rows, query.time)
        else:
            solution = known.rows(prior, query.task[:1], "Treating a task jointly").solution(
                prior, 0
            )
            yield some, solution.predict(prior, prior.embed(query.rows, time=query.time))


def coefficients(model: Model, known: KnownTasks) -> tuple[Array, Array]:
    """Return each task's intercept and slopes under a linear model."""
    probes, n_tasks = model.probes(), len(known)
    n_probes = probes.shape[0]
    require_cells(n_tasks * n_probes, "coef_", "Use make_regressor on the tasks you need")
    values = np.empty((n_tasks, n_probes))
    for part in chunks(n_tasks, n_probes * model.prior.basis.width):
        task, probe = np.meshgrid(np.arange(n_tasks)[part], np.arange(n_probes), indexing="ij")
        query = Query(probes[probe.ravel()], None, task.ravel())
        values[part] = _function(known, model.prior, query).reshape(task.shape)
    return model.scaling.affine(values)
