"""The labelled rows of many tasks, and predictions for rows of any of them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sklearn_meta._data.ids import find_ids, id_type, join_ids, near_match
from sklearn_meta._data.scaling import Scaling
from sklearn_meta._data.sources import sort_by_id
from sklearn_meta._data.tasks import Tasks, group_equal, offsets_of, pack_tasks, ranges
from sklearn_meta._model.intervals import OPT_OUT
from sklearn_meta._model.model import Model
from sklearn_meta._model.outcome import Block, require_roots
from sklearn_meta._model.past import corrected
from sklearn_meta._model.posterior import Batch, fitted_mean, predict_unadapted
from sklearn_meta._model.predictive import Predictive
from sklearn_meta._model.priors import Prior
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils import memory
from sklearn_meta._utils.typing import Array, Rows
from sklearn_meta._utils.warning import warn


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


def _labelled(tasks: Tasks, batch: Batch, support: Array) -> tuple[Batch, Array, Array | None]:
    """Return what a prior is conditioned on, for rows of tasks that have the same weights."""
    weights = None if tasks.weights is None else tasks.weights[support[0, 0]]
    is_weighted = weights is not None and (weights != 1).any()
    return batch.at(support), tasks.y[support], weights if is_weighted else None


def _held_out(model: Model, fold: int) -> Prior:
    """Return the prior that never saw a fold of past tasks, or else the model's own."""
    has_one = fold >= 0 and model.past is not None and model.past.without
    return model.without(fold).prior if has_one else model.prior


