"""Lazy predictions for a Dask data frame."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sklearn_meta._dask.partitions import require_task_column
from sklearn_meta._data import tables
from sklearn_meta._utils.typing import Array, Table


def _predict(frame: Any, method: Callable[[Any], Any], empty: Any) -> Any:
    if not len(frame):
        return empty
    values = method(frame)
    values = np.column_stack(values) if isinstance(values, tuple) else values
    labels = {"name": empty.name} if empty.ndim == 1 else {"columns": empty.columns}
    return type(empty)(values, frame.index, **labels)


def empty_features(X: Any, groups: Any, task: Any) -> Table:
    """Return a table with no rows, and the data frame's columns less those of the task."""
    from dask.dataframe.utils import make_meta

    require_task_column(X, groups, task)
    template = make_meta(X)
    return tables.drop_columns(template, tables.find_columns(template, task, "task"))


def lazily(
    method: Callable[[Any], Any], X: Any, columns: Sequence[Any] | Array | None, dtype: Any
) -> Any:
    """Apply a method to each partition. The result is a series, or else has those columns."""
    import pandas as pd
    from dask import delayed
    from dask.dataframe.utils import make_meta

    index = make_meta(X).index
    empty = pd.Series(index=index, dtype=dtype, name="prediction")
    if columns is not None:
        empty = pd.DataFrame(index=index, columns=list(columns), dtype=dtype)
    shared = (delayed(each, traverse=False) for each in (method, empty))
    return X.map_partitions(_predict, *shared, meta=empty, enforce_metadata=False)
