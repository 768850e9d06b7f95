"""Shards in this process."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np
from sklearn.utils.parallel import delayed

from sklearn_meta._data.columns import Columns
from sklearn_meta._data.sources import Source
from sklearn_meta._shards.base import Shards, Stage, Sums, add, split
from sklearn_meta._utils.parallel import in_rounds
from sklearn_meta._utils.progress import Tracker, in_one_step, untracked
from sklearn_meta._utils.typing import Array

T = TypeVar("T")


def _run(stages: tuple[Stage, ...], shard: Any) -> Any:
    for stage in stages:
        shard = stage(shard)
    return shard


@dataclass(frozen=True, eq=False, kw_only=True)
class LocalShards(Shards):
    """Shards in memory. The split does not depend on ``n_jobs``, so no result does.

    A lone shard is ``held``, and transformed at once. Several are copied from the ``whole`` source
    on each pass, by their tasks' ``positions``, so that memory holds only a few at a time.
    """

    held: tuple[Any, ...]
    whole: Source | None = None
    positions: tuple[Array, ...] = ()
    stages: tuple[Stage, ...] = ()
    n_jobs: int | None = None

    is_local = True

    @classmethod
    def of(cls, source: Source, n_jobs: int | None = None) -> "LocalShards":
        """Wrap a source as a single shard."""
        return cls(template=source.template, columns=source.columns, held=(source,), n_jobs=n_jobs)

    @classmethod
    def holding(cls, shard: Any) -> "LocalShards":
        """Wrap any object that was computed from all tasks as a single shard."""
        return cls(template=None, columns=Columns(0, None), held=(shard,))

    @property
    def source(self) -> Source:
        """The one shard that there is before gathering."""
        (source,) = self.held
        return source

    @property
    def _is_lone(self) -> bool:
        return len(self.held) == 1

    def then(self, stage: Stage) -> Self:
        """Return the shards as ``stage`` transforms them."""
        if self._is_lone:
            return replace(self, held=(stage(self.held[0]),))
        return replace(self, stages=(*self.stages, stage))

    def gathered(self, track: Tracker = untracked) -> Self:
        """Return the source's rows as tasks."""
        if len(positions := split(self.source)) == 1:
            return replace(self, held=(self.source.take(),), track=track)
        return replace(self, held=(), whole=self.source, positions=tuple(positions), track=track)

    def _map(self, *functions: Stage) -> Iterator[Any]:
        shards: Any = self.held
        if self.whole is not None:
            shards = (self.whole.subset(each).take() for each in self.positions)
        work = delayed(partial(_run, (*self.stages, *functions)))
        # Copying a shard to another process takes longer than most passes over it.
        return in_rounds(map(work, shards), self.n_jobs, prefer="threads")

    def kept(self) -> Self:
        """Hold the shards as transformed so far."""
        held = self.held if self._is_lone else tuple(self._map())
        return replace(self, held=held, whole=None, stages=(), n_jobs=None, track=untracked)

    def each(self, function: Callable[[Any], T]) -> list[T]:
        """Return ``function(shard)`` for each shard."""
        return [function(self.held[0])] if self._is_lone else list(self._map(function))

    def sum_and_list(
        self, step: Callable[[Any], tuple[Sums, Array | None]], name: str
    ) -> tuple[Sums, Array | None]:
        """Return the sum of the step's summaries, and its entries for all tasks."""
        if self._is_lone:
            return in_one_step(self.track, name, partial(step, self.held[0]))
        total: Sums = ()
        listed, results = None, self.track(self._map(step), name, len(self.positions))
        for positions, (sums, entries) in zip(self.positions, results, strict=True):
            total = add(total, sums) if total else sums
            if entries is not None:
                if listed is None:
                    n_tasks = sum(map(len, self.positions))
                    listed = np.empty((n_tasks, *entries.shape[1:]), entries.dtype)
                listed[positions] = entries
        return total, listed

    def collect(self, why: str) -> Any:
        """Return all tasks at once, in their own order."""
        if self.whole is None:
            (shard,) = self.held
            return shard
        return _run(self.stages, self.whole.take())
