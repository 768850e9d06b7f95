"""Adapt a model to many episodes at once, and predict their other rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sklearn_meta._data.tasks import Tasks, ranges
from sklearn_meta._episodes.draws import Draws
from sklearn_meta._model.batch import Batch
from sklearn_meta._model.conditioning import condition, memory_pieces
from sklearn_meta._model.leave_one_out import leave_one_out
from sklearn_meta._model.model import Model
from sklearn_meta._model.predictive import Predictive, expectations
from sklearn_meta._model.priors import PrototypePrior
from sklearn_meta._utils.typing import Array
from sklearn_meta.bounds._losses import Loss


def _batches(model: Model, draws: Draws) -> Iterator[tuple[Array, Batch, Batch | None]]:
    """Yield batches of tasks: their rows' positions (tasks, rows), labelled rows, and all rows.

    The last is ``None`` under leave-one-out. The tasks' columns have been checked.
    """
    tasks, prior = draws.tasks, model.prior
    for piece in memory_pieces(tasks.sizes, prior):
        place = ranges(tasks.offsets[piece], tasks.sizes[piece])
        chosen = None if draws.support is None else draws.support[:, place]
        prepared = model.scaling.prepare_labelled(tasks.take(piece))
        batch = Batch.of(prior, replace(prepared, weights=None))
        if prepared.weights is not None:  # Weights are only relative within a task.
            relative = prepared.weights * prepared.per_row(prepared.sizes / prepared.totals)
            batch = replace(
                batch, factors=relative * (1 if batch.factors is None else batch.factors)
            )
        for rows, support in Draws(prepared, chosen).batches(prior.basis.width):
            support = support if support.size else support[:, :1]  # Empty draws are all alike.
            yield (
                place[rows],
                batch.at(support),
                None if chosen is None else batch.at(rows[:, None]),
            )


def _checked(model: Model, draws: Draws) -> Draws:
    return replace(draws, tasks=model.scaling.columns.select("Chorus", draws.tasks))


def _moments(model: Model, draws: Draws, with_std: bool) -> Array:
    """Return :meth:`Latent.moments`, each shaped like ``draws.query``."""
    with_std |= draws.support is None
    moments = np.empty((3 if with_std else 1, *draws.query.shape))
    for rows, labelled, query in _batches(model, draws):
        conditioned = condition(model.prior, labelled)
        if query is None:
            found = leave_one_out(conditioned, with_std, is_exact=True)
        else:
            found = conditioned.predict(query, with_std).moments(with_std)
        moments[:, :, rows] = found.swapaxes(1, 2)
    return moments


def _n_labelled(draws: Draws) -> Array:
    tasks = draws.tasks
    n_queried = np.add.reduceat(draws.query[0], tasks.offsets[:-1], dtype=np.intp)
    return tasks.per_row(tasks.sizes - (1 if draws.support is None else n_queried))


def distributions(model: Model, draws: Draws) -> Predictive:
    """Return the distributions of the targets, shaped like ``draws.query``."""
    draws = _checked(model, draws)
    return Predictive.of(
        model.scaling, _moments(model, draws, True), draws.tasks.X, _n_labelled(draws)
    )


def draw_expectations(model: Model, draws: Draws) -> Array:
    """Return the expected targets, or any labels' probabilities along a new first axis."""
    own = _checked(model, draws)
    moments = _moments(model, own, model.scaling.likelihood.mean_needs_std)
    found = expectations(model.scaling, moments, own.tasks.X, lambda: _n_labelled(own))
    return model.averaged(found, (draw_expectations(stage, draws) for _, stage in model.stages))


def predict_draws(model: Model, draws: Draws) -> Array:
    """Return predictions in the target's units, shaped like ``draws.query``."""
    return model.scaling.likelihood.mean_of(draw_expectations(model, draws))


def grid_losses(model: Model, draws: Draws, mus: Array, lams: Array, loss: Loss) -> Array:
    """Return each task's mean loss for every ``mu`` and ``lam``."""
    assert isinstance(model.prior, PrototypePrior)
    priors = [replace(model.prior, mu=mu, lam=lams) for mu in mus]
    losses = np.empty((len(mus), len(lams), len(draws.tasks)))
    weights, task_of_row = draws.weights(), draws.tasks.task_of_row
    for rows, labelled, query in _batches(model, _checked(model, draws)):
        truth = draws.tasks.y[rows][:, None, :, None]
        row_weights = weights[:, rows].swapaxes(0, 1).reshape(len(rows), 1, -1)
        for prior, by_lam in zip(priors, losses, strict=True):
            solved = condition(prior, labelled)
            latent = solved.left_out() if query is None else solved.predict(query, with_std=False)
            errors = loss(model.scaling.restore(latent.means) - truth)
            totals = row_weights @ errors.reshape(len(rows), -1, len(lams))
            by_lam[:, task_of_row[rows[:, 0]]] = totals[:, 0].T
    return losses


def training_errors(model: Model, tasks: Tasks) -> Array:
    """Return each task's unclipped training error under Maurer's prior, in the model's units."""
    errors = np.empty(len(tasks.y))
    for rows, labelled, _ in _batches(model, _checked(model, Draws(tasks))):
        errors[rows] = condition(model.prior, labelled).ordinary.residuals()[0][:, 0, :, 0] ** 2
    return tasks.means(errors)
