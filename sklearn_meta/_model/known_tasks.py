"""The labelled rows of many tasks, and predictions for rows of any of them."""

import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sklearn_meta._data.ids import find_ids, id_type, join_ids, near_match
from sklearn_meta._data.scaling import Scaling
from sklearn_meta._data.sources import sort_by_id
from sklearn_meta._data.tasks import Tasks, group_equal, offsets_of, pack_tasks, ranges
from sklearn_meta._model.intervals import OPT_OUT
from sklearn_meta._model.model import Model
from sklearn_meta._model.past import spread_around, warn_of_past_task
from sklearn_meta._model.posterior import fitted_mean, predict_unadapted
from sklearn_meta._model.priors import Prior
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils import memory
from sklearn_meta._utils.typing import Array, Rows


def memory_pieces(sizes: Array, prior: Prior) -> list[Array]:
    """Group tasks so that the basis's values at one group's rows fit in memory."""
    return pack_tasks(sizes, prior.basis.width, min(memory.SHARD_CELLS, memory.working_cells()))


def _at(time: Array | None, rows: Array) -> Array | None:
    return None if time is None else time[rows]


def _is_weighted(tasks: Tasks) -> Array:
    if tasks.weights is None:
        return np.zeros(len(tasks), dtype=bool)
    return np.logical_or.reduceat(tasks.weights != 1, tasks.offsets[:-1])


def _aligned_batches(tasks: Tasks, counts: Array, width: int) -> Iterator[tuple[Array, Array]]:
    """Yield support and query rows of tasks alike in size; queries repeat to fill a batch."""
    sizes, starts = tasks.sizes, offsets_of(counts)
    # Counts within a factor of two share a batch, so repeats at most double the work.
    keys = sizes * 64 + np.log2(counts).astype(int)
    # A posterior takes one set of weights for its whole batch.
    for group in group_equal(np.where(_is_weighted(tasks), -1 - np.arange(len(keys)), keys)):
        size, longest = sizes[group[0]], counts[group].max()
        for part in memory.chunks(len(group), (size + longest) * width, memory.BATCH_CELLS):
            batch = group[part, None, None]
            query = starts[batch] + np.minimum(np.arange(longest), counts[batch] - 1)
            yield tasks.offsets[batch] + np.arange(size), query


