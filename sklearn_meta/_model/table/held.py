"""The labelled rows that a table estimator holds, and the posteriors that follow from them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sklearn_meta._data.tasks import Tasks, offsets_of, ranges
from sklearn_meta._model.chunks import ByTask, Ragged, in_order, join, take
from sklearn_meta._model.latent import Latent
from sklearn_meta._model.posterior import Batch, Solution, fitted_weights
from sklearn_meta._model.priors import Prior
from sklearn_meta._model.sufficient import SufficientStatistics, Sums, is_tall
from sklearn_meta._model.table.batches import aligned, memory_pieces
from sklearn_meta._model.table.kept import Kept
from sklearn_meta._utils import memory
from sklearn_meta._utils.typing import Array, Matrix

# What a prior is conditioned on: rows, targets and counts.
_Labelled = tuple[Batch, Array, Array | None]


def is_weighted(tasks: Tasks) -> Array:
    """Mark the tasks that have a row whose weight is not one."""
    if tasks.weights is None:
        return np.zeros(len(tasks), dtype=bool)
    return np.logical_or.reduceat(tasks.weights != 1, tasks.offsets[:-1])


def _batches(prior: Prior, tasks: Tasks, counts: Array) -> Iterator[tuple[Array, _Labelled, Array]]:
    """Yield like tasks, their rows, and the positions of the ``counts`` rows asked of them."""
    batch, weighted = prior.embed(tasks.X, tasks.extra_noise, tasks.time), is_weighted(tasks)
    sizes = tasks.sizes
    # A posterior takes one set of weights for its whole batch.
    for members, asked in aligned(sizes, counts, prior.basis.width, is_alone=weighted):
        rows = tasks.offsets[members, None, None] + np.arange(sizes[members[0]])
        weights = tasks.counts[rows[0, 0]] if weighted[members[0]] else None
        yield members, (batch.at(rows), tasks.y[rows], weights), asked


def _adapt(
    prior: Prior, labelled: _Labelled, keeps: bool, spreads: bool
) -> tuple[Kept | None, Array | bool]:
    """Return what to keep of a batch, and mark its blunders."""
    (support, y, counts), guard = labelled, prior.guard
    if not keeps or (prior.is_plain_ridge and not spreads):
        kept = Kept(fitted_weights(prior, support, y, counts)) if keeps else None
        return kept, guard is not None and guard.blunders(prior, support, y, counts)
    posterior = prior.condition(support, y, counts)
    blunders = guard is not None and guard.blunders_of(posterior, y)
    return Kept.of(prior, posterior.solve(), spreads), blunders


class Held(ByTask, tag="held"):
    """Tasks in the model's units, and the ``sums`` of the tall ones.

    Under a guard, ``origins`` numbers each row among all that were ever given.
    """

    tasks: Tasks
    origins: Ragged | None
    sums: Sums

    @classmethod
    def of(cls, prior: Prior, tasks: Tasks, origins: Array | None) -> "Held":
        """Hold rows that nothing has been computed from."""
        numbered = None if origins is None else Ragged(tasks.offsets, (origins,))
        return cls(tasks, numbered, Sums.none(len(tasks), prior.basis.width))

    def without_sums(self, prior: Prior) -> "Held":
        """Return the rows for another prior than the one that they were summed under."""
        return replace(self, sums=Sums.none(len(self.tasks), prior.basis.width))

    def after(self, earlier: "Held", which: Array) -> "Held":
        """Put earlier rows before those of some tasks, by ascending position."""
        count, both = len(self.tasks), join([earlier, self])
        task = np.append(which, np.arange(count))
        order, sizes = np.argsort(task, kind="stable"), both.tasks.sizes
        rows = ranges(both.tasks.offsets[order], sizes[order])
        tasks = both.tasks.regroup(rows, np.bincount(task, sizes).astype(int), self.tasks.names)
        origins = both.origins and Ragged(tasks.offsets, (both.origins.arrays[0][rows],))
        # Earlier sums are the first entry of their task.
        return Held(tasks, origins, take(both.sums, np.unique(task, return_index=True)[1]))

    def _tall(self, prior: Prior, task: int) -> SufficientStatistics:
        own = self if len(self.tasks) == 1 else take(self, np.array([task]))
        return SufficientStatistics(prior, own.tasks, own.sums)

    def adapted(
        self, prior: Prior, keeps: bool, spreads: bool
    ) -> tuple["Held", Kept | None, Array]:
        """Return the rows with their sums, the posteriors if it ``keeps`` them, and blunders.

        Those are given by their positions among the rows.
        """
        if not keeps and prior.guard is None:
            return self, None, np.empty(0, dtype=np.intp)
        sizes, offsets, parts = self.tasks.sizes, self.tasks.offsets, []
        tall, is_blunder = is_tall(prior, sizes), np.zeros(offsets[-1], dtype=bool)
        short = np.flatnonzero(~tall)
        for piece in memory_pieces(sizes[short], prior):
            tasks = self.tasks.take(piece := short[piece])
            place = ranges(offsets[piece], tasks.sizes)
            for members, labelled, _ in _batches(prior, tasks, np.ones(len(piece), dtype=int)):
                kept, is_blunder[place[labelled[0].index]] = _adapt(prior, labelled, keeps, spreads)
                parts.append((piece[members], kept))
        sums = [(short, Sums.none(len(short), prior.basis.width))]
        for task in np.flatnonzero(tall).tolist():
            one = self._tall(prior, task)
            is_blunder[offsets[task] : offsets[task + 1]] = one.blunders
            kept = Kept.of(prior, one.solve(spreads), spreads) if keeps else None
            parts.append((np.array([task]), kept))
            sums.append((np.array([task]), one.sums))
        held = replace(self, sums=in_order(sums))
        return held, in_order(parts) if keeps else None, np.flatnonzero(is_blunder)

    def solution(self, prior: Prior, task: int) -> Solution:
        """Solve one task."""
        if is_tall(prior, self.tasks.offsets[task + 1] - self.tasks.offsets[task]):
            return self._tall(prior, task).solve()
        ((_, labelled, _),) = _batches(prior, self.tasks.take(np.array([task])), np.ones(1, int))
        return prior.condition(*labelled).solve()

    def predict(
        self, prior: Prior, rows: Matrix, time: Array | None, counts: Array
    ) -> Iterator[tuple[Array, Latent]]:
        """Yield some of the rows, ``counts`` of each task in turn, and their distributions."""

        def embedded(some: Array) -> Batch:
            return prior.embed(rows[some], time=None if time is None else time[some])

        sizes, starts, width = self.tasks.sizes, offsets_of(counts), prior.basis.width
        # An exact kernel also has a value for each pair of a labelled row and an asked one.
        widths = width + sizes * bool(prior.exact_share)
        is_alone = is_tall(prior, sizes) | (counts * widths > memory.SHARD_CELLS)
        for task in np.flatnonzero(is_alone).tolist():
            solution, own = self.solution(prior, task), np.arange(starts[task], starts[task + 1])
            for part in memory.chunks(len(own), widths[task]):
                yield own[None, None, part], solution.predict(prior, embedded(own[part]))
        others = np.flatnonzero(~is_alone)
        for piece in memory_pieces(sizes[others] + counts[others], prior):
            piece = others[piece]
            query = embedded(place := ranges(starts[piece], counts[piece]))
            for _, labelled, asked in _batches(prior, self.tasks.take(piece), counts[piece]):
                yield place[asked], prior.condition(*labelled).predict(query.at(asked))
