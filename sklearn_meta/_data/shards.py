"""Map and reduce over tasks, a bounded number of rows at a time."""

import operator
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import Any, Protocol, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.utils.parallel import delayed

from sklearn_meta._data.columns import Columns
from sklearn_meta._data.sources import Source
from sklearn_meta._data.tasks import Tasks, pack_tasks
from sklearn_meta._utils.memory import MAX_NARROW, SHARD_CELLS
from sklearn_meta._utils.parallel import in_rounds
from sklearn_meta._utils.progress import Tracker, in_one_step, untracked
from sklearn_meta._utils.typing import Array, Table

# A step returns summaries that add up, and optionally an array with one entry for each task.
Step: TypeAlias = Callable[[Any], tuple[tuple[Any, ...], Array | None]]
# The first stage gets tasks. It may make anything of them, which the next stage or step then gets.
Stage: TypeAlias = Callable[[Any], Any]


def add(left: tuple[Any, ...], right: tuple[Any, ...]) -> tuple[Any, ...]:
    """Add two tuples of summaries, entry by entry."""
    return tuple(map(operator.add, left, right))


class Shards(Protocol):
    """Tasks, here or on a cluster, that can be reduced piece by piece."""

    @property
    def is_local(self) -> bool:
        """Whether the rows are in this process."""

    @property
    def template(self) -> Table:
        """A table with the tasks' columns, the task column included."""

    @property
    def columns(self) -> Columns:
        """What a model that learns from these tasks expects of a table."""

    def then(self, stage: Stage) -> "Shards":
        """Return the same tasks, transformed by ``stage`` whenever they are read."""

    def reduce(self, step: Step, name: str) -> tuple[tuple[Any, ...], Array | None]:
        """Return the sum of the step's summaries, and its entries for all tasks if kept."""

    def kept(self) -> "Shards":
        """Return the same tasks, held as transformed so far, for many quick and silent passes."""

    def collect(self, why: str) -> Tasks:
        """Return all tasks at once; ``why`` names the option that needs them."""


def split(source: Source) -> list[Array]:
    """Cut tasks into shards of bounded size."""
    X = source.template
    stays_sparse = sparse.issparse(X) and X.shape[1] > MAX_NARROW
    width = X.nnz // X.shape[0] if stays_sparse else X.shape[1]
    return pack_tasks(source.sizes, width + 1, SHARD_CELLS)


def run(stages: tuple[Callable[[Tasks], Any], ...], tasks: Tasks) -> Any:
    """Pass tasks through the stages, of which the last may be a step."""
    for stage in stages:
        tasks = stage(tasks)
    return tasks


class LocalShards:
    """Tasks in this process. The shards do not depend on ``n_jobs``, so no result does."""

    is_local = True

    def __init__(self, source: Source, n_jobs: int | None = None, track: Tracker = untracked):
        self.template, self.columns = source.template, source.columns
        self._source, self._n_jobs, self._track = source, n_jobs, track
        self._parts = split(source)
        self._stages: tuple[Stage, ...] = ()
        self._kept: list[Tasks] = []
        # A single shard is gathered and transformed only once.
        self._only = source.take() if len(self._parts) == 1 else None

    def then(self, stage: Stage) -> "LocalShards":
        """Return the same tasks, transformed by ``stage`` whenever they are read."""
        result = copy(self)
        result._stages = (*self._stages, stage)
        result._only = None if self._only is None else stage(self._only)
        return result

    def kept(self) -> "LocalShards":
        """Return the same tasks, held as transformed so far, for many quick and silent passes."""
        result = copy(self)
        result._kept = [] if self._only is not None else list(self._map())
        result._stages, result._track, result._n_jobs = (), untracked, None
        return result

    def _map(self, *step: Step) -> Iterator[Any]:
        work = delayed(partial(run, (*self._stages, *step)))
        parts = self._kept or (self._source.subset(part).take() for part in self._parts)
        return in_rounds(map(work, parts), self._n_jobs)

    def reduce(self, step: Step, name: str) -> tuple[tuple[Any, ...], Array | None]:
        """Return the sum of the step's summaries, and its entries for all tasks."""
        if self._only is not None:
            return in_one_step(self._track, name, partial(step, self._only))
        total: tuple[Any, ...] | None = None
        per_task = None
        results = self._track(self._map(step), name, len(self._parts))
        for part, (sums, entries) in zip(self._parts, results, strict=True):
            total = sums if total is None else add(total, sums)
            if entries is not None:
                if per_task is None:
                    per_task = np.empty((len(self._source), *entries.shape[1:]), entries.dtype)
                per_task[part] = entries
        assert total is not None
        return total, per_task

    def collect(self, why: str) -> Tasks:
        """Return all tasks at once, in their own order."""
        if self._only is not None:
            return self._only
        assert not self._kept
        return run(self._stages, self._source.take())
