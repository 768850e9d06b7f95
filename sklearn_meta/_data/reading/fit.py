"""Settle how the past tasks' table is read, in memory or on Dask."""

from functools import partial, reduce
from operator import add
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from sklearn_meta._data import tables
from sklearn_meta._data.clock import find_time
from sklearn_meta._data.partitions import OnePartition, Partitions
from sklearn_meta._data.reading.readings import Reading, Survey
from sklearn_meta._data.reading.task_columns import Constancy
from sklearn_meta._data.reading.times import may_be_digits
from sklearn_meta._data.shards import split
from sklearn_meta._data.sources import Source
from sklearn_meta._utils.typing import Table

P = TypeVar("P", bound=Partitions)
# Nearly every column that changes within tasks does so within the first few.
_N_FIRST = 4


def _surveys(time: int | None, source: Source) -> dict[int, Survey]:
    if not tables.is_frame(source.template) or source.X.shape[1] == len(source.task_positions):
        return {} if time is None else {time: Survey.of(source.column(time))}
    first = tables.drop_columns(
        tables.take_rows(source.X, source.positions[:1]), source.task_positions
    )
    values, others = tables.typed_numbers(first)
    values, is_untyped = values[0], np.isin(np.arange(first.shape[1]), others)
    is_open = is_untyped | np.isnan(values) | may_be_digits(values)
    settled = Survey.of(np.zeros(1))  # As by any number that is no date.
    return {j: Survey.of(source.column(j)) if is_open[j] else settled for j in range(len(values))}


def _decide(
    found: list[dict[int, Survey]], features: Table, time: int | None
) -> tuple[Reading | None, ...]:
    labels = [f"column {label!r}" for label in tables.column_labels(features)]
    readings = tuple(
        reduce(add, (each[j] for each in found)).reading(labels[j], j == time) for j in found[0]
    )
    if tables.is_frame(features):
        return readings if any(readings) else ()
    if time is not None and readings[0] is not None and readings[0].kind == tables.DATE:
        raise ValueError(
            f"The time, in {labels[time]}, holds dates such as {min(found[0][time].cells)}, which "
            "an array cannot mark as dates. Pass a data frame, or count the days."
        )
    return ()


def _constancy(source: Source) -> Constancy:
    first = Constancy.of(source.subset(np.arange(min(_N_FIRST, len(source)))).unchecked())
    if len(source) <= _N_FIRST or not first.never_changes.any():
        return first
    return reduce(add, (Constancy.of(source.subset(part).unchecked()) for part in split(source)))


def with_readings(parts: P, time: Any) -> P:
    """Decide what each column holds. Folds and stages are too small to decide that alike."""
    position = find_time(parts.template, time, parts.task_positions)
    features = tables.drop_columns(tables.take_rows(parts.template, slice(0)), parts.task_positions)
    return parts.read_as(
        readings=_decide(parts.each(partial(_surveys, position)), features, position)
    )


def with_task_level(parts: P, time: Any) -> P:
    """Find the columns that describe the task, whose gaps are filled from its other rows."""
    X, positions = parts.template, parts.task_positions
    if sparse.issparse(X) or X.shape[1] == len(positions):
        return parts
    parts = parts.read_as(task_level=())
    marked = np.flatnonzero(reduce(add, parts.each(_constancy)).describes_task).tolist()
    return parts.read_as(task_level=tuple(j for j in marked if j != find_time(X, time, positions)))


def read_all(parts: P, time: Any) -> P:
    """Do both, but keep readings that were settled on a larger table."""
    is_settled = isinstance(parts, OnePartition) and parts.part.readings is not None
    return with_task_level(parts if is_settled else with_readings(parts, time), time)
