"""Tasks in a Dask data frame, reduced on the workers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from sklearn_meta._data.columns import Columns
from sklearn_meta._data.dask_partitions import DaskPartitions, Reader
from sklearn_meta._data.dask_tables import NO_ROWS
from sklearn_meta._data.shards import Stage, Step, add, run, split
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._utils.progress import Tracker, in_one_step, untracked
from sklearn_meta._utils.typing import Table

_FAN_IN = 8


def _merge(*results: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
    present = [result for result in results if result is not None]
    return reduce(add, present) if present else None


def _read(partition: Any, reader: Reader, stages: tuple[Stage, ...]) -> Iterator[Any]:
    """Yield the shards of a data frame, or of a list that :func:`_keep` made."""
    shards = partition if isinstance(partition, list) else _split(partition, reader)
    return (run(stages, tasks) for tasks in shards)


def _split(frame: Any, reader: Reader) -> Iterator[Tasks]:
    if (source := reader(frame)) is not None:
        yield from (source.subset(part).take() for part in split(source))


def _keep(*reading: Any) -> list[Any]:
    return list(_read(*reading))


def _reduce_partition(step: Step, *reading: Any) -> Any:
    return reduce(_merge, (step(tasks)[0] for tasks in _read(*reading)), None)


@dataclass(frozen=True, eq=False)
class DaskShards:
    """Partitions that each hold whole tasks. Only sums come back, and nothing per task."""

    partitions: DaskPartitions
    track: Tracker
    stages: tuple[Stage, ...] = ()
    is_local = False

    @property
    def template(self) -> Table:
        """A table with the tasks' columns, the task column included."""
        return self.partitions.template

    @property
    def columns(self) -> Columns:
        """What a model that learns from these tasks expects of a table."""
        parts = self.partitions
        columns = Columns.of(parts.template, parts.task_positions)
        return replace(columns, readings=parts.readings, task_level=parts.task_level)

    def then(self, stage: Stage) -> "DaskShards":
        """Return the same tasks, transformed by ``stage`` whenever they are read."""
        return replace(self, stages=(*self.stages, stage))

    def _mapped(self, function: Any, *first: Any) -> list[Any]:
        from dask import delayed

        # As one node of the graph, the step's arrays are sent once, not once per partition.
        shared = (*first, self.partitions.reader, self.stages)
        *first_ones, reader, stages = (delayed(part, traverse=False) for part in shared)
        frames = self.partitions.frames
        return [delayed(function)(*first_ones, each, reader, stages) for each in frames]

    def kept(self) -> "DaskShards":
        """Return the same tasks, held on the workers as transformed so far."""
        from dask import persist

        return DaskShards(replace(self.partitions, frames=persist(*self._mapped(_keep))), untracked)

    def reduce(self, step: Step, name: str) -> tuple[tuple[Any, ...], None]:
        """Return the sum of the step's summaries, merged in a tree on the workers."""
        from dask import delayed

        results = self._mapped(_reduce_partition, step)
        while len(results) > 1:
            starts = range(0, len(results), _FAN_IN)
            results = [delayed(_merge)(*results[i : i + _FAN_IN]) for i in starts]
        total = in_one_step(self.track, name, results[0].compute)
        if total is None:
            raise ValueError(NO_ROWS)
        return total, None

    def collect(self, why: str) -> Tasks:
        """Refuse: the table must not reach the client."""
        raise ValueError(
            f"{why} needs all rows in one process, but X is a Dask DataFrame. Use a linear kernel "
            "or an integer n_components, with no primer, and wrap a fitted preprocessor in "
            "FrozenEstimator; or call .compute() on the table."
        )
