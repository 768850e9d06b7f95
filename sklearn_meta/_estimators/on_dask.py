"""A table estimator's work on a Dask data frame, which the workers do."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sklearn_meta._data import tables
from sklearn_meta._data.dask_partitions import DaskPartitions, require_task_column
from sklearn_meta._data.reading.task_columns import TaskValues
from sklearn_meta._data.sources import Source
from sklearn_meta._model.model import Model
from sklearn_meta._model.table.known import (
    Blunders,
    KnownTasks,
    kept_cells,
    require_compact,
    require_room,
)
from sklearn_meta._utils.memory import working_cells
from sklearn_meta._utils.typing import Array
from sklearn_meta._utils.warning import collecting, quietly, warn

if TYPE_CHECKING:
    from sklearn_meta._estimators.table import TableEstimator

# Spreads come to the client unasked only if they take no more than this share of working_memory.
_SPREADS_SHARE = 1 / 16


def _count(model: Model, source: Source) -> list[int]:
    return [len(source), *(kept_cells(model, source.sizes, spreads) for spreads in (False, True))]


def _adapt(state: "TableEstimator", all_seen: bool, spreads: bool, source: Source) -> Any:
    """Return a partition's posteriors without their prior, its blunders, values and warnings."""
    with collecting() as said:
        arrival, _, values = state._arrival(source, all_seen)
        known, blunders = KnownTasks.of(state.meta_._fitted_model(), arrival)
        return state._without_rows(known, spreads).linked(None), blunders, values, said


def _merged(parts: Sequence[KnownTasks]) -> KnownTasks:
    half = len(parts) // 2
    return _merged(parts[:half]).with_tasks(_merged(parts[half:])) if half else parts[0]


def adapt_on_workers(
    state: "TableEstimator", table: DaskPartitions, all_seen: bool
) -> tuple[KnownTasks, Blunders, TaskValues]:
    """Adapt to every task where it lies. Only the posteriors come back."""
    model = state.meta_._fitted_model()
    require_compact(model.prior)
    n_tasks, least, most = np.sum(table.each(partial(_count, model)), axis=0).tolist()
    require_room(least, n_tasks)
    spreads = most <= _SPREADS_SHARE * working_cells()
    found = table.each(partial(_adapt, state, all_seen, spreads))
    parts, blunders, values, said = zip(*found, strict=True)
    for message, category in dict.fromkeys(warning for each in said for warning in each):
        warn(message, category)
    fields = zip(*(vars(each).values() for each in blunders), strict=True)
    return (
        _merged(parts).linked(model),
        Blunders(*map(np.concatenate, fields)),
        sum(values, TaskValues()),
    )


def _predict(frame: Any, method: Callable[[Any], Any], empty: Any) -> Any:
    if not len(frame):
        return empty
    values = method(frame)
    values = np.column_stack(values) if isinstance(values, tuple) else values
    labels = {"name": empty.name} if empty.ndim == 1 else {"columns": empty.columns}
    return type(empty)(values, frame.index, **labels)


def lazily(
    method: Any,
    X: Any,
    groups: Any,
    columns: Sequence[Any] | Array | None = None,
    dtype: Any = float,
) -> Any:
    """Return the lazy result of a fitted snapshot's method: a series, or else those columns.

    ``method`` is a ``functools.partial`` of the bound method.
    """
    import pandas as pd
    from dask import delayed
    from dask.dataframe.utils import make_meta

    state = method.func.__self__
    require_task_column(X, groups, state.meta_._task)
    index = (template := make_meta(X)).index
    positions = tables.find_columns(template, state.meta_._task, "task")
    with quietly():  # Wrong columns need not wait for the workers.
        features, scaling = tables.drop_columns(template, positions), state._meta_model().scaling
        scaling.columns.split(features, type(state).__name__)
    empty = pd.Series(index=index, dtype=dtype, name="prediction")
    if columns is not None:
        empty = pd.DataFrame(index=index, columns=list(columns), dtype=dtype)
    shared = (delayed(each, traverse=False) for each in (method, empty))
    return X.map_partitions(_predict, *shared, meta=empty, enforce_metadata=False)
