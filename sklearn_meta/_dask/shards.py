"""Shards on a Dask cluster."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain
from typing import Any, Self, TypeAlias, TypeVar

from sklearn_meta._dask.partitions import in_given_order, partitions_of
from sklearn_meta._dask.tables import NO_ROWS
from sklearn_meta._data.columns import Columns
from sklearn_meta._data.sources import Source
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._shards.base import Shards, Stage, Sums, add, split
from sklearn_meta._utils.progress import Tracker, in_one_step, untracked

T = TypeVar("T")
# Makes any number of shards from a partition, or from one shard.
_Expansion: TypeAlias = Callable[[Any], Iterable[Any]]
_FAN_IN = 8
# The rows that one process can easily hold, and the rows that are enough for a quantile.
_SMALL, _QUANTILE_ROWS = 60_000, 200_000


def _transformed(stage: Stage, shard: Any) -> list[Any]:
    return [stage(shard)]


def _gathered(source: Source) -> Iterator[Tasks]:
    return (source.subset(tasks).take() for tasks in split(source))


def _shards(expansions: tuple[_Expansion, ...], partition: Any) -> Iterable[Any]:
    shards: Iterable[Any] = [partition]
    for expand in expansions:
        shards = chain.from_iterable(map(expand, shards))
    return shards


def _listed(*reading: Any) -> list[Any]:
    return list(_shards(*reading))


def _merged(*results: Sums | None) -> Sums | None:
    present = [result for result in results if result is not None]
    return reduce(add, present) if present else None


def _summed(*reading: Any) -> Sums | None:
    return reduce(_merged, (sums for sums, _ in _shards(*reading)), None)


@dataclass(frozen=True, eq=False, kw_only=True)
class DaskShards(Shards):
    """Delayed ``partitions`` of ``n_rows`` in all, and the ``expansions`` that make shards of them.

    The shards stay on the workers.
    """

    partitions: tuple[Any, ...]
    expansions: tuple[_Expansion, ...]
    n_rows: int

    is_local = False

    @classmethod
    def read(cls, X: Any, y: Any, groups: Any, sample_weight: Any, task: Any) -> "DaskShards":
        """Bring the rows of each task in a Dask data frame into one partition."""
        partitions, template, reader = partitions_of(X, y, groups, sample_weight, task)
        return cls(
            template=template,
            columns=replace(
                Columns.of(template, reader.task_positions), target_name=reader.target_name
            ),
            partitions=partitions,
            expansions=(reader,),
            n_rows=int(reader.starts[-1]),
        )

    @property
    def stride(self) -> int:
        """The step between the rows sampled for a quantile, so that they fit in one process."""
        return -(-self.n_rows // _QUANTILE_ROWS)

    @property
    def is_small(self) -> bool:
        """Whether one process can easily hold all rows."""
        return self.n_rows <= _SMALL

    def in_one_if_small(self) -> Self:
        """Join a small table's partitions, which saves most of the scheduling."""
        from dask import delayed, persist

        if not self.is_small or len(self.partitions) == 1:
            return self
        return replace(self, partitions=persist(delayed(in_given_order)(*self.partitions)))

    def then(self, stage: Stage) -> Self:
        """Return the shards as ``stage`` transforms them."""
        return replace(self, expansions=(*self.expansions, partial(_transformed, stage)))

    def gathered(self, track: Tracker = untracked) -> Self:
        """Return the sources' rows as tasks."""
        return replace(self, expansions=(*self.expansions, _gathered), track=track)

    def _delayed(self, function: Any) -> list[Any]:
        from dask import delayed

        # As one node of the graph, the stages' arrays are sent once, not once per partition.
        expansions = delayed(self.expansions, traverse=False)
        return [delayed(function)(expansions, each) for each in self.partitions]

    def kept(self) -> Self:
        """Hold the shards on the workers, as transformed so far."""
        from dask import persist

        lists = persist(*self._delayed(_listed))
        return replace(self, partitions=lists, expansions=(iter,), track=untracked)

    def each(self, function: Callable[[Any], T]) -> list[T]:
        """Return ``function(shard)`` for each shard."""
        from dask import compute

        if not (found := list(chain(*compute(*self.then(function)._delayed(_listed))))):
            raise ValueError(NO_ROWS)
        return found

    def sum_and_list(self, step: Callable[[Any], tuple[Sums, Any]], name: str) -> tuple[Sums, None]:
        """Return the sum of the step's summaries, merged in a tree on the workers."""
        from dask import delayed

        results = self.then(step)._delayed(_summed)
        while len(results) > 1:
            starts = range(0, len(results), _FAN_IN)
            results = [delayed(_merged)(*results[i : i + _FAN_IN]) for i in starts]
        if (total := in_one_step(self.track, name, results[0].compute)) is None:
            raise ValueError(NO_ROWS)
        return total, None

    def collect(self, why: str) -> Any:
        """Refuse: the table must not reach the client."""
        raise ValueError(
            f"{why} needs all rows in one process, but X is a Dask DataFrame. Use a linear kernel "
            "or an integer n_components, with no primer, and wrap a fitted preprocessor in "
            "FrozenEstimator; or call .compute() on the table."
        )
