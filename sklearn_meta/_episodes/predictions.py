"""Adapt a model to many episodes at once, and predict their other rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sklearn_meta._data.tasks import Tasks, ranges
from sklearn_meta._episodes.draws import Draws
from sklearn_meta._model.latent import Latent
from sklearn_meta._model.model import Model
from sklearn_meta._model.posterior import Batch
from sklearn_meta._model.predictive import Predictive
from sklearn_meta._model.priors import Prior, PrototypePrior
from sklearn_meta._model.refits import left_out_moments
from sklearn_meta._model.table.batches import memory_pieces
from sklearn_meta._utils.typing import Array
from sklearn_meta.bounds._losses import Loss


def _batches(model: Model, draws: Draws) -> Iterator[tuple[Array, Batch, Array, Batch | None]]:
    """Yield like tasks: their rows' positions (tasks, rows), support, targets and rows to predict.

    The last is ``None`` under leave-one-out.
    """
    tasks, prior = model.scaling.columns.select("Chorus", draws.tasks), model.prior
    for piece in memory_pieces(tasks.sizes, prior):
        place = ranges(tasks.offsets[piece], tasks.sizes[piece])
        chosen = None if draws.support is None else draws.support[:, place]
        prepared = model.scaling.prepare_labelled(tasks.take(piece))
        batch = prior.embed(prepared.X, prepared.extra_noise, prepared.time)
        if prepared.weights is not None:  # They weigh a task's rows against one another.
            relative = prepared.weights * prepared.per_row(prepared.sizes / prepared.totals)
            batch = replace(
                batch, factors=relative * (1 if batch.factors is None else batch.factors)
            )
        for rows, support in Draws(prepared, chosen).batches(prior.basis.width):
            support = support if support.size else support[:, :1]  # Empty draws are all alike.
            query = None if chosen is None else batch.at(rows[:, None])
            yield place[rows], batch.at(support), prepared.y[support], query


def _predict(prior: Prior, support: Batch, y: Array, query: Batch | None) -> Latent:
    posterior = prior.condition(support, y)
    return posterior.leave_one_out() if query is None else posterior.predict(query)


def outcomes(model: Model, draws: Draws) -> Predictive:
    """Return the distributions of the targets, shaped like ``draws.query``."""
    moments = np.empty((3, *draws.query.shape))
    for rows, support, y, query in _batches(model, draws):
        if query is None:
            found = left_out_moments(model.prior, support, y)
        else:
            found = _predict(model.prior, support, y, query).moments()
        moments[:, :, rows] = found.swapaxes(1, 2)
    tasks = model.scaling.columns.select("Chorus", draws.tasks)
    n_queried = np.add.reduceat(draws.query[0], tasks.offsets[:-1], dtype=np.intp)
    n_labelled = tasks.per_row(tasks.sizes - (1 if draws.support is None else n_queried))
    return Predictive.of(model.scaling, moments, tasks.X, n_labelled)


def predict_draws(model: Model, draws: Draws) -> Array:
    """Return predictions in the target's units, shaped like ``draws.query``."""
    stages = (_own_predictions(stage, draws) for _, stage in model.stages)
    return model.averaged(_own_predictions(model, draws), stages)


def _own_predictions(model: Model, draws: Draws) -> Array:
    if model.scaling.likelihood.link_name or (draws.support is None and model.prior.guard):
        return outcomes(model, draws).mean()
    means = np.empty(draws.query.shape)
    for rows, support, y, query in _batches(model, draws):
        means[:, rows] = _predict(model.prior, support, y, query).mean().swapaxes(0, 1)
    return model.scaling.restore(means)


def grid_losses(model: Model, draws: Draws, mus: Array, lams: Array, loss: Loss) -> Array:
    """Return each task's mean loss for every ``mu`` and ``lam``."""
    assert isinstance(model.prior, PrototypePrior)
    priors = [replace(model.prior, mu=mu, lam=lams) for mu in mus]
    losses = np.empty((len(mus), len(lams), len(draws.tasks)))
    weights, task_of_row = draws.weights(), draws.tasks.task_of_row
    for rows, support, y, query in _batches(model, draws):
        truth = draws.tasks.y[rows][:, None, :, None]
        row_weights = weights[:, rows].swapaxes(0, 1).reshape(len(rows), 1, -1)
        for prior, by_lam in zip(priors, losses, strict=True):
            errors = loss(model.scaling.restore(_predict(prior, support, y, query).means) - truth)
            totals = row_weights @ errors.reshape(len(rows), -1, len(lams))
            by_lam[:, task_of_row[rows[:, 0]]] = totals[:, 0].T
    return losses


def training_errors(model: Model, tasks: Tasks) -> Array:
    """Return each task's unclipped training error under Maurer's prior, in the model's units."""
    errors = np.empty(len(tasks.y))
    for rows, support, y, _ in _batches(model, Draws(tasks)):
        ((residuals, _),) = model.prior.condition(support, y).residuals(rows.shape[1])
        errors[rows] = residuals[:, 0, :, 0] ** 2
    return tasks.means(errors)
