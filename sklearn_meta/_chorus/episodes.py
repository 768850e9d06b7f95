"""Adapt a chorus to many tasks at once, and predict their other rows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sklearn_meta._chorus.chorus import Chorus
from sklearn_meta._chorus.posterior import (
    Embedded,
    Model,
    Posterior,
    Solved,
    cross_kernel,
    leave_one_out,
    predict_unadapted,
    solve_components,
)
from sklearn_meta._core import ridge
from sklearn_meta._core.draws import Draws
from sklearn_meta._core.memory import BATCH_CELLS, SHARD_CELLS, chunks, working_cells
from sklearn_meta._core.tasks import Tasks, group_equal, offsets_of, pack, ranges
from sklearn_meta._core.typing import Array, Rows


def _pieces(sizes: Array, chorus: Chorus) -> list[Array]:
    """Group tasks so that the basis's values at one group's rows fit in memory."""
    return pack(sizes, chorus._basis.width, min(SHARD_CELLS, working_cells()))


def _embedded_pieces(model: Model, draws: Draws) -> Iterator[tuple[Array, Draws, Embedded]]:
    """Yield some rows' numbers, the draws on just those in the model's units, and their basis."""
    tasks = model.chorus._scaling.columns.select("Chorus", draws.tasks)
    for piece in _pieces(tasks.sizes, model.chorus):
        rows = ranges(tasks.offsets[piece], tasks.sizes[piece])
        support = None if draws.support is None else draws.support[:, rows]
        prepared = model.chorus._scaling.prepare(tasks.take(piece))
        yield rows, replace(draws, tasks=prepared, support=support), model.embed(prepared.X)


def predict_draws(chorus: Chorus, draws: Draws, std: bool = False) -> tuple[Array, Array]:
    """Return predictions in the target's units, shaped like ``draws.query``.

    The second array holds their standard deviations, if asked for.
    """
    model = Model.of(chorus)
    means, spreads = np.empty(draws.query.shape), np.zeros(draws.query.shape)
    for place, piece, data in _embedded_pieces(model, draws):
        y = piece.tasks.y
        if piece.support is None:
            for _, rows in piece.tasks.batches(chorus._basis.width):
                solved = solve_components(model, data, rows[:, None], y[rows][:, None])
                means[0, place[rows]] = y[rows] - leave_one_out(model, solved)[:, 0]
        elif not piece.support.any():
            means[:, place], spreads[:, place] = predict_unadapted(model, data)
        else:
            for rows, support in piece.batches(chorus._basis.width):
                solved = solve_components(model, data, support, y[support])
                mean, spread = Posterior.of(model, solved, data, support).predict(data, rows, std)
                means[:, place[rows]] = mean.swapaxes(0, 1)
                if spread is not None:
                    spreads[:, place[rows]] = spread.swapaxes(0, 1)
    return chorus._scaling.restore(means), chorus._scaling.y_scale * spreads


def grid_losses(chorus: Chorus, draws: Draws, mus: Array, lams: Array) -> Array:
    """Return each task's mean squared error for every ``mu`` and ``lam``.

    One decomposition for each episode and ``mu`` serves every ``lam``.
    """
    (component,) = chorus._components
    losses = np.empty((len(mus), len(lams), len(draws.tasks)))
    weights, task_of_row = draws.weights(), draws.tasks.task_of_row
    for place, piece, data in _embedded_pieces(Model.of(chorus), draws):
        y, width = piece.tasks.y, chorus._basis.width
        batches: Iterator[tuple[Array, Array]]
        if piece.support is None:
            batches = ((rows, rows[:, None]) for _, rows in piece.tasks.batches(width))
        else:
            batches = piece.batches(width)
        for rows, support in batches:
            truth = draws.tasks.y[place[rows]][:, None, :, None]
            row_weights = weights[:, place[rows]].swapaxes(0, 1).reshape(len(rows), 1, -1)
            for i, mu in enumerate(mus):
                model = Model(chorus, mu, chorus.lam)
                solved = Solved.of(model, component, data, support, y[support])
                if piece.support is None:
                    residuals, slack = solved.spectrum.residuals(lams * (rows.shape[1] - 1))
                    predicted = y[support][..., None] - residuals / slack
                else:
                    fit = solved.fit(lams * support.shape[-1])
                    cross = cross_kernel(model, data.rows, support, data, rows)
                    prior, deviation, _ = fit.predict(model, data, rows, cross, False)
                    predicted = prior + deviation
                errors = (chorus._scaling.restore(predicted) - truth) ** 2
                totals = row_weights @ errors.reshape(len(rows), -1, len(lams))
                losses[i][:, task_of_row[place[rows[:, 0]]]] = totals[:, 0].T
    return losses


def training_errors(chorus: Chorus, tasks: Tasks) -> Array:
    """Return each task's unclipped training error, in the model's units."""
    model, errors = Model.of(chorus), np.empty(len(tasks.y))
    (component,) = chorus._components
    everything = Draws.of_all_rows(tasks)
    for place, piece, data in _embedded_pieces(model, everything):
        for _, rows in piece.tasks.batches(chorus._basis.width):
            solved = Solved.of(model, component, data, rows[:, None], piece.tasks.y[rows][:, None])
            residuals, _ = solved.spectrum.residuals(model.penalties(component, rows.shape[1]))
            errors[place[rows]] = residuals[:, 0, :, 0] ** 2
    return everything.task_means(errors[None])


def predict_by_task(
    chorus: Chorus, known: Tasks, rows: Rows, task: Array, std: bool
) -> tuple[Array, Array]:
    """Predict each row under ``known``'s task at position ``task``, or the prior where that is -1.

    Tasks, rows and results are all in the model's units.
    """
    model = Model.of(chorus)
    means, spreads = np.empty(len(task)), np.zeros(len(task))
    order = np.argsort(task, kind="stable")
    counts = np.bincount(task + 1, minlength=len(known) + 1)
    starts = offsets_of(counts)
    unknown = order[: counts[0]]
    for part in chunks(len(unknown), chorus._basis.width):
        index = unknown[part]
        means[index], spreads[index] = predict_unadapted(model, model.embed(rows[index]))

    counts, starts = counts[1:], starts[1:-1]
    wanted = np.flatnonzero(counts)
    for piece in _pieces(known.sizes[wanted] + counts[wanted], chorus):
        piece = wanted[piece]
        tasks, place = known.take(piece), order[ranges(starts[piece], counts[piece])]
        past, new = model.embed(tasks.X), model.embed(rows[place])
        for support, query in _aligned_batches(tasks, counts[piece], chorus._basis.width):
            mean, spread = _predict_batch(model, past, support, tasks.y[support], new, query, std)
            means[place[query]] = mean
            if spread is not None:
                spreads[place[query]] = spread[:, 0]
    return means, spreads


def _aligned_batches(tasks: Tasks, counts: Array, width: int) -> Iterator[tuple[Array, Array]]:
    """Yield support and query rows of tasks alike in size; queries repeat to fill a batch."""
    sizes, starts = tasks.sizes, offsets_of(counts)
    # Counts within a factor of two share a batch, so repeats at most double the work.
    for group in group_equal(sizes * 64 + np.log2(counts).astype(int)):
        size, longest = sizes[group[0]], counts[group].max()
        for part in chunks(len(group), (size + longest) * width, BATCH_CELLS):
            batch = group[part, None]
            query = starts[batch] + np.minimum(np.arange(longest), counts[batch] - 1)
            yield tasks.offsets[batch] + np.arange(size), query


def _predict_batch(
    model: Model, past: Embedded, support: Array, y: Array, new: Embedded, query: Array, std: bool
) -> tuple[Array, Array | None]:
    component = model.chorus._components[0]
    n_members = sum(len(part.noises) for part in model.chorus._components)
    if std or model.exact_share or n_members > 1:
        solved = solve_components(model, past, support[:, None], y[:, None])
        mean, spread = Posterior.of(model, solved, past, support[:, None]).predict(new, query, std)
        return mean[:, 0], spread
    # A lone mean needs no decomposition, and a direct solve is several times quicker.
    prior, features = model.lift(component, past, support)
    (penalty,) = model.penalties(component, support.shape[1])
    coefficients = ridge.coefficients(features, y - prior, penalty)
    prior, features = model.lift(component, new, query)
    return prior + ridge.matvec(features, coefficients), None
