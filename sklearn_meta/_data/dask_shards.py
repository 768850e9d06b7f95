"""Tasks in a Dask data frame, reduced on the workers."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from sklearn_meta._data import tables
from sklearn_meta._data.dask_tables import TARGET, read_dask_table
from sklearn_meta._data.shards import Stage, Step, add, run, split
from sklearn_meta._data.sources import read_tasks
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._utils.progress import Tracker, in_one_step
from sklearn_meta._utils.typing import Table

_FAN_IN = 8


def _merge(*results: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
    present = [result for result in results if result is not None]
    return reduce(add, present) if present else None


def _reduce_partition(frame: Any, position: int, stages: tuple[Stage, ...], step: Step) -> Any:
    if len(frame) == 0:
        return None
    source = read_tasks(frame.drop(columns=TARGET), frame[TARGET], task=position)
    total = None
    for part in split(source):
        total = _merge(total, run(stages, step, source.subset(part).take())[0])
    return total


@dataclass(frozen=True, eq=False)
class DaskShards:
    """Partitions that each hold whole tasks. Only sums come back, and nothing per task."""

    partitions: tuple[Any, ...]
    template: Table
    task_position: int
    track: Tracker
    stages: tuple[Stage, ...] = ()

    @classmethod
    def read(cls, X: Any, y: Any, groups: Any, task: Any, track: Tracker) -> "DaskShards":
        """Bring each task's rows into one partition, on the workers."""
        if not tables.is_frame(X) or task is None or groups is not None:
            raise ValueError(
                f"Expected a Dask DataFrame with its task column named by task=..., got "
                f"{type(X).__name__} with task={task!r}. groups= cannot be used with Dask."
            )
        if isinstance(y, str) and y in X.columns:
            features, X = X.drop(columns=y), X.assign(**{TARGET: X[y]}).drop(columns=y)
            y = None
        elif tables.is_dask(y) and hasattr(y, "to_frame"):
            features = X
        else:
            raise ValueError(
                f"With a Dask DataFrame, y must be a Dask Series or the name of one of the "
                f"columns {list(X.columns)}, got {y if isinstance(y, str) else type(y)!r}."
            )
        from dask import persist
        from dask.dataframe.utils import make_meta

        position = tables.find_column(make_meta(features), task, "task")
        frame = read_dask_table(X, y, position)
        template = make_meta(frame).drop(columns=TARGET)
        # After a task-based shuffle, what a lost worker held is simply computed again.
        frame = frame.shuffle(on=X.columns[position], shuffle_method="tasks", ignore_index=True)
        return cls(persist(*frame.to_delayed()), template, position, track)

    def then(self, stage: Stage) -> "DaskShards":
        """Return the same tasks, transformed by ``stage`` whenever they are read."""
        return replace(self, stages=(*self.stages, stage))

    def reduce(self, step: Step, name: str) -> tuple[tuple[Any, ...], None]:
        """Return the sum of the step's summaries, merged in a tree on the workers."""
        from dask import delayed

        # As one node of the graph, the step's arrays are sent once, not once per partition.
        stages, shared_step = (delayed(part, traverse=False) for part in (self.stages, step))
        results = [
            delayed(_reduce_partition)(partition, self.task_position, stages, shared_step)
            for partition in self.partitions
        ]
        while len(results) > 1:
            starts = range(0, len(results), _FAN_IN)
            results = [delayed(_merge)(*results[i : i + _FAN_IN]) for i in starts]
        total = in_one_step(self.track, name, results[0].compute)
        if total is None:
            raise ValueError("Expected at least one task, got a Dask DataFrame with no rows.")
        return total, None

    def collect(self, why: str) -> Tasks:
        """Refuse: the table must not reach the client."""
        raise ValueError(
            f"{why} needs all rows in one process, but X is a Dask DataFrame. Use a linear kernel "
            "or an integer n_components, with no primer, and wrap a fitted preprocessor in "
            "FrozenEstimator; or call .compute() on the table."
        )
