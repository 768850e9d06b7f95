"""Per-task data, stored in chunks so that an update copies only a few of them."""

import math
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_meta._data.tasks import Tasks, offsets_of, ranges
from sklearn_meta._persistence.parts import Frozen
from sklearn_meta._utils.typing import Array

# Copying this many numbers takes less time than adapting to one small task.
CHUNK_CELLS = 2**15
_CHUNKS_AT_ONCE = 64


class Ragged(Frozen, tag="ragged"):
    """Task ``t`` has the entries ``offsets[t]:offsets[t + 1]`` of each array, which may be none."""

    offsets: Array
    arrays: tuple[Array, ...]

    @classmethod
    def of(cls, *stacks: Array) -> "Ragged":
        """Build from arrays shaped (tasks, entries, ...), so that all tasks have one size."""
        count, size = stacks[0].shape[:2]
        flat = (each.reshape(count * size, *each.shape[2:]) for each in stacks)
        return cls(np.arange(count + 1) * size, tuple(flat))

    @property
    def sizes(self) -> Array:
        """Each task's number of entries."""
        return self.offsets[1:] - self.offsets[:-1]

    def stacked(self) -> list[Array]:
        """Undo :meth:`of`, if all tasks are of one size."""
        count = len(self.offsets) - 1
        return [each.reshape(count, self.offsets[1], *each.shape[1:]) for each in self.arrays]

    def take(self, tasks: Array) -> "Ragged":
        """Return some of the tasks, by position."""
        sizes = self.offsets[tasks + 1] - self.offsets[tasks]
        entries = ranges(self.offsets[tasks], sizes)
        return Ragged(offsets_of(sizes), tuple(each[entries] for each in self.arrays))

    @classmethod
    def joined(cls, parts: Sequence["Ragged"]) -> "Ragged":
        """Concatenate the tasks of all parts."""
        arrays = map(np.concatenate, zip(*(part.arrays for part in parts), strict=True))
        return cls(offsets_of(np.concatenate([part.sizes for part in parts])), tuple(arrays))


class ByTask(Frozen):
    """Per-task data: each field is ``None``, or an array, ``Ragged`` or ``ByTask`` over tasks."""


def _values(part: ByTask) -> list[Any]:
    return [getattr(part, each.name) for each in fields(part)]


def take(value: Any, tasks: Array) -> Any:
    """Return some tasks' entries, by position."""
    if isinstance(value, ByTask):
        return type(value)(*(take(each, tasks) for each in _values(value)))
    if isinstance(value, np.ndarray):
        return value.take(tasks, axis=0)
    return None if value is None else value.take(tasks)


def join(parts: Sequence[Any]) -> Any:
    """Concatenate per-task data along the axis of tasks."""
    if (first := parts[0]) is None or len(parts) == 1:
        return first
    if isinstance(first, ByTask):
        return type(first)(*map(join, zip(*map(_values, parts), strict=True)))
    return np.concatenate(parts) if isinstance(first, np.ndarray) else first.joined(parts)


def in_order(parts: Sequence[tuple[Array, Any]]) -> Any:
    """Concatenate ``(keys, part)`` pairs, and sort the tasks by key."""
    keys, joined = np.concatenate([keys for keys, _ in parts]), join([part for _, part in parts])
    return (
        joined if (keys[1:] >= keys[:-1]).all() else take(joined, np.argsort(keys, kind="stable"))
    )


def cells(value: Any) -> Any:
    """Return how many numbers are stored for each task."""
    if isinstance(value, ByTask):
        return sum(cells(each) for each in _values(value) if each is not None)
    if isinstance(value, np.ndarray):
        return np.full(len(value), math.prod(value.shape[1:]))
    if isinstance(value, Tasks):
        X = value.X
        return value.sizes * (1 + (X.nnz // X.shape[0] if sparse.issparse(X) else X.shape[1]))
    return value.sizes * sum(math.prod(each.shape[1:]) for each in value.arrays)


def _cut(whole: Any) -> list[tuple[Any, int]]:
    """Return about equal chunks, with their numbers of tasks. A large task has one to itself."""
    sizes = cells(whole)
    if sizes.sum() <= CHUNK_CELLS:
        return [(whole, len(sizes))]
    starts, is_large = offsets_of(sizes), sizes > CHUNK_CELLS
    chunk = starts[:-1] // -(-starts[-1] // -(-starts[-1] // CHUNK_CELLS))
    cuts = np.flatnonzero((np.diff(chunk) > 0) | is_large[1:]) + 1
    if not len(cuts):
        return [(whole, len(sizes))]
    return [(take(whole, each), len(each)) for each in np.split(np.arange(len(sizes)), cuts)]


class Chunks(Frozen, tag="chunks"):
    """Chunk ``c`` has the tasks from ``starts[c]`` on. Models share chunks, which never change."""

    chunks: tuple[Any, ...]
    starts: Array

    @classmethod
    def of(cls, whole: ByTask) -> "Chunks":
        """Cut the tasks into chunks."""
        chunks, counts = zip(*_cut(whole), strict=True)
        return cls(chunks, offsets_of(counts))

    def _by_chunk(self, tasks: Array) -> list[tuple[int, slice]]:
        cuts = tasks.searchsorted(self.starts)
        cuts[-1] = len(tasks)
        return [
            (c, slice(cuts[c], cuts[c + 1])) for c in (cuts[1:] > cuts[:-1]).nonzero()[0].tolist()
        ]

    def take(self, tasks: Array, field: str | None = None) -> Any:
        """Return the tasks at ascending distinct positions, or only one ``field`` of them."""
        parts = []
        for c, some in self._by_chunk(tasks):
            chunk = self.chunks[c] if field is None else getattr(self.chunks[c], field)
            is_whole = some.stop - some.start == self.starts[c + 1] - self.starts[c]
            parts.append(chunk if is_whole else take(chunk, tasks[some] - self.starts[c]))
        return join(parts)

    def pieces(self, tasks: Array) -> list[Array]:
        """Split the indices into ascending ``tasks`` into runs that each span few chunks."""
        ends = [some.stop for _, some in self._by_chunk(tasks)]
        return np.split(np.arange(len(tasks)), ends[_CHUNKS_AT_ONCE - 1 : -1 : _CHUNKS_AT_ONCE])

    def updated(self, places: Array, is_new: Array, other: "Chunks") -> "Chunks":
        """Return a copy with the tasks of ``other`` at the ascending ``places``.

        A task is inserted before its place if ``is_new``, and otherwise replaces the task there.
        """
        chunks, counts = list(self.chunks), np.diff(self.starts).tolist()
        for c, some in reversed(self._by_chunk(places)):
            local, given = places[some] - self.starts[c], np.arange(len(places))[some]
            parts = [(2 * local + ~is_new[some], other.take(given))]
            if len(others := np.delete(np.arange(counts[c]), local[~is_new[some]])):
                parts.append((2 * others + 1, take(chunks[c], others)))
            chunks[c : c + 1], counts[c : c + 1] = zip(*_cut(in_order(parts)), strict=True)
        return Chunks(tuple(chunks), offsets_of(counts))