class KnownTasks(Frozen, tag="known_tasks"):
    """Tasks sorted by id, in the units of ``scaling``, and the ids that the learner has seen.

    Where rows to predict come with ``task``, it holds their tasks' positions, or -1 if unknown.
    One from format 1 has no ``scaling``, and cannot check its units. Under a guard, ``origins``
    numbers the rows held among all ``n_given``, and ``is_blunder`` marks some. ``stages`` are the
    same tasks in the units of each of the model's stages.
    """

    tasks: Tasks
    seen_ids: Array
    scaling: Scaling | None
    origins: Array | None = None
    n_given: int = 0
    is_blunder: Array | None = None
    stages: tuple["KnownTasks", ...] = ()

    @property
    def blunders(self) -> Array:
        """The origins of the blunders."""
        if self.origins is None or self.is_blunder is None:
            return np.empty(0, dtype=np.intp)
        return np.sort(self.origins[self.is_blunder])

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
            warn(
                f"The id {pair[0]!r} is taken as a new task, but it nearly matches the known task "
                f"{pair[1]!r}. If they are one task, pass the id exactly as it was fitted.",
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

    def extended(self, added: "KnownTasks") -> "KnownTasks":
        """Add rows to known tasks, or new tasks."""
        ids, both = join_ids(self.tasks.names, added.tasks.names), self.tasks + added.tasks
        order, names, sizes = sort_by_id(np.repeat(ids, both.sizes))
        seen_ids = np.unique(join_ids(self.seen_ids, added.seen_ids))
        tasks = both.regroup(order, sizes, names)
        stages = tuple(map(KnownTasks.extended, self.stages, added.stages))
        result = replace(self, tasks=tasks, seen_ids=seen_ids, stages=stages)
        if self.origins is None or self.is_blunder is None or added.origins is None:
            return result
        origins = np.append(self.origins, self.n_given + added.origins)[order]
        marks = np.pad(self.is_blunder, (0, len(added.origins)))[order]
        n_given = self.n_given + added.n_given
        return replace(result, origins=origins, n_given=n_given, is_blunder=marks)

    def last_times(self, task: Array) -> Array:
        """Return the time of the latest labelled row of each row's task, or minus infinity."""
        if self.tasks.time is None:
            return np.full(len(task), -np.inf)
        latest = np.maximum.reduceat(self.tasks.time, self.tasks.offsets[:-1])
        return np.append(latest, -np.inf)[task]

    def predict(
        self, prior: Prior, rows: Rows, time: Array | None, task: Array, noise: bool | None = None
    ) -> Array:
        """Return :meth:`Predictive.moments`; or with no word on the ``noise``, the means alone."""

        def moments(predictive: Predictive) -> Array:
            return predictive.mean() if noise is None else predictive.moments(noise)

        result, width = np.zeros((1 if noise is None else 3, len(task))), prior.basis.width
        order = np.argsort(task, kind="stable")
        counts = np.bincount(task + 1, minlength=len(self.tasks) + 1)
        for part in memory.chunks(counts[0], width):
            place = order[: counts[0]][part]
            predictive = predict_unadapted(prior, rows[place], _at(time, place))
            result[:, place] = moments(predictive)[..., 0, 0, :]

        counts, starts = counts[1:], offsets_of(counts)[1:-1]
        wanted = np.flatnonzero(counts)
        for piece in memory_pieces(self.tasks.sizes[wanted] + counts[wanted], prior):
            piece = wanted[piece]
            tasks, place = self.tasks.take(piece), order[ranges(starts[piece], counts[piece])]
            past = prior.embed(tasks.X, tasks.extra_noise, tasks.time)
            new = prior.embed(rows[place], time=_at(time, place))
            for support, query in _aligned_batches(tasks, counts[piece], width):
                (batch, y, weights), at = _labelled(tasks, past, support), place[query]
                if noise is None and weights is None:
                    result[0, at] = fitted_mean(prior, batch, y, new.at(query))
                else:
                    posterior = prior.condition(batch, y, weights)
                    result[:, at] = moments(posterior.predict(new.at(query)))
        return result

    def folds(self, model: Model, by_id: Array, task: Array) -> Array:
        """Return the fold in the model of each row's task, or -1 if it is no past task.

        ``by_id`` gives those of the known tasks; any with -1 are looked up by content.
        """
        # As in a plain regressor, one row does not make a past task.
        folds = np.append(np.where(self.tasks.sizes > 1, by_id, -1), -1)
        past, wanted = model.past, np.unique(task[task >= 0])
        if past is not None and len(wanted := wanted[folds[wanted] < 0]):
            folds[wanted] = past.folds(self.tasks.take(wanted))
        return folds[task]

    def moments(
        self, model: Model, folds: Array, rows: Rows, time: Array | None, task: Array, noise: bool
    ) -> Array:
        """Return :meth:`Predictive.moments`, corrected for the rows that have ``folds``."""
        moments = self.predict(model.prior, rows, time, task, noise)
        for some in group_equal(folds):
            if (other := _held_out(model, folds[some[0]])) is not model.prior:
                held_out = self.predict(other, rows[some], _at(time, some), task[some], noise)
                moments[:, some] = corrected(moments[:, some], held_out)
        return moments

    def blocks(
        self, model: Model, folds: Array, rows: Rows, time: Array | None, task: Array, ids: Array
    ) -> Iterator[Block]:
        """Yield the rows of each id, and their joint distribution."""
        for some in group_equal(np.unique(ids, return_inverse=True)[1]):
            prior, asked = _held_out(model, folds[some[0]]), (rows[some], _at(time, some))
            require_roots(len(some), prior.basis.width)
            if task[some[0]] < 0:
                yield some, predict_unadapted(prior, *asked)
                continue
            own = self.tasks.take(task[some[:1]])
            batch = prior.embed(own.X, own.extra_noise, own.time)
            posterior = prior.condition(*_labelled(own, batch, batch.index))
            yield some, posterior.predict(prior.embed(asked[0], time=asked[1]))

    def examined(self, prior: Prior, ids: Array) -> "KnownTasks":
        """Mark the blunders anew in the tasks that have these ids."""
        assert prior.guard is not None
        marks, wanted = np.zeros(len(self.tasks.y), bool), find_ids(self.tasks.names, ids)
        marks |= self.is_blunder is not None and self.is_blunder
        for piece in memory_pieces(self.tasks.sizes[wanted], prior):
            tasks = self.tasks.take(wanted[piece])
            place = ranges(self.tasks.offsets[wanted[piece]], tasks.sizes)
            batch = prior.embed(tasks.X, tasks.extra_noise, tasks.time)
            for rows, _ in _aligned_batches(tasks, np.ones(len(tasks), int), prior.basis.width):
                marks[place[rows]] = prior.guard.blunders(prior, *_labelled(tasks, batch, rows))
        return replace(self, is_blunder=marks)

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
