"""Shuffle a Dask data frame so that each partition holds whole tasks."""

import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_meta._dask.tables import NO_ROWS, TARGET, WEIGHT, with_series
from sklearn_meta._data import tables
from sklearn_meta._data.reading.text import plain_text
from sklearn_meta._data.sources import Source, name_of, read_tasks
from sklearn_meta._data.tasks import offsets_of
from sklearn_meta._utils.typing import Array, Table

# The _PLACE column holds a row's original partition shifted by _BITS, plus its position there.
_PLACE, _BITS = "sklearn_meta place", 40
_KEY = "sklearn_meta key"


def _features(frame: Any) -> Any:
    return frame.drop(columns=[TARGET, WEIGHT, _PLACE, _KEY], errors="ignore")


def _placed(frame: Any, positions: tuple[int, ...], partition_info: Any = None) -> Any:
    """Add columns for each row's original position and a shuffle key, hashed from its id's text."""
    first = 0 if partition_info is None else partition_info["number"] << _BITS
    keys = np.zeros(len(frame), np.int64)
    for j in positions:
        codes, labels = tables.factorize(tables.get_column(frame, j))
        sums = [zlib.crc32(plain_text(label).encode()) for label in labels]
        keys = 31 * keys + np.array([*sums, 0])[codes]
    return frame.assign(**{_PLACE: first + np.arange(len(frame)), _KEY: keys})


def in_given_order(*frames: Any) -> Any:
    """Join data frames, and put their rows in the order of the user's table."""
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
    """Reads one partition on a worker. ``starts`` has each original partition's first row."""

    task_positions: tuple[int, ...]
    starts: Array
    target_name: str | None

    def __call__(self, frame: Any) -> list[Source]:
        """Return a list of one source, or an empty list if no row has a nonzero weight."""
        weights, places = frame.get(WEIGHT), frame[_PLACE].to_numpy()
        if not len(frame) or (weights is not None and not tables.to_floats(weights).any()):
            return []
        source = read_tasks(_features(frame), frame[TARGET], task=self.task_positions)
        numbers = self.starts[places >> _BITS] + places % 2**_BITS
        return [replace(source, numbers=numbers, target_name=self.target_name).weighted(weights)]


def partitions_of(
    X: Any, y: Any, groups: Any, sample_weight: Any, task: Any
) -> tuple[tuple[Any, ...], Table, Reader]:
    """Return delayed data frames of whole tasks, an empty table of their columns, and a reader.

    A task's rows keep the order that they had in the user's table.
    """
    require_task_column(X, groups, task)
    from dask import compute, delayed, persist
    from dask.dataframe.utils import make_meta

    frame, positions = _with_targets(X, y, sample_weight, task)
    empty = make_meta(frame)
    frame = frame.map_partitions(_placed, positions, meta=_placed(empty, positions))
    # A task-based shuffle lets Dask recompute the partitions of a lost worker.
    shuffled = frame.shuffle(on=_KEY, shuffle_method="tasks", ignore_index=True)
    frames = persist(*map(delayed(in_given_order), shuffled.to_delayed()))
    counts = sum(compute(*(delayed(_count_rows)(each, frame.npartitions) for each in frames)))
    if not np.any(counts):
        raise ValueError(NO_ROWS)
    return frames, _features(empty), Reader(positions, offsets_of(counts), name_of(y))