class KnownTasks(Frozen, tag="known_tasks"):
    """Tasks sorted by id, in the units of ``scaling``, and the ids that the learner has seen.

    Where rows to predict come with ``task``, it holds their tasks' positions, or -1 if unknown.
    One from format 1 has no ``scaling``, and cannot check its units.
    """

    tasks: Tasks
    seen_ids: Array
    scaling: Scaling | None

    def find(self, ids: Array) -> Array:
        """Return each id's position, or -1."""
        known = self.tasks.names
        if id_type(ids) != id_type(known):
            raise ValueError(
                f"Task ids were fitted as {id_type(known)}, such as {known[0].item()!r}, but "
                f"arrived as {id_type(ids)}, such as {ids[0].item()!r}. Convert them to the "
                "fitted type."
            )
        task = find_ids(known, ids)
        if pair := near_match(known, ids[task < 0]):
            warnings.warn(
                f"The id {pair[0]!r} is taken as a new task, but it nearly matches the known task "
                f"{pair[1]!r}. If they are one task, pass the id exactly as it was fitted.",
                UserWarning,
                stacklevel=4,
            )
        return task

    def n_labelled(self, task: Array) -> Array:
        """Return the number of labelled rows of each row's task, counted by their weights."""
        return np.append(self.tasks.totals, 0)[task]

    def require_unweighted(self, task: Array) -> None:
        """Refuse conformal intervals for tasks whose rows have weights."""
        if (is_weighted := np.append(_is_weighted(self.tasks), False)[task]).any():
            raise ValueError(
                "Intervals are calibrated for unweighted rows, but task "
                f"{self.tasks.names[task[is_weighted][0]].item()!r} came with sample_weight. Add "
                f"it without weights, {OPT_OUT}"
            )

    def extended(self, added: Tasks, seen_ids: Array) -> "KnownTasks":
        """Add rows to known tasks, or new tasks."""
        ids, both = join_ids(self.tasks.names, added.names), self.tasks + added
        order, names, sizes = sort_by_id(np.repeat(ids, both.sizes))
        seen_ids = np.unique(join_ids(self.seen_ids, seen_ids))
        return replace(self, tasks=both.regroup(order, sizes, names), seen_ids=seen_ids)

    def last_times(self, task: Array) -> Array:
        """Return the time of the latest labelled row of each row's task, or minus infinity."""
        if self.tasks.time is None:
            return np.full(len(task), -np.inf)
        latest = np.maximum.reduceat(self.tasks.time, self.tasks.offsets[:-1])
        return np.append(latest, -np.inf)[task]

    def predict(
        self, prior: Prior, rows: Rows, time: Array | None, task: Array, std: bool = False
    ) -> Array:
        """Return a row of means, and one of standard deviations if asked, in the model's units."""
        result, width = np.zeros((2, len(task))), prior.basis.width
        order = np.argsort(task, kind="stable")
        counts = np.bincount(task + 1, minlength=len(self.tasks) + 1)
        for part in memory.chunks(counts[0], width):
            place = order[: counts[0]][part]
            predictive = predict_unadapted(prior, rows[place], _at(time, place))
            result[0, place], result[1, place] = predictive.mean(), std and predictive.spread()

        counts, starts = counts[1:], offsets_of(counts)[1:-1]
        wanted = np.flatnonzero(counts)
        for piece in memory_pieces(self.tasks.sizes[wanted] + counts[wanted], prior):
            piece = wanted[piece]
            tasks, place = self.tasks.take(piece), order[ranges(starts[piece], counts[piece])]
            past = prior.embed(tasks.X, tasks.extra_noise, tasks.time)
            new = prior.embed(rows[place], time=_at(time, place))
            for support, query in _aligned_batches(tasks, counts[piece], width):
                labelled, at = (past.at(support), tasks.y[support]), place[query]
                weights = None if tasks.weights is None else tasks.weights[support[0, 0]]
                if std or (weights is not None and (weights != 1).any()):
                    predictive = prior.condition(*labelled, weights).predict(new.at(query))
                    result[0, at], result[1, at] = predictive.mean(), std and predictive.spread()
                else:
                    result[0, at] = fitted_mean(prior, *labelled, new.at(query))
        return result

    def predict_spread(
        self, model: Model, folds: Array, rows: Rows, time: Array | None, task: Array
    ) -> tuple[Array, Array]:
        """Return means and standard deviations, corrected for past tasks; and mark their rows.

        ``folds`` gives the tasks' folds in the model; those with -1 are looked up by content.
        """
        # As in a plain regressor, one row does not make a past task.
        folds = np.append(np.where(self.tasks.sizes > 1, folds, -1), -1)
        past, wanted = model.past, np.unique(task[task >= 0])
        if past is not None and len(wanted := wanted[folds[wanted] < 0]):
            folds[wanted] = past.folds(self.tasks.take(wanted))
        folds = folds[task]
        if past is None or not past.without:
            if folds.max() >= 0:
                warn_of_past_task()
            return self.predict(model.prior, rows, time, task, std=True), folds >= 0
        result = np.empty((2, len(task)))
        for some in group_equal(folds):
            fold, asked = folds[some[0]], (rows[some], _at(time, some), task[some])
            result[:, some] = self.predict(model.prior, *asked, std=fold < 0)
            if fold >= 0:
                held_out = self.predict(model.without(fold).prior, *asked, std=True)
                result[1, some] = spread_around(result[0, some], *held_out)
        return result, folds >= 0

    def coefficients(self, model: Model) -> tuple[Array, Array]:
        """Return each task's intercept and slopes under a linear model."""
        probes, n_tasks = model.probes(), len(self.tasks)
        n_probes = probes.shape[0]
        memory.require_cells(
            n_tasks * n_probes, "coef_", "Use make_regressor on the tasks you need"
        )
        values = np.empty((n_tasks, n_probes))
        for part in memory.chunks(n_tasks, n_probes * model.prior.basis.width):
            task, probe = np.meshgrid(np.arange(n_tasks)[part], np.arange(n_probes), indexing="ij")
            means = self.predict(model.prior, probes[probe.ravel()], None, task.ravel())[0]
            values[part] = means.reshape(task.shape)
        return model.scaling.affine(values)
