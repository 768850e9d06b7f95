"""A Dask data frame and its targets as one table."""

from typing import Any

import numpy as np

from sklearn_meta._data.tasks import offsets_of
from sklearn_meta._utils.typing import Array

TARGET, WEIGHT = "sklearn_meta target", "sklearn_meta weight"
NO_ROWS = "Expected at least one task, got a Dask DataFrame with no rows."
_ONE_TABLE = "Keep y and sample_weight in the table, and pass the names of their columns."


def _pair(frame: Any, name: str, cuts: list[slice], *pieces: Any) -> Any:
    import pandas as pd

    y = pd.concat([piece.iloc[cut] for piece, cut in zip(pieces, cuts, strict=True)])
    if not frame.index.equals(y.index):
        raise ValueError(
            "Expected the rows of X and y in the same order, but their indexes differ: "
            f"{frame.index[:3].tolist()}... against {y.index[:3].tolist()}.... {_ONE_TABLE}"
        )
    return frame.assign(**{name: y.array})


def _with_column(parts: list[Any], sizes: Array, name: str, y_parts: list[Any]) -> list[Any]:
    """Pair rows by position. Dask's own assignment goes by the index, whose labels may repeat."""
    import dask

    starts, y_starts = offsets_of(sizes), offsets_of(dask.compute(*map(dask.delayed(len), y_parts)))
    if starts[-1] != y_starts[-1]:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {starts[-1]} rows and y has "
            f"{y_starts[-1]}. {_ONE_TABLE}"
        )
    paired = []
    for part, start, stop in zip(parts, starts[:-1], starts[1:], strict=True):
        used = np.flatnonzero((y_starts[:-1] < stop) & (y_starts[1:] > start))
        cuts = [slice(max(start - y_starts[i], 0), stop - y_starts[i]) for i in used]
        paired.append(dask.delayed(_pair)(part, name, cuts, *(y_parts[i] for i in used)))
    return paired


def with_series(X: Any, series: dict[str, Any]) -> Any:
    """Return the table with some Dask series, by name, as its last columns."""
    import dask
    import dask.dataframe as dd

    if not series:
        return X
    # Optimised apart, X and y would each repeat a shared shuffle, perhaps in another order.
    lazy = {name: each.to_delayed(optimize_graph=False) for name, each in series.items()}
    parts, pieces = dask.persist(X.to_delayed(optimize_graph=False), lazy)
    sizes = np.array(dask.compute(*map(dask.delayed(len), parts)))
    if not sizes.any():
        raise ValueError(NO_ROWS)
    parts = [part for part, size in zip(parts, sizes, strict=True) if size]
    template = dd.utils.make_meta(X).copy()
    for name, each in series.items():
        parts = _with_column(parts, sizes[sizes > 0], name, pieces[name])
        template[name] = dd.utils.make_meta(each)
    return dd.from_delayed(parts, meta=template, verify_meta=False)
