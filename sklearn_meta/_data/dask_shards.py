"""Tasks in a Dask data frame, reduced on the workers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from sklearn_meta._data import tables
from sklearn_meta._data.dask_tables import TARGET, WEIGHT, read_dask_table
from sklearn_meta._data.shards import Stage, Step, add, run, split
from sklearn_meta._data.sources import read_tasks
from sklearn_meta._data.tasks import Tasks
from sklearn_meta._utils.progress import Tracker, in_one_step, untracked
from sklearn_meta._utils.typing import Table

_FAN_IN = 8


def _merge(*results: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
    present = [result for result in results if result is not None]
    return reduce(add, present) if present else None


def _features(frame: Any) -> Any:
    return frame.drop(columns=[TARGET, WEIGHT], errors="ignore")


def _read(partition: Any, positions: tuple[int, ...], stages: tuple[Stage, ...]) -> Iterator[Tasks]:
    """Yield the shards of a data frame, or of a list that :func:`_keep` made."""
    shards = partition if isinstance(partition, list) else _split(partition, positions)
    return (run(stages, tasks) for tasks in shards)


def _split(frame: Any, positions: tuple[int, ...]) -> Iterator[Tasks]:
    weights = frame.get(WEIGHT)
    if len(frame) and (weights is None or tables.to_floats(weights).any()):
        source = read_tasks(_features(frame), frame[TARGET], task=positions).weighted(weights)
        yield from (source.subset(part).take() for part in split(source))


def _keep(*reading: Any) -> list[Tasks]:
    return list(_read(*reading))


def _reduce_partition(step: Step, *reading: Any) -> Any:
    return reduce(_merge, (step(tasks)[0] for tasks in _read(*reading)), None)


@dataclass(frozen=True, eq=False)
class DaskShards:
    """Partitions that each hold whole tasks. Only sums come back, and nothing per task."""

    partitions: tuple[Any, ...]
    template: Table
    task_positions: tuple[int, ...]
    track: Tracker
    stages: tuple[Stage, ...] = ()

    @classmethod
    def read(
        cls, X: Any, y: Any, groups: Any, sample_weight: Any, task: Any, track: Tracker
    ) -> "DaskShards":
        """Bring each task's rows into one partition, on the workers."""
        if not tables.is_frame(X) or not tables.as_keys(task) or groups is not None:
            raise ValueError(
                f"Expected a Dask DataFrame with its task column named by task=..., got "
                f"{type(X).__name__} with task={task!r}. groups= cannot be used with Dask."
            )
        given = {TARGET: y} | ({} if sample_weight is None else {WEIGHT: sample_weight})
        named = {key: v for key, v in given.items() if isinstance(v, str) and v in X.columns}
        series = {key: value for key, value in given.items() if key not in named}
        for key, value in series.items():
            if not (tables.is_dask(value) and hasattr(value, "to_frame")):
                raise ValueError(
                    f"With a Dask DataFrame, {'y' if key == TARGET else 'sample_weight'} must be a "
                    f"Dask Series or the name of one of the columns {list(X.columns)}, got "
                    f"{value if isinstance(value, str) else type(value)!r}."
                )
        if named:
            X = X.assign(**{key: X[name] for key, name in named.items()})
            X = X.drop(columns=list(named.values()))
        from dask import persist
        from dask.dataframe.utils import make_meta

        positions = tables.find_columns(_features(make_meta(X)), task, "task")
        frame, ids = read_dask_table(X, series, positions), [X.columns[j] for j in positions]
        template = _features(make_meta(frame))
        # After a task-based shuffle, what a lost worker held is simply computed again.
        frame = frame.shuffle(on=ids, shuffle_method="tasks", ignore_index=True)
        return cls(persist(*frame.to_delayed()), template, positions, track)

    def then(self, stage: Stage) -> "DaskShards":
        """Return the same tasks, transformed by ``stage`` whenever they are read."""
        return replace(self, stages=(*self.stages, stage))

    def kept(self) -> "DaskShards":
        """Return the same tasks, held on the workers as transformed so far."""
        from dask import delayed, persist

        reading = self.task_positions, delayed(self.stages, traverse=False)
        partitions = persist(*(delayed(_keep)(each, *reading) for each in self.partitions))
        return replace(self, partitions=partitions, stages=(), track=untracked)

    def reduce(self, step: Step, name: str) -> tuple[tuple[Any, ...], None]:
        """Return the sum of the step's summaries, merged in a tree on the workers."""
        from dask import delayed

        # As one node of the graph, the step's arrays are sent once, not once per partition.
        stages, shared_step = (delayed(part, traverse=False) for part in (self.stages, step))
        results = [
            delayed(_reduce_partition)(shared_step, partition, self.task_positions, stages)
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
