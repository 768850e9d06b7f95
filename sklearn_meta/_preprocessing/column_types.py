"""Decide how each column of the past tasks' table is parsed, in memory or on Dask."""

from collections.abc import Callable
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_meta._data import tables
from sklearn_meta._data.clock import find_time
from sklearn_meta._data.reading.readings import Survey
from sklearn_meta._data.reading.task_columns import Constancy
from sklearn_meta._data.reading.times import may_be_counted, may_be_digits
from sklearn_meta._data.sources import Source
from sklearn_meta._shards.base import Shards, split
from sklearn_meta._shards.local import LocalShards

# Nearly every column that changes within tasks does so within the first few.
_N_FIRST = 4
_NUMBERS = Survey.of(np.zeros(1))


def _surveys(time: int | None, dated: list[int], source: Source) -> dict[int, Survey]:
    """Survey the time and ``dated`` columns, and any whose first cell does not rule out a date."""
    X, positions = source.template, source.task_positions
    if not tables.is_frame(X) or X.shape[1] == len(positions):
        return {} if time is None else {time: Survey.of(source.column(time))}
    values, others = tables.typed_numbers(tables.take_rows(X, source.positions[:1]))
    first = np.delete(np.where(np.isin(range(X.shape[1]), others), np.nan, values[0]), positions)
    is_open = np.isnan(first) | may_be_digits(first)
    is_open[dated] = True
    return {j: Survey.of(source.column(j)) for j in np.flatnonzero(is_open).tolist()}


def _constancy(source: Source) -> Constancy:
    first = Constancy.of(source.subset(np.arange(min(_N_FIRST, len(source)))).unchecked())
    if len(source) <= _N_FIRST or not first.never_changes.any():
        return first
    return reduce(add, (Constancy.of(source.subset(part).unchecked()) for part in split(source)))


def with_readings(shards: Shards, time: Any) -> Shards:
    """Decide once how to parse each column, as folds and stages alone might disagree."""
    X, positions = shards.template, shards.columns.task_positions
    position = find_time(X, time, positions)
    names = [name for j, name in enumerate(tables.column_labels(X)) if j not in positions]
    dated = [j for j, name in enumerate(names) if may_be_counted(name, j == position)]
    found, readings = shards.each(partial(_surveys, position, dated)), {}
    for j in sorted(set().union(*found)):
        survey = Survey.joined([each.get(j, _NUMBERS) for each in found])
        readings[j] = reading = survey.reading(f"column {names[j]!r}", j == position)
        if reading is not None and reading.kind == tables.DATE and not tables.is_frame(X):
            raise ValueError(
                f"The time, in column {names[j]}, holds dates such as {min(survey.cells)}, which "
                "an array cannot mark as dates. Pass a data frame, or count the days."
            )
        if reading is None and j in dated:
            readings[j] = survey.counted_dates()
    is_needed = tables.is_frame(X) and any(readings.values())
    return shards.read_as(readings=tuple(map(readings.get, range(len(names) * is_needed))))


def with_task_level(shards: Shards, time: Any) -> Shards:
    """Find the task-level columns, whose missing values are imputed from the task's other rows."""
    X, positions = shards.template, shards.columns.task_positions
    if sparse.issparse(X) or X.shape[1] == len(positions):
        return shards
    shards = shards.read_as(task_level=())
    marked = np.flatnonzero(reduce(add, shards.each(_constancy)).describes_task).tolist()
    time_position = find_time(X, time, positions)
    return shards.read_as(task_level=tuple(j for j in marked if j != time_position))


def read_all(shards: Shards, time: Any) -> Shards:
    """Apply :func:`with_readings`, unless readings are already set, and :func:`with_task_level`."""
    is_settled = shards.source is not None and shards.source.readings is not None
    return with_task_level(shards if is_settled else with_readings(shards, time), time)


def on_source(settle: Callable[[Shards, Any], Shards], source: Source, time: Any) -> Source:
    """Apply a function of shards, such as :func:`with_readings`, to a source in memory."""
    return settle(LocalShards.of(source), time).collect("")
