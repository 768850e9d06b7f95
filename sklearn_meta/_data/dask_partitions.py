"""A Dask data frame whose partitions each hold whole tasks, and stay on the workers."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from sklearn_meta._data import tables
from sklearn_meta._data.dask_tables import NO_ROWS, TARGET, WEIGHT, with_series
from sklearn_meta._data.reading.readings import Reading
from sklearn_meta._data.reading.text import plain_text
from sklearn_meta._data.sources import Source, read_tasks
from sklearn_meta._data.tasks import offsets_of
from sklearn_meta._utils.typing import Array, Table

T = TypeVar("T")
Edit = Callable[[Any], Any]
# A row's partition in the user's table, shifted by so many bits, plus its place there.
_PLACE, _BITS = "sklearn_meta place", 40
_KEY = "sklearn_meta key"
_SMALL, _QUANTILE_ROWS = 60_000, 200_000


def _features(frame: Any) -> Any:
    return frame.drop(columns=[TARGET, WEIGHT, _PLACE, _KEY], errors="ignore")


def _placed(frame: Any, positions: tuple[int, ...], partition_info: Any = None) -> Any:
    """Give each row its place, and ids that look alike one key, so that they meet."""
    first = 0 if partition_info is None else partition_info["number"] << _BITS
    keys = np.zeros(len(frame), np.int64)
    for j in positions:
        codes, labels = tables.factorize(tables.get_column(frame, j))
        sums = [zlib.crc32(plain_text(label).encode()) for label in labels]
        keys = 31 * keys + np.array([*sums, 0])[codes]
    return frame.assign(**{_PLACE: first + np.arange(len(frame)), _KEY: keys})


def _in_given_order(*frames: Any) -> Any:
    return (tables.stack_rows(frames) if len(frames) > 1 else frames[0]).sort_values(_PLACE)


def _count_rows(frame: Any, n_given: int) -> Array:
    return np.bincount(frame[_PLACE].to_numpy() >> _BITS, minlength=n_given)


def _with_targets(X: Any, y: Any, sample_weight: Any, task: Any) -> tuple[Any, tuple[int, ...]]:
    """Return one table with the targets and any weights last, and the task columns' positions."""
    from dask.dataframe.utils import make_meta

    given = {TARGET: y} | ({} if sample_weight is None else {WEIGHT: sample_weight})
    named = {key: v for key, v in given.items() if isinstance(v, str | int) and v in X.columns}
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
    positions = tables.find_columns(_features(make_meta(X)), task, "task")
    return with_series(X, series), positions


def require_task_column(X: Any, groups: Any, task: Any) -> None:
    """Refuse a Dask collection that does not hold its own task ids."""
    if not tables.is_frame(X) or not tables.as_keys(task) or groups is not None:
        raise ValueError(
            f"Expected a Dask DataFrame with its task column named by task=..., got "
            f"{type(X).__name__} with task={task!r}. groups= cannot be used with Dask."
        )


@dataclass(frozen=True, eq=False)
class Reader:
    """Reads one partition on a worker. The user's partitions began at the rows ``starts``."""

    task_positions: tuple[int, ...]
    starts: Array
    edits: tuple[Edit, ...] = ()

    def __call__(self, frame: Any) -> Source | None:
        """Return its tasks, if it has any."""
        weights, places = frame.get(WEIGHT), frame[_PLACE].to_numpy()
        if not len(frame) or (weights is not None and not tables.to_floats(weights).any()):
            return None
        source = read_tasks(_features(frame), frame[TARGET], task=self.task_positions)
        numbers = self.starts[places >> _BITS] + places % 2**_BITS
        source = replace(source, numbers=numbers).weighted(weights)
        for edit in self.edits:
            source = edit(source)
        return source


def _apply(function: Callable[[Source], T], reader: Reader, frame: Any) -> list[T]:
    return [] if (source := reader(frame)) is None else [function(source)]


@dataclass(frozen=True, eq=False)
class DaskPartitions:
    """Delayed data frames, in which a task's rows keep the order that the user's table gave."""

    frames: tuple[Any, ...]
    template: Table
    reader: Reader
    readings: tuple[Reading | None, ...] = ()
    task_level: tuple[int, ...] = ()

    @classmethod
    def read(cls, X: Any, y: Any, groups: Any, sample_weight: Any, task: Any) -> "DaskPartitions":
        """Bring each task's rows into one partition, unless that has been done."""
        if isinstance(X, DaskPartitions):
            return X
        require_task_column(X, groups, task)
        from dask import compute, delayed, persist
        from dask.dataframe.utils import make_meta

        frame, positions = _with_targets(X, y, sample_weight, task)
        empty = make_meta(frame)
        frame = frame.map_partitions(_placed, positions, meta=_placed(empty, positions))
        # After a task-based shuffle, what a lost worker held is simply computed again.
        shuffled = frame.shuffle(on=_KEY, shuffle_method="tasks", ignore_index=True)
        frames = persist(*map(delayed(_in_given_order), shuffled.to_delayed()))
        counts = sum(compute(*(delayed(_count_rows)(each, frame.npartitions) for each in frames)))
        if not np.any(counts):
            raise ValueError(NO_ROWS)
        return cls(frames, _features(empty), Reader(positions, offsets_of(counts)))

    @property
    def task_positions(self) -> tuple[int, ...]:
        """The positions of the task columns."""
        return self.reader.task_positions

    @property
    def n_rows(self) -> int:
        """The number of rows in the user's table."""
        return int(self.reader.starts[-1])

    @property
    def stride(self) -> int:
        """One in so many rows is enough for a quantile, and few enough for one process."""
        return -(-self.n_rows // _QUANTILE_ROWS)

    @property
    def is_small(self) -> bool:
        """Whether one process can easily hold them."""
        return self.n_rows <= _SMALL

    def in_one_if_small(self) -> "DaskPartitions":
        """Join a small table's partitions, which saves most of the scheduling."""
        from dask import delayed, persist

        if not self.is_small or len(self.frames) == 1:
            return self
        return replace(self, frames=persist(delayed(_in_given_order)(*self.frames)))

    def edited(self, edit: Edit) -> "DaskPartitions":
        """Return the same partitions, changed by ``edit`` whenever they are read."""
        return replace(self, reader=replace(self.reader, edits=(*self.reader.edits, edit)))

    def read_as(self, **fields: Any) -> "DaskPartitions":
        """Return the same partitions, whose sources have other ``readings`` or ``task_level``."""
        return replace(self.edited(partial(replace, **fields)), **fields)

    def each(self, function: Callable[[Any], T]) -> list[T]:
        """Return what a function makes of each partition's tasks."""
        from dask import compute, delayed

        # As one node of the graph, a function's arrays are sent once, not once per partition.
        shared = [delayed(part, traverse=False) for part in (function, self.reader)]
        found = compute(*(delayed(_apply)(*shared, frame) for frame in self.frames))
        if not any(found):
            raise ValueError(NO_ROWS)
        return [result for results in found for result in results]


def is_on_dask(X: Any) -> bool:
    """Tell whether past tasks are a user's Dask collection, or one that has been read."""
    return tables.is_dask(X) or isinstance(X, DaskPartitions)
